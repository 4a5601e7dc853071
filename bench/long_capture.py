"""Does an hour's capture take much more memory than six minutes, and does its page open?"""

import json
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.figure import Figure
from bench.rig import PROGRAM, ovpnlab
from lab.controller import local
from lab.errors import MeasurementFailed
from lab.setup import packages

_SHORT_SECONDS, _LONG_SECONDS = 360, 3600
_SPARE_SECONDS = 600


@dataclass(frozen=True)
class Peaks:
    controller_mb: float
    target_mb: float  # the supervisor, the sampler, iperf3 and the readers of counters


def _family(pid: int) -> list[int]:
    family = [pid]
    for parent in family:
        for children in Path(f"/proc/{parent}/task").glob("*/children"):
            with suppress(OSError):
                family += map(int, children.read_text().split())
    return family


def peaks_of(command: Sequence[str | Path], seconds: float) -> Peaks:
    """Sums the kernel's own high-water marks, as last seen for each process."""
    peaks: Counter[int] = Counter()
    deadline = time.monotonic() + seconds + _SPARE_SECONDS
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None and time.monotonic() < deadline:
            for pid in _family(run.pid):
                with suppress(OSError):
                    status = Path(f"/proc/{pid}/status").read_text()
                    if (peak := re.search(r"VmHWM:\s*(\d+)", status)) and "openvpn" not in status:
                        peaks[pid] = int(peak[1])
            time.sleep(0.2)
        run.kill()
    if run.returncode:
        raise MeasurementFailed(f"The run of {seconds:g} s ended with {run.returncode}.")
    controller = peaks.pop(run.pid)
    return Peaks(controller / 1000, peaks.total() / 1000)


def _seconds_to_open(page: Path) -> float:
    packages.ensure("browser")
    began = time.monotonic()
    browser = ["chromium", "--headless", "--no-sandbox", "--dump-dom", page.as_uri()]
    local.require("open the page", browser, 120)
    return time.monotonic() - began


def an_hour() -> Iterator[Figure]:
    ovpnlab("run --repeats 1 --duration 0.2")  # so that no compiler counts
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        for seconds in (_SHORT_SECONDS, _LONG_SECONDS):
            out = Path(scratch, str(seconds))
            # A key is renegotiated after an hour.
            flags = ["--repeats=1", f"--duration={seconds}", "--openvpn-option=reneg-sec 0"]
            peaks[seconds] = peaks_of([PROGRAM, "run", *flags, "--out", out], seconds)
        profile = json.loads((out / "result.json").read_text())["ends"]["client"]["profile"]
        sampled = profile["window_seconds"] if profile else 0
        yield Figure("seconds of the hour that were sampled", sampled, at_least=_LONG_SECONDS - 1)
        yield Figure("its page opens in seconds", _seconds_to_open(out / "report.html"), at_most=30)
    short, long = peaks.values()
    for name, before, after in (
        ("controller", short.controller_mb, long.controller_mb),
        ("target", short.target_mb, long.target_mb),
    ):
        title = f"the {name}'s peak memory, an hour / six minutes: {after:.0f} / {before:.0f} MB"
        yield Figure(title, after / before, at_most=1.5)
