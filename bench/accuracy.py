"""Is attribution right? Against perf, against the kernel's accounting, and on known limits."""

import re
from collections.abc import Iterator

from bench.figure import Figure
from bench.rig import flowing, ovpnlab, quiet_workshop
from lab import slices
from lab.machine import WORKSPACE
from scenarios.scenario import ROLES
from tracing.profile import build_profile
from tracing.stacks import Stacks
from tracing.tally import Tally

_SECONDS = 20
_CASES = {
    "AES-256-GCM": {},
    "AES hidden": {"cpu": "noaes"},
    "ChaCha20-Poly1305": {"cipher": "chacha20-poly1305"},
    "BF-CBC": {"cipher": "bf-cbc", "keying": "static"},
    "no cipher": {"cipher": "none"},
}
# Written apart from tracing/rules.py on purpose: the data path's entry points into libcrypto.
_CRYPTO_ENTRY = re.compile(r"(?m)^\s+\w+ (EVP_|HMAC|RAND_|CRYPTO_memcmp|OSSL_PARAM_)")


def _without_perf(tally: Tally) -> Tally:
    """perf starts and stops its timer at each of OpenVPN's switches, and cannot see that cost."""
    kept = {key: n for key, n in tally.stacks.items() if "perf_event_task_sched" not in str(key)}
    return Tally(tally.counts, Stacks(kept))


def against_perf() -> Iterator[Figure]:
    for name, keys in _CASES.items():
        with quiet_workshop() as workshop, flowing(workshop, **keys) as traffic:
            machine, pids = workshop.this_machine(), traffic.tunnel.pids
            data, both = f"{WORKSPACE}/perf.data", ",".join(map(str, pids.values()))
            record = f"perf record -N -e cpu-clock -F 397 --call-graph dwarf,16384 -o {data}"
            with machine.spawn([*record.split(), "-p", both, "sleep", _SECONDS]) as perf:
                measured = slices.measure(traffic, 0.3, _SECONDS, trace=True)
                perf.result(60)
            traffic.resume()
            alone = slices.measure(traffic, 0.3, _SECONDS / 2, trace=True)
            for role in ROLES:
                script = f"perf script -i {data} --pid {pids[role]} --no-inline -F pid,ip,sym"
                stacks = machine.attempt(script.split(), 600).stdout.strip().split("\n\n")
                by_perf = sum(bool(_CRYPTO_ENTRY.search(stack)) for stack in stacks) / len(stacks)
                profile = build_profile(_without_perf(measured.tallies[role]), None)
                assert profile.crypto_share is not None
                ours, case = profile.crypto_share, f"{name}, {role}"
                if name == "no cipher":
                    yield Figure(f"{case}: crypto share, %", 100 * ours, at_most=1)
                else:
                    label = f"{case}: points from perf ({ours:.1%} and {by_perf:.1%})"
                    yield Figure(label, 100 * abs(ours - by_perf), at_most=2)
                profile = build_profile(alone.tallies[role], None)
                own = profile.cpu_seconds * (1 - (profile.other_task_share or 0))
                ratio = own / alone.slice.ends[role].openvpn_cpu_seconds
                yield Figure(f"{case}: OpenVPN's time / the kernel's", ratio, None, 0.95, 1.05)
                yield Figure(f"{case}: whole stacks", profile.whole_stack_share or 0, None, 0.99)
            sums = [sum(core.values()) / profile.window_seconds for core in profile.cores.values()]
            worst = max(sums, key=lambda total: abs(total - 1))
            yield Figure(f"{name}: the worst core's sum / the window", worst, None, 0.98, 1.02)


def verdicts() -> Iterator[Figure]:
    for flags, expected in (
        ("--link-mbps 50", "link"),
        ("--client-cpu noaes", "client-cpu"),
        ("--server-cpu noaes", "server-cpu"),
    ):
        right = [ovpnlab(f"run --repeats 2 {flags}")["bottleneck"] == expected for _ in range(3)]
        yield Figure(f"{flags}: runs of 3 judged {expected}", sum(right), at_least=3)
