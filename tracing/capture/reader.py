"""Reads the sampler's output, whose format is in sampler/output.h."""

import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

TASK_IDLE = 0xFFFE
TASK_OTHER = 0xFFFF

_MAPS, _BATCH, _SUMMARY = 1, 2, 3
_MAX_RECORD_BYTES = 16 << 20
_STACK_CHUNK_BYTES = 512


class DamagedCapture(Exception):
    """The bytes are not what the sampler writes."""


class CaptureTotals(BaseModel):
    period_ns: PositiveInt
    window_ns: PositiveInt
    sampler_cpu_ns: NonNegativeInt
    sampler_peak_bytes: NonNegativeInt
    lost: dict[int, int]  # by core; every sampled core is here


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    offset: int
    identity: str  # device and inode
    path: str


@dataclass(frozen=True)
class Layout:
    task: int
    mappings: tuple[Mapping, ...]


@dataclass(slots=True)
class UserState:
    """Registers and stack, in which all but code and stack addresses read as 0."""

    pc: int
    registers: Sequence[int]
    cut_at: int  # where the copy of a stack too deep to copy ends; otherwise 0
    chunks: list[dict[int, int]]

    def word(self, sp: int, address: int) -> int:
        place = address // _STACK_CHUNK_BYTES - sp // _STACK_CHUNK_BYTES
        return self.chunks[place].get(address, 0) if 0 <= place < len(self.chunks) else 0


@dataclass(slots=True)
class Sample:
    ticks: int
    core: int
    task: int
    kernel: tuple[int, ...]  # leaf first; empty in user mode
    user: UserState | None


class CaptureReader:
    """Takes a capture in parts of any size, so that a long one is never held whole."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> Iterator[Layout | Sample | CaptureTotals]:
        self._pending += data
        while len(self._pending) >= 8:
            kind, length = struct.unpack_from("<II", self._pending)
            if kind not in (_MAPS, _BATCH, _SUMMARY) or length > _MAX_RECORD_BYTES:
                raise DamagedCapture(f"a record of kind {kind} and {length} bytes")
            if len(self._pending) < 8 + length:
                return
            body = bytes(self._pending[8 : 8 + length])
            del self._pending[: 8 + length]
            try:
                if kind == _MAPS:
                    yield _layout(body)
                elif kind == _BATCH:
                    yield from _samples(body)
                else:
                    yield CaptureTotals.model_validate_json(body)
            except (IndexError, ValueError, ValidationError) as error:
                raise DamagedCapture(f"a malformed record of kind {kind}") from error


def parse_mapping(line: str) -> Mapping:
    """A line of /proc/PID/maps. Raises ValueError for any other."""
    span, _, offset, device, inode, *path = line.split(maxsplit=5)
    start, end = (int(edge, 16) for edge in span.split("-"))
    return Mapping(start, end, int(offset, 16), f"{device} {inode}", "".join(path))


def _layout(body: bytes) -> Layout:
    lines = body[4:].decode(errors="replace").split("\n")[:-1]
    return Layout(int.from_bytes(body[:4], "little"), tuple(map(parse_mapping, lines)))


def _samples(body: bytes) -> Iterator[Sample]:
    words = array("Q", body)
    starts = array("L")

    def piece(place: int) -> Sequence[int]:
        start = starts[place]
        return words[start : start + (words[start - 1] >> 32)]

    @cache
    def chunk(place: int) -> dict[int, int]:
        pairs = piece(place)
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    at = 0
    while at < len(words):
        ticks, count = words[at] & 0xFFFFFFFF, words[at] >> 32
        starts.append(at + 1)
        at += 1 + count
        if ticks:
            who, leaf, callers, *user = piece(len(starts) - 1)
            yield Sample(
                ticks,
                core=who >> 32,
                task=who & 0xFFFFFFFF,
                kernel=(leaf, *piece(callers)) if leaf else (),
                user=UserState(user[1], piece(user[0]), user[2], list(map(chunk, user[3:])))
                if user
                else None,
            )
