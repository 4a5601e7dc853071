"""The templates' environment. Everything is escaped unless a template says otherwise."""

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


def _printable(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _prose(text: str) -> Markup:
    """A sentence that the terminal shows too, where backticks stand around a command."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(printable(text)))))


@cache
def _assets(*names: str) -> Markup:
    """Scripts and styles are no templates, so no time goes into compiling them."""
    folder = Path(__file__).with_name("templates")
    return Markup("\n".join((folder / name).read_text("utf-8") for name in names))


@cache
def _environment(category_names: tuple[tuple[str, str], ...]) -> Environment:
    environment = Environment(
        loader=PackageLoader("analysis.views.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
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
    """Of one result's page, ahead of time."""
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
    """`scenarios` are those that the page shows, which decide what its categories are called."""
    return _environment_for(scenarios).get_template(template).render(values)
