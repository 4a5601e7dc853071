"""Saves a report's page, its Markdown and its plain text."""

from pathlib import Path

from analysis.formats import store
from analysis.views.charts.flamegraph import Flame
from analysis.views.model import Medium, Report
from analysis.views.render import markdown, plain_text, templating

PAGE, MARKDOWN, TEXT = "report.html", "report.md", "report.txt"


def draw_page(report: Report, template: str = "page.html") -> str:
    """Returns the report as HTML. The template `report.html` gives only the page's content."""
    sections = report.sections_for(Medium.PAGE)
    return templating.render(template, report.scenarios, report=report, sections=sections)


def save_flame_graph(path: Path, flame: Flame) -> None:
    store.write(path, templating.render("flame.svg", flame=flame), replace=True)


def save_texts(folder: Path, report: Report) -> str:
    """Saves the report as plain text and as Markdown, and returns the Markdown."""
    store.write(folder / TEXT, plain_text.draw(report), replace=True)
    store.write(folder / MARKDOWN, text := markdown.draw(report), replace=True)
    return text


def save_report(folder: Path, report: Report) -> Report:
    store.write(folder / PAGE, draw_page(report), replace=True)
    save_texts(folder, report)
    return report
