"""Answers `--help` without loading slow libraries."""

from typing import Any

import typer

from lab.cli.command import ALL_KEYS_WANTED


def bare_help(app: typer.Typer, words: list[str]) -> str | None:
    """Returns the help text if the words only ask for help, and otherwise None.

    This bypasses Typer's parser, which loads pydantic as soon as it parses any option.
    """
    if len(words) > 2 or words[-1:] not in (["--help"], ["-h"], ["--help-all"]):
        return None
    group: Any = typer.main.get_command(app)
    context = group.context_class(group, info_name="ovpnlab", **group.context_settings)
    for name in words[:-1]:
        if name not in group.commands:
            return None
        context = group.context_class(group.commands[name], context, name)
    context.meta[ALL_KEYS_WANTED] = words[-1] == "--help-all"
    return str(context.get_help())
