"""Describes OpenVPN's functions as in its source: what each refers to, and which it calls.

The shipped tables hold each function's name and its marks, which are digests of the strings and
library functions that it uses. The tables come from builds without optimisation, in which no
function has been inlined.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tracing.machine_code.references import References

TABLES = Path(__file__).with_name("openvpn")

# Compilers add, remove and exchange calls to these functions, so they make no marks.
_BUILT_IN = re.compile(
    r"(mem|st[rp]|bcmp|bzero|[hn]to[hn]|ato|abs|[mc]alloc|free$|f?puts|f?putc|fwrite|f?printf"
    r"|ctype|is[a-z]+$|to(low|upp)er|stack_chk|errno_|aeabi|cmsg_nxthdr|fdelt|cxa_).*"
)
# Matches the parts by which names of one function differ: fortified variants, variants for 64-bit
# types, and names from before OpenSSL 3.
_VARIANT = re.compile(r"^_*(isoc\d+_)?|(_chk|_?time64|64|_2)+$|(?<=_)get0?_")
# Builds with another crypto library have other functions, which no table describes.
_TITLE = re.compile(rb"OpenVPN (\d\.\d+)[ -~]{1,160}\[SSL \(OpenSSL\)\]")


@dataclass(frozen=True)
class SourceFunction:
    # The source files that contain it, by their index in link order. A function from a header has a
    # copy in each file that uses it.
    files: frozenset[int]
    exported: bool  # other files can call it
    marks: frozenset[str]
    calls: frozenset[str]
    pointers: frozenset[str]  # the functions whose address it takes


# Maps each name to its function, in the order of the source.
SourceGraph = Mapping[str, SourceFunction]


def callers_in(graph: SourceGraph) -> dict[str, set[str]]:
    """Returns the names of each function's callers, by its name."""
    callers: dict[str, set[str]] = {name: set() for name in graph}
    for name, source in graph.items():
        for callee in source.calls:
            callers[callee].add(name)
    return callers


def marks_of(references: References) -> frozenset[str]:
    """Returns a function's marks: digests of the strings and library functions that it uses.

    They are normalised, so that they depend on neither the compiler nor the architecture.
    """
    imports = {_VARIANT.sub("", name) for name in references.imports}
    called = {f"{name}()".encode() for name in imports if not _BUILT_IN.fullmatch(name)}
    # A source file's folder depends on the build, and a compiler that uses `puts` drops a string's
    # last newline. So both are removed.
    texts = {re.sub(rb"^.*/(?=[\w-]+\.[ch]$)|\n$", b"", text) for text in references.strings}
    return frozenset(hashlib.sha256(text).hexdigest()[:8] for text in called | texts)


def to_json(graph: SourceGraph) -> str:
    """Returns JSON with one line for each function, which refers to others by their index."""
    places = {name: place for place, name in enumerate(graph)}
    rows = (
        [
            name,
            sorted(function.files),
            int(function.exported),
            " ".join(sorted(function.marks)),
            sorted(places[callee] for callee in function.calls),
            sorted(places[target] for target in function.pointers),
        ]
        for name, function in graph.items()
    )
    return "[\n" + ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows) + "\n]\n"


def from_json(text: str) -> SourceGraph:
    """Reads a table that `to_json` wrote, and turns the indexes back into names."""
    rows = json.loads(text)
    return {
        name: SourceFunction(
            frozenset(files),
            bool(exported),
            frozenset(marks.split()),
            frozenset(rows[place][0] for place in calls),
            frozenset(rows[place][0] for place in pointers),
        )
        for name, files, exported, marks, calls, pointers in rows
    }


def table_for(constants: bytes) -> Path | None:
    """Returns the table for the OpenVPN series named in .rodata, or None if there is none."""
    found = _TITLE.search(constants)
    path = TABLES / f"{found[1].decode()}.json" if found else None
    return path if path and path.exists() else None
