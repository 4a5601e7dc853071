"""The presets of the key `line`. docs/lines.md gives each one's source."""

from collections.abc import Mapping
from typing import Literal

LineName = Literal["none", "fibre", "cable", "dsl", "lte", "satellite"]


def _line(down_mbps: float, up_mbps: float, round_trip_ms: float) -> Mapping[str, float]:
    return {
        "link_down_mbps": float(down_mbps),
        "link_up_mbps": float(up_mbps),
        "link_delay_ms": round_trip_ms / 2,
    }


# A stored scenario holds its preset's values, so changing one here starts new series in `history`.
LINES: dict[str, Mapping[str, float]] = {
    "none": {},
    "fibre": _line(1000, 500, 10),
    "cable": _line(100, 20, 18),
    "dsl": _line(25, 3, 28),
    "lte": _line(12, 12, 70),
    "satellite": _line(50, 10, 600),
}


def preset(given: Mapping[str, object]) -> Mapping[str, float]:
    """Returns the link keys that the given `line` sets. If `link_mbps` is given too, it replaces
    both of the line's rates."""
    keys = LINES[str(given.get("line", "none"))]
    if "link_mbps" in given:
        return {key: value for key, value in keys.items() if not key.endswith("_mbps")}
    return keys
