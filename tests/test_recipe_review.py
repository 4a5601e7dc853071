"""Changes that could stop an end from starting, or admit or lock out a client, without a word."""

import subprocess
from pathlib import Path

import pytest

from scenarios.advice.logins import WRAPPER
from scenarios.advice.old_clients import locked_out
from scenarios.advice.one_end import for_one_end
from scenarios.advice.setup import Candidate, Edit
from scenarios.advice.suitability import keep_suitable
from scenarios.configs.negotiation import cipher_options
from tests.test_recipes import CLIENT, DCO, DEFER, FIT, SERVER, offered

GCM, CHACHA, CBC = "AES-256-GCM", "CHACHA20-POLY1305", "cipher AES-256-CBC\n"
PEER = "dev tun\nifconfig 10.9.0.1 10.9.0.2\n"
HOOK = Path(__file__).parents[1] / "lab/client_choice/client-connect.sh"


def both_on(version):
    return {"server_version": version, "client_version": version}


def after(found, title):
    return found.setup.changed(found[title])


@pytest.mark.parametrize("action", ["reject", "ignore"])
def test_a_new_cipher_gets_past_the_clients_filter(tmp_path, action):
    texts = f"{SERVER}{CBC}ncp-disable", f'{CLIENT}{CBC}pull-filter {action} "cipher"'
    found = offered(tmp_path, *texts, **both_on("2.4"))
    connection = after(found, GCM).connection
    assert connection.connects and connection.cipher == GCM
    assert found.locks_out(GCM) and "above the client's other filters" in found.said(GCM)
    assert "A client is locked out" in found.said(GCM)
    assert for_one_end(found.setup, found[GCM], "server") is None


def test_no_change_is_offered_after_which_the_files_would_not_connect(tmp_path):
    change = Candidate("", "", "", edits={"client": Edit(("fragment 1300",))})
    assert not list(keep_suitable(offered(tmp_path, SERVER, CLIENT).setup, [change]))


@pytest.mark.parametrize("lines", [CBC, f"{CBC}ncp-disable"])
def test_a_25_server_keeps_its_cipher_for_clients_that_name_none(tmp_path, lines):
    found = offered(tmp_path, SERVER + lines, server_version="2.5")
    options = cipher_options(after(found, CHACHA).sides["server"])
    assert (options.may_fall_back, options.own) == (True, "AES-256-CBC")


def test_an_aead_cipher_takes_out_the_lines_that_it_cannot_run_with(tmp_path):
    lines = f"{CBC}ncp-disable\nno-replay\n"
    found = offered(tmp_path, SERVER + lines, CLIENT + lines, **both_on("2.5"))
    assert not any(side.last("no-replay") for side in after(found, GCM).sides.values())
    assert "`no-replay`" in found.locks_out(GCM)
    assert for_one_end(found.setup, found[GCM], "server") is None
    found = offered(tmp_path, f"{PEER}secret k\nkeysize 128\nno-replay")
    assert not after(found, f"TLS with {GCM}").sides["server"].last("keysize", "no-replay")


def test_an_old_server_keeps_the_framing_that_its_other_clients_expect(tmp_path):
    found = offered(tmp_path, f"{SERVER}compress lzo", **both_on("2.4"))
    assert found.added("No compression", "server") == ["comp-lzo no", 'push "comp-lzo no"']
    pushing = f'{SERVER}comp-lzo\npush "comp-lzo"'
    found = offered(tmp_path, pushing, CLIENT, **both_on("2.4"))
    assert "comp-lzo no" in found.added("No compression", "server")
    bare = Candidate("", "", "", edits=found.setup.removing("comp-lzo"))
    assert "keep a compression line" in locked_out(found.setup, [bare])
    assert "old router" in offered(tmp_path, f"{SERVER}comp-lzo").said("No compression")


