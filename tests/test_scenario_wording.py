import pytest

from analysis import scenario_wording
from analysis.scenario_wording import in_words
from scenarios.parse import parse_measured_scenario, parse_value
from scenarios.scenario import KEYS


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "AES-256-GCM, UDP, TLS"),
        (
            {"server_cpu": "noaes", "direction": "down", "destination": "nat", "line": "dsl"},
            "AES-256-GCM, UDP, TLS, AES instructions hidden at the server, downloads, through NAT "
            "on the server, on the dsl line",
        ),
        (
            {"client_openvpn_option": "sndbuf 65536", "certificate": "rsa2048"},
            "AES-256-GCM, UDP, TLS, “sndbuf 65536” at the client, certificate=rsa2048",
        ),
        ({"tunnel": "wireguard", "streams": 4}, "WireGuard, 4 streams"),
        ({"tunnel": "none"}, "No tunnel"),
    ],
)
def test_a_title_gives_every_changed_setting(keys, words):
    assert in_words(parse_measured_scenario(keys)) == words


def test_every_phrase_is_for_a_real_key_and_value():
    assert scenario_wording._PHRASES.keys() <= KEYS.keys()
    for key, phrases in scenario_wording._VALUES.items():
        assert [parse_value(key, value) for value in phrases] == list(phrases)
