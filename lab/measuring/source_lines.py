"""Looks up the source lines of sampled addresses, with binutils' addr2line."""

import re
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from weakref import WeakKeyDictionary

from lab.controller import local
from tracing.attribution import Place
from tracing.printable import printable
from tracing.tally import Counts
from tracing.unwinding.binary import Binary

_known_lines: WeakKeyDictionary[Binary, dict[int, str | None]] = WeakKeyDictionary()


def parse_lines(text: str) -> dict[int, str]:
    """Returns FILE:LINE for each address in the output of `addr2line -a -i -s`.

    For inlined code that is the last of its lines, which is in the function that has the frame.
    """
    found = {}
    for address, places in re.findall(r"(?m)^0x([0-9a-f]+)\n((?:(?!0x).*\n)*)", text):
        if lines := re.findall(r"(?m)^([^?\n].{0,200}:[1-9]\d{0,7})(?: .*)?$", places):
            found[int(address, 16)] = printable(lines[-1], "_")
    return found


def _look_up(binary: Binary, addresses: Collection[int]) -> dict[int, str]:
    assert binary.names.with_lines
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary.names.with_lines.data)
        file.flush()
        asked = "".join(f"{address:x}\n" for address in addresses)
        said = local.attempt(["addr2line", "-a", "-i", "-s", "-e", file.name], 60, stdin=asked)
    return parse_lines(said.stdout)


def add_lines(counts: Mapping[str, Counts], places: Mapping[str, Counter[Place]]) -> None:
    """Counts each end's samples by source line. Both mappings are by the ends' names."""
    wanted: dict[Binary, set[int]] = {}
    for place in (place for own in places.values() for place in own):
        if place.address not in _known_lines.setdefault(place.binary, {}):
            wanted.setdefault(place.binary, set()).add(place.address)
    for binary, addresses in wanted.items():
        _known_lines[binary] |= dict.fromkeys(addresses) | _look_up(binary, addresses)
    for name, own in places.items():
        for place, ticks in own.items():
            if line := _known_lines[place.binary][place.address]:
                counts[name].lines_with_callees.setdefault(place.frame, Counter())[line] += ticks
                if place.is_leaf:
                    counts[name].own_lines.setdefault(place.frame, Counter())[line] += ticks
