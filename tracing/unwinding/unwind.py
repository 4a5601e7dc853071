"""Walks a sampled user stack from its leaf to the program's entry point."""

from dataclasses import dataclass
from functools import partial

from tracing.capture.reader import UserState
from tracing.machine_code.architecture import Architecture
from tracing.unwinding.address_space import AddressSpace, Place
from tracing.unwinding.call_frames import ReadWord, Registers

_MAX_FRAMES = 128


@dataclass(frozen=True, slots=True)
class Unwound:
    places: list[Place]  # leaf first
    failure: str | None  # None when the stack is whole


def unwind(state: UserState, space: AddressSpace, architecture: Architecture) -> Unwound:
    registers = dict(zip(architecture.sampled_registers, state.registers, strict=False))
    sp = registers.setdefault(architecture.stack_pointer, 0)
    read = partial(state.word, sp)
    result = _walk(space.place(state.pc), state.pc, registers, read, space, architecture)
    if result.failure and architecture.name == "aarch64":
        start = dict(zip(architecture.sampled_registers, state.registers, strict=False))
        if places := _by_frame_pointers(result.places[0], start, read, space, architecture):
            return Unwound(places, None)
    if result.failure == "bad-unwind-data" and state.cut_at:
        return Unwound(result.places, "stack-too-deep")
    return result


def _walk(
    place: Place,
    pc: int,
    registers: Registers,
    read: ReadWord,
    space: AddressSpace,
    architecture: Architecture,
) -> Unwound:
    places = [place]
    while len(places) < _MAX_FRAMES:
        if place.rule is None:
            return Unwound(places, "no-unwind-data" if place.binary else "unreadable-code")
        if place.rule.outermost:
            return Unwound(places, None)
        if not (pc := place.rule.step(registers, read, pc)):
            return Unwound(places, "bad-unwind-data")
        # The call is before the return address, which may be past the function's end.
        place = space.place(pc - architecture.step_back_bytes)
        places.append(place)
    return Unwound(places, "stack-too-deep")


def _by_frame_pointers(
    leaf: Place, registers: Registers, read: ReadWord, space: AddressSpace, arch: Architecture
) -> list[Place] | None:
    """OpenSSL's aarch64 assembly has no unwind data, but it and its callers keep frame records."""
    record, link = registers.get(arch.frame_pointer, 0), registers.get(arch.link_register or 0, 0)
    places = [leaf]
    # A leaf that made no record of its own has its caller in the link register alone.
    if link and not leaf.rule and link != read(record + 8) and space.place(link - 2).rule:
        places.append(space.place(link - 2))
    while record and len(places) < _MAX_FRAMES and (caller := read(record + 8)):
        places.append(place := space.place(caller - 2))
        if place.rule and place.rule.outermost:
            return places
        record = read(record)
    return None
