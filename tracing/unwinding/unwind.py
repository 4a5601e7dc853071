"""Walks a sampled user stack from its leaf to the program's entry point.

A location is one code address, with its file (`binary`) and its unwinding `rule`. The rule's `step`
turns the registers into the caller's and gives the return address, and `outermost` marks the entry
point. `read` returns the sampled stack word at an address.
"""

from dataclasses import dataclass
from functools import partial

from tracing.capture.reader import UserState
from tracing.machine_code.architecture import Architecture
from tracing.unwinding.address_space import AddressSpace, CodeLocation
from tracing.unwinding.call_frames import ReadWord, Registers

_MAX_FRAMES = 128


@dataclass(frozen=True, slots=True)
class Unwound:
    locations: list[CodeLocation]  # leaf first
    failure: str | None  # None when the stack is whole


def unwind(state: UserState, space: AddressSpace, architecture: Architecture) -> Unwound:
    """Returns the sampled function and as many of its callers as can be found.

    If the unwinding rules fail on aarch64, it tries the frame pointers. `state.cut_at` is set if
    the sampler copied only part of the stack, which then explains a failure.
    """
    registers = dict(zip(architecture.sampled_registers, state.registers, strict=False))
    sp = registers.setdefault(architecture.stack_pointer, 0)
    read = partial(state.word, sp)
    result = _walk(space.locate(state.pc), state.pc, registers, read, space, architecture)
    if result.failure and architecture.name == "aarch64":
        start = dict(zip(architecture.sampled_registers, state.registers, strict=False))
        if locations := _walk_frame_pointers(result.locations[0], start, read, space, architecture):
            return Unwound(locations, None)
    if result.failure == "bad-unwind-data" and state.cut_at:
        return Unwound(result.locations, "stack-too-deep")
    return result


def _walk(
    location: CodeLocation,
    pc: int,
    registers: Registers,
    read: ReadWord,
    space: AddressSpace,
    architecture: Architecture,
) -> Unwound:
    """Applies each location's unwinding rule in turn, until the entry point or a failure."""
    locations = [location]
    while len(locations) < _MAX_FRAMES:
        if location.rule is None:
            return Unwound(locations, "no-unwind-data" if location.binary else "unreadable-code")
        if location.rule.outermost:
            return Unwound(locations, None)
        if not (pc := location.rule.step(registers, read, pc)):
            return Unwound(locations, "bad-unwind-data")
        # The call is before the return address, which may be past the function's end.
        location = space.locate(pc - architecture.step_back_bytes)
        locations.append(location)
    return Unwound(locations, "stack-too-deep")


def _walk_frame_pointers(
    leaf: CodeLocation,
    registers: Registers,
    read: ReadWord,
    space: AddressSpace,
    arch: Architecture,
) -> list[CodeLocation] | None:
    """Unwinds an aarch64 stack by its frame pointers. Returns None if they do not lead to the entry
    point.

    OpenSSL's aarch64 assembly has no unwind data, but it and its callers keep frame records.
    """
    record, link = registers.get(arch.frame_pointer, 0), registers.get(arch.link_register or 0, 0)
    locations = [leaf]
    # If the leaf made no frame record, only the link register holds its caller.
    if link and not leaf.rule and link != read(record + 8) and space.locate(link - 2).rule:
        locations.append(space.locate(link - 2))
    while record and len(locations) < _MAX_FRAMES and (caller := read(record + 8)):
        locations.append(location := space.locate(caller - 2))
        if location.rule and location.rule.outermost:
            return locations
        record = read(record)
    return None
