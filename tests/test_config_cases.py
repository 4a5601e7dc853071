"""Configs that are easily read wrongly. Each file stands for a kind, whose other members follow."""

import json
import subprocess

import pytest

from bench.rig import DATA
from scenarios.config import Choices, read_configs
from scenarios.configs.versions import parse_version
from scenarios.errors import InvalidInput
from tests.rig import in_process
from tests.test_configs import CLIENT, KEYFILE, SERVER, UCI_CLIENT
from tests.test_recipes import FIT, offered

CASES = DATA / "cases"
OLD_BUFFERS = {"sndbuf 65536", "rcvbuf 65536"}


def dry_run(name, *flags):
    found = json.loads(in_process("advise", CASES / name, "--dry-run", "--json", *flags).stdout)
    return found, "\n".join(found["notes"])


@pytest.fixture
def read(tmp_path):
    def read(*texts, version=None):
        paths = [tmp_path / f"{number}.conf" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        told = version and parse_version(version)
        return read_configs(paths, Choices(None if version == "3" else told, told))

    return read


def test_old_buffers():
    found, _ = dry_run("old-buffers.conf", "--server-version", "2.3.2", "--client-version", "2.3.2")
    for role in ("server", "client"):
        assert set(found["scenario"][f"{role}_openvpn_option"]) >= OLD_BUFFERS
    assert "TCP's own buffers" in found["to_try"]


@pytest.mark.parametrize(
    ("version", "lines", "expected"),
    [
        ("2.3.8", "", {*OLD_BUFFERS, "txqueuelen 100", "mssfix 1450"}),
        ("2.3.8", "sndbuf 0\nrcvbuf 2000000\ntxqueuelen 50", {"txqueuelen 50", "mssfix 1450"}),
        ("2.3.8", "ip-win32 netsh", {"mssfix 1450"}),
        ("2.3.9", "", {"txqueuelen 100", "mssfix 1450"}),
        ("2.5", "", {"mssfix 1450"}),
        ("2.6", "", set()),
        ("3", "sndbuf 65536\nfast-io\ntxqueuelen 50", set()),
    ],
)
def test_a_version_has_its_own_defaults(read, version, lines, expected):
    assert set(read(CLIENT + lines, version=version).values["client_openvpn_option"]) == expected


def test_a_keyfiles_lone_cipher(read):
    found, notes = dry_run("nm-cipher-only.nmconnection")
    assert found["scenario"]["cipher"] == "AES-256-CBC"
    assert "1.10.2" in notes and "has no effect" not in notes
    listed = f"{KEYFILE}remote=x\ncipher=AES-256-CBC\ndata-ciphers=AES-128-GCM"
    assert read(listed).values["cipher"] == "AES-128-GCM"


def test_windows_tap(read):
    found, _ = dry_run("windows-tap.ovpn")
    assert "windows-driver tap-windows6" in found["dco_blockers"][0]
    assert "windows-driver" not in json.dumps(found["left_out"])
    assert read(f"{CLIENT}windows-driver wintun").dco_blockers
    assert not read(f"{CLIENT}windows-driver ovpn-dco").dco_blockers
    assert not read(f"{CLIENT}windows-driver wintun", version="2.7").dco_blockers


def test_dual_stack(read):
    assert "IPv6 is assumed" in dry_run("dual-stack.conf")[1]
    assert "is assumed" not in dry_run("dual-stack.conf", "--ip", "4")[1]
    only = f"{SERVER}proto udp6\nbind ipv6only"
    assert "is assumed" not in " ".join(read(only).notes)
    assert read(only, CLIENT).values["ip"] == 6
    with pytest.raises(InvalidInput, match="IPv6 alone"):
        read(only, "client\ndev tun\nremote 192.0.2.1")


def test_tls_verify():
    found, notes = dry_run("tls-verify.conf")
    for name in ("tls-verify", "learn-address", "client-disconnect"):
        assert f"{name} script runs, every client's traffic stalls. It cannot defer" in notes
    assert "unless it defers" not in notes and "A deferred login script" not in found["to_try"]


@pytest.mark.parametrize(
    ("version", "line", "said"),
    [
        ("2.4", "client-connect /bin/x", "2.4 cannot defer it; 2.5 can"),
        ("2.5", "client-connect /bin/x", "unless it defers"),
        ("2.5", "auth-user-pass-verify /bin/x via-env", "2.5 cannot defer it; 2.6 can"),
        ("2.6", "client-crresponse /bin/x", "unless it defers"),
        ("2.6", "tls-crypt-v2-verify /bin/x", "It cannot defer"),
        ("2.6", "plugin /lib/radiusplugin.so r.cnf", "only a password check or client-connect"),
        ("2.6", "plugin openvpn-plugin-auth-pam.so login", "deferred_auth_pam"),
        ("2.6", "plugin openvpn-plugin-auth-pam.so login\nsetenv deferred_auth_pam 1", None),
        ("2.6", "up /bin/x\ndown /bin/x\ncrl-verify crl.pem", None),
        ("2.3", "crl-verify crl.pem", "whole crl-verify file"),
    ],
)
def test_what_blocks_the_one_thread(read, version, line, said):
    stalls = [note for note in read(SERVER + line, version=version).notes if "stalls" in note]
    assert [said in note for note in stalls] == ([True] if said else [])


def test_via_stunnel():
    found, notes = dry_run("via-stunnel.ovpn", "--change", "both")
    assert "UDP" not in found["to_try"] and "local wrapper" in notes


@pytest.mark.parametrize(
    "text",
    [
        "client\ndev tun\nremote localhost 1194 tcp",
        "client\ndev tun\nremote ::1 1194 tcp6",
        "client\ndev tun\n<connection>\nremote 127.0.0.2 1194 tcp\n</connection>",
        (CASES / "via-stunnel.ovpn").read_text(),
        f"{CLIENT}proto tcp\nsocks-proxy 127.0.0.1 1080",
        f"{SERVER}proto tcp\nlocal 127.0.0.1",
    ],
)
def test_udp_is_not_tried_through_a_wrapper(tmp_path, text):
    assert "UDP" not in offered(tmp_path, text)


def test_mtu_1420(tmp_path):
    text = (CASES / "mtu-1420.ovpn").read_text()
    assert FIT not in offered(tmp_path, text, link_mtu=1472)
    assert FIT in offered(tmp_path, text, link_mtu=1471)


def test_trailing_semicolon(read):
    found, notes = dry_run("trailing-semicolon.ovpn")
    assert found["scenario"]["client_openvpn_option"] == ["mssfix 1300"] and "2.7 refuses" in notes
    assert read(f"{CLIENT}tun-mtu 1400,\nsndbuf 512k").values["client_openvpn_option"] == (
        "sndbuf 512",
    )


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("misspelt.ovpn", "unrecognised option, perhaps meant as tun-mtu (misspelt.ovpn:4)"),
        ("uci-show.txt", "`uci show`, or a list of uci commands. Give OpenWrt's own file, /etc/c"),
        ("routeros.rsc", "MikroTik's RouterOS, which has an OpenVPN of its own. Give a client's"),
    ],
)
def test_a_file_that_is_refused(name, said):
    assert said in " ".join(in_process("advise", CASES / name, "--dry-run", check=2).stderr.split())


