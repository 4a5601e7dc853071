"""Which change is offered to which version and system, and what it says of whom it affects."""

import pytest

from scenarios.advice.old_clients import locked_out
from scenarios.advice.one_end import for_one_end
from scenarios.advice.setup import Setup, diff
from scenarios.candidates import candidates_for
from scenarios.config import Choices, read_configs
from scenarios.configs import openvpn3
from scenarios.configs.offload import blockers
from scenarios.configs.packet_sizes import largest_packet
from scenarios.configs.versions import parse_version
from scenarios.directives import name_of
from scenarios.parse import complete, parse_values

CLIENT = "client\ndev tun\nremote vpn.example.invalid 1194\n"
NET30 = "dev tun\nserver 10.77.0.0 255.255.255.0\n"
SERVER = f"{NET30}topology subnet\n"
DCO, FIT, DEFER = "Data channel offload", "Packets that fit the link", "A deferred login script"


class Offered(dict):
    """The changes for a set-up, by title."""

    def __init__(self, setup):
        super().__init__({each.title: each for each in candidates_for(setup)})
        self.setup = setup

    def added(self, title, role):
        return diff(self.setup.sides[role], [self[title]]).added

    def said(self, title):
        return " ".join(self[title].by_hand)

    def locks_out(self, title):
        return locked_out(self.setup, [self[title]])


