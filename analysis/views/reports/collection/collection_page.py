"""Writes the page of many results. It stays under 2 MB; the rest goes into files beside it.

An `Overview` has a row for each cell. A cell's details are its own page, compressed, which opens
when the reader asks for it. A part is a text in one of the files beside the page, and an address is
the name by which the page's script finds details or a part. A row's `entry.rebuild` is set if its
result is stored nowhere, and is built from its trials when needed.
"""

import base64
import gzip
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from analysis.formats import store
from analysis.formats.collection import ResultIndex
from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.views.charts import graphs
from analysis.views.model import Chart, PageScript, Section
from analysis.views.render.files import PAGE, draw_page, save_texts
from analysis.views.render.templating import render
from analysis.views.reports.collection.cell_rows import CellRow
from analysis.views.reports.collection.collection_report import Overview
from analysis.views.reports.collection.page_parts import PageParts
from analysis.views.reports.result.result_report import result_report
from analysis.views.reports.speed import published

_MOST_CHARTED = 48
_MOST_PAGE_BYTES = 1_900_000
_MOST_ROW_BYTES = 600_000
_MOST_EXPORT_BYTES = 200_000
_ROWS_AT_ONCE = 200


@dataclass
class Charted:
    row: CellRow
    result: Result


def _detail(overview: Overview, row: CellRow, page_folder: Path) -> str:
    """Returns a cell's own page, gzipped and in base64, or "" if the cell has no result."""
    entry = row.entry
    if not entry.folder:
        return ""
    try:
        summary = entry.load_summary()
    except store.Damaged as error:
        overview.leave_out(str(error))
        if not (result := overview.load(row)):
            return ""
        summary = Summary(result, {})
    drawn = graphs.of_result(summary, entry.folder, page_folder)
    for flame in drawn.flames.values() if entry.rebuild else ():
        flame.link = None  # any SVG file in that folder shows other trials
    page = draw_page(result_report(summary.result, drawn), "report.html")
    packed = gzip.compress(page.encode(errors="replace"), compresslevel=6, mtime=0)
    return base64.b64encode(packed).decode()


class _Page:
    """Writes the page. It embeds as many cells' details as fit, so a small report is one file."""

    def __init__(self, overview: Overview, folder: Path) -> None:
        self._overview, self._folder, self._parts = overview, folder, PageParts(folder)
        self._inside: dict[str, str] = {}  # the embedded details, by their address
        self._addresses: dict[int, str] = {}  # the address of each row's details, by row number

    def _add_details(self) -> None:
        """Gives each row's details an address. The first ones are embedded until the page is full,
        and all later ones become parts.
        """
        for row in self._overview.rows:
            if packed := _detail(self._overview, row, self._folder):
                self._addresses[row.number] = address = f"cell-{row.number}"
                are_all_earlier_embedded = len(self._inside) + 1 == len(self._addresses)
                if (
                    are_all_earlier_embedded
                    and sum(map(len, self._inside.values())) < _MOST_PAGE_BYTES
                ):
                    self._inside[address] = packed
                else:
                    self._addresses[row.number] = self._parts.add(address, packed)

    def _tables(self) -> dict[str, tuple[list[str], list[str]]]:
        """Returns each table's first rows as HTML, and the addresses of its further rows."""
        tables: dict[str, tuple[list[str], list[str]]] = {}
        size = 0
        for title, rows in self._overview.tables.items():
            first, further = tables.setdefault(title, ([], []))
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                chunk = rows[start : start + _ROWS_AT_ONCE]
                html = render("cell_rows.html", rows=chunk, details=self._addresses)
                size += len(html.encode(errors="replace"))
                if size < _MOST_ROW_BYTES:
                    first.append(html)
                else:
                    further.append(self._parts.add(f"rows-{chunk[0].number}", html))
        return tables

    def _charted(self) -> list[Charted]:
        rows = islice((row for row in self._overview.rows if row.entry.measured), _MOST_CHARTED)
        return [Charted(row, result) for row in rows if (result := self._overview.load(row))]

    def write(self) -> None:
        """Writes the page, its parts, and the CSV and Markdown files.

        While the page is too large, embedded details are moved out into parts. When none is left,
        the number of charted cells is halved.
        """
        overview = self._overview
        self._add_details()
        csv = overview.write_csv(self._folder)
        csv_link = _link(csv, "csv")
        # A matrix can name figures that others have published, to be charted beside the lab's.
        sources = {plan.published for plan in overview.collection.plans} & published.SOURCES.keys()
        others = {published.SOURCES[name]: published.figures(name) for name in sources if name}
        charted, moved = self._charted(), dict[str, str]()
        report = overview.report()
        tables = Chart(
            "collection.tables",
            tables=self._tables(),
            csv_link=csv_link,
            csv_part=None if csv_link else self._parts.add("csv", csv),
            markdown_link=_link(save_texts(self._folder, report), "markdown"),
        )
        machines = Chart("collection.machines", results=list(overview.examples.values()))
        script = PageScript("collection.js", {"parts": self._inside, "moved": moved})
        while True:
            charts = Chart(
                "collection.all_charts", overview=overview, charted=charted, others=others
            )
            sections = [*report.sections, Section("", [charts, tables, machines])]
            page = draw_page(replace(report, sections=sections, script=script))
            excess = len(page.encode(errors="replace")) - _MOST_PAGE_BYTES
            if excess <= 0 or not (self._inside or charted):
                break
            if not self._inside:
                charted = charted[: len(charted) // 2]
            while excess > 0 and self._inside:
                address, packed = self._inside.popitem()
                moved[address] = self._parts.add(address, packed)
                excess -= len(packed)
        self._parts.finish()
        store.write(self._folder / PAGE, page, replace=True)


def _link(text: str, kind: str) -> str | None:
    """Returns a data: URL that holds the text, or None if the text is too long."""
    if len(text) > _MOST_EXPORT_BYTES:
        return None
    return f"data:text/{kind};charset=utf-8,{quote(text, errors='replace')}"


def write_overview(overview: Overview, folder: Path) -> ResultIndex:
    """Writes the page, the exports and report.json."""
    _Page(overview, folder).write()
    return overview.write_document(folder)
