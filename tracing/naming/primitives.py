"""Recognises a cipher or a digest by its instructions, its published constants and its tables.

`Traits` summarises one function's code. `count` counts the instructions whose mnemonic starts with
a pattern, and `count_lines` those whose whole text matches one. `constants` holds its immediates,
and `addresses` those that it reads or computes.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from tracing.machine_code.elf import Elf
from tracing.naming.code_traits import Traits

_XOR = r"v?p?xor|v?eor|vpternlog"
_CARRYLESS_MULTIPLY = r"v?pclmul|pmull|vmull\.p"
_VECTOR_REGISTER = r"([xyz]mm\d|\b[vz]\d+\.|\b[qd]\d+\b)"
# Compilers copy and clear memory through vector registers too.
_VECTOR_WORK = rf"(?!v?mov|v?ld|v?st|vpush|vpop|fmov|dup)\S+ .*{_VECTOR_REGISTER}.*"
_FEWEST_XORS = 8


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def _long_words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


@dataclass(frozen=True)
class _Table:
    """Describes a lookup table by `signature`, a run of bytes in it.

    Code counts as using the table if it refers to an address from `before` bytes before the
    signature to `after` bytes after it.
    """

    algorithm: str
    signature: bytes
    after: int = 0
    before: int = 0


_TABLES = (
    _Table("AES", _words(0xC66363A5), after=2048),  # the S-box times MixColumns' column
    _Table("AES", _words(0xA56363C6), after=2048),
    _Table("AES", _words(0x51F4A750), after=2048),  # and their inverses
    _Table("AES", _words(0x50A7F451), after=2048),
    # Hamburg's AES with vector permutations: the input transforms, and MixColumns' rotation.
    _Table("AES", _long_words(0xC2B2E8985A2A7000)),
    _Table("AES", _long_words(0x0F505B040B545F00)),
    _Table("AES", _long_words(0x0407060500030201, 0x0C0F0E0D080B0A09), after=16),
    # Käsper and Schwabe's bit-sliced AES: ShiftRows, and its inverse, on transposed bytes.
    _Table("AES", _long_words(0x0A0E02060F03070B), after=16, before=96),
    _Table("AES", _long_words(0x0A0E0206070B0F03), after=64),
    _Table("ARIA", _words(0x00636363, 0x007C7C7C), after=1020),
    _Table("ARIA", _words(0xE200E2E2, 0x4E004E4E), after=1020),
    _Table("ARIA", _words(0x52520052, 0x09090009), after=1020),
    _Table("ARIA", _words(0x30303000, 0x68686800), after=1020),
    _Table("Camellia", _words(0x70707000)),
    _Table("SM4", bytes.fromhex("d690e9fecce13db7")),
    _Table("SM4", _words(0x8ED55B5B, 0xD0924242)),
    _Table("SM4", _words(0x00070E15, 0x1C232A31), after=128),
    _Table("DES", _words(0x02080800, 0x00080000)),
    _Table("ChaCha20", b"expand 32-byte k"),
    # The remainders by which GHASH reduces 4 or 8 bits at a time.
    _Table("GHASH", _long_words(0, 0x1C20 << 48, 0x3840 << 48)),
    _Table("GHASH", struct.pack("<4H", 0, 0x1C20, 0x3840, 0x2460)),
    _Table("GHASH", _words(0, 0x1C20 << 16, 0x3840 << 16)),
    _Table("GHASH", struct.pack("<4H", 0, 0x01C2, 0x0384, 0x0246)),
    # The masks of Poly1305's limbs of 44, 44 and 42 bits.
    _Table("Poly1305", _long_words((1 << 44) - 1, (1 << 44) - 1, (1 << 42) - 1)),
    _Table("SHA-1", _words(0x5A827999, 0x6ED9EBA1)),
    _Table("SHA-1", _words(0x5A827999) * 4, after=64),
    _Table("SHA-256", _words(0x428A2F98, 0x71374491), after=128),
    _Table("SHA-512", _long_words(0x428A2F98D728AE22), after=128),
    _Table("SHA-3", _long_words(1, 0x8082, 0x800000000000808A)),
    # With even and odd bits stored separately.
    _Table("SHA-3", _words(1, 0, 0, 0x89, 0, 0x8000008B)),
)
_GHASH_POLYNOMIAL = _Table("GHASH", _long_words(0xC2 << 56), after=8, before=96)
_BLAKE2B_START = _Table("BLAKE2b", _long_words(0x510E527FADE682D1), after=24, before=32)

# Constants that appear as immediates in the code. A function must have all those of a row.
_CONSTANTS = {
    "ChaCha20": {0x61707865, 0x3320646E},
    "MD5": {0xD76AA478, 0xE8C7B756},
    "SHA-1": {0x5A827999, 0xCA62C1D6},
    "RIPEMD-160": {0x50A28BE6, 0x5C4DD124},
    "SM3": {0x79CC4519, 0xF3988A32},
}

# Instructions that only one algorithm uses. AES's last round is left out: on its own it is only an
# S-box, which SM4 code uses too.
_INSTRUCTIONS = {
    "AES": r"v?aes(enc|dec)$|aesi?mc",
    "SHA-1": r"sha1",
    "SHA-256": r"sha256",
    "SHA-512": r"sha512",
    "SHA-3": r"rax1",
    "SM3": r"sm3",
    "SM4": r"sm4",
}


ALGORITHMS = {*(table.algorithm for table in _TABLES), *_CONSTANTS, *_INSTRUCTIONS}


def _refers_to(table: _Table, traits: Traits, elf: Elf) -> bool:
    """Tells whether the code uses an address near the table's signature, and so uses the table."""
    size = table.after + table.before + len(table.signature)
    # The first read fails for a table at the very start of a segment.
    return any(
        table.signature in elf.read(at - table.after, size)
        or elf.read(at, size).startswith(table.signature)
        for at in traits.addresses
    )


