"""Samples against the kernel's account of CPU time, and whose time a steered softirq is."""

import json
import random
import struct
from collections import Counter

import pytest

from analysis.judgements.result.cautions import about_profile
from tracing.attribution import Attribution, SampledEnd
from tracing.capture.reader import TASK_IDLE, TASK_OTHER
from tracing.machine_code.architecture import ARCHITECTURES
from tracing.naming.kernel_symbols import KernelSymbols
from tracing.profile import build_profile
from tracing.stacks import Stacks
from tracing.tally import Counts, Tally, add_up

PERIOD_NS, TICKS = 2_000_000, 2000
CIPHER = 0, ("openvpn", "main [openvpn]", "EVP_EncryptUpdate [libcrypto.so.3]")
SOFTIRQ = 0, ("openvpn", "main [openvpn]", "net_rx_action [kernel]")


def tally_of(found, counted, seen=TICKS, **counts):
    """The kernel counted `counted` ticks for the process, and the core had `seen` in all."""
    found = Stacks(found)
    counts = Counts(
        period_ns=PERIOD_NS,
        window_ns=TICKS * PERIOD_NS,
        bystanders={0: Counter(idle=seen - found.total())},
        kernel_ns=counted * PERIOD_NS,
        **counts,
    )
    return Tally(counts, found)


def test_a_small_gap_is_closed_by_the_kernels_count():
    profile = build_profile(tally_of({CIPHER: 720, SOFTIRQ: 180}, counted=1000), 1000)
    assert profile.cpu_seconds == profile.kernel_cpu_seconds == 2
    assert profile.crypto_share == 0.8
    assert profile.total_per_packet == pytest.approx(2e9 / 4000)


def test_a_softirq_that_the_kernel_charges_to_the_thread_it_woke_counts_once():
    waking = 0, ("idle (kernel)", "net_rx_action [kernel]")
    profile = build_profile(tally_of({CIPHER: 780, waking: 220}, counted=1000), 1000)
    assert (profile.crypto_share, profile.cpu_seconds) == (0.78, 2)


@pytest.mark.parametrize("share", [0.08, 0.5, 0.97])
def test_sampling_noise_withholds_nothing(share):
    draw = random.Random(1)
    for _ in range(100):
        ticks = sum(draw.random() < share for _ in range(TICKS))
        assert build_profile(tally_of({CIPHER: ticks}, share * TICKS), 1000).per_packet


def test_ticks_that_a_core_skipped_count_in_the_cost_and_leave_the_shares():
    profile = build_profile(tally_of({CIPHER: 800}, counted=1000, seen=1600), 1000)
    assert (profile.crypto_share, profile.cpu_seconds) == (1, 2)


def test_what_a_process_did_for_its_peer_is_not_missing():
    profile = build_profile(tally_of({CIPHER: 800}, counted=1000, handed_to_peer=200), 1000)
    assert (profile.crypto_share, profile.cpu_seconds) == (1, 1.6)


def test_no_share_is_given_if_samples_miss_a_quarter_of_the_time():
    profile = build_profile(tally_of({CIPHER: 750}, counted=1000), 1000)
    assert profile.shares is profile.per_packet is None and "miss 25%" in profile.unknown


def test_no_cost_is_given_if_samples_hold_time_that_the_process_never_got():
    profile = build_profile(tally_of({CIPHER: 1500}, counted=1000), 1000)
    assert profile.crypto_share == 1 and profile.per_packet is None
    assert all(function.self_per_packet is None for function in profile.functions)
    assert [each.code for each in about_profile("client", profile)] == ["overstated-time"]


def test_a_kernel_may_keep_softirqs_out_of_its_account():
    profile = build_profile(tally_of({CIPHER: 800, SOFTIRQ: 700}, counted=800), 1000)
    assert profile.per_packet and profile.cpu_seconds == 3


def test_windows_have_an_account_only_if_each_has_one():
    tallies = [tally_of({CIPHER: 800}, 800), tally_of({CIPHER: 700}, 700)]
    assert add_up(tallies).counts.kernel_ns == 1500 * PERIOD_NS
    tallies[0].counts.kernel_ns = None
    assert add_up(tallies).counts.kernel_ns is None


def record(kind, body):
    return struct.pack("<II", kind, len(body)) + body


def attributed(ends, samples):
    """Each sample is a core, a task, a kernel stack from its root, and a number of ticks."""
    names = sorted({name for _, _, stack, _ in samples for name in stack.split()})
    address = {name: 0x1000 * place for place, name in enumerate(names, 1)}
    kernel = KernelSymbols(
        "".join(f"{at:016x} T {name}\n" for name, at in address.items()).encode()
    )
    attribution = Attribution(ends, ARCHITECTURES["x86_64"], kernel, lambda *_: None)
    attribution.set_steps(1)
    words, ticks = [], []
    for place, (core, task, stack, count) in enumerate(samples):
        leaf, *callers = (address[name] + 8 for name in reversed(stack.split()))
        words += [len(callers), *callers, 3, core << 32 | task, leaf, 2 * place]
        ticks += [2 * place + 1] * count
    tasks = [n for n, target in enumerate(attribution.targets) if target.startswith("stack")]
    totals = {"period_ns": PERIOD_NS, "window_ns": 100 * PERIOD_NS, "lost": {0: 0, 1: 0}}
    totals |= {"sampler_cpu_ns": 0, "sampler_peak_bytes": 0}
    records = [record(1, struct.pack("<I", task)) for task in tasks]
    records += [record(k, struct.pack(f"<{len(w)}Q", *w)) for k, w in ((2, words), (4, ticks))]
    list(attribution.feed(b"".join(records) + record(3, json.dumps(totals).encode())))
    return attribution.finish()


def test_a_steered_softirq_is_the_network_stack_of_the_end_whose_core_runs_it():
    client = SampledEnd("client", (10,), traffic_pids=(11,), cores=frozenset({0}))
    server = SampledEnd("server", (20,), traffic_pids=(21,), cores=frozenset({1}), sends=False)
    steered = "asm_sysvec_call_function_single handle_softirqs net_rx_action process_backlog"
    tallies = attributed(
        [client, server],
        [
            (0, 0, "__x64_sys_sendto ip_send_skb net_rx_action net_rps_send_ipi", 40),
            (0, TASK_IDLE, f"do_idle {steered}", 7),
            (0, TASK_IDLE, "do_idle", 53),
            (1, 2, f"__x64_sys_poll {steered}", 30),  # in the server's OpenVPN
            (1, 3, f"__x64_sys_read {steered}", 11),  # in its iperf3
            (1, 1, f"__x64_sys_write {steered}", 2),  # in the client's iperf3
            (1, TASK_OTHER, "run_ksoftirqd net_rx_action process_backlog", 5),
            (1, TASK_IDLE, f"do_idle {steered}", 13),
            (1, 3, "__x64_sys_read", 39),
        ],
    )
    for name, core, ticks in (("client", "0", 47), ("server", "1", 61)):
        tallies[name].counts.blind = None  # these processes have no files
        profile = build_profile(tallies[name], None)
        assert profile.samples == ticks
        assert profile.cores[core]["network-stack"] == pytest.approx(ticks * PERIOD_NS / 1e9)
        for seconds in profile.cores.values():
            assert sum(seconds.values()) == pytest.approx(profile.window_seconds)
