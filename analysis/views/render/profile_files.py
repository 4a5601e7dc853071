"""Saves an end's stacks for pprof and for speedscope.

A sample's weight is its part of the cost per packet if that is known, and otherwise CPU time. So
two profiles can be subtracted, as `pprof -diff_base` does, however long each ran.
"""

import gzip
import io
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from analysis.formats import store
from tracing.profile import Profile
from tracing.stacks import Frames, Stacks, split_frame

_PACKETS = 1000  # pprof takes whole numbers, so its costs are those of so many packets.


@dataclass(frozen=True)
class _Weighted:
    title: str
    stacks: Counter[Frames]  # The cores are merged.
    per_sample: float
    unit: str  # This is `ns` or `instructions`.
    is_per_packet: bool

    @property
    def frames(self) -> dict[str, int]:
        """Returns the index of each distinct frame."""
        distinct = dict.fromkeys(frame for stack in self.stacks for frame in stack)
        return {frame: index for index, frame in enumerate(distinct)}


def _name_and_file(frame: str) -> tuple[str, str]:
    function, file = split_frame(frame)
    return function or frame, file


def to_speedscope(profile: _Weighted) -> str:
    """Returns a sampled profile in the format of https://www.speedscope.app/file-format-schema.json."""
    indexes = profile.frames
    weights = [count * profile.per_sample for count in profile.stacks.values()]
    what = f"{profile.unit} per packet" if profile.is_per_packet else "CPU time"
    parts = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "ovpnlab",
        "name": profile.title,
        "shared": {
            "frames": [dict(zip(("name", "file"), _name_and_file(f), strict=True)) for f in indexes]
        },
        "profiles": [
            {
                "type": "sampled",
                "name": f"{profile.title}, in {what}",
                "unit": "nanoseconds" if profile.unit == "ns" else "none",
                "startValue": 0,
                "endValue": sum(weights),
                "samples": [[indexes[frame] for frame in stack] for stack in profile.stacks],
                "weights": weights,
            }
        ],
    }
    return json.dumps(parts, separators=(",", ":")) + "\n"


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Encodes a protocol buffer. Each field is its number, and a whole number or some bytes."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _packed(numbers: Iterable[int]) -> bytes:
    return b"".join(map(_varint, numbers))


def to_pprof(profile: _Weighted) -> bytes:
    """Returns a gzipped `perftools.profiles.Profile`. The fields' numbers are from pprof's
    profile.proto, and a text is an index into its table of strings."""
    strings, indexes = {"": 0}, profile.frames

    def text(words: str) -> int:
        return strings.setdefault(words, len(strings))

    kind, scale = (f"per_{_PACKETS}_packets", _PACKETS) if profile.is_per_packet else ("cpu", 1)
    unit = "nanoseconds" if profile.unit == "ns" else "count"
    sample_types = [("samples", "count"), (f"{profile.unit}_{kind}", unit)]
    fields = [(1, _message((1, text(name)), (2, text(own)))) for name, own in sample_types]
    for stack, count in profile.stacks.items():
        locations = _packed(indexes[frame] + 1 for frame in reversed(stack))
        values = _packed([count, round(count * profile.per_sample * scale)])
        fields.append((2, _message((1, locations), (2, values))))
    for frame, index in indexes.items():
        name, file = _name_and_file(frame)
        fields.append((4, _message((1, index + 1), (4, _message((1, index + 1))))))  # a location
        fields.append((5, _message((1, index + 1), (2, text(name)), (4, text(file)))))  # a function
    comment = _message((13, text(profile.title)))
    fields += [(6, words.encode(errors="replace")) for words in strings]
    # The name in the gzip header marks the file as the lab's own.
    with gzip.GzipFile("ovpnlab", "wb", fileobj=(packed := io.BytesIO()), mtime=0) as zipped:
        zipped.write(_message(*fields) + comment)
    return packed.getvalue()


def save_profile_files(stem: Path, title: str, stacks: Stacks, profile: Profile) -> None:
    """Writes STEM.pprof and STEM.speedscope.json."""
    merged: Counter[Frames] = Counter()
    for (_, frames), count in sorted(stacks.items()):
        merged[frames] += count
    weighted = _Weighted(title, merged, 1e9 / profile.sample_hz, "ns", is_per_packet=False)
    if (cost := profile.total_per_packet) and merged.total():
        weighted = _Weighted(title, merged, cost / merged.total(), profile.per_packet_unit, True)
    store.write(stem.with_suffix(".pprof"), to_pprof(weighted), replace=True)
    store.write(stem.with_suffix(".speedscope.json"), to_speedscope(weighted), replace=True)