def _holds(constants: set[int], traits: Traits) -> bool:
    """Tells whether the code has all the constants. A compiler may use one's negative instead."""
    return all({word, -word & 0xFFFFFFFF} & traits.constants for word in constants)


def _number(value: int) -> str:
    return rf"#?({value}|{value:#x})"


def _rotations(traits: Traits, left: int) -> int:
    """Counts the instructions that rotate a 32-bit word left by this many bits."""
    return traits.count_lines(
        rf"(rol|vprold|v?pslld|shl|sli|vs[hl][li]\.\w?32) .*, {_number(left)}"
        rf"|(rorx?|v?sri)\S* .*, {_number(32 - left)}|.*, ror {_number(32 - left)}"
    )


def _is_chacha20(traits: Traits) -> bool:
    """Recognises ChaCha20 by its rotations. BLAKE2s has the same round, but rotates right."""
    twelve, seven = _rotations(traits, 12), _rotations(traits, 7)
    others = sum(_rotations(traits, left) for left in (5, 9, 10, 13, 14, 15, 17, 19, 20, 25))
    return twelve == seven >= 2 and not others and traits.count(_XOR) >= 4 * seven


def _is_poly1305(traits: Traits) -> bool:
    """Recognises Poly1305 by its reduction modulo 2^130 - 5.

    The code may use limbs of 26 bits, of 44 bits, or of whole words.
    """

    def shifts(bits: int) -> int:
        return traits.count_lines(rf"(v?psrlq|ushr|shrn|vshrn?\.\w64) .*, {_number(bits)}")

    if traits.count(r"v?pmuludq|umlal2?$|vmlal\.u32") >= 16 and shifts(26) >= 4:
        return not shifts(25)  # Curve25519's limbs have 26 and 25 bits
    if traits.count("vpmadd52"):
        return bool(shifts(44) and shifts(42))
    # The part above bit 130 is multiplied by 5: it is added back once times 4, and once as it is.
    return bool(
        traits.count(r"mulx?$|umulh|umlal|umull") >= 2
        and traits.count("adc") >= 4
        and traits.count_lines(r"(and|mov) .*, #?(-4|0xf{15}c)|bic\S* .*, #3")
        and traits.count_lines(r"and\S* .*, #?3")
        and traits.count_lines(r"shr .*, 2|.*lsr #2")
        and traits.mnemonics.total() < 400
    )


def _is_carryless_ghash(traits: Traits, elf: Elf) -> bool:
    """Recognises GHASH by its carry-less multiplications and its polynomial.

    CRCs and binary curves use such multiplications too, but reduce by other polynomials.
    """
    return bool(traits.count(_CARRYLESS_MULTIPLY)) and (
        traits.count_lines(rf"(v?psllq|shl|vshl\.i64) .*, {_number(57)}") > 0
        or _refers_to(_GHASH_POLYNOMIAL, traits, elf)
    )


