"""Unwinds 32-bit Arm code that has no unwind tables, such as Debian's OpenVPN and libcrypto.

It follows the instructions from an address to the function's return, and notes on the way what
becomes of the stack pointer and where the return address is fetched from.

The result is an unwinding rule, which says how to get from the registers at that address to the
caller's. A `FrameRule` gives the caller's stack pointer as a register plus an offset, or as a DWARF
expression, and the offsets from it at which registers are saved. An `ArmRule` is one from the
`.ARM.exidx` table.
"""

import heapq
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from elftools.dwarf.dwarf_expr import DWARFExprOp

from tracing.machine_code import disassembly
from tracing.machine_code.elf import Elf
from tracing.unwinding.arm_frames import ArmRule
from tracing.unwinding.call_frames import FrameRule, ReadWord, Registers, is_in_stack

_SP, _LR, _PC = 13, 14, 15
_NUMBERS = {f"r{n}": n for n in range(13)} | {"sb": 9, "sl": 10, "fp": 11, "ip": 12}
_NUMBERS |= {"sp": _SP, "lr": _LR, "pc": _PC}
_RELOADED_SP = 16  # stands for a stack pointer that was fetched from memory
_CLOBBERED_BY_A_CALL = (0, 1, 2, 3, 12, _LR)

_BLOCK_BYTES = 256
_MAX_BLOCKS = 600
_MAX_RULES = 3
# A call may never return, and then the code after it does not lead to this function's return. So
# the search tries paths without calls first.
_COST_OF_PASSING_A_CALL = 20

_MNEMONIC = re.compile(
    rf"(b|bx|blx?|cbn?z|tb[bh]|v?push|v?pop|v?ldm(?:ia)?|v?stm(?:db|ia)?|ldrd?|str|mov|add|sub)[sw]??"
    rf"({disassembly.ARM_CONDITION})?(?:\.[wn])?"
)
_WRITES_NO_REGISTER = re.compile(
    r"cm[pn]|t[se][tq]|st|v(?!mov)|it|pl[di]|nop|svc|[di][ms]b|aes|sha"
)
_OPERAND = re.compile(r"#(-?\w+)|\b([a-z]\w+)")

# A value is (register, constant, is_loaded). It stands for what the register held at the start plus
# the constant or, if is_loaded is true, for the word in memory at that address.
Value = tuple[int, int, bool]


@dataclass(frozen=True, slots=True)
class _ArmInstruction:
    kind: str
    conditional: bool
    registers: tuple[int, ...]
    constant: int | None
    text: str
    next_address: int


