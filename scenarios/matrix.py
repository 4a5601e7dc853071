"""Reads matrix files and the shipped studies, and expands them into cells.

The cells are all combinations of the values in `axes`, less those that an `exclude` table matches,
plus one for each `include` table. `base` holds the keys that all cells share. `file.at` adds a
key's line number to any error raised inside it.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scenarios import consistency
from scenarios.errors import InvalidInput, nearest
from scenarios.parse import key_name, parse_value, preferring_lockstep, resolve
from scenarios.scenario import KEYS, Scenario
from scenarios.studies import STUDIES
from scenarios.user_files import Table, TomlFile

MAX_CELLS = 10_000
MAX_EXCLUDES = 1_000

_PARTS = ("question", "published", "base", "axes", "include", "exclude")

Values = dict[str, Any]


@dataclass(frozen=True)
class Planned:
    """One cell of a matrix. If its keys cannot go together, `impossible` says why."""

    scenario: Scenario
    impossible: str | None = None
    spellings: int = 1  # This many of the file's cells resolve to this scenario.


@dataclass(frozen=True)
class Matrix:
    name: str
    question: str | None
    published: str | None  # The report also shows the figures that this source published.
    base: Values
    axes: dict[str, list[Any]]
    includes: list[Values]
    excludes: list[dict[str, set[Any]]]
    is_shipped: bool = False  # The matrix is one of the lab's own studies.

    def cells(
        self, overrides: Mapping[str, Any], earlier: Mapping[str, Any] | None = None
    ) -> list[Planned]:
        """Returns the cells, with `overrides` applied to each. Cells that resolve to the same
        scenario are merged.

        When a matrix is resumed, `earlier` holds the defaults of the release that began it.
        """
        axes = {key: values for key, values in self.axes.items() if key not in overrides}
        count = len(self.includes)
        if axes:
            count += math.prod(map(len, axes.values()))
        if count > MAX_CELLS:
            raise InvalidInput(
                f"{self.name} has {count:,} cells, and a matrix takes {MAX_CELLS:,} at most. "
                "Shorten an axis, or split the file."
            )

        def on_base(values: Values) -> Values:
            return {**self.base, **values, **overrides}

        rows = itertools.product(*axes.values()) if self.axes or not self.includes else ()
        crossed = (on_base(dict(zip(axes, row, strict=True))) for row in rows)
        wanted = [values for values in crossed if not self._excluded(values, earlier)]
        wanted += map(on_base, self.includes)
        if not wanted:
            raise InvalidInput(f"{self.name} excludes every cell. Narrow its [[exclude]] tables.")
        spellings = Counter(resolve(each, earlier) for each in preferring_lockstep(wanted, earlier))
        return [
            Planned(scenario, consistency.first_conflict(scenario), count)
            for scenario, count in spellings.items()
        ]

    def _excluded(self, keys: Values, earlier: Mapping[str, Any] | None) -> bool:
        if not self.excludes:
            return False
        scenario = resolve(keys, earlier)
        return any(
            all(getattr(scenario, key) in values for key, values in rule.items())
            for rule in self.excludes
        )


def _parse_choices(key: str, value: object) -> list[Any]:
    """Parses the values of one axis or one exclusion. A single value needs no list around it."""
    if value == [] and not KEYS[key].is_list:
        raise InvalidInput(f"{key} has no values. Give one at least, or remove it.")
    items = value if isinstance(value, list) and value else [value]
    if len(items) > MAX_CELLS:
        raise InvalidInput(f"{key} has more than {MAX_CELLS:,} values, the most cells of a matrix.")
    return list(dict.fromkeys(parse_value(key, item) for item in items))


def _parse_table(
    file: TomlFile, table: Table, name: str, place: int, parse: Callable[[str, object], Any]
) -> Values:
    """Parses the keys of one TOML table. `place` says which of the tables called `name` it is, so
    that an error can give the line."""
    values: Values = {}
    for text, value in table.items():
        with file.at(text, name, place):
            if (key := key_name(text)) in values:
                raise InvalidInput(f"{key} is given twice. Keep one.")
            values[key] = parse(key, value)
    return values


def load_matrix(file_or_name: str) -> Matrix:
    """Reads a matrix file, or the shipped study with this name."""
    path, name = Path(file_or_name), file_or_name.strip().lower()
    if name in STUDIES and not path.is_file():
        path = STUDIES[name]
    elif re.fullmatch(r"[\w-]{0,64}", name) and not path.exists():
        raise InvalidInput(
            f"{file_or_name!r} is neither a file nor a study.{nearest(name, STUDIES)} "
            f"The studies are {', '.join(STUDIES)}."
        )
    file = TomlFile(path)
    parts = file.named(file.root, _PARTS)
    if not parts.keys() & {"base", "axes", "include"}:
        raise InvalidInput(f'{path} has no cells. Add an [axes] table, such as proto = ["udp"].')

    def tables(name: str, parse: Callable[[str, object], Any]) -> list[Values]:
        if name not in parts:
            return []
        most = {"include": MAX_CELLS, "exclude": MAX_EXCLUDES}.get(name)
        found = parts[name] if most and isinstance(parts[name], list) else [parts[name]]
        with file.at(name):
            if most and len(found) > most:
                raise InvalidInput(
                    f"A matrix takes {most:,} [[{name}]] tables at most, not {len(found):,}. "
                    "Split the file."
                )
            if name == "exclude" and {} in found:
                raise InvalidInput("An empty [[exclude]] would exclude every cell. Remove it.")
        return [
            _parse_table(file, file.table(t, name), name, n, parse) for n, t in enumerate(found)
        ]

    def text(name: str) -> str | None:
        return " ".join(str(parts[name]).split()) if name in parts else None

    axes, excludes = (
        next(iter(tables("axes", _parse_choices)), {}),
        tables("exclude", _parse_choices),
    )
    offered = {key: set(values) for key, values in axes.items()}
    for place, rule in enumerate(excludes):
        for key in rule.keys() & axes.keys():
            with file.at(key, "exclude", place):
                if offered[key].isdisjoint(rule[key]):
                    raise InvalidInput(
                        f"The axis {key} has no {rule[key][0]}; this excludes nothing."
                    )
    return Matrix(
        path.stem,
        text("question"),
        text("published"),
        base=next(iter(tables("base", parse_value)), {}),
        axes=axes,
        includes=tables("include", parse_value),
        excludes=[{key: set(values) for key, values in rule.items()} for rule in excludes],
        is_shipped=path in STUDIES.values(),
    )


def take_shard(cells: list[Planned], shard: str) -> list[Planned]:
    """Returns the cells that belong to shard I of N, where `shard` is the text I/N."""
    found = re.fullmatch(r"\s*(\d{1,5})\s*/\s*(\d{1,5})\s*", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InvalidInput(f"shard should be I/N with I from 1 to N, such as 2/4, not {shard!r}.")
    # Impossible cells come last, so that each shard gets an equal share of the real work.
    order = sorted(range(len(cells)), key=lambda place: bool(cells[place].impossible))
    return [cells[place] for place in sorted(order[int(found[1]) - 1 :: int(found[2])])]
