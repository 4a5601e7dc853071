"""Tells which cipher implementation ran, from the instructions at the sampled addresses.

A frame is the text `function [origin]`, where the origin is a file or the kernel.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from pydantic import BaseModel

from tracing.machine_code import disassembly
from tracing.stacks import KERNEL, UNKNOWN, split_frame
from tracing.unwinding.binary import Binary

_WINDOW_BYTES = 96
_FEWEST_SAMPLES = 10
_AES_SHARE = 0.1
_VECTOR_SHARE = 0.25

_AES = re.compile(r"v?aes(enc|dec)|aes(e|d|i?mc)\b")
_VECTOR_OPERAND = re.compile(r"\b([xyz]mm\d|[vz]\d+\.|[qd]\d+\b)")
_MOVE = re.compile(r"v?mov|v?ld|v?st|vpush|vpop")  # compilers copy memory through vectors too
_RETURN = re.compile(r"ret|bx lr|pop.*pc")
_KERNEL_AES = re.compile(r"aesni|vaes|aes_(ce|gcm_(en|de)c)|ce_aes|pmull_gcm_(en|de)")
_KERNEL_VECTOR = re.compile(r"avx|ssse3|sse2|neon|aesbs|clmul|pmull")


class Implementation(BaseModel):
    aes_instructions: bool
    vector: bool
    summary: str
    evidence: str


def kind_of_code(code: bytes, address: int, architecture: str) -> str:
    """Returns `aes`, `vector` or `scalar` for the instructions in `code`, up to the first return.
    `code` must begin at the start of an instruction."""
    kind = "scalar"
    for _, _, mnemonic, operands in disassembly.decode(code, address, architecture):
        if _AES.match(mnemonic):
            return "aes"
        if _VECTOR_OPERAND.search(operands) and not _MOVE.match(mnemonic):
            kind = "vector"
        if _RETURN.match(f"{mnemonic} {operands}"):
            break
    return kind


@lru_cache(maxsize=1 << 16)
def kind_at(binary: Binary, address: int) -> str:
    """Returns the kind of the instructions that follow a sampled address in its function."""
    bounds = binary.bounds(address)
    size = min(_WINDOW_BYTES, bounds[1] - address) if bounds else _WINDOW_BYTES
    return kind_of_code(binary.elf.read(address, size), address, binary.architecture.name)


def kind_of_kernel_function(frame: str) -> str:
    """Returns `aes`, `vector` or `scalar` from a kernel function's name. The lab does not read the
    kernel's code, but its crypto functions are named after the instructions that they use."""
    if _KERNEL_AES.search(frame):
        return "aes"
    return "vector" if _KERNEL_VECTOR.search(frame) else "scalar"


def _describe_function(frame: str) -> str:
    """Returns the frame as words for a report. A function without a name is known by its
    address."""
    function, origin = split_frame(frame)
    place = "the kernel" if origin.startswith(KERNEL) else origin
    if function == UNKNOWN:
        return f"an unknown one in {place}"
    return f"at {function} in {place}" if function.startswith("0x") else f"{function} in {place}"


def judge(kinds: Mapping[str, int], hottest: str | None) -> Implementation | None:
    """Returns the implementation that ran, or None if the cipher has too few samples to tell.

    `kinds` counts the cipher's samples by kind of code. `hottest` is the frame with the most of
    them.
    """
    total = sum(kinds.values())
    if total < _FEWEST_SAMPLES:
        return None
    aes, vector, scalar = (kinds.get(kind, 0) / total for kind in ("aes", "vector", "scalar"))
    if aes >= _AES_SHARE:
        summary = "AES instructions"
    elif vector >= _VECTOR_SHARE:
        summary = "software, with vector instructions"
    else:
        summary = "software, scalar"
    return Implementation(
        aes_instructions=aes >= _AES_SHARE,
        vector=aes + vector >= _VECTOR_SHARE or aes >= _AES_SHARE,
        summary=summary,
        evidence=f"of {total} samples in the cipher, {aes:.0%} are at AES instructions, "
        f"{vector:.0%} in other vector code and {scalar:.0%} in scalar code"
        + (f"; the hottest function is {_describe_function(hottest)}" if hottest else ""),
    )
