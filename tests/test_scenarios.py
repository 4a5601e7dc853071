from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenarios import directives
from scenarios.arms import parse_arms, twins
from scenarios.defaults import FORMAT_1
from scenarios.errors import InvalidInput
from scenarios.identity import identity
from scenarios.matrix import load_matrix
from scenarios.parse import differences, parse_measured_scenario, parse_scenario
from scenarios.scenario import KEYS


def test_spellings_read_alike():
    typed = {"CIPHER": " chacha20-Poly1305 ", "--tun-mtu": "1400", "Proto": "TCP", "trace": False}
    clean = {"cipher": "CHACHA20-POLY1305", "tun_mtu": 1400, "proto": "tcp", "trace": "off"}
    assert parse_scenario(typed) == parse_scenario(clean)


@pytest.mark.parametrize(
    ("keys", "key", "value"),
    [
        ({"cipher": "aes-128-cbc"}, "auth", "SHA256"),
        ({"cipher": "none"}, "auth", "none"),
        ({"auth": "sha1"}, "auth", None),
        ({"tunnel": "wireguard"}, "cipher", "CHACHA20-POLY1305"),
        ({"tunnel": "wireguard", "traffic": "udp"}, "packet_bytes", 1320),
        ({"tunnel": "none", "traffic": "udp", "link_mtu": 9000}, "packet_bytes", 8900),
        ({"cpu": "noaes", "server_cpu": "host"}, "client_cpu", "noaes"),
        ({"runner": "qemu", "cpu": "pi4"}, "arch", "aarch64"),
        ({"runner": "qemu", "arch": "armv7"}, "clock", "instructions"),
        ({"runner": "qemu", "client_arch": "armv7", "server_arch": "x86_64"}, "clock", "real"),
    ],
)
def test_defaults_follow_the_other_keys(keys, key, value):
    assert getattr(parse_scenario(keys), key) == value


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"keying": "static"}, "needs TLS keying"),
        ({"duration": 0}, "duration"),
        ({"duration": "nan"}, "duration"),
        ({"ciphr": "x"}, "Did you mean cipher"),
        ({"cipher": "AES\nup /bin/true"}, "cipher should be"),
        ({"client_host": "-oProxyCommand=x", "runner": "ssh"}, "SSH destination"),
        ({"dco": "on", "cpu": "noaes"}, "OpenSSL only"),
        ({"dco": "on", "runner": "qemu", "cpu": "pi4"}, "OpenSSL only"),
        ({"clock": "instructions"}, "Only a guest"),
        ({"tunnel": "wireguard", "cipher": "aes-256-gcm"}, "cipher means nothing"),
        ({"tunnel": "wireguard", "dco": "on"}, "dco means nothing"),
        ({"tunnel": "wireguard", "auth": "sha1"}, "auth means nothing"),
        ({"tunnel": "wireguard", "proto": "tcp"}, "proto means nothing"),
        ({"tunnel": "wireguard", "server_openvpn_option": "fast-io"}, "option means nothing"),
        ({"tunnel": "wireguard", "cpu": "noaes"}, "from OpenSSL only"),
        ({"tunnel": "none", "tun_mtu": 1400}, "tun_mtu means nothing"),
        ({"tunnel": "none", "traffic": "udp", "ip": 6, "packet_bytes": 1460}, "1452 or less"),
        ({"runner": "ssh", "client_host": "a", "server_host": "b", "link_mbps": 5}, "real link"),
    ],
)
def test_refusals_name_the_cause(keys, said):
    with pytest.raises(InvalidInput, match=said):
        parse_scenario(keys)


@pytest.mark.parametrize(
    "text",
    [
        "up /bin/true",
        "plugin x.so",
        "log x",
        "remote 1.2.3.4",
        "config x",
        "sndbuf 1\nup x",
        "sndbuf 1 --up x",
    ],
)
def test_only_tuning_directives_pass(text):
    with pytest.raises(InvalidInput):
        directives.clean(text)


VALUES = st.one_of(
    st.text(max_size=12),
    st.integers(),
    st.floats(),
    st.booleans(),
    st.sampled_from(
        [
            "tcp",
            "qemu",
            "pi4",
            "noaes",
            "bf-cbc",
            "static",
            "fast-io",
            "armv7",
            "900",
            "wireguard",
            "none",
        ]
    ),
)


