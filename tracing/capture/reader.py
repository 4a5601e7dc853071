"""Reads the sampler's output, whose format is in sampler/output.h."""

import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

TASK_IDLE = 0xFFFE
TASK_OTHER = 0xFFFF

_KINDS = _MAPS, _PIECES, _SUMMARY, _TICKS, _FORGET = range(1, 6)
_MAX_RECORD_BYTES = 4 << 20
_MAX_WORDS = 2 << 20  # of the pieces that have not been forgotten
_STACK_CHUNK_BYTES = 512


class DamagedCapture(Exception):
    """The bytes are not what the sampler writes."""


class CaptureTotals(BaseModel):
    period_ns: PositiveInt
    window_ns: PositiveInt
    sampler_cpu_ns: NonNegativeInt
    sampler_peak_bytes: NonNegativeInt
    lost: dict[int, int]  # by core; every sampled core is here
    by_counter: NonNegativeInt = 0  # ticks whose sample the cycle counter took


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
    number: int  # the same each time that it comes up, until `Forget`
    ticks: dict[int, int]  # by step of the window
    core: int
    task: int
    kernel: tuple[int, ...]  # leaf first; empty in user mode
    user: Callable[[], UserState] | None
    user_words: tuple[int, ...]  # equal where `user` gives the same, until `Forget`


class Forget:
    """The samples' numbers are about to be used again."""


Item = Layout | Sample | Forget | CaptureTotals


class CaptureReader:
    """Takes a capture in parts of any size, so that a long one is never held whole."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._pieces = _Pieces()

    def feed(self, data: bytes) -> Iterator[Item]:
        self._pending += data
        while len(self._pending) >= 8:
            kind, length = struct.unpack_from("<II", self._pending)
            if kind not in _KINDS or length > _MAX_RECORD_BYTES:
                raise DamagedCapture(f"a record of kind {kind} and {length} bytes")
            if len(self._pending) < 8 + length:
                return
            body = bytes(self._pending[8 : 8 + length])
            del self._pending[: 8 + length]
            try:
                yield from self._read(kind, body)
            except (IndexError, ValueError, ValidationError) as error:
                raise DamagedCapture(f"a malformed record of kind {kind}") from error

    def _read(self, kind: int, body: bytes) -> Iterator[Item]:
        if kind == _MAPS:
            yield _layout(body)
        elif kind == _PIECES:
            self._pieces.add(body)
        elif kind == _TICKS:
            yield from self._pieces.samples(body)
        elif kind == _FORGET:
            self._pieces = _Pieces()
            yield Forget()
        else:
            yield CaptureTotals.model_validate_json(body)


def parse_mapping(line: str) -> Mapping:
    """A line of /proc/PID/maps. Raises ValueError for any other."""
    span, _, offset, device, inode, *path = line.split(maxsplit=5)
    start, end = (int(edge, 16) for edge in span.split("-"))
    return Mapping(start, end, int(offset, 16), f"{device} {inode}", "".join(path))


def _layout(body: bytes) -> Layout:
    lines = body[4:].decode(errors="replace").split("\n")[:-1]
    return Layout(int.from_bytes(body[:4], "little"), tuple(map(parse_mapping, lines)))


class _Pieces:
    def __init__(self) -> None:
        self._words = array("Q")
        self._starts = array("L")
        self._chunks: dict[int, dict[int, int]] = {}

    def add(self, body: bytes) -> None:
        at = len(self._words)
        self._words.frombytes(body)
        if len(self._words) > _MAX_WORDS:
            raise ValueError("more than the sampler can hold")
        while at < len(self._words):
            self._starts.append(at + 1)
            at += 1 + self._words[at]

    def samples(self, body: bytes) -> Iterator[Sample]:
        self._chunks.clear()  # as dictionaries they take ten times the room
        ticks: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for tick, count in Counter(array("Q", body)).items():
            ticks[tick & 0xFFFFFFFF][tick >> 32] = count
        for place, by_step in ticks.items():
            who, leaf, callers, *user = self._piece(place)
            yield Sample(
                place,
                by_step,
                core=who >> 32,
                task=who & 0xFFFFFFFF,
                kernel=(leaf, *self._piece(callers)) if leaf else (),
                user=partial(self._user_state, user) if user else None,
                user_words=tuple(user),
            )

    def _piece(self, place: int) -> Sequence[int]:
        start = self._starts[place]
        return self._words[start : start + self._words[start - 1]]

    def _chunk(self, place: int) -> dict[int, int]:
        if place not in self._chunks:
            pairs = self._piece(place)
            self._chunks[place] = dict(zip(pairs[::2], pairs[1::2], strict=True))
        return self._chunks[place]

    def _user_state(self, words: Sequence[int]) -> UserState:
        try:
            registers, pc, cut_at, *chunks = words
            return UserState(pc, self._piece(registers), cut_at, list(map(self._chunk, chunks)))
        except (IndexError, ValueError) as error:
            raise DamagedCapture("a malformed user stack") from error
