"""The format of `nightly.json`, and the same as JUnit XML."""

from xml.etree import ElementTree

from pydantic import Field

from analysis import history_report, wording
from analysis.collection import Cell
from analysis.history import History
from analysis.result import Document, Model


class RunnerOutcome(Model):
    name: str
    folder: str = Field(description="Its matrix, from the results folder")
    error: str | None = Field(description="Why it measured nothing, if it did not")
    cells: list[Cell]


class Nightly(Document):
    study: str
    folder: str = Field(description="This night's, from the results folder")
    runners: list[RunnerOutcome]
    history: History | None


def _text(text: str) -> str:
    """XML forbids most control characters even when they are escaped."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def to_junit(nightly: Nightly) -> str:
    marks = {"failed": "error", "unsupported": "skipped", "skipped": "skipped"}
    suites: dict[str, list[tuple[str, str | None, str]]] = {
        f"{nightly.study} on {runner.name}": [
            (wording.describe(cell.scenario), marks.get(cell.status), cell.reason or "")
            for cell in runner.cells
        ]
        for runner in nightly.runners
    }
    if nightly.history:
        found = "\n".join(map(history_report.sentence, nightly.history.regressions))
        suites["history"] = [("no regression stands", "failure" if found else None, found)]
    root = ElementTree.Element("testsuites")
    for title, cases in suites.items():
        kinds = [mark for _, mark, _ in cases]
        counts = {"errors": "error", "failures": "failure", "skipped": "skipped"}
        totals = {name: str(kinds.count(mark)) for name, mark in counts.items()}
        suite = ElementTree.SubElement(
            root, "testsuite", totals, name=_text(title), tests=str(len(cases))
        )
        for name, mark, why in cases:
            case = ElementTree.SubElement(
                suite, "testcase", name=_text(name), classname=_text(title)
            )
            if mark:
                ElementTree.SubElement(
                    case, mark, message=_text(why.partition("\n")[0])
                ).text = _text(why)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"