def offered(folder, *texts, server_version=None, client_version=None, **keys):
    paths = [folder / f"{number}.conf" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    given = parse_values(keys.items())
    versions = (text and parse_version(text) for text in (server_version, client_version))
    reading = read_configs(paths, Choices(*versions), given)
    return Offered(Setup(complete({**reading.values, **given}), reading.sides))


@pytest.mark.parametrize(
    ("line", "since"),
    [("client-connect /bin/x", "2.5"), ("auth-user-pass-verify /bin/x via-file", "2.6")],
)
def test_a_script_is_deferred_only_where_the_server_can(tmp_path, line, since):
    for series in ("2.3", "2.4", "2.5", "2.6", "2.7"):
        found = offered(tmp_path, SERVER + line, server_version=series, login_delay_ms=100)
        assert (DEFER in found) == (series >= since)
    assert DEFER not in offered(tmp_path, f"{SERVER}{line}\nwindows-driver wintun")
    assert DEFER not in offered(tmp_path, SERVER + line.replace("/bin/x", "/etc/defer-login.sh"))


def test_the_step_to_dco_says_what_the_new_topology_and_path_change(tmp_path):
    lines = (
        'client-to-client\nclient-config-dir ccd\nifconfig-pool-persist p\npush "topology net30"'
    )
    found = offered(tmp_path, f"{NET30}{lines}\nreneg-bytes 1000000")
    after = found.setup.changed(found[DCO]).sides["server"]
    assert "topology subnet" in found.added(DCO, "server")
    assert not blockers(after) and not after.pushes
    assert "`ifconfig-push`" in found.locks_out(DCO)
    for text in ("ADDRESS NETMASK", "ip_forward", "pool-persist", "`reneg-bytes`", "`iroute`"):
        assert text in found.said(DCO)
    assert not {"NETMASK`.", "net.ipv4.ip_forward"} & set(
        offered(tmp_path, SERVER).said(DCO).split()
    )


@pytest.mark.parametrize(
    "text",
    [
        "dev tap\nserver-bridge",
        f"{CLIENT}proto tcp\nhttp-proxy proxy.example.invalid 3128",
        f"{CLIENT}dev utun3",
        f"{SERVER}ip-win32 netsh",
        f"{SERVER}dev ovpns1\ndev-type tun\nproto tcp",
        f"{CLIENT}scramble obfuscate word",
    ],
)
def test_dco_is_not_offered_where_the_tunnel_needs_what_blocks_it(tmp_path, text):
    assert DCO not in offered(tmp_path, text)


def test_the_step_to_dco_removes_a_blocker_that_another_hides(tmp_path):
    found = offered(tmp_path, f"{SERVER}data-ciphers-fallback BF-CBC\ncipher AES-256-CBC")
    assert not blockers(found.setup.changed(found[DCO]).sides["server"])


def test_a_client_offers_what_a_24_server_needs_to_negotiate(tmp_path):
    lines = "cipher AES-256-CBC\n"
    texts = SERVER + lines, f"{CLIENT}{lines}data-ciphers AES-256-CBC"
    found = offered(tmp_path, *texts, server_version="2.4", client_version="2.6")
    assert found.setup.changed(found["AES-256-GCM"]).connection.cipher == "AES-256-GCM"


def test_a_lone_server_is_told_of_clients_that_lose_their_cipher(tmp_path):
    found = offered(tmp_path, f"{SERVER}data-ciphers AES-256-GCM:AES-256-CBC")
    assert found.locks_out(DCO) == "Clients that offer only AES-256-CBC"
    assert found.locks_out("CHACHA20-POLY1305") is None


def test_opt_verify_makes_a_new_mtu_lock_clients_out(tmp_path):
    assert "opt-verify" in offered(tmp_path, f"{SERVER}opt-verify").locks_out(DCO)
    assert offered(tmp_path, f"{SERVER}opt-verify").locks_out("fast-io") is None


def test_a_step_that_lets_dco_start_unasked_says_so(tmp_path):
    found = offered(tmp_path, f"{SERVER}comp-lzo\nclient-to-client", server_version="2.7")
    assert "Linux 6.16" in found.said("No compression")
    assert "ip_forward" in found.said("No compression")
    assert "offloads already" in offered(tmp_path, SERVER, server_version="2.7").said(DCO)


def test_a_config_on_dco_keeps_its_own_mtu_and_is_offered_one_that_fits(tmp_path):
    found = offered(tmp_path, SERVER, CLIENT, dco="on")
    assert found.setup.scenario.tun_mtu == 1500
    assert found.added(FIT, "server") == ["tun-mtu 1420"]


@pytest.mark.parametrize(
    "keys",
    [{}, {"traffic": "udp", "link_mtu": 1400, "packet_bytes": 1292, "ip": 6}, {"link_mtu": 9000}],
)
@pytest.mark.parametrize("lines", ["", "proto tcp", "comp-lzo", "cipher AES-256-CBC"])
def test_openvpn3_is_advised_nothing_that_it_ignores_or_refuses(tmp_path, lines, keys):
    found = offered(tmp_path, SERVER + lines, CLIENT + lines, client_version="3", **keys)
    alone = (for_one_end(found.setup, each, "client") for each in found.values())
    for change in (*found.values(), *filter(None, alone)):
        after = found.setup.changed(change)
        names = set(map(name_of, diff(found.setup.sides["client"], [change]).added))
        names |= set(map(name_of, after.scenario.client_openvpn_option)) - {"socket-flags"}
        assert not names & {*openvpn3.IGNORED, "fragment"}, change.title
        assert after.connection.connects, (change.title, after.connection.problem)


def test_fragment_is_advised_only_for_clients_known_to_be_openvpn2(tmp_path):
    keys = {"traffic": "udp", "link_mtu": 1400}
    unknown = offered(tmp_path, SERVER, **keys)
    assert unknown.added(FIT, "server") == ["tun-mtu 1250"]
    assert largest_packet(unknown.setup.changed(unknown[FIT]).scenario) <= 1400
    known = offered(tmp_path, SERVER, client_version="2.6", **keys)
    assert known.added(FIT, "server") == ["fragment 1368"] and "OpenVPN 3" in known.said(FIT)


def test_a_windows_client_gets_no_line_for_linux(tmp_path):
    found = offered(tmp_path, SERVER, f"{CLIENT}block-outside-dns")
    for title in ("A longer tun queue", "fast-io"):
        assert found.added(title, "server") and not found.added(title, "client")


def test_old_buffers_are_undone_in_each_file_and_stay_within_their_limit(tmp_path):
    old = {"server_version": "2.3.2", "client_version": "2.3.2"}
    found = offered(tmp_path, f"{SERVER}proto tcp", **old)
    for role in ("server", "client"):
        assert found.added("TCP's own buffers", role) == ["sndbuf 0", "rcvbuf 0"]
    alone = for_one_end(found.setup, found["TCP's own buffers"], "client")
    assert alone.edits["client"].add == ("sndbuf 0", "rcvbuf 0")
    assert "sndbuf 999999" in offered(tmp_path, SERVER, **old).added(
        "Larger socket buffers", "server"
    )


def test_udp_keeps_the_ip_versions_of_each_end(tmp_path):
    for texts in ([f"{SERVER}proto tcp6"], [f"{SERVER}proto tcp6", f"{CLIENT}proto tcp"]):
        found = offered(tmp_path, *texts)
        assert found.added("UDP", "server") + found.added("UDP", "client") == [
            "proto udp6",
            "proto udp",
        ]


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({"tun_mtu": 1420}, 1472),
        ({}, 1492),
        ({"openvpn_option": "mssfix 0"}, 1552),
        ({"openvpn_option": "mssfix 1400", "ip": 6}, 1448),
        ({"dco": "on", "tun_mtu": 1500}, 1552),
        ({"tun_mtu": 1420, "cipher": "AES-256-CBC", "auth": "SHA256"}, 1520),
        ({"traffic": "udp", "packet_bytes": 1000}, 1080),
    ],
    ids=str,
)
def test_the_largest_packet_on_the_link(keys, size):
    assert largest_packet(complete(parse_values(keys.items()))) == size
