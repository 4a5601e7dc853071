"""A night as JUnit XML, which CI systems display."""

from xml.etree import ElementTree

from analysis import wording
from analysis.formats.nightly import Nightly
from analysis.views import history_report
from scenarios.text import printable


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
            root, "testsuite", totals, name=printable(title), tests=str(len(cases))
        )
        for name, mark, why in cases:
            case = ElementTree.SubElement(
                suite, "testcase", name=printable(name), classname=printable(title)
            )
            if mark:
                ElementTree.SubElement(
                    case, mark, message=printable(why.partition("\n")[0])
                ).text = printable(why)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"
