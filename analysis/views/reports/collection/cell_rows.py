"""Builds the tables of a report's cells, with one table for each set-up of machine and software.

A row's entry is one result, or a planned cell that has none. `entry.measured` is a summary of its
figures, or None if it has none to show. `entry.rebuild` is set if the result is stored nowhere, and
is built from its trials when needed.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.collection import Cell
from analysis.judgements.collection.entries import CollectedResult
from analysis.views.model import Table

_HEADINGS = (
    "Scenario",
    "Result",
    "95% interval",
    "Bottleneck",
    "Crypto: client, server",
    "Packets/s",
)


@dataclass(slots=True)
class CellRow:
    number: int  # counts from 1, across all tables
    name: str
    setup: str  # empty if all cells have the same set-up
    entry: CollectedResult

    @property
    def full_name(self) -> str:
        return f"{self.name} ({self.setup})" if self.setup else self.name

    @property
    def status(self) -> str:
        summary = self.entry.measured
        return "incomplete" if summary and summary.is_incomplete else self.entry.status

    @property
    def cost_at_fixed_rate(self) -> str | None:
        """Returns what a packet costs the server, if every client reached its fixed rate. That is
        the cause `offered`, with which there is no bottleneck."""
        summary = self.entry.measured
        cost = summary.server_packet_ns if summary and summary.cause == "offered" else None
        return wording.with_interval(cost, "ns") if cost else None

    def texts(self, with_unit: bool = True, with_only_cost: bool = False) -> Sequence[str]:
        """Returns the row's text for each of `_HEADINGS`. The arguments leave out words that a
        table has in its headings."""
        if not (summary := self.entry.measured):
            return self.name, self.entry.status, "", "", "", ""
        span = wording.bounds(*summary.interval) if summary.interval else ""
        shares = ", ".join(map(wording.percent, summary.crypto_shares))
        limit: str = "none" if summary.cause == "offered" else summary.bottleneck
        if cost := self.cost_at_fixed_rate:
            limit = cost if with_only_cost else f"{limit}; a packet costs the server {cost}"
        figure = summary.figure_text if with_unit else summary.figure_without_unit
        if summary.is_incomplete:
            figure += f", from {wording.counted(summary.trials, 'trial')}"
        return self.name, figure, span, limit, shares, summary.packets_text

    def cell(self, report_folder: Path) -> Cell:
        """Returns the row as report.json stores it."""
        entry, summary, folder = self.entry, self.entry.measured, self.entry.folder
        if folder and entry.rebuild and os.path.lexists(folder / store.RESULT):
            folder = None  # the result that is stored there is not this one
        return Cell(
            scenario=entry.scenario,
            status=entry.status,
            result=os.path.relpath(folder, report_folder) if folder else None,
            reason=entry.reason,
            trials=summary.trials if summary else None,
            is_lower_bound=bool(summary and summary.is_lower_bound),
            incomplete=bool(summary and summary.is_incomplete),
        )


def tables_of(rows: Sequence[CellRow]) -> dict[str, list[CellRow]]:
    """Returns the rows of each table by its title, which is empty if there is only one table."""
    tables: dict[str, list[CellRow]] = {}
    is_one_setup = not any(row.setup for row in rows)
    for row in rows:
        title = "" if is_one_setup else "Other scenarios"
        tables.setdefault(f"With {row.setup}" if row.setup else title, []).append(row)
    return tables


def text_table(rows: Sequence[CellRow]) -> Table:
    """Returns the rows as a table of text. Words that all cells of a column share go into its
    heading."""
    headings = list(_HEADINGS)
    units = {row.entry.measured.unit for row in rows if row.entry.measured}
    if has_one_unit := len(units) == 1:
        headings[1] = units.pop()
    has_costs = {bool(row.cost_at_fixed_rate) for row in rows if row.entry.measured}
    if all_have_costs := has_costs == {True}:
        headings[3] = "A packet costs the server"
    return Table(headings, [row.texts(not has_one_unit, all_have_costs) for row in rows])
