"""Is attribution right? Against perf, against the kernel's accounting, and on known limits."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench import perf, planted
from bench.figure import Figure
from bench.rig import flowing, ovpnlab, quiet_session, tunnel_pids
from lab.measuring import window
from scenarios.scenario import ROLES
from tracing.profile import build_profile

_SECONDS = 30
_CASES = {
    "AES-256-GCM": {},
    "AES hidden": {"cpu": "noaes"},
    "ChaCha20-Poly1305": {"cipher": "chacha20-poly1305"},
    "BF-CBC": {"cipher": "bf-cbc", "keying": "static"},
    "no cipher": {"cipher": "none", "openvpn_option": "reneg-bytes 0"},
}


def _gap(name: str, ours: float, theirs: float, at_most: float | None = None) -> Figure:
    label = f"{name} has {theirs:.1%} and the lab {ours:.1%}; points"
    return Figure(label, 100 * abs(ours - theirs), at_most=at_most)


def against_perf() -> Iterator[Figure]:
    for name, keys in _CASES.items():
        with quiet_session() as session, flowing(session, **keys) as traffic:
            machine, pids = session.this_machine(), tunnel_pids(traffic)
            with (
                perf.recording(machine, _SECONDS) as by_core,
                perf.recording(machine, _SECONDS, pids.values()) as by_task,
            ):
                measured = window.measure(traffic, 0.3, _SECONDS, trace=True)
            traffic.resume()
            alone = window.measure(traffic, 0.3, _SECONDS / 3, trace=True)
            for role in ROLES:
                case = f"{name}, {role}"
                encrypts = name != "no cipher"
                ours = build_profile(measured.tallies[role], None, encrypts).crypto_share
                assert ours is not None
                if not encrypts:
                    yield Figure(f"{case}: crypto share, %", 100 * ours, at_most=1)
                else:
                    yield _gap(f"{case}: perf", ours, by_core.crypto_share(pids[role]), at_most=2)
                    yield _gap(f"{case}: perf -p", ours, by_task.crypto_share(pids[role]))
                profile = build_profile(alone.tallies[role], None, encrypts)
                own = profile.cpu_seconds * (1 - (profile.other_task_share or 0))
                ratio = own / (alone.slice.ends[role].openvpn_cpu_seconds or math.nan)
                yield Figure(f"{case}: OpenVPN's time / the kernel's", ratio, None, 0.95, 1.05)
                yield Figure(f"{case}: whole stacks", profile.whole_stack_share or 0, None, 0.99)
            sums = [sum(core.values()) / profile.window_seconds for core in profile.cores.values()]
            worst = max(sums, key=lambda total: abs(total - 1))
            yield Figure(f"{name}: the worst core's sum / the window", worst, None, 0.98, 1.02)


def verdicts() -> Iterator[Figure]:
    """Hiding AES slows the receiver, whose core also runs iperf3. The sender has time to spare, so
    it takes a planted cost to make it the limit."""
    with tempfile.TemporaryDirectory() as folder:
        slow = planted.openvpn_with(Path(folder), 30_000)
        for name, flags, expected in (
            ("a link of 50 Mbit/s", "--link-mbps 50", "link"),
            ("a receiving client without AES", "--client-cpu noaes --direction down", "client-cpu"),
            ("a receiving server without AES", "--server-cpu noaes", "server-cpu"),
            ("a slowed sender", f"--client-openvpn {slow}", "client-cpu"),
        ):
            found = [ovpnlab(f"run --repeats 2 {flags}")["bottleneck"] for _ in range(3)]
            yield Figure(f"{name}: runs of 3 judged {expected}", found.count(expected), at_least=3)
