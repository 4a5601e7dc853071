"""Prints docs/reference.md from the keys and the commands themselves, for `make reference`."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args

import typer
from annotated_types import Interval

from lab.cli.command import default_text
from lab.cli.main import app
from scenarios.key_traits import Key
from scenarios.scenario import KEYS

_HEAD = """# Reference

Every scenario key, and every command with its flags. `make reference` writes it from the code.
[Scenarios](scenarios.md) explains how keys are given, and [Results](results.md) describes the JSON.
"""
_COMMON_FLAGS = ("debug", "help_all")


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> Iterator[str]:
    yield from (_row(*headings), _row(*["---"] * len(headings)))
    yield from (_row(*cells) for cells in rows)
    yield ""


def _values(key: Key) -> str:
    """Returns the key's choices, its range or the word Text, for the column Values."""
    if key.choices:
        return ", ".join(f"`{choice}`" for choice in key.choices)
    kinds = key.annotation, *get_args(key.annotation)
    for limits in (each for kind in kinds for each in get_args(kind)):
        if isinstance(limits, Interval):
            return " to ".join(f"{limit:,}" for limit in (limits.ge, limits.le))
    return "Text"


def _key_sections() -> Iterator[str]:
    """Yields the Markdown lines of a table of scenario keys for each subject."""
    subjects = defaultdict[str, list[tuple[str, ...]]](list)
    for key in KEYS.values():
        default = f"`{text}`" if (text := default_text(key)) else ""
        row = f"`{key.name}`", _values(key), default, key.description
        subjects[key.group].append(row)
    for subject, rows in subjects.items():
        yield from (f"### {subject}", "")
        yield from _table(("Key", "Values", "Default", "Meaning"), rows)


def _flag_row(parameter: Any) -> tuple[str, ...]:
    """Returns the columns Flag, Default and Meaning for a command's flag or argument."""
    is_argument = parameter.param_type_name == "argument"
    words = [] if is_argument else [parameter.opts[0]]
    words += [parameter.metavar] if parameter.metavar else []
    default = parameter.default
    shown = "" if not default else f"`{default:g}`" if type(default) is float else f"`{default}`"
    return f"`{' '.join(words)}`", shown, parameter.help


def _keys_taken(command: Any) -> Iterator[str]:
    """Yields the sentence that says which keys a command takes, in the shorter of two forms."""
    others = [key for key in KEYS if key not in command.keys]
    if len(others) < len(command.keys):
        exceptions = f" but {', '.join(f'`{key}`' for key in others)}" if others else ""
        yield from (f"It takes every key{exceptions}.", "")
    elif command.keys:
        yield from (f"It takes the keys {', '.join(f'`{key}`' for key in command.keys)}.", "")


def _command_sections() -> Iterator[str]:
    """Yields each command's Markdown lines: its help, its example, its flags and its keys."""
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        text, _, example = inspect.cleandoc(command.help).partition("Example: ")
        yield from (f"### {name}", "", " ".join(text.split()), "", "```sh", example, "```", "")
        own = [p for p in command.params if p.name not in (*command.keys, *_COMMON_FLAGS)]
        if own:
            yield from _table(("Flag", "Default", "Meaning"), list(map(_flag_row, own)))
        yield from _keys_taken(command)


def reference() -> str:
    every = "Every command also takes `--help` and `--debug`."
    return "\n".join(
        [_HEAD, "## Keys", "", *_key_sections(), "## Commands", "", every, "", *_command_sections()]
    )


if __name__ == "__main__":
    print(reference(), end="")
