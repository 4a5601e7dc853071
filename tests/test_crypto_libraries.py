"""The crypto share with each library, shared or linked in, and where it cannot be known."""

import json
import lzma
import re
import runpy
import shutil
from functools import reduce

import pytest

from analysis.formats import store
from analysis.formats.result import Result
from analysis.formats.trials import load_trials
from analysis.judgements.result.summarise import summarise
from analysis.views.reports.result import result_rows
from bench.rig import DATA
from tests.rig import in_process
from tracing import stacks
from tracing.classification import classify, crypto_libraries, rules
from tracing.profile import build_profile
from tracing.tally import Counts, Tally

RUN = DATA / "format-1-c42e4d9" / "run"


def recorded(name):
    packed = (DATA / "recorded" / "libraries" / f"{name}.folded.xz").read_bytes()
    return stacks.from_folded(lzma.decompress(packed).decode())


def profile_of(found, packets_per_second=30_000, **options):
    counts = Counts(period_ns=2 * 10**6, window_ns=5 * 10**9, bystanders={0: {}})
    return build_profile(Tally(counts, found), packets_per_second, **options)


def without_names(found):
    """As if the program and its crypto library were one file without symbols."""
    renamed = stacks.Stacks()
    for (core, frames), count in found.items():
        own = r".* \[(openvpn|libcrypto.*|libssl.*|\w+-static)\]"
        renamed[core, tuple(re.sub(own, "0x10 [openvpn]", frame) for frame in frames)] += count
    return renamed


# Each share is what `perf record --call-graph dwarf` found in the same process and window.
@pytest.mark.parametrize(
    ("name", "by_perf", "parts"),
    [
        ("mbed-shared_chacha20-poly1305_client", 0.197, {"other"}),
        ("mbed-shared_chacha20-poly1305_server", 0.185, {"other"}),
        ("mbed-static_aes-256-cbc_client", 0.337, {"encrypt", "hmac"}),
        ("mbed-static_aes-256-cbc_server", 0.255, {"decrypt", "hmac"}),
        ("mbed-static_aes-256-gcm_client", 0.288, {"encrypt"}),
        ("mbed-static_aes-256-gcm_server", 0.239, {"decrypt"}),
        ("wolf-shared_aes-256-gcm_client", 0.422, {"encrypt"}),
        ("wolf-shared_aes-256-gcm_server", 0.351, {"decrypt"}),
        ("wolf-static_aes-256-cbc_client", 0.437, {"encrypt", "hmac"}),
        ("wolf-static_aes-256-cbc_server", 0.353, {"decrypt", "hmac"}),
        ("wolf-static_aes-256-gcm_client", 0.438, {"encrypt"}),
        ("wolf-static_aes-256-gcm_server", 0.343, {"decrypt"}),
    ],
)
def test_the_crypto_share_is_perfs(name, by_perf, parts):
    profile = profile_of(recorded(name))
    assert profile.crypto_share == pytest.approx(by_perf, abs=0.03)  # both are samples
    large = {part for part, share in profile.crypto_parts.items() if share > 0.03}
    assert large - {"setup"} == parts
    assert profile.shares["openvpn"] < 0.11
    assert profile.shares["control-channel"] > 0.03  # these tunnels were polling TLS


def test_a_cipher_that_the_rules_cannot_see_gives_no_share():
    found = without_names(recorded("wolf-static_aes-256-gcm_client"))
    profile = profile_of(found)
    assert profile.crypto_unseen and "too few for a tunnel that encrypts" in profile.unknown
    assert profile.crypto_share is profile.per_packet is profile.implementation is None
    assert profile_of(found, encrypts=False).crypto_share == 0


def test_a_server_that_only_handles_logins_has_no_crypto_and_keeps_its_shares():
    found = stacks.Stacks({(0, ("openvpn", "SSL_read [libssl.so.3]")): 900, (0, ("openvpn",)): 100})
    assert profile_of(found, packets_per_second=1).shares["control-channel"] == 0.9


def assert_unknown_at_the_client(result):
    assert result.status == "ok" and result.throughput_mbps
    assert result.profiles["client"].crypto_share is None and result.profiles["server"].crypto_share
    assert result.doubt_about("crypto").role == "client"
    steps = [step for trial in result.trials for step in trial.timeline]
    assert steps and all(set(step.shares) == {"server"} for step in steps)
    assert "Unknown at the client" in result_rows.crypto_text(result)


def test_a_result_derives_nothing_from_an_unseen_cipher():
    stored, records = store.load(RUN / "result.json", Result), load_trials(RUN)
    for record in records:
        for tally in record.tallies.values():
            tally.counts.packets = 1e5
        tally = record.tallies["client"]
        tally.stacks, tally.steps = without_names(tally.stacks), [*map(without_names, tally.steps)]
    result = summarise(stored.scenario, stored.started_at, records).result
    assert_unknown_at_the_client(result)
    assert result.bottleneck == "server-cpu" or result.free_cipher_gain is None


def test_a_stored_share_of_next_to_nothing_opens_as_unknown(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    stored = json.loads((folder / "result.json").read_text())
    profile = stored["ends"]["client"]["profile"]
    profile["shares"]["openvpn"] += profile["crypto_share"] - 0.003
    profile["crypto_share"] = profile["shares"]["crypto"] = 0.003
    (folder / "result.json").write_text(json.dumps(stored))
    result = store.load(folder / "result.json", Result)
    assert_unknown_at_the_client(result)
    assert result.free_cipher_gain is None
    in_process("report", folder, "--out", tmp_path / "pages")
    page = (tmp_path / "pages" / "report.html").read_text()
    assert "Unknown at the client" in page and "0.3% crypto" not in page


@pytest.mark.parametrize(
    ("frames", "label"),
    [
        (["new_seal [openvpn]"], "crypto/encrypt"),
        (["new_mac [openvpn]"], "crypto/hmac"),
        (["openvpn_decrypt [openvpn]", "new_crypt [openvpn]"], "crypto/decrypt"),
        (["0x10 [libnewcrypto.so.1]"], "crypto"),
        (["new_handshake [openvpn]", "new_seal [openvpn]"], "control-channel"),
        (["0x10 [libnewtls.so.1]", "0x10 [libnewcrypto.so.1]"], "control-channel"),
    ],
)
def test_one_row_is_enough_to_add_a_library(frames, label, monkeypatch):
    def label_without_caching():
        return reduce(classify.label_after.__wrapped__, frames, classify.ROOT_LABEL)

    assert classify.category_of(label_without_caching()) == "openvpn"
    row = crypto_libraries.CryptoLibrary(
        "new",
        tls_files=r"libnewtls\b.*",
        tls="new_handshake",
        encrypt="new_seal",
        hmac="new_mac",
        encrypt_or_decrypt="new_crypt",
        crypto_files=r"libnewcrypto\b.*",
    )
    monkeypatch.setattr(crypto_libraries, "LIBRARIES", (*crypto_libraries.LIBRARIES, row))
    monkeypatch.setattr(rules, "RULES", runpy.run_path(rules.__file__)["RULES"])
    assert label_without_caching() == label