WOULD_NOT_START = [
    (CLIENT + "MARKER", "unrecognised option"),
    (CLIENT + "persist-tun yes", "too many arguments"),
    (CLIENT + "keepalive 10", "lacks an argument"),
    (CLIENT + "client-to-client", "only a server"),
    (CLIENT + "nobind\nlport 1195", "lport and nobind"),
    (CLIENT + "proto tcp\nmtu-test", "only over UDP"),
    (CLIENT + "ifconfig-push 10.0.0.2 10.0.0.1", "client-config-dir"),
    (SERVER + "redirect-gateway def1", "a server cannot use"),
    (SERVER + "remote 192.0.2.1", "a server cannot use"),
    (SERVER + "port-share 127.0.0.1 8443", "only over TCP"),
    (SERVER + "username-as-common-name", "needs auth-user-pass-verify"),
]


@pytest.mark.parametrize(
    ("text", "said", "version"),
    [
        *((*each, None) for each in WOULD_NOT_START),
        (CLIENT + "tls-auth k\ntls-crypt k", "cannot both", None),
        (CLIENT + "txqueuelen 1000\nip-win32 netsh", "works only on", None),
        (CLIENT + "proto tcp\nexplicit-exit-notify 2", "only over UDP", "2.5"),
        (CLIENT + "mssfix 1300;", "only a plain number", "2.7"),
        (CLIENT + "tls-ciphersuites X", "came with OpenVPN 2.4.7", "2.4.6"),
        (CLIENT + "tls-version-min 1.2", "came with OpenVPN 2.3.3", "2.3.2"),
        (SERVER + "plugin x\nclient-cert-not-required", "gone from OpenVPN 2.5", "2.6"),
        (CLIENT + "fragment 1300", "OpenVPN 3 refuses fragment", "3"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_config_that_would_not_start(read, text, said, version):
    with pytest.raises(InvalidInput, match=f"would not start.*{said}") as caught:
        read(text, version=version)
    assert "MARKER" not in str(caught.value).upper()


def test_the_real_program_refuses_the_same_lines(lab, tmp_path):
    """Each config names files that are missing, which OpenVPN looks at only after its options."""

    def complaint(text):
        (tmp_path / "c").write_text(f"ca none.crt\ncert none.crt\nkey none.key\n{text}\n")
        command = ["openvpn", "--config", "c", *(["--dh", "none"] * ("server" in text))]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=30).stdout

    assert all(b"none.crt" in complaint(text) for text in (CLIENT + "mssfix 1300", SERVER))
    for text, _ in WOULD_NOT_START:
        said = complaint(text)
        assert b"Options error" in said and b"none.crt" not in said, text


@pytest.mark.parametrize(
    "text",
    [
        CLIENT + "setenv opt future-option 1",
        CLIENT + "ignore-unknown-option future-option\nfuture-option 1",
        CLIENT + "setenv FORWARD_COMPATIBLE 1\nfuture-option 1",
        CLIENT + "pkcs11-pin-cache 300\nca\nkeying-material-exporter EXPORTER_x 16",
        CLIENT + "# Options error: TLS Error: x\n; [Interface]\necho OpenVPN 2.6 it is",
        SERVER + 'push "future-option 1"',
        SERVER + 'push "comp-lzo off"',
        SERVER + "dev ovpns1\ndev-type tun\ntxqueuelen 1000",
        SERVER + "redirect-gateway ipv6 !ipv4",
        CLIENT + 'ignore-unknown-option vendor\nvendor 1\nsetenv UV_CLIENT "OpenVPN 2.6"',
        CLIENT + "auth sha256WithRSAEncryption",
        CLIENT + "cipher AES-256\ncipher AES-256-CBC",
        CLIENT + "sndbuf auto\nreneg-sec -1\nsocket-flags",
        CLIENT + "setenv opt client-to-client 1",
        "config common.inc\nremote a.invalid\nproto tcp\nremote-cert-tls server",
        f"{UCI_CLIENT}option client_to_client '0'\noption nobind '1'\noption comment 'mine'",
    ],
)
def test_a_config_that_starts_is_not_refused(read, text):
    assert read(text).values


@pytest.mark.parametrize(
    ("text", "role", "series"),
    [
        (SERVER + "ncp-disable", "server", "2.4"),
        (CLIENT + "nobind\nlport 0", "client", "2.7"),
        (CLIENT + "client-cert-not-required", "client", "3"),
    ],
)
def test_a_config_is_read_for_a_version_that_starts_with_it(read, text, role, series):
    assert read(text).sides[role].version.series == series


def test_a_refusal_says_if_23_would_start(read):
    with pytest.raises(InvalidInput, match=r"add --client-version 2\.3"):
        read(CLIENT + "persist-tun yes")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[Interface]\nPrivateKey = MARKER\n[Peer]\nEndpoint = a:1", "WireGuard"),
        ("2024-01-02 10:00:00 us=1 Current Parameter Settings:\n  dev = 'tun", "an OpenVPN log"),
        ("Jan  2 10:00:00 gw ovpn-server[712]: 192.0.2.1:5 MARKER", "an OpenVPN log"),
        (CLIENT + "Tue Jan 2 10:00:00 2024 Initialization Sequence Completed", "an OpenVPN log"),
        ("OpenVPN CLIENT LIST\nUpdated,2024-01-02", "status file"),
        ("TITLE,OpenVPN 2.6.3 x86_64\nTIME,2024", "status file"),
        ("set interfaces openvpn vtun0 mode server", "VyOS"),
        ("interfaces {\n    openvpn vtun0 {\n mode server\n server {\n", "VyOS"),
        ('<?xml version="1.0"?>\n<pfsense>\n<openvpn>', "pfSense"),
        ("vpn_client1_proto=udp\nvpn_client1_password=MARKER", "nvram"),
        ("/interface ovpn-client\nadd connect-to=x password=MARKER", "MikroTik"),
        ("uci set openvpn.home.dev=tun", "uci"),
        ("conn office\n  left=%any", "IPsec"),
        ("[Unit]\n[Service]\nExecStart=/usr/sbin/openvpn --config a.conf", "systemd"),
        ("client = yes\n[openvpn]\naccept = 127.0.0.1:1194", "stunnel"),
        ("sudo openvpn --client --remote x --dev tun", "command line"),
        ("<!DOCTYPE html>\n<html>", "web page"),
        ("vpn.service-type:   org.freedesktop.NetworkManager.openvpn", "nmcli"),
        ("-----BEGIN CERTIFICATE-----\nMARKER\n-----END CERTIFICATE-----", "certificate"),
        (f"```\n{CLIENT}\n```", "a paste"),
        (f"root@gw:~# cat server\n{SERVER}", "a paste"),
        (SERVER + "proto {{ protocol }}", "template"),
        ("{\\rtf1\\ansi\nclient\\\ndev tun\\\n}", "Rich Text"),
        ("@@ -1,3 +1,3 @@\n dev tun\n-proto tcp\n+proto udp", "a diff"),
        ("iroute 10.1.0.0 255.255.0.0", "client-config-dir"),
    ],
    ids=lambda value: value[:16],
)
def test_a_pasted_text_that_is_no_config_is_named(read, text, named):
    with pytest.raises(InvalidInput, match=rf"\.conf is [^.]*{named}") as caught:
        read(text)
    assert "MARKER" not in str(caught.value)


def test_27_offloads_unasked_unless_something_blocks_it(read):
    reading = read(SERVER, version="2.7")
    assert (reading.values["dco"], reading.values["tun_mtu"]) == ("on", 1500)
    assert "without being asked" in " ".join(reading.notes)
    assert "dco" not in read(SERVER, f"{CLIENT}disable-dco", version="2.7").values
    assert "without being asked" not in " ".join(read(f"{SERVER}disable-dco", version="2.7").notes)