@dataclass
class _SymbolicState:
    """Tracks what the registers and the stack hold along one path through a function, in terms of
    what the registers held at the start of the path."""

    values: dict[int, Value] = field(default_factory=lambda: {n: (n, 0, False) for n in range(15)})
    stored: dict[Value | None, Value | None] = field(default_factory=dict)
    sp_slot: Value | None = None  # where _RELOADED_SP was fetched from

    def copy(self) -> "_SymbolicState":
        return _SymbolicState(dict(self.values), dict(self.stored), self.sp_slot)

    def plus(self, register: int, constant: int) -> Value | None:
        """Returns the register's value plus a constant, or None if that cannot be expressed."""
        value = self.values.get(register)
        return (value[0], value[1] + constant, False) if value and not value[2] else None

    def load(self, register: int, constant: int) -> Value | None:
        """Returns the word in memory at the register's value plus a constant, or None if that
        address is unknown."""
        place = self.plus(register, constant)
        return place and self.stored.get(place, (place[0], place[1], True))

    def put(self, register: int, value: Value | None) -> None:
        """Sets a register, or marks it as unknown if `value` is None."""
        if register == _SP and value and value[2] and not self.sp_slot:
            self.sp_slot, value = value, (_RELOADED_SP, 0, False)
        if value:
            self.values[register] = value
        else:
            self.values.pop(register, None)

    def apply(self, instruction: _ArmInstruction) -> None:
        """Updates the state for one instruction that is not a branch."""
        kind, names, constant = instruction.kind, instruction.registers, instruction.constant or 0
        if kind in (
            "push",
            "pop",
            "vpush",
            "vpop",
            "ldm",
            "stmdb",
            "vldm",
            "vstmdb",
            "stm",
            "vstm",
        ):
            self._load_or_store_multiple(instruction)
        elif kind in ("ldr", "ldrd", "str") and len(names) == (3 if kind == "ldrd" else 2):
            *targets, base = names
            offset = 0 if "], #" in instruction.text else constant
            moved = self.plus(base, constant)
            if kind == "str":
                self.stored[self.plus(base, offset)] = self.values.get(names[0])
            else:
                loaded = [self.load(base, offset + 4 * n) for n in range(len(targets))]
                for target, value in zip(targets, loaded, strict=True):
                    self.put(target, value)
            if "], #" in instruction.text or instruction.text.endswith("!"):
                self.put(base, moved)
        elif kind == "mov" and len(names) == 2 and instruction.constant is None:
            self.put(names[0], self.values.get(names[1]))
        elif kind in ("add", "sub") and instruction.constant is not None and 0 < len(names) < 3:
            shifted = re.search(r"ls[lr]|asr|ror", instruction.text)
            sign = 1 if kind == "add" else -1
            self.put(names[0], None if shifted else self.plus(names[-1], sign * constant))
        elif kind.startswith("ldm"):  # `ldmib`, `ldmda` or `ldmdb`, which end no function
            for register in names if "!" in instruction.text else names[1:]:
                self.put(register, None)
        elif names and kind != "str":
            self.put(names[0], None)

    def _load_or_store_multiple(self, instruction: _ArmInstruction) -> None:
        """Applies a push, a pop, or another instruction that moves a list of registers."""
        on_stack = instruction.kind.endswith(("push", "pop"))
        base, *listed = (_SP, *instruction.registers) if on_stack else instruction.registers
        size = (
            4 * len(listed)
            if instruction.kind[0] != "v"
            else 8 * len(re.findall(r"d\d", instruction.text))
        )
        down = instruction.kind.endswith(("push", "stmdb"))
        moved = self.plus(base, -size if down else size)
        if down:
            for place, register in enumerate(listed):
                self.stored[self.plus(base, 4 * place - size)] = self.values.get(register)
        elif not instruction.kind.endswith("stm"):
            for register, value in [(r, self.load(base, 4 * n)) for n, r in enumerate(listed)]:
                self.put(register, value)
        if on_stack or "!" in instruction.text:
            self.put(base, moved)

    def rule(self, target: Value | None) -> FrameRule | None:
        """Returns the unwinding rule for a function that returns to `target` in this state, or None
        if `target` cannot be its return address."""
        frame = self.values.get(_SP)
        if not (frame and target) or frame[2] or (target != (_LR, 0, False) and not target[2]):
            return None
        wanted = {n: v for n, v in self.values.items() if 4 <= n <= 11} | {_LR: target}
        saved = {n: v[1] - frame[1] for n, v in wanted.items() if v[2] and v[0] == frame[0]}
        if target[2] and not saved.get(_LR, 0) < 0:
            return None
        expression = None
        if frame[0] == _RELOADED_SP and self.sp_slot:
            expression = [
                DWARFExprOp(0, f"DW_OP_breg{self.sp_slot[0]}", [self.sp_slot[1]], 0),
                DWARFExprOp(0, "DW_OP_deref", [], 0),
                DWARFExprOp(0, "DW_OP_plus_uconst", [frame[1]], 0),
            ]
        return FrameRule(frame[0], frame[1], expression, tuple(saved.items()), (), _LR, _SP, False)


