"""What the lab reads from other programs, on their recorded output."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.rig import DATA
from lab.machines import health
from lab.programs import cipher_benchmarks, ip, iperf3, openssl, openvpn, openvpn_log

RECORDED = DATA / "recorded"


def recorded(pattern):
    paths = sorted(RECORDED.glob(pattern))
    assert len(paths) > 1
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@recorded("openvpn_*.log")
def test_the_log_tells_the_cipher_and_the_data_path(path):
    _, _, cipher, data_path = path.stem.split("_")
    seen = openvpn_log.observe(path.read_text())
    assert (seen.cipher, seen.data_path) == (cipher, data_path)
    epoch = path.stem.startswith("openvpn_2.7") and data_path == "userspace" and "CBC" not in cipher
    assert seen.packet_format == ("epoch" if epoch else "classic")
    assert openvpn_log.observe(path.read_text()[:400]) is None
    assert openvpn_log.renegotiates_every_mb(path.read_text()) == (64 if cipher == "NONE" else None)


@recorded("digests_*.txt")
def test_every_digest_of_each_crypto_library_is_found(path):
    listed = re.findall(r"(?m)^(\S+) [1-9]\d* bit", path.read_text())
    assert {"SHA1", "SHA256", "SHA512"} <= set(listed)
    assert openvpn.parse_digests(path.read_text()) == tuple(map(str.upper, listed))


@recorded("ciphers_*.txt")
def test_the_ciphers_of_each_crypto_library_are_found(path):
    found = openvpn.parse_ciphers(path.read_text())
    assert {"AES-256-CBC", "AES-128-GCM", "CHACHA20-POLY1305"} <= set(found)
    assert len(found) == path.read_text().count("bit key")


@recorded("iperf3_*.json")
def test_an_interrupted_receiver_reports_its_intervals(path):
    report = iperf3.parse_report(path.read_text())
    assert report.error is None
    whole = report.mbps_between(1, report.totals[-1])
    assert whole == pytest.approx(report.totals[-1] * 8e-6 / report.times[-1], rel=0.3)
    assert iperf3.parse_report(path.read_text()[:-200]).error


def test_ip_tells_devices_kinds_and_addresses():
    links, addresses, route = (RECORDED / "ip.jsonl").read_text().splitlines()
    assert ip.parse_device_kinds(links) == {"tun7": "tun", "near": "veth", "far": "veth"}
    assert ip.parse_device_with_address(addresses) == "near"
    assert ip.parse_source_address(route) == "198.18.0.2"


@pytest.mark.parametrize(
    "listing",
    [
        *("", "[]", "{}", "[{}]", "[1]", "[" * 10_000),
        '[{"ifname": "eth0", "addr_info": [{}]}]',
        '[{"ifname": "a b", "addr_info": [{"local": "::1"}], "linkinfo": {"info_kind": "tun"}}]',
    ],
    ids=range(8),
)
def test_an_unusable_answer_of_ip_gives_nothing(listing):
    assert ip.parse_device_kinds(listing) == {}
    assert ip.parse_device_with_address(listing) is ip.parse_source_address(listing) is None


def test_a_failure_of_iperf3_shows_only_in_its_report():
    said = '{"start": {}, "intervals": [], "end": {}, "error": "unable to connect to server"}'
    assert iperf3.parse_report(said).error == "unable to connect to server"


@recorded("openssl_*.txt")
def test_openssl_speed(path):
    text = path.read_text()
    assert cipher_benchmarks.parse_openssl(text) == {
        ("encrypt", 1500): float(text.rpartition(":")[2])
    }


@recorded("boringssl_*.txt")
def test_boringssl_speed_leaves_gcm_siv_out(path):
    lines = path.read_text().splitlines()
    assert any("GCM-SIV" in line for line in lines)
    rates = cipher_benchmarks.parse_boringssl("\n".join(lines), "AES-256-GCM")
    assert rates == {("encrypt", 1350): pytest.approx(float(lines[0].split()[-2]) * 1e6, rel=0.01)}


@pytest.mark.parametrize(
    ("version", "differs"),
    [("1.1.1w", False), ("3.0.15", False), ("3.0.16", True), ("3.4.0", False), ("3.5.1", True)],
)
def test_which_openssl_measures_gcm_differently(version, differs):
    assert cipher_benchmarks.measures_gcm_differently(f"OpenSSL {version}") is differs


def test_a_mask_hides_aes_and_keeps_the_rest():
    flags = ["asimd", "aes", "pmull", "sha1", "sha2"]
    assert openssl.mask("aarch64", flags) == {"OPENSSL_armcap": "0x19"}
    assert openssl.mask("aarch64", flags, bare=True) == {"OPENSSL_armcap": "0x1"}
    assert openssl.parse_sees_aes("OPENSSL_ia32cap=0xfeda32035f8bffff:0x219c01a9") is True
    assert openssl.parse_sees_aes("OPENSSL_ia32cap=0xfcda32015f8bffff:0x219c01a9") is False


def test_a_mask_on_arm_keeps_sve_and_all_else_that_openssl_found():
    found = "OPENSSL_armcap=0x6efd"  # with SVE, SVE2, SHA-3, SM3 and SM4
    assert openssl.mask("aarch64", [], settings=found) == {"OPENSSL_armcap": "0x6ed9"}
    assert openssl.mask("aarch64", [], True, found) == {"OPENSSL_armcap": "0x1"}


def between(before, after):
    return health.between(
        health.SensorReading(0, health.parse_sensors(before)),
        health.SensorReading(2 * 10**9, health.parse_sensors(after)),
    )


@pytest.mark.parametrize(
    ("before", "after", "throttled", "under_voltage"),
    [
        ("throttled=0x0", "throttled=0x0", False, False),
        ("throttled=0x50000", "throttled=0x50000", False, False),  # it happened earlier
        ("throttled=0x0", "throttled=0x50000", True, True),  # it came and went in the window
        ("throttled=0x50000", "throttled=0x50005", True, True),
        ("throttled 80000", "throttled 80008", True, False),  # the kernel's file has no 0x
        ("throttlings 4\nthrottlings 0", "throttlings 5\nthrottlings 0", True, None),
        ("", "", None, None),
    ],
)
def test_only_a_trial_that_was_itself_throttled_is_flagged(before, after, throttled, under_voltage):
    found = between(before, after)
    assert (found.throttled, found.under_voltage) == (throttled, under_voltage)


def test_temperature_clock_rate_and_energy():
    found = between(
        "temperature 48312\nfrequency 1500000\nfrequency(48)=1500345728\nenergy 262140000000",
        "temperature 80340\nfrequency 1500000\nfrequency(48)=600169920\n"
        "energy 26671149\nenergy_range 262143328850",
    )
    assert found.temperature_celsius == (48.312, 80.34)
    assert found.frequency_mhz == (1500.345, 600.169)
    assert found.watts == pytest.approx(15)  # across the counter's wrap


@given(st.text() | st.text('+FH:0123456789.\n{}[]"x-abcdef =throttled'))
def test_no_parser_trusts_a_remote_machine(text):
    assert iperf3.parse_report(text).error or not iperf3.parse_report(text).totals
    assert all(rate >= 0 for rate in cipher_benchmarks.parse_openssl(text).values())
    assert between(text, text).watts is None
    assert openvpn_log.explain(text).replace("\n", "").isprintable()
