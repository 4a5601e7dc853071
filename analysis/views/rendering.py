"""The templates' environment. Everything is escaped unless a template says otherwise."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from analysis import wording
from analysis.views import end_facts, exports
from analysis.views.axes import axis, figure_axis, ratio_axis, steps
from tracing.classification.rules import BYSTANDERS, CATEGORIES, CRYPTO_PARTS


def _printable(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return exports.xml_text(value)
    return value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("analysis.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals.update(wording=wording, end_facts=end_facts, axis=axis, steps=steps)
    environment.globals.update(categories=CATEGORIES, bystanders=BYSTANDERS)
    environment.globals.update(crypto_parts=CRYPTO_PARTS)
    environment.globals.update(figure_axis=figure_axis, ratio_axis=ratio_axis)
    environment.filters.update(number=wording.number, percent=wording.percent)
    environment.filters.update(moment=wording.moment, unit=wording.unit)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