def _algorithms(traits: Traits, elf: Elf) -> Iterator[str]:
    """Yields each algorithm that the code shows a sign of. The same one may come several times."""
    yield from (name for name, mnemonic in _INSTRUCTIONS.items() if traits.count(mnemonic))
    yield from (name for name, words in _CONSTANTS.items() if _holds(words, traits))
    yield from (table.algorithm for table in _TABLES if _refers_to(table, traits, elf))
    if _is_poly1305(traits):
        yield "Poly1305"
    if _is_carryless_ghash(traits, elf):
        yield "GHASH"
    if not has_cipher_rounds(traits):
        return
    if _is_chacha20(traits):
        yield "ChaCha20"
    # BLAKE2 starts each block from the words with which SHA-2 starts a message.
    if traits.count(_XOR) >= 256:
        if _holds({0xADE682D1, 0x510E527F}, traits) or _refers_to(_BLAKE2B_START, traits, elf):
            yield "BLAKE2b"
        elif _holds({0x510E527F}, traits) and _rotations(traits, 20) and _rotations(traits, 25):
            yield "BLAKE2s"


def has_cipher_rounds(traits: Traits) -> bool:
    """Tells whether the function has enough XORs to be running a cipher's rounds itself.

    An `xor` that only clears an x86 register is not counted.
    """
    xors = traits.count(_XOR) - traits.count_lines(r"\S*xor\S* (\w+), \1(, \1)?")
    return xors >= _FEWEST_XORS and xors >= traits.mnemonics.total() / 20


def algorithm_of(traits: Traits, elf: Elf) -> str | None:
    """Returns the algorithm that the function computes, or None if none or several fit."""
    found = set(_algorithms(traits, elf))
    multiplies = traits.count(_CARRYLESS_MULTIPLY)
    if found - {"GHASH"} == {"AES"} and multiplies >= 8:
        # A block takes up to 14 AES rounds. XTS multiplies once per block, GHASH at least 3 times.
        return "AES-GCM" if 8 * multiplies >= traits.count(_INSTRUCTIONS["AES"]) else "AES"
    return found.pop() if len(found) == 1 else None


def _vector_extension(traits: Traits, architecture: str) -> str | None:
    """Names the newest vector extension that the code uses, or returns None if fewer than one
    instruction in twelve does vector work."""
    if traits.count_lines(_VECTOR_WORK) < traits.mnemonics.total() / 12:
        return None
    if architecture != "x86_64":
        return "SVE" if traits.count_lines(r".*\bz\d+\..*") > 8 else "NEON"
    if traits.count_lines(r".*(zmm|mm(1[6-9]|[23]\d)).*") or traits.count(r"vpro[lr]|vpmadd52"):
        return "AVX-512"
    if traits.count_lines(r".*ymm.*"):
        return "AVX2"
    if traits.count("vprot"):
        return "XOP"
    if traits.count("vp"):
        return "AVX"
    return "SSSE3" if traits.count(r"pshufb|palignr") else "SSE2"


def instructions_of(traits: Traits, architecture: str) -> str | None:
    """Names the instruction set that does the work, or returns None if callees do the work."""
    x86 = architecture == "x86_64"
    kinds = []
    if traits.count_lines(r"vaes\w+ [yz]mm.*"):
        kinds.append("VAES")
    elif traits.count(r"v?aes"):
        kinds.append("AES-NI" if x86 else "AES instructions")
    if traits.count(r"sha\d|rax1"):
        kinds.append("SHA-NI" if x86 else "SHA instructions")
    if traits.count(r"sm[34]"):
        kinds.append("SM instructions")
    # Plain NEON has a carry-less multiply too, but only for single bytes, which is not counted.
    if traits.count(r"v?pclmul|vmull\.p64") or traits.count_lines(r"pmull2? v\d+\.1q.*"):
        kinds.append("carry-less multiply")
    if kinds:
        return ", ".join(kinds)
    if extension := _vector_extension(traits, architecture):
        return extension
    return "scalar" if has_cipher_rounds(traits) or _is_poly1305(traits) else None
