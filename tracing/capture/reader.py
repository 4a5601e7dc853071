"""Reads the sampler's output, whose format is in sampler/output.h.

That output is the capture. It is a series of records, each with a 32-bit kind and length before its
body. A piece is a list of 64-bit words that the sampler sends once, and then refers to by index.
"""

import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

TASK_IDLE = 0xFFFE
TASK_OTHER = 0xFFFF

_KINDS = _MAPS, _PIECES, _SUMMARY, _TICKS, _DISCARD_PIECES = range(1, 6)
_MAX_RECORD_BYTES = 4 << 20
_MAX_WORDS = 2 << 20  # in all the pieces that are held at one time
_STACK_CHUNK_BYTES = 512


class DamagedCapture(Exception):
    """The bytes are not what the sampler writes."""


class CaptureTotals(BaseModel):
    """The last record of a capture, which sums it up."""

    period_ns: PositiveInt
    window_ns: PositiveInt
    sampler_cpu_ns: NonNegativeInt
    sampler_peak_bytes: NonNegativeInt
    lost: dict[int, int]  # the lost ticks by core; every sampled core is here
    by_counter: NonNegativeInt = 0  # ticks whose sample the cycle counter took


@dataclass(frozen=True)
class Mapping:
    """A range of a process's addresses, as one line of /proc/PID/maps describes it."""

    start: int
    end: int
    offset: int
    identity: str  # device and inode
    path: str


@dataclass(frozen=True)
class ProcessMappings:
    """The code mappings of one process. `task` is its index among the sampler's targets."""

    task: int
    mappings: tuple[Mapping, ...]


@dataclass(slots=True)
class UserState:
    """A sample's user-space registers and stack. The sampler has set every value to 0 that is not
    an address in code or on the stack."""

    pc: int
    registers: Sequence[int]
    cut_at: int  # the address at which the copy ends if the stack was too deep; otherwise 0
    chunks: list[dict[int, int]]

    def word(self, sp: int, address: int) -> int:
        """Returns the stack word at `address`, or 0 if the sample does not hold it. `sp` is the
        sampled stack pointer."""
        index = address // _STACK_CHUNK_BYTES - sp // _STACK_CHUNK_BYTES
        return self.chunks[index].get(address, 0) if 0 <= index < len(self.chunks) else 0


@dataclass(slots=True)
class Sample:
    """One distinct state of a core, with the number of ticks at which the sampler saw it."""

    number: int  # identifies this sample until the next `PiecesDiscarded`
    ticks: dict[int, int]  # the number of ticks in each time step of the window
    core: int
    task: int
    kernel: tuple[int, ...]  # leaf first; empty in user mode
    user: Callable[[], UserState] | None
    # Samples with equal words have the same user state, until the next `PiecesDiscarded`.
    user_words: tuple[int, ...]


class PiecesDiscarded:
    """Tells that the sampler has emptied its table of pieces and will reuse the samples'
    numbers."""


Item = ProcessMappings | Sample | PiecesDiscarded | CaptureTotals


class CaptureReader:
    """Parses a capture that arrives in parts of any size, so that a long one is never held
    whole."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._pieces = _Pieces()

    def feed(self, data: bytes) -> Iterator[Item]:
        """Yields the items of every record that `data` completes."""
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
        """Yields the items in one record. A record of pieces yields none; they are kept for later
        ticks."""
        if kind == _MAPS:
            yield _parse_process_mappings(body)
        elif kind == _PIECES:
            self._pieces.add(body)
        elif kind == _TICKS:
            yield from self._pieces.samples(body)
        elif kind == _DISCARD_PIECES:
            self._pieces = _Pieces()
            yield PiecesDiscarded()
        else:
            yield CaptureTotals.model_validate_json(body)


def parse_mapping(line: str) -> Mapping:
    """Parses a line of /proc/PID/maps. Raises ValueError for any other text."""
    span, _, offset, device, inode, *path = line.split(maxsplit=5)
    start, end = (int(edge, 16) for edge in span.split("-"))
    return Mapping(start, end, int(offset, 16), f"{device} {inode}", "".join(path))


def _parse_process_mappings(body: bytes) -> ProcessMappings:
    lines = body[4:].decode(errors="replace").split("\n")[:-1]
    return ProcessMappings(int.from_bytes(body[:4], "little"), tuple(map(parse_mapping, lines)))


class _Pieces:
    """Holds the pieces that the sampler has sent.

    A piece is a list of 64-bit words: a sample, its kernel callers, its registers or a chunk of its
    stack. The sampler sends each distinct piece once, and then refers to it by its index.
    """

    def __init__(self) -> None:
        self._words = array("Q")
        self._starts = array("L")
        self._chunks: dict[int, dict[int, int]] = {}

    def add(self, body: bytes) -> None:
        """Stores a record of pieces. Each piece is its length in words, and then the words."""
        at = len(self._words)
        self._words.frombytes(body)
        if len(self._words) > _MAX_WORDS:
            raise ValueError("more than the sampler can hold")
        while at < len(self._words):
            self._starts.append(at + 1)
            at += 1 + self._words[at]

    def samples(self, body: bytes) -> Iterator[Sample]:
        """Yields the samples that a record of ticks refers to. A tick has its time step in the
        upper 32 bits and the index of its sample in the lower 32."""
        self._chunks.clear()  # decoded chunks take ten times the memory of their pieces
        ticks: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for tick, count in Counter(array("Q", body)).items():
            ticks[tick & 0xFFFFFFFF][tick >> 32] = count
        for index, by_step in ticks.items():
            core_and_task, leaf, callers, *user = self._piece(index)
            yield Sample(
                index,
                by_step,
                core=core_and_task >> 32,
                task=core_and_task & 0xFFFFFFFF,
                kernel=(leaf, *self._piece(callers)) if leaf else (),
                user=partial(self._user_state, user) if user else None,
                user_words=tuple(user),
            )

    def _piece(self, index: int) -> Sequence[int]:
        start = self._starts[index]
        return self._words[start : start + self._words[start - 1]]

    def _chunk(self, index: int) -> dict[int, int]:
        """Returns a chunk of the stack as words by address. Its piece holds pairs of the two."""
        if index not in self._chunks:
            pairs = self._piece(index)
            self._chunks[index] = dict(zip(pairs[::2], pairs[1::2], strict=True))
        return self._chunks[index]

    def _user_state(self, words: Sequence[int]) -> UserState:
        """Decodes the user part of a sample: the index of its registers' piece, the program
        counter, the address at which the copy was cut, and the index of each chunk of its stack."""
        try:
            registers, pc, cut_at, *chunks = words
            return UserState(pc, self._piece(registers), cut_at, list(map(self._chunk, chunks)))
        except (IndexError, ValueError) as error:
            raise DamagedCapture("a malformed user stack") from error
