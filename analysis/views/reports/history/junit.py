"""Writes a night's results as JUnit XML, which CI systems display.

A regression stands until later nights undo it or the user accepts it. A study is the named matrix
that a nightly run measures, on each of its runners.
"""

from collections.abc import Iterator, Mapping, Sequence
from xml.etree import ElementTree

from analysis import wording
from analysis.formats.collection import Cell
from analysis.formats.history import History
from analysis.formats.matrix_folder import was_meant_to_run
from analysis.formats.nightly import Nightly
from analysis.views.reports.history import history_report
from scenarios.text import printable

# A test case: its name, the XML element that marks it (None if it passed), and the reason.
_Case = tuple[str, str | None, str]


def _of_cell(cell: Cell) -> _Case:
    """A cell passes if it has a true figure. It is skipped if that is only a lower bound, or if the
    cell cannot be measured here. Anything else is an error.
    """
    name = wording.describe(cell.scenario)
    if cell.status == "ok" and cell.is_lower_bound:
        return name, "skipped", "Its throughput is only a lower bound."
    if cell.status == "ok":
        return name, None, ""
    is_error = cell.status != "unsupported" and was_meant_to_run(cell)
    return name, "error" if is_error else "skipped", cell.reason or ""


def _of_history(history: History) -> Iterator[_Case]:
    """Yields two test cases: that no regression stands, and that every series' latest night gave a
    figure. The first is skipped if a regression could have gone unseen.
    """
    name = "no regression stands"
    if found := "\n".join(map(history_report.sentence, history.regressions)):
        yield name, "failure", found
    elif history.failing:
        yield name, "skipped", "The latest night of some series gave no figure."
    elif history.too_short or not history.series:
        counts = f"{history.too_short:,} of {history.series:,}"
        yield name, "skipped", f"{counts} series have too few nights to show a regression."
    else:
        yield name, None, ""
    failing = "\n".join(map(history_report.failing_sentence, history.failing))
    yield "the latest night of every series gave a figure", "error" if failing else None, failing


def to_junit(nightly: Nightly) -> str:
    """Returns a test suite for each runner, with a test case for each scenario of the study. A
    further suite reports the regressions, and the scenarios whose latest night gave no figure."""
    suites = {
        f"{nightly.study} on {runner.name}": list(map(_of_cell, runner.cells))
        for runner in nightly.runners
    }
    if nightly.history:
        suites["history"] = list(_of_history(nightly.history))
    return _to_xml(suites)


def unfinished_junit(study: str) -> str:
    return _to_xml({study: [("the night ends", "error", "It is still running, or was killed.")]})


def _to_xml(suites: Mapping[str, Sequence[_Case]]) -> str:
    root = ElementTree.Element("testsuites")
    for title, cases in suites.items():
        kinds = [element for _, element, _ in cases]
        counts = {"errors": "error", "failures": "failure", "skipped": "skipped"}
        totals = {name: str(kinds.count(element)) for name, element in counts.items()}
        suite = ElementTree.SubElement(
            root, "testsuite", totals, name=printable(title), tests=str(len(cases))
        )
        for name, element, why in cases:
            case = ElementTree.SubElement(
                suite, "testcase", name=printable(name), classname=printable(title)
            )
            if element:
                ElementTree.SubElement(
                    case, element, message=printable(why.partition("\n")[0])
                ).text = printable(why)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"