@given(st.dictionaries(st.sampled_from(list(KEYS)), VALUES, max_size=3))
def test_any_input_is_refused_or_can_be_repeated(keys):
    with suppress(InvalidInput):
        scenario = parse_scenario(keys)
        assert parse_measured_scenario(differences(scenario)) == scenario


COUNTED = {"runner": "qemu", "clock": "instructions"}


@pytest.mark.parametrize(
    ("keys", "traffic"),
    [
        ({}, "lockstep"),
        ({"proto": "tcp", "direction": "down", "packet_bytes": 200}, "lockstep"),
        ({"clock": "real"}, "tcp"),
        ({"traffic": "tcp"}, "tcp"),
        ({"traffic": "udp"}, "udp"),
        ({"dco": "on"}, "tcp"),
        ({"tunnel": "wireguard"}, "tcp"),
        ({"streams": 2}, "tcp"),
        ({"link_delay_ms": 5}, "tcp"),
        ({"congestion": "default"}, "tcp"),  # This continues a series of the first release.
    ],
)
def test_instructions_are_counted_in_lockstep_where_they_can_be(keys, traffic):
    scenario = parse_measured_scenario(COUNTED | keys)
    assert scenario.traffic == traffic
    assert parse_measured_scenario(differences(scenario)) == scenario


@pytest.mark.parametrize(
    ("key", "values", "traffic"),
    [
        ("proto", ["udp", "tcp"], {"lockstep"}),
        ("dco", ["off", "on"], {"tcp"}),
        ("tunnel", ["openvpn", "wireguard"], {"tcp"}),
    ],
)
def test_counts_that_will_be_compared_share_their_traffic(tmp_path, key, values, traffic):
    arms = parse_arms([f"{key}={','.join(values)}"], [], COUNTED)
    assert {arm.scenario.traffic for arm in arms} == traffic
    (tmp_path / "m.toml").write_text(f"[axes]\n{key} = {values}\n")
    matrix = load_matrix(str(tmp_path / "m.toml"))
    assert {cell.scenario.traffic for cell in matrix.cells(COUNTED)} == traffic
    assert {cell.scenario.traffic for cell in matrix.cells(COUNTED, FORMAT_1)} == {"tcp"}


def test_arms_are_validated_whole_and_may_repeat():
    assert [arm.value for arm in parse_arms(["Proto=udp, UDP,tcp"], [], {})] == [
        "udp",
        "udp",
        "tcp",
    ]
    arms = parse_arms(
        [],
        ["", "cipher=bf-cbc keying=static openvpn_option=sndbuf 9"],
        {"openvpn_option": ("fast-io",)},
    )
    assert arms[1].scenario.openvpn_option == ("fast-io", "sndbuf 9")
    with pytest.raises(InvalidInput, match="The variant static"):
        parse_arms(["keying=tls,static"], [], {})
    with pytest.raises(InvalidInput, match="different clocks"):
        parse_arms(["clock=real,instructions"], [], {"runner": "qemu"})


@pytest.mark.parametrize(
    ("vary", "base", "alike"),
    [
        ("auth=SHA1,SHA512", {}, True),
        ("auth=SHA256,SHA2-256", {"cipher": "AES-256-CBC"}, True),
        ("clock=auto,real", {}, True),
        ("cpu=host,noaes", {"client_cpu": "host", "server_cpu": "host"}, True),
        ("openvpn_option=,fast-io", {"openvpn_option": ("fast-io",)}, True),
        ("auth=SHA1,SHA512", {"cipher": "AES-256-CBC"}, False),
        ("proto=udp,UDP", {}, False),  # a control
    ],
)
def test_different_values_that_come_to_the_same_tunnel_are_named(vary, base, alike):
    assert any(twins(parse_arms([vary], [], base))) is alike


def test_an_identity_is_fixed_and_tells_every_key_apart():
    typed = {"runner": "ssh", "client_host": "pi", "link_mbps": 50}
    assert identity(parse_scenario(FORMAT_1 | typed)) == "f476c20ef9ec6d38"
    assert identity(parse_scenario(typed)) != "f476c20ef9ec6d38"
    others = [
        {},
        {"arch": "armv7"},
        {"arch": "aarch64"},
        {"link_mbps": 50.00001},
        {"tunnel": "none"},
    ]
    assert len({identity(parse_scenario(typed | other)) for other in others}) == len(others)
