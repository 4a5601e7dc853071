"""Many results, made from one real one, for tests and benchmarks of what reads them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

STORED = Path(__file__).parents[1] / "tests" / "data" / "format-1"
FIRST_NIGHT = datetime(2026, 1, 1, 3, tzinfo=UTC)


@cache
def _original() -> str:
    return (STORED / "result.json").read_text()


def result_like(speeds: Sequence[float], night: float = 0, **keys: object) -> Any:
    result = json.loads(_original())
    result["scenario"].update(keys)
    result["started_at"] = (FIRST_NIGHT + timedelta(days=night)).isoformat()
    figure = {"median": median(speeds), "low": min(speeds), "high": max(speeds), "trials": speeds}
    result["throughput_mbps"] = figure
    trial = result["trials"][0] | {"started_at": result["started_at"]}
    result["trials"] = [trial | {"slice": trial["slice"] | {"mbps": speed}} for speed in speeds]
    return result


def save(folder: Path, result: Any, with_stacks: bool = False) -> Path:
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(json.dumps(result))
    for stacks in STORED.glob("*.folded") if with_stacks else ():
        (folder / stacks.name).symlink_to(stacks)
    return folder
