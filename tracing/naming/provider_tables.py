"""Reads the tables in which an OpenSSL 3 provider lists each algorithm's functions.

An OSSL_ALGORITHM holds an algorithm's names, its properties and its OSSL_DISPATCH table, which
pairs numbers with functions. The numbers are part of OpenSSL's ABI, in `core_dispatch.h`.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tracing.machine_code.architecture import Architecture
from tracing.machine_code.elf import Elf

_SECTION = ".data.rel.ro"
_MOST_FUNCTIONS = 64
_NAME = re.compile(rb"([A-Za-z][\w-]{1,40})[:/\0]")


@dataclass(frozen=True)
class _Operation:
    name: str
    # An array does not say which operation it is for. Only this operation's has one of these
    # algorithms.
    landmarks: set[str]
    # The possible sizes of an entry; the default provider adds a word to each cipher.
    entry_words: tuple[int, ...]
    functions: str  # the functions' roles in the order of their dispatch numbers, from 1


_OPERATIONS = (
    _Operation(
        "cipher",
        {"AES-256-CBC", "BF-CBC"},
        (5, 4),
        "newctx encrypt_init decrypt_init update final cipher freectx dupctx get_params "
        "get_ctx_params set_ctx_params",
    ),
    _Operation(
        "digest",
        {"SHA2-256", "MD4"},
        (4,),
        "newctx init update final digest freectx dupctx get_params set_ctx_params get_ctx_params",
    ),
    _Operation(
        "MAC",
        {"GMAC"},
        (4,),
        "newctx dupctx freectx init update final get_params get_ctx_params set_ctx_params",
    ),
    _Operation(
        "random",
        {"CTR-DRBG"},
        (4,),
        "newctx freectx instantiate uninstantiate generate reseed nonce enable_locking lock unlock "
        "gettable_params gettable_ctx_params settable_ctx_params get_params get_ctx_params "
        "set_ctx_params",
    ),
)


def _relocated_words(elf: Elf, word_bytes: int) -> list[int]:
    """Returns the words of .data.rel.ro, with the relative relocations applied."""
    data, start = elf.section(_SECTION), elf.section_address(_SECTION)
    layout = f"<{len(data) // word_bytes}{'Q' if word_bytes == 8 else 'I'}"
    words = list(struct.unpack_from(layout, data))
    table = elf.section(".rela.dyn")
    for slot, info, addend in struct.iter_unpack("<QQQ", table[: len(table) - len(table) % 24]):
        if info >> 32 == 0 and 0 <= (place := (slot - start) // word_bytes) < len(words):
            words[place] = addend
    return words


def _algorithms(elf: Elf, words: list[int]) -> Iterator[tuple[_Operation, str, int]]:
    """Yields each algorithm's operation, its first name, and its dispatch table's address.

    `words` are those of .data.rel.ro. An entry is found by its second word, which points to
    properties that start with `provider=`. From an entry with a landmark's name, it walks back to
    the start of that array and then through all of it.
    """
    properties = {word for word in set(words) if word and elf.read(word, 9) == b"provider="}
    names = {
        place - 1: found[1].decode()
        for place, word in enumerate(words[:-1])
        if word in properties and place and (found := _NAME.match(elf.read(words[place - 1], 48)))
    }
    for operation in _OPERATIONS:
        for landmark in (place for place, name in names.items() if name in operation.landmarks):
            for entry_words in operation.entry_words:
                place = landmark
                while place - entry_words in names:
                    place -= entry_words
                while place in names:
                    yield operation, names[place], words[place + 2]
                    place += entry_words


def in_common(names: set[str]) -> str:
    """Returns the parts that all the names share, such as GCM for AES-128-GCM and ARIA-256-GCM.

    The result is empty if they share nothing, or if what they share starts with a key size.
    """
    if not names:
        return ""
    first, *others = (name.split("-") for name in sorted(names))
    shared = [part for part in first if all(part.upper() in map(str.upper, o) for o in others)]
    return "-".join(shared) if shared and not shared[0].isdigit() else ""


def provider_functions(elf: Elf, architecture: Architecture) -> dict[int, tuple[str, str]]:
    """Returns the algorithm and the role of each provider function, by its address.

    If the algorithms that a function serves have no name in common, their kind stands in, such as
    "cipher". A function with several roles is left out.
    """
    words, start = _relocated_words(elf, architecture.word_bytes), elf.section_address(_SECTION)
    thumb_bit = int(architecture.name == "armv7")
    served: defaultdict[int, set[str]] = defaultdict(set)
    roles: defaultdict[int, set[tuple[str, str]]] = defaultdict(set)
    for operation, name, table in _algorithms(elf, words):
        place = (table - start) // architecture.word_bytes
        entries = words[place : place + 2 * _MOST_FUNCTIONS] if place >= 0 else []
        known = dict(enumerate(operation.functions.split(), 1))
        for number, function in zip(entries[::2], entries[1::2], strict=False):
            if not number:
                break
            served[function & ~thumb_bit].add(name)
            roles[function & ~thumb_bit].add((operation.name, known.get(number, "")))
    found = {}
    for function, own in roles.items():
        kind, role = own.pop()
        if role and not own:
            found[function] = (in_common(served[function]) or kind, role)
    return found
