"""A change for one end must work against the other end as it is."""

import pytest

from scenarios.advice.one_end import for_one_end
from scenarios.advice.setup import Setup
from scenarios.candidates import candidates_for
from scenarios.config import read_configs
from scenarios.parse import complete
from scenarios.scenario import peer_of

CLIENT = "client\ndev tun\nremote vpn.example.invalid 1194\n"
SERVER = "dev tun\nserver 10.77.0.0 255.255.255.0\ntopology subnet\n"
TCP = "client\ndev tun\nremote vpn.example.invalid 443 tcp\n"
BOTH_PROTOCOLS = f"{TCP}remote vpn.example.invalid 1194 udp\n"


def alone(folder, role, *texts):
    paths = [folder / f"{number}.conf" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    reading = read_configs(paths)
    setup = Setup(complete(reading.values), reading.sides)
    found = {each.title: for_one_end(setup, each, role) for each in candidates_for(setup)}
    for change in filter(None, found.values()):
        assert peer_of(role) not in change.edits
        setup.changed(change)
    return setup, found


@pytest.mark.parametrize(
    ("role", "texts", "title", "works"),
    [
        ("client", [TCP], "UDP", False),
        ("client", [BOTH_PROTOCOLS], "UDP", True),
        ("client", [BOTH_PROTOCOLS, f"{SERVER}proto tcp\nport 443"], "UDP", False),
        ("server", [BOTH_PROTOCOLS, f"{SERVER}proto tcp\nport 443"], "UDP", True),
        ("server", [f"{SERVER}proto tcp"], "UDP", False),
        ("client", [f"{CLIENT}comp-lzo"], "No compression", False),
        ("server", [f"{CLIENT}comp-lzo", f"{SERVER}comp-lzo"], "No compression", True),
        ("client", [f"{CLIENT}fragment 1300"], "No fragment", False),
        ("client", [f"{CLIENT}fragment 1300"], "Data channel offload", False),
        ("client", [CLIENT, SERVER], "CHACHA20-POLY1305", True),
        ("client", [CLIENT, f"{SERVER}data-ciphers AES-256-GCM"], "CHACHA20-POLY1305", False),
        ("server", [f"{CLIENT}data-ciphers AES-256-GCM", SERVER], "CHACHA20-POLY1305", False),
        ("client", [CLIENT], "fast-io", True),
    ],
)
def test_only_what_works_alone_is_kept(tmp_path, role, texts, title, works):
    assert bool(alone(tmp_path, role, *texts)[1][title]) == works


def test_a_cipher_is_no_promise_against_an_unknown_server(tmp_path):
    assert "server accepts" in alone(tmp_path, "client", CLIENT)[1]["CHACHA20-POLY1305"].only_if


def test_a_client_filters_a_pushed_buffer_and_the_server_keeps_its_own(tmp_path):
    server = f'{SERVER}proto tcp\nport 443\nsndbuf 65536\npush "sndbuf 65536"'
    setup, found = alone(tmp_path, "client", TCP, server)
    after = setup.changed(found["TCP's own buffers"])
    assert "sndbuf" not in after.connection.ends["client"].options
    assert after.scenario.client_openvpn_option == ()
    assert after.scenario.server_openvpn_option == ("sndbuf 65536",)