@pytest.mark.parametrize(
    ("client", "version", "is_offered"),
    [("tls-client", "2.6", True), ("tls-client", "2.5", False), ("client", "2.6", False)],
)
def test_dco_between_peers_needs_both_to_send_peer_ids(tmp_path, client, version, is_offered):
    texts = f"{PEER}tls-server\ncipher {GCM}", f"{PEER}{client}\nremote a.invalid\ncipher {GCM}"
    found = offered(tmp_path, *texts, server_version="2.6", client_version=version)
    assert (DCO in found) == is_offered


def test_tls_warns_that_dco_would_drop_an_old_peer(tmp_path):
    found = offered(tmp_path, f"{PEER}secret k", client_version="2.5")
    assert "would drop all packets" in found.said(f"TLS with {GCM}")


def test_dco_names_both_the_old_versions_and_the_lost_cipher(tmp_path):
    texts = f"{SERVER}data-ciphers {GCM}:AES-256-CBC", CLIENT + CBC
    lost = offered(tmp_path, *texts).locks_out(DCO)
    assert "OpenVPN 2.3" in lost and "only AES-256-CBC" in lost


def test_a_lone_clients_cipher_says_what_follows_from_its_own_lines(tmp_path):
    found = offered(tmp_path, f"{CLIENT}{CBC}data-ciphers-fallback AES-256-CBC")
    assert "pushes compression" in " ".join(
        for_one_end(found.setup, found[CHACHA], "client").by_hand
    )
    found = offered(tmp_path, CLIENT)
    said = " ".join(for_one_end(found.setup, found[CHACHA], "client").by_hand)
    assert "2.3 and 2.4 would not start" in said


def test_udp_takes_out_the_lines_that_need_tcp(tmp_path):
    texts = f"{SERVER}proto tcp", f"{CLIENT}proto tcp\nproto-force tcp\nconnect-retry 5"
    client = after(offered(tmp_path, *texts, **both_on("2.3")), "UDP").sides["client"]
    assert not client.last("proto-force", "connect-retry")
    assert "UDP" not in offered(tmp_path, f"{SERVER}proto tcp\ninetd nowait")


def test_no_mtu_is_too_small_for_the_tunnels_ipv6(tmp_path):
    keys = {"traffic": "udp", "link_mtu": 1400, "packet_bytes": 1400, "server_version": "2.5"}
    assert FIT not in offered(tmp_path, f"{SERVER}server-ipv6 fd00::/64", **keys)
    said = offered(tmp_path, SERVER, **keys).said(FIT)
    assert "IPv6 needs an MTU of 1280" in said and "may drop its largest packets" in said


def test_a_deferred_script_names_what_would_refuse_good_clients(tmp_path):
    said = offered(tmp_path, f"{SERVER}auth-user-pass-verify /bin/x via-file").said(DEFER)
    assert "LimitNPROC" in said and "auth_pending_file" in said


def status_of(folder, own_status, *command, **env):
    """The user's script is called `true`, like a program on PATH that admits everyone."""
    (folder / "true").write_text(f"#!/bin/sh\nexit {own_status}\n")
    (folder / "true").chmod(0o755)
    env["PATH"] = "/usr/bin:/bin"
    return subprocess.run(["sh", *command], cwd=folder, env=env, timeout=30).returncode


@pytest.mark.parametrize("command", [(WRAPPER,), (HOOK, GCM, "--chain")])
def test_a_script_named_without_a_slash_is_the_one_in_openvpns_folder(tmp_path, command):
    assert status_of(tmp_path, 1, *command, "true", "settings") == 1
    assert status_of(tmp_path, 0, *command, "true", "settings") == 0


def test_the_wrapper_leaves_a_plugins_answer_file_alone(tmp_path):
    """This is what 2.5 gives a script while a plug-in has deferred its own answer."""
    (answer := tmp_path / "answer").touch()
    env = {"script_type": "user-pass-verify", "auth_control_file": str(answer), "password": "x"}
    assert status_of(tmp_path, 0, WRAPPER, "./true", **env) == 0
    assert not answer.read_text()
