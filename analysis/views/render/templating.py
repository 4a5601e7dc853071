"""Renders the Jinja templates. Everything is escaped unless a template says otherwise."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from analysis import wording
from analysis.views.charts import core_bars
from analysis.views.charts.axes import axis, figure_axis, ratio_axis, steps
from analysis.views.charts.frame_notes import frame_notes
from analysis.views.sections import end_facts
from analysis.views.sections.shared_settings import shared_settings
from scenarios.scenario import Scenario
from scenarios.text import printable
from tracing.classification.rules import BYSTANDERS, CATEGORIES, CRYPTO_PARTS


def _printable_if_text(value: Any) -> Any:
    """Applies `printable` to any plain text that a template puts into a page."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _prose(text: str) -> Markup:
    """Escapes a sentence for HTML, and turns the parts between backticks into code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(printable(text)))))


@cache
def _assets(*names: str) -> Markup:
    """Returns the text of scripts or style sheets. They bypass Jinja, which would be slower."""
    folder = Path(__file__).with_name("templates")
    return Markup("\n".join((folder / name).read_text("utf-8") for name in names))


@cache
def _environment(category_names: tuple[tuple[str, str], ...]) -> Environment:
    """Returns the Jinja environment, with the functions and tables that templates use. There is one
    for each set of the names that a reader sees for the categories of CPU time.
    """
    environment = Environment(
        loader=PackageLoader("analysis.views.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable_if_text,
    )
    environment.globals.update(wording=wording, end_facts=end_facts, axis=axis, steps=steps)
    environment.globals.update(categories=CATEGORIES, bystanders=BYSTANDERS)
    environment.globals.update(crypto_parts=CRYPTO_PARTS, category_names=dict(category_names))
    environment.globals.update(figure_axis=figure_axis, ratio_axis=ratio_axis)
    environment.globals.update(frame_notes=frame_notes, shared_settings=shared_settings)
    environment.globals.update(assets=_assets, core_bars=core_bars)
    environment.filters.update(prose=_prose, number=wording.number, percent=wording.percent)
    environment.filters.update(moment=wording.moment, unit=wording.unit, software=wording.software)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _environment_for(scenarios: Iterable[Scenario]) -> Environment:
    return _environment(tuple(wording.category_names(scenarios).items()))


def compile_templates(scenarios: Iterable[Scenario]) -> None:
    """Compiles the templates of a result's page ahead of time, so that it renders quickly later."""
    environment = _environment_for(scenarios)
    for name in (
        "page.html",
        "report.html",
        "sections.html",
        "charts.html",
        "flame.svg",
        "profiling.html",
        "timeline.html",
    ):
        environment.get_template(name)


def render(template: str, scenarios: Iterable[Scenario] = (), **values: object) -> str:
    """Renders a template.

    `scenarios` are the ones that the page shows. They decide what its categories are called.
    """
    return _environment_for(scenarios).get_template(template).render(values)
