"""Names a crypto library's routines by what they compute, from evidence in their code.

| Name | Evidence |
| --- | --- |
| `ChaCha20 (AVX-512)` | Its instructions, constants and tables, or those of all its callers |
| `GCM update` | Its place in an OpenSSL provider's tables |
| `GCM glue` | It calls that algorithm's routines, or only that algorithm's functions call it |
| `evp_mac_final` | The name in its error reports, where an exported caller's name agrees |
| `code in evp_fetch.c` | The file in its error reports and allocations |

Bounds are a function's start and the address after its end. Its traits summarise its code: its
instructions, constants, `addresses` and `callees`. Glue is code that serves an algorithm and leaves
the computing to other routines. `_memo` keeps the results for one build on disk.
"""

import json
import re
from collections.abc import Callable, Set
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tracing.machine_code.architecture import Architecture
from tracing.machine_code.elf import PARSE_ERRORS, Bounds, Elf, build_id
from tracing.machine_code.function_edges import FunctionEdges
from tracing.machine_code.references import read_references
from tracing.naming import primitives
from tracing.naming.build_memo import BuildMemo
from tracing.naming.call_sites import CallSites, index_calls
from tracing.naming.code_traits import Traits, read_traits
from tracing.naming.provider_tables import in_common, provider_functions

_OPENSSL_STRINGS = (b"provider=default", b"provider=legacy", b"provider=fips", b"crypto/evp/")
_SOURCE_FILE = re.compile(rb"(?:[\w./-]*/)?(?:crypto|providers)/(?:[\w-]+/)*(\w+\.c)\0")
_IDENTIFIER = re.compile(rb"([a-z][a-z0-9]*(?:_[a-z0-9]+){2,})\0")
_MODE_FUNCTION = re.compile(r"CRYPTO_(gcm|ccm|ocb|xts|cbc|cfb|ofb|ctr)128_.*")
_CIPHER_FUNCTION = re.compile(r"(AES|BF|CAST|Camellia|DES|IDEA|RC2|SEED)_\w*(en|de)crypt")

# A function with more callers than this is a general one, and reading them all would be slow.
_MOST_CALLERS = 12
_MOST_CALLEES = 16
_DEEPEST_CALLERS = 3
# A function this short only selects or sets up a routine. A call to it counts as a call to that
# routine.
_WRAPPER_BYTES = 256
_DEEPEST_WRAPPERS = 2


def is_openssl(elf: Elf) -> bool:
    """Tells whether the file is OpenSSL, a provider module of it, or has it linked in."""
    constants = elf.section(".rodata")
    return any(text in constants for text in _OPENSSL_STRINGS)


def _only(choices: Set[str | None]) -> str | None:
    """Returns the only choice other than None, or None if there is not exactly one."""
    known = choices - {None}
    return next(iter(known)) if len(known) == 1 else None


