"""Builds the report of many results, for the terminal, CSV, Markdown, JSON and their page.

Only a summary of each result stays in memory. Code that needs more loads one result at a time.

An entry is one result, or a planned cell that has none. `entry.measured` is its summary if its
figure can be shown. A result's equipment is the machines and the software that measured it. A
contrast compares one value of a key with another, and its cases are its ratios under different
values of the other keys. A plan is a matrix's own list of its cells.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.base import now
from analysis.formats.cautions import Caution, caution
from analysis.formats.collection import ResultIndex
from analysis.formats.result import Result
from analysis.judgements.collection import equipment
from analysis.judgements.collection.effects import RankedCell, as_effects, cases_of
from analysis.judgements.collection.entries import Collection, kind_of
from analysis.judgements.collection.findings import findings, varied_keys
from analysis.judgements.comparison.assembly import mismatches
from analysis.views.model import Caption, Chart, Medium, Report, Section, Table
from analysis.views.reports.collection import cell_rows
from analysis.views.reports.collection.cell_rows import CellRow
from analysis.views.reports.result.result_columns import Columns, columns_of, to_csv
from analysis.views.sections.what_ran import what_ran_in

_EFFECT_HEADINGS = ("Value", "With", "Verdict", "Ratio; above 1 is better")
_MEANS_AND_MEDIANS = "Ratios compare the trials' means, so they differ from the medians' ratios."

_MOST_CAUTIONS = 4
_MOST_DAMAGED = 20
_MOST_EFFECTS = 200
_MOST_EXAMPLES = 20
_MOST_COMMANDS = 60
_MOST_GAPS = 5


def _named(rows: Sequence[CellRow]) -> str:
    others = f" and {wording.counted(len(rows) - 1, 'other scenario')}" if rows[1:] else ""
    return rows[0].full_name + others


def _first_of(rows: Sequence[CellRow]) -> str:
    """Names the cell whose figures a caution gives, and counts those that have a like one."""
    others = f" (and likewise in {len(rows) - 1:,} more)" if rows[1:] else ""
    return rows[0].full_name + others


class Overview:
    """The rows, findings and cautions of a collection of results. A row is named by the keys that
    vary among the cells.
    """

    def __init__(self, collection: Collection) -> None:
        self.collection = collection
        entries = collection.entries
        keys = varied_keys([entry.scenario for entry in entries])
        labels = equipment.labels([entry.summary.equipment for entry in entries if entry.summary])
        self.rows, ranked = [], []
        for number, (entry, own) in enumerate(zip(entries, keys, strict=True), 1):
            name = wording.keys_text(own) or wording.describe(entry.scenario)
            label = labels[entry.summary.equipment] if entry.summary else {}
            self.rows.append(CellRow(number, name, wording.keys_text(label), entry))
            if entry.summary and entry.summary.has_ratio:
                ranked.append(RankedCell(entry.scenario, entry.summary, own, label))
        self.tables = cell_rows.tables_of(self.rows)
        self._cases = cases_of(ranked)
        self.findings = findings(entries, keys, self._cases, len(self.tables) < 2)
        questions = {plan.question or plan.name for plan in collection.plans}
        self.title = (
            questions.pop() if len(questions) == 1 else wording.counted(len(entries), "scenario")
        )
        self.notes = list(dict.fromkeys(note for plan in collection.plans for note in plan.notes))
        self.cautions: list[Caution] = []
        if differing := equipment.first_difference(labels):
            self.cautions.append(caution("several-setups", difference=str(differing)))
        # Within one matrix, different versions and cores are taken to be intended.
        if len(collection.plans) != 1:
            self.cautions += mismatches(list(self.examples.values()))
        self._add_the_cells_cautions()

    def leave_out(self, why: str) -> None:
        """Records why a damaged file is left out of the report."""
        if why not in self.collection.damaged:
            self.collection.damaged.append(why)

    def load(self, row: CellRow) -> Result | None:
        try:
            return row.entry.load() if row.entry.summary else None
        except store.Damaged as error:  # it has changed since it was collected
            self.leave_out(str(error))
            return None

    @cached_property
    def examples(self) -> dict[str, Result]:
        """Returns one result for each combination of machines, programs and cores.

        The key names the cells that ran with that combination.
        """
        alike = defaultdict(list)
        for row in self.rows:
            if row.entry.summary:
                alike[row.entry.summary.setting].append(row)
        first = list(alike.values())[:_MOST_EXAMPLES]
        return {_named(rows): result for rows in first if (result := self.load(rows[0]))}

    def _add_the_cells_cautions(self) -> None:
        """Adds one caution of each of the commonest kinds, with the figures of its first cell."""
        having = defaultdict(list)
        for row in self.rows:
            for kind in row.entry.summary.caution_kinds if row.entry.summary else ():
                having[kind].append(row)
        for kind, rows in sorted(having.items(), key=lambda item: -len(item[1]))[:_MOST_CAUTIONS]:
            result = self.load(rows[0])
            found = [each for each in result.cautions if kind_of(each) == kind] if result else []
            self.cautions += [each.about(_first_of(rows)) for each in found[:1]]
        if len(having) > _MOST_CAUTIONS:
            self.notes.append(
                f"{len(having) - _MOST_CAUTIONS} more cautions are in the scenarios' own reports."
            )

    def left_out(self) -> list[Caution]:
        return [caution("left-out", why=why) for why in self.collection.damaged[:_MOST_DAMAGED]]

    @property
    def warnings(self) -> list[str]:
        """Returns all that the report warns of: the damaged files that were left out, the cautions,
        and the notes. A note is a matrix's own remark, or a count of the cautions not shown."""
        cautions = (*self.left_out(), *self.cautions)
        said = [f"In {each}" if each.where else str(each) for each in cautions]
        if (more := len(self.collection.damaged) - _MOST_DAMAGED) > 0:
            said.append(f"{more:,} more files were left out; report.json names them.")
        return said + self.notes

    def _commands(self) -> list[str]:
        """Returns the commands that repeat the measurements: those of the matrices, or else one for
        each cell.
        """
        planned = [plan.command for plan in self.collection.plans]
        each = (wording.command(row.entry.scenario) for row in self.rows[:_MOST_COMMANDS])
        return list(dict.fromkeys(planned or each))[:_MOST_COMMANDS]

    def _effect_rows(self) -> Sequence[Sequence[str]]:
        """Returns the effects' rows, or none if they are too many to read. report.json has all."""
        rows = [
            (str(contrast), wording.keys_text(e.under) or "all scenarios", e.verdict, str(e.ratio))
            for contrast, cases in self._cases.items()
            for e in as_effects({contrast: cases})
        ]
        return rows if len(rows) <= _MOST_EFFECTS else []

    def _columns(self) -> Iterator[Columns]:
        for row in (row for rows in self.tables.values() for row in rows):
            entry = row.entry
            yield columns_of(
                row.full_name, entry.scenario, entry.status, entry.reason, self.load(row)
            )

    def write_csv(self, folder: Path) -> str:
        store.write(folder / "report.csv", csv := to_csv(self._columns()), replace=True)
        return csv

    def write_document(self, folder: Path) -> ResultIndex:
        document = ResultIndex(
            started_at=now(),
            cautions=[*self.left_out(), *self.cautions],
            findings=[*self.findings.answer, *self.findings.details],
            effects=as_effects(self._cases),
            cells=[row.cell(folder) for row in self.rows],
            damaged=self.collection.damaged,
        )
        store.save(folder / "report.json", document, replace=True)
        return document

    def report(self) -> Report:
        """Builds the report. The page adds charts to it, and uses interactive tables instead."""
        scenarios = [row.entry.scenario for row in self.rows]
        summaries = [row.entry.measured for row in self.rows if row.entry.measured]
        gaps = dict.fromkeys(
            row.entry.reason for row in self.rows if row.entry.reason and not row.entry.measured
        )
        about_ratios = Caption(
            "A ratio compares the geometric means of two scenarios' trials, and above 1 is better. "
            "The 95% confidence is for all intervals together."
        )
        about_effects = Caption(
            "Each row compares scenarios that differ in one key alone. Where the other keys change "
            "the answer, each of their values has a row."
        )
        answer = " ".join(self.findings.answer)
        effects = Table(_EFFECT_HEADINGS, self._effect_rows(), key_columns=2)
        return Report(
            self.title,
            min((summary.started_at for summary in summaries), default=None),
            answer=self.findings.answer,
            facts=[
                *(("Found", text) for text in self.findings.details if text not in answer),
                *([("Method", _MEANS_AND_MEDIANS)] if self._cases else []),
                *(("Not measured", reason) for reason in list(gaps)[:_MOST_GAPS]),
            ],
            cautions=self.warnings,
            sections=[
                Section(
                    "",
                    [
                        Chart("sections.settings", scenarios=scenarios, noun="scenario"),
                        about_ratios,
                    ],
                ),
                *(
                    Section(title, [cell_rows.text_table(rows)], Medium.ALL & ~Medium.PAGE)
                    for title, rows in self.tables.items()
                ),
                Section("Effects", [about_effects, effects] if effects.rows else [], Medium.FILES),
            ],
            what_ran=what_ran_in(self.examples),
            commands=self._commands(),
            scenarios=scenarios,
        )
