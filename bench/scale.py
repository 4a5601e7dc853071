"""Reports and history take time in proportion to their input, and little more memory."""

import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench import synthetic
from bench.figure import Figure
from bench.rig import seconds_and_megabytes


def _cost(command: str, scenarios: int, nights: int) -> tuple[float, float, float]:
    """Returns the seconds, the peak megabytes, and the megabytes of the first page."""
    noise = random.Random(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for cell in range(scenarios * nights):
            night, scenario = divmod(cell, scenarios)
            speeds = [noise.lognormvariate(6, 0.08) for _ in range(5)]
            keys = {"tun_mtu": 600 + scenario // 10, "streams": 1 + scenario % 10}
            result = synthetic.result_like(speeds, night, **keys)
            synthetic.save(folder / "in" / str(cell), result, with_stacks=command == "report")
        cost = seconds_and_megabytes(command, f"{folder}/in", "--out", f"{folder}/out")
        return *cost, (folder / "out/report.html").stat().st_size / 1e6


def of_reports() -> Iterator[Figure]:
    few, many = _cost("report", 100, 1), _cost("report", 1000, 1)
    for name, small, large, most in zip(("seconds", "peak MB"), few, many, (12, 1.3), strict=False):
        yield Figure(
            f"1,000 cells / 100: {name} ({large:.0f} and {small:.0f})", large / small, at_most=most
        )
    yield Figure("1,000 cells: MB of the first page", many[2], at_most=2)


def of_history() -> Iterator[Figure]:
    few, many = _cost("history", 50, 40)[0], _cost("history", 50, 400)[0]
    yield Figure(
        f"20,000 results / 2,000: seconds ({many:.0f} and {few:.0f})", many / few, at_most=12
    )
