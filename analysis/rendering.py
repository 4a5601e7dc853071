"""The templates' environment. Everything is escaped unless a template says otherwise."""

import json
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from analysis import wording
from tracing.rules import BYSTANDERS, CATEGORIES


def _printable(value: Any) -> Any:
    """XML forbids most control characters even when they are escaped."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return "".join(c if c.isprintable() or c == "\n" else " " for c in value)
    return value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("analysis"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals.update(wording=wording, categories=CATEGORIES, bystanders=BYSTANDERS)
    environment.filters.update(number=wording.number, percent=wording.percent, json=compact_json)
    return environment


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
