"""`--help`: plain text, with the scenario keys in their groups."""

from collections import defaultdict
from typing import Any

import typer
from typer.core import TyperCommand


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if not (record := parameter.get_help_record(ctx)):
                continue
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar, record[1]))
            else:
                sections[getattr(parameter, "rich_help_panel", None) or "Options"].append(record)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def bare_help(app: typer.Typer, words: list[str]) -> str | None:
    """Typer loads pydantic to parse any option, so a bare --help goes round its parser."""
    if len(words) > 2 or words[-1:] not in (["--help"], ["-h"]):
        return None
    group: Any = typer.main.get_command(app)
    context = group.context_class(group, info_name="ovpnlab", **group.context_settings)
    for name in words[:-1]:
        if name not in group.commands:
            return None
        context = group.context_class(group.commands[name], context, name)
    return str(context.get_help())