class ArmReturns:
    """Derives unwinding rules for one file by simulating its code up to a return."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._blocks: dict[tuple[int, bool], list[_ArmInstruction]] = {}
        self._rules: dict[tuple[int, bool], list[FrameRule]] = {}

    def _decode_block(self, address: int, thumb: bool) -> list[_ArmInstruction]:
        """Returns the instructions from `address` up to the first unconditional branch. It leaves
        out most of those that change no register."""
        if (address, thumb) in self._blocks:
            return self._blocks[address, thumb]
        instructions, end = [], address
        code = self._elf.read(address, _BLOCK_BYTES)
        for at, size, mnemonic, text in disassembly.arm(code, address, thumb):
            end, known = at + size, _MNEMONIC.fullmatch(mnemonic)
            if not known and _WRITES_NO_REGISTER.match(mnemonic):
                continue
            operands = _OPERAND.findall(text)
            instruction = _ArmInstruction(
                known[1].removesuffix("ia") if known else mnemonic,
                bool(known and (known[2] or known[1].startswith("cb"))),
                tuple(_NUMBERS[name] for _, name in operands if name in _NUMBERS),
                next((int(n, 0) for n, _ in operands if re.fullmatch(r"-?(0x\w+|\d+)", n)), None),
                text,
                end,
            )
            instructions.append(instruction)
            if instruction.kind in ("b", "bx", "tbb", "tbh", "udf") and not instruction.conditional:
                break
        else:
            if end > address:
                instructions.append(_ArmInstruction("b", False, (), end, "", end))
        self._blocks[address, thumb] = instructions
        return instructions

    def _search(self, start: int, thumb: bool) -> Iterator[FrameRule]:
        """Yields a rule for each return that can be reached from `start`, the nearest first."""
        tie_breaker, seen = itertools.count(), set[int]()
        paths = [(0, next(tie_breaker), start, _SymbolicState())]
        while paths and len(seen) < _MAX_BLOCKS:
            cost, _, address, state = heapq.heappop(paths)
            if address in seen:
                continue
            seen.add(address)
            for instruction in self._decode_block(address, thumb):
                # If a loop reloads sp conditionally, it does so when it ends, so the reload always
                # counts.
                reloads_sp = instruction.kind in ("ldr", "mov") and instruction.registers[:1] == (
                    _SP,
                )
                kind = instruction.kind
                own = state.copy() if instruction.conditional and not reloads_sp else state
                if kind in ("bl", "blx"):
                    for register in _CLOBBERED_BY_A_CALL:
                        state.put(register, None)
                    heapq.heappush(
                        paths,
                        (
                            cost + _COST_OF_PASSING_A_CALL,
                            next(tie_breaker),
                            instruction.next_address,
                            state,
                        ),
                    )
                    break
                if kind in ("b", "cbz", "cbnz", "tbb", "tbh", "udf"):
                    for target in self._branch_targets(instruction):
                        heapq.heappush(paths, (cost + 1, next(tie_breaker), target, own.copy()))
                    continue
                if kind != "bx":
                    own.apply(instruction)
                if kind == "bx" or (
                    instruction.registers and _PC in (instruction.registers[0], *own.values)
                ):
                    # A jump through anything but the stack is a tail call, which returns to lr.
                    popped = (
                        own.values.get(_PC)
                        if kind in ("pop", "ldm") or "[sp" in instruction.text
                        else None
                    )
                    rule = own.rule(popped or own.values.get(_LR))
                    if rule and not instruction.conditional:
                        yield rule
                    if not instruction.conditional:
                        break

    def _branch_targets(self, instruction: _ArmInstruction) -> list[int]:
        """Returns where a branch leads. For a jump table, it returns only the first case."""
        if instruction.kind in ("tbb", "tbh"):
            first = self._elf.read(instruction.next_address, 2 if instruction.kind == "tbh" else 1)
            return [instruction.next_address + 2 * int.from_bytes(first, "little")]
        return [instruction.constant] if instruction.constant and instruction.kind != "udf" else []

    def rules(self, address: int, thumb: bool) -> list[FrameRule]:
        """Returns the possible unwinding rules at `address`, the most likely first."""
        if (address, thumb) not in self._rules:
            found = list(itertools.islice(self._search(address, thumb), _MAX_RULES))
            self._rules[address, thumb] = [r for n, r in enumerate(found) if r not in found[:n]]
        return self._rules[address, thumb]

    def thumb_guesses(self, address: int) -> list[bool]:
        """Returns the possible answers to whether the code at `address` is Thumb, the more likely
        first."""
        if self._elf.without_thumb and not address % 4:
            return [False, True]
        arm_first = disassembly.is_arm_state(self._elf.read(address, 48), address)
        return [True] if address % 4 else [not arm_first, arm_first]


@dataclass(frozen=True, slots=True)
class SimulatedReturnRule:
    """Unwinds from one address by trying both the simulated returns and the `.ARM.exidx` rule.

    The table's rule is wrong inside a prologue, where only the leaf frame can be. So it is tried
    last for the leaf, and first for the callers.
    """

    returns: ArmReturns
    address: int
    table: ArmRule | None
    outermost: bool = False

    def _candidates(self, pc: int) -> Iterator[FrameRule | ArmRule]:
        """Yields the rules to try, the most likely first. `pc` is the address in the process: the
        sampled one for the leaf, and the return address for a caller."""
        tables = [self.table] if self.table else []
        # This tells a caller from the leaf: a caller's address is looked up 2 bytes before its
        # return address, and files are mapped at whole pages.
        if (pc - self.address) % 4096:
            yield from tables
            yield from self.returns.rules((self.address + 2) & ~1, bool(pc & 1))
        else:
            for thumb in self.returns.thumb_guesses(self.address):
                yield from self.returns.rules(self.address, thumb)
            yield from tables

    def step(self, registers: Registers, read: ReadWord, pc: int) -> int:
        """Applies the first rule that gives a plausible return address, and returns that address,
        or 0 if none does."""
        for rule in self._candidates(pc):
            trial = dict(registers)
            # The sampler zeroes every word that is no address, so a wrong rule mostly finds 0.
            if (caller := rule.step(trial, read, pc)) and not is_in_stack(caller, trial[_SP]):
                registers.clear()
                registers.update(trial)
                return caller
        return 0