class CryptoRoutines:
    def __init__(
        self,
        elf: Elf,
        architecture: Architecture,
        all_bounds: Callable[[], list[Bounds]],
        cache: Path | None,
    ) -> None:
        self._elf, self._architecture = elf, architecture
        self._memo = BuildMemo(cache, build_id(elf.data))
        self._edges = FunctionEdges(elf, architecture.name, all_bounds)
        self._read: dict[Bounds, tuple[Traits, str | None]] = {}

    def prepare(self) -> None:
        """Does the slow first steps now, so that later look-ups are quick."""
        with suppress(*PARSE_ERRORS):
            if self._is_openssl:
                _ = self._names, self._provider_functions, self._call_sites

    def name(self, bounds: Bounds) -> str | None:
        """Returns the function's inferred name or None, from the cache if an earlier run worked it
        out."""
        key = f"{bounds[0]:x}-{bounds[1]:x}"
        if key not in self._names:
            try:
                self._names[key] = self._work_out(bounds)
            except PARSE_ERRORS:
                self._names[key] = None
            self._memo.write("names", json.dumps(self._names).encode())
        return self._names[key]

    @cached_property
    def _names(self) -> dict[str, str | None]:
        return dict(json.loads(self._memo.read("names") or b"{}"))

    @cached_property
    def _is_openssl(self) -> bool:
        return is_openssl(self._elf)

    @cached_property
    def _provider_functions(self) -> dict[int, tuple[str, str]]:
        """Returns the algorithm and the role of each function in the provider's tables."""

        def work_out() -> bytes:
            return json.dumps([*provider_functions(self._elf, self._architecture).items()]).encode()

        return dict(json.loads(self._memo.remembered("providers", work_out)))

    @cached_property
    def _call_sites(self) -> CallSites:
        return CallSites(
            self._memo.remembered("calls", lambda: index_calls(self._elf, self._architecture.name))
        )

    @cached_property
    def _exported(self) -> dict[int, str]:
        return {each.start: each.name for each in self._elf.functions(".dynsym", ".dynstr")}

    @cached_property
    def _imports_ciphers(self) -> bool:
        """Tells whether the file imports cipher functions.

        A provider module does, and so does a library that calls its own exports through the PLT.
        """
        names = self._elf.imports().values()
        return any(_MODE_FUNCTION.fullmatch(n) or _CIPHER_FUNCTION.fullmatch(n) for n in names)

    @cached_property
    def _code(self) -> range:
        start = self._elf.section_address(".text")
        return range(start, start + len(self._elf.section(".text")))

    def _function_at(self, address: int) -> Bounds | None:
        return None if self._elf.in_plt(address) else self._edges.bounds(address)

    def _examine(self, bounds: Bounds) -> tuple[Traits, str | None]:
        """Returns a function's traits, and the algorithm that they show."""
        if bounds not in self._read:
            traits = read_traits(self._elf, self._architecture.name, bounds)
            self._read[bounds] = traits, primitives.algorithm_of(traits, self._elf)
        return self._read[bounds]

    def _work_out(self, bounds: Bounds) -> str | None:
        """Returns a function's name from the strongest evidence that there is for it, or None."""
        traits, algorithm = self._examine(bounds)
        if (
            algorithm == "GHASH"
            and self._is_openssl
            and self._algorithm_of_callees(bounds) == "AES-GCM"
        ):
            return "AES-GCM glue"  # it only finishes the last blocks' GHASH
        if algorithm and (name := self._with_instructions(algorithm, traits)):
            return name
        if not self._is_openssl:
            return None
        if bounds[0] in self._provider_functions:
            return " ".join(self._provider_functions[bounds[0]])
        if own := self._reported_name(bounds):
            return own
        if primitives.has_cipher_rounds(traits) and not traits.callees:
            # Assembly's inner routines get their tables in a register, from their callers.
            shown = _only({self._examine(caller)[1] for caller in self._callers(bounds)})
            if (inherited := shown or self._algorithm_of_callers(bounds)) in primitives.ALGORITHMS:
                return self._with_instructions(inherited, traits)
        if (
            subject := algorithm
            or self._algorithm_of_callees(bounds)
            or self._algorithm_of_callers(bounds)
        ):
            return f"{subject} glue"
        files = self._strings(traits, _SOURCE_FILE)
        return f"code in {files.pop()}" if len(files) == 1 else None

    def _with_instructions(self, algorithm: str, traits: Traits) -> str | None:
        instructions = primitives.instructions_of(traits, self._architecture.name)
        return f"{algorithm} ({instructions})" if instructions else None

    def _callers(self, bounds: Bounds) -> set[Bounds]:
        """Returns the functions that call this one, or an empty set if there are too many."""
        sites = [at for at in self._call_sites.of(bounds[0]) if not bounds[0] <= at < bounds[1]]
        callers: set[Bounds] = set()
        for caller in filter(None, map(self._function_at, sites)):
            callers.add(caller)
            if len(callers) > _MOST_CALLERS:
                return set()
        return {caller for caller in callers if bounds[0] in self._examine(caller)[0].callees}

    def _algorithm_of_callees(self, bounds: Bounds) -> str | None:
        """Returns the algorithm that a function's callees point to, or None.

        A call to a mode's function, such as GCM's, outweighs the block cipher that is passed to it.
        """
        callees = self._examine(bounds)[0].callees
        if len(callees) > _MOST_CALLEES:
            return None
        names = {self._exported[callee] for callee in callees if callee in self._exported}
        if any(map(self._elf.in_plt, callees)) and self._imports_ciphers:
            names |= read_references(self._elf, self._architecture, [bounds])[bounds[0]].imports
        if modes := {found[1].upper() for found in map(_MODE_FUNCTION.fullmatch, names) if found}:
            return _only(modes)
        ciphers = {found[1] for found in map(_CIPHER_FUNCTION.fullmatch, names) if found}
        algorithms = ciphers | self._routines_used(bounds, _DEEPEST_WRAPPERS)
        if algorithms - {"AES", "GHASH"} == {"AES-GCM"}:
            return "AES-GCM"
        return "ChaCha20-Poly1305" if algorithms == {"ChaCha20", "Poly1305"} else _only(algorithms)

    def _routines_used(self, bounds: Bounds, depth: int) -> set[str]:
        """Returns the algorithms of the routines that a function calls or takes the address of."""
        traits, found = self._examine(bounds)[0], set()
        # Exported functions are judged by their names instead. An address that is not called counts
        # only if it is a function's start, apart from the Thumb bit.
        for address in {*traits.callees, *(at for at in traits.addresses if at in self._code)}:
            if address in self._exported or not (callee := self._function_at(address)):
                continue
            if callee == bounds or (address not in traits.callees and address & ~1 != callee[0]):
                continue
            if algorithm := self._examine(callee)[1]:
                found.add(algorithm)
            elif depth and callee[1] - callee[0] <= _WRAPPER_BYTES:
                found |= self._routines_used(callee, depth - 1)
        return found

    def _algorithm_of_callers(self, bounds: Bounds, depth: int = _DEEPEST_CALLERS) -> str | None:
        """Returns the algorithm that all callers of a function serve, or None.

        It looks up to `depth` callers up. An exported caller that is in no provider's table is
        general code, so then there is no answer.
        """
        subjects = set()
        for caller in sorted(self._callers(bounds)) if depth else ():
            if caller[0] in self._provider_functions:
                subject: str | None = self._provider_functions[caller[0]][0]
            elif caller[0] in self._exported:
                return None
            else:
                subject = (
                    self._examine(caller)[1]
                    or self._algorithm_of_callees(caller)
                    or self._algorithm_of_callers(caller, depth - 1)
                )
            if not subject:
                return None
            subjects.add(subject)
        return in_common(subjects) or None

    def _strings(self, traits: Traits, pattern: re.Pattern[bytes]) -> set[str]:
        matches = (pattern.match(self._elf.read(address, 200)) for address in traits.addresses)
        return {found[1].decode() for found in matches if found}

    def _reported_name(self, bounds: Bounds) -> str | None:
        """Returns the name that a function gives in its own error reports, if a caller agrees.

        `__func__` may name a function that was inlined here. So an exported caller must have a
        matching name, as EVP_CipherInit_ex has for evp_cipher_init_internal.
        """
        traits = self._examine(bounds)[0]
        names = self._strings(traits, _IDENTIFIER)
        if len(names) != 1 or not self._strings(traits, _SOURCE_FILE):
            return None
        name = names.pop()
        stem = re.sub(r"^(ossl|int)_|_(internal|int|intern)$|_", "", name)
        for caller in self._callers(bounds):
            if re.sub(r"_ex\d?$|_", "", self._exported.get(caller[0], "")).lower() == stem:
                return name
        return None
