"""Many results for a reader: one offline page, CSV, Markdown, and the terminal."""

import base64
import gzip
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group, RenderableType

from analysis import wording
from analysis.formats import store
from analysis.formats.collection import Cell, Collection, Entry, Plan
from analysis.formats.result_folder import Summary, with_stored_stacks
from analysis.judgements.comparison import mismatches
from analysis.judgements.findings import findings, varied_keys
from analysis.views import graphs, published, terminal
from analysis.views.markdown_report import MarkdownReport, what_ran_in
from analysis.views.rendering import render
from analysis.views.report import write_page
from analysis.views.result_columns import Columns, columns_of, to_csv
from scenarios.scenario import ROLES

_MOST_CHARTED = 48
_MOST_CAUTIONS = 4
_MOST_ON_A_SCREEN = 60

_HEADINGS = ("Cell", "Result", "95% interval", "Bottleneck", "Crypto: client, server")


@dataclass
class Row:
    name: str
    entry: Entry

    @property
    def shares(self) -> list[float | None]:
        profiles = self.entry.result.profiles if self.entry.result else {}
        return [profiles[role].crypto_share if role in profiles else None for role in ROLES]

    def texts(self) -> Sequence[str]:
        result = self.entry.result
        if self.entry.status != "ok" or not result or not (figure := result.figure):
            return self.name, self.entry.status, "", "", ""
        span = ""
        if figure.low is not None:
            span = f"{wording.number(figure.low)} to {wording.number(figure.high)}"
        shares = ", ".join(map(wording.percent, self.shares))
        limit = "none" if result.cause == "offered" else result.bottleneck
        return self.name, wording.figure_text(result), span, limit, shares

    def columns(self) -> Columns:
        entry = self.entry
        return columns_of(self.name, entry.scenario, entry.status, entry.reason, entry.result)


def _narrow_table(rows: Sequence[Row]) -> RenderableType:
    """A unit that all share goes in the heading, and a column with nothing known is left out."""
    lines = [
        [*_HEADINGS[:-1], _HEADINGS[-1].replace(": ", ":\n")],
        *(list(r.texts()) for r in rows),
    ]
    units = {wording.unit(row.entry.result) for row in rows if row.entry.result}
    if len(units) == 1:
        lines[0][1] = (unit := units.pop()).replace(" ", "\n", 1)
        for line in lines[1:]:
            line[1] = line[1].replace(f" {unit}", "")
    columns = [c for c in zip(*lines, strict=True) if set(c[1:]) - {"", "unknown"}] or [("",)]
    headings, *cells = zip(*columns, strict=True)
    return terminal.table(headings, cells)


def _more(cells: int) -> list[str]:
    return [f"and {cells - _MOST_ON_A_SCREEN:,} more"] if cells > _MOST_ON_A_SCREEN else []


def _cells_cautions(rows: Sequence[Row]) -> Iterator[str]:
    names = defaultdict(list)
    for row in rows:
        for warning in row.entry.result.warnings if row.entry.result else ():
            names[warning].append(row.name)
    commonest = sorted(names.items(), key=lambda item: -len(item[1]))
    for warning, cells in commonest[:_MOST_CAUTIONS]:
        yield f"In {cells[0] if len(cells) == 1 else f'{len(cells)} cells'}: {warning}"
    if len(names) > _MOST_CAUTIONS:
        yield f"{len(names) - _MOST_CAUTIONS} more cautions are in the cells' details."


