"""How sharp is `compare --metric cost`? The costs are planted, so the truth is known."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bench import planted
from bench.figure import Figure
from bench.rig import PROGRAM, ovpnlab
from lab.controller import local

_WIDTH_ROUNDS, _FOUND_ROUNDS, _CONTROL_ROUNDS = 3, 10, 20
_PILOT_STEPS = 1000
_NIGHTS_BEFORE, _NIGHTS_AFTER = 5, 2
# With so small a margin, a comparison of equal builds never stops early as `same`.
_WHOLE_TIME = "--margin 0.01"
# It copies more memory than a core's caches hold, for a random time, and then sleeps.
_NEIGHBOUR = """
import random, time
data, end = bytearray(32 << 20), time.monotonic() + 900
while time.monotonic() < end:
    for _ in range(random.randint(1, 40)):
        bytes(data)
    time.sleep(random.random() / 20)
"""


def _against(baseline: Path, *programs: Path, flags: str = "") -> Any:
    vary = f"openvpn={','.join(map(str, [baseline, *programs]))}"
    return ovpnlab(f"compare --metric cost --mode p2p {flags} --vary", vary)


def _percent_dearer(arm: Any, key: str = "cost_ratio") -> float:
    return float(100 * (1 / arm[key]["estimate"] - 1))


def _half_width(arm: Any) -> float:
    return 100 * math.log(arm["cost_ratio"]["high"] / arm["cost_ratio"]["low"]) / 2


def _with_steps(folder: Path, steps: int, name: str = "") -> Path:
    return planted.doing(folder, name or f"steps-{steps}", f"steps({steps})")


def steps_for(percent: float, folder: Path) -> int:
    """Returns how many steps cost that much, from a pilot with a far larger cost."""
    builds = _with_steps(folder, 0), _with_steps(folder, _PILOT_STEPS)
    pilot = _against(*builds, flags="--repeats 30 --trace off")["arms"][1]
    return round(_PILOT_STEPS * percent / _percent_dearer(pilot))


@contextmanager
def _busy_neighbours() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", _NEIGHBOUR]))
            stack.callback(neighbour.kill)
        yield


def width() -> Iterator[Figure]:
    for name, setting, most in (
        ("quiet", ExitStack, 0.5),
        ("beside neighbours", _busy_neighbours, 0.75),
    ):
        with setting():
            command = f"compare --metric cost {_WHOLE_TIME} --vary proto=udp,udp"
            widths = [_half_width(ovpnlab(command)["arms"][1]) for _ in range(_WIDTH_ROUNDS)]
        title = f"{name}: the widest half-width of {len(widths)}, in 60 s, %"
        yield Figure(title, max(widths), (min(widths), max(widths)), at_most=most)


def one_percent() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A CPU hides part of a short loop behind other work. So a loop as long as the pilot's runs
        # for every tenth packet.
        sizes = 0, 10 * steps_for(1, folder)
        builds = [planted.doing(folder, f"tenth-{n}", f"steps({n})", every=10) for n in sizes]
        found = [_against(*builds) for _ in range(_FOUND_ROUNDS)]
    arms = [each["arms"][1] for each in found]
    size = statistics.fmean(map(_percent_dearer, arms))
    slower = sum(arm["cost_verdict"] == "slower" for arm in arms)
    yield Figure(f"1% planted, {size:.2f}% read; found, of {len(arms)}", slower, at_least=9)
    yield Figure("the median seconds to a verdict", statistics.median(c["seconds"] for c in found))


def equal_builds() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        builds = [_with_steps(Path(name), 0, each) for each in ("one", "two")]
        arms = [_against(*builds, flags=_WHOLE_TIME)["arms"][1] for _ in range(_CONTROL_ROUNDS)]
    wrong = sum(arm["cost_verdict"] in ("faster", "slower") for arm in arms)
    yield Figure(f"false verdicts, of {len(arms)}", wrong, at_most=1)
    widths = list(map(_half_width, arms))
    yield Figure(
        "their median half-width, %", statistics.median(widths), (min(widths), max(widths))
    )
    named = sum(any(f["low"] > 0 or f["high"] < 0 for f in arm["functions"]) for arm in arms)
    yield Figure("those that name a changed function", named, at_most=2)
    yield Figure("those that name a system call", sum(bool(a["syscalls"]) for a in arms), at_most=0)


def planted_costs() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), (200, 400, 800, 1600)
        baseline, *builds = (_with_steps(folder, steps) for steps in (0, *sizes))
        arms = _against(baseline, *builds, flags="--repeats 1000 --trace off")["arms"][1:]
        for steps, arm in zip(sizes[:-1], arms, strict=False):
            ratio = _percent_dearer(arm) / steps / (_percent_dearer(arms[-1]) / sizes[-1])
            title = f"{steps} steps, {_percent_dearer(arm):.1f}%: a step, over one of {sizes[-1]}"
            yield Figure(title, ratio, None, 0.8, 1.2)

        rare = planted.doing(folder, "rare", "spin(1000000)", every=1000)
        first, arm = _against(baseline, rare, flags="--repeats 30 --trace off")["arms"]
        means = [statistics.fmean(each["cost_ns_per_packet"]["trials"]) for each in (first, arm)]
        title = "1 ms on one packet in 1,000: what was read, over the truth"
        yield Figure(title, (means[1] - means[0]) / 2000, None, 0.8, 1.2)
        yield Figure("it is called slower", arm["cost_verdict"] == "slower", at_least=1)

        arm = _against(baseline, planted.doing(folder, "call", "getppid()"))["arms"][1]
    for role in ("client", "server"):
        added = [c["after"] for c in arm["syscalls"] if (c["name"], c["role"]) == ("getppid", role)]
        yield Figure(f"getppid per packet at the {role}", sum(added), None, 0.98, 1.02)


def nights() -> Iterator[Figure]:
    """Every other night has busy neighbours, which adds to the machine's own drift."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        steps, out, study = steps_for(2, folder), folder / "nights", folder / "study.toml"
        study.write_text('[base]\ntraffic = "lockstep"\nduration = 0.2\nrepeats = 20\n')
        for night in range(_NIGHTS_BEFORE + _NIGHTS_AFTER):
            program = _with_steps(folder, steps if night >= _NIGHTS_BEFORE else 0, "nightly")
            command = [PROGRAM, "nightly", study, "--openvpn", program, "--out", out]
            with _busy_neighbours() if night % 2 else ExitStack():
                local.attempt([*map(str, command)], 600)
        history = ovpnlab("history", out, may_fail=True)
        paths = sorted(out.rglob("result.json"))[:_NIGHTS_BEFORE]
        results = [json.loads(path.read_text()) for path in paths]
    costs = [result["cost_ns_per_packet"]["median"] for result in results]
    yield Figure(
        "the machine's drift before the step, %", 100 * (max(costs) / min(costs) - 1), at_least=2
    )
    yield Figure("changes found", len(history["changes"]), None, 1, 1)
    for change in history["changes"]:
        yield Figure(
            "its size, where 2% was planted", _percent_dearer(change, "ratio"), None, 1.3, 2.7
        )
        is_late = change["started_at"] > results[-1]["started_at"]
        yield Figure("it is dated after the last good night", is_late, at_least=1)