class Overview:
    def __init__(self, collection: Collection) -> None:
        self.collection = collection
        entries = collection.entries
        keys = varied_keys([entry.scenario for entry in entries])
        self.findings = findings(entries, keys)
        results = [entry.result for entry in entries if entry.result]
        several_machines = len({r.machine_ids for r in results if r.trials}) > 1
        self.rows = []
        for entry, own in zip(entries, keys, strict=True):
            name = wording.keys_text(own) or wording.describe(entry.scenario)
            if several_machines and entry.result and (end := entry.result.known_ends.get("client")):
                name += f" on {(end.guest.host if end.guest else end.machine).hostname}"
            self.rows.append(Row(name, entry))
        questions = {plan.question or plan.name for plan in collection.plans}
        self.title = questions.pop() if len(questions) == 1 else f"{len(entries)} scenarios"
        self.warnings = [f"Left out: {why}." for why in collection.damaged]
        self.warnings += dict.fromkeys(note for plan in collection.plans for note in plan.notes)
        if len(collection.plans) != 1:
            self.warnings += map(str, mismatches(results))
        self.warnings += _cells_cautions(self.rows)

    def leave_out(self, why: str) -> None:
        if why not in self.collection.damaged:
            self.collection.damaged.append(why)
            self.warnings.append(f"Left out: {why}.")

    def cells(self, folder: Path) -> list[Cell]:
        return [
            Cell(
                scenario=entry.scenario,
                status=entry.status,
                result=os.path.relpath(entry.folder, folder) if entry.folder else None,
                reason=entry.reason,
            )
            for entry in self.collection.entries
        ]

    def _detail(self, entry: Entry, page_folder: Path) -> str:
        """Packed, so that a page of a thousand cells opens as fast as one of ten."""
        if not (entry.result and entry.folder):
            return ""
        try:
            summary = with_stored_stacks(entry.result, entry.folder)
        except store.Damaged as error:
            self.leave_out(str(error))
            summary = Summary(entry.result, {})
        drawn = graphs.of_result(summary, entry.folder, page_folder)
        page = render("cell.html", [entry.scenario], result=entry.result, graphs=drawn)
        packed = gzip.compress(page.encode(errors="replace"), compresslevel=6, mtime=0)
        return base64.b64encode(packed).decode()

    def write_csv(self, folder: Path) -> str:
        csv = to_csv([row.columns() for row in self.rows])
        store.write(folder / "report.csv", csv, replace=True)
        return csv

    @property
    def commands(self) -> list[str]:
        return list(dict.fromkeys(plan.command for plan in self.collection.plans))

    def _write_markdown(self, folder: Path) -> str:
        report = MarkdownReport(self.title, [*self.findings, *self.warnings])
        report.add_table("", _HEADINGS, [row.texts() for row in self.rows])
        results = {row.name: row.entry.result for row in self.rows if row.entry.result}
        each = (wording.command(row.entry.scenario) for row in self.rows[:_MOST_ON_A_SCREEN])
        return report.save(folder, what_ran_in(results), self.commands or list(dict.fromkeys(each)))

    def write(self, folder: Path) -> None:
        details = [self._detail(row.entry, folder) for row in self.rows]
        plans = self.collection.plans
        sources = {plan.published for plan in plans} & published.SOURCES.keys()
        measured = [(n, row) for n, row in enumerate(self.rows) if row.entry.status == "ok"]
        write_page(
            folder,
            "collection.html",
            [row.entry.scenario for row in self.rows],
            overview=self,
            details=details,
            charted=measured[:_MOST_CHARTED],
            measured=len(measured),
            exports=(self.write_csv(folder), self._write_markdown(folder)),
            commands=self.commands,
            others={published.SOURCES[name]: published.figures(name) for name in sources if name},
        )

    def show(self) -> RenderableType:
        gaps = dict.fromkeys(row.entry.reason for row in self.rows if row.entry.reason)
        return Group(
            terminal.heading(self.title),
            _narrow_table(self.rows[:_MOST_ON_A_SCREEN]),
            *_more(len(self.rows)),
            "",
            terminal.facts(
                *(("Found", sentence) for sentence in self.findings),
                *(("Not measured", reason) for reason in list(gaps)[:5]),
                *terminal.cautions(self.warnings),
            ),
        )


def show_plan(plan: Plan) -> RenderableType:
    keys = varied_keys([cell.scenario for cell in plan.cells])
    rows = [
        (wording.keys_text(own) or wording.describe(cell.scenario), cell.reason or "")
        for cell, own in zip(plan.cells[:_MOST_ON_A_SCREEN], keys, strict=False)
    ]
    possible = [cell.scenario for cell in plan.cells if not cell.reason]
    minutes = plan.estimated_seconds / 60
    estimate = f"{minutes / 60:.1f} hours" if minutes > 120 else f"{minutes:.1f} minutes"
    shared = wording.shared_text([cell.scenario for cell in plan.cells])
    return Group(
        terminal.heading(plan.question or plan.name),
        terminal.table(("Cell", "Skipped because" if any(why for _, why in rows) else ""), rows),
        *_more(len(plan.cells)),
        terminal.facts(("All with", shared), *(("Note", note) for note in plan.notes)),
        f"\n{len(plan.cells):,} cells, {len(possible):,} to measure in "
        f"{sum(scenario.repeats for scenario in possible):,} trials: about {estimate}.",
    )
