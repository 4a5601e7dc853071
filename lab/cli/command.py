"""Adds to every command `--debug`, a flag for each of its scenario keys, and a check of `--out`.

A scenario key is one setting of a scenario, such as `cipher`. `KEYS` describes each: its flag,
default, subject (`group`) and the commands that take it.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer
from typer._coercion import resolve_type_descriptor
from typer.core import TyperCommand, TyperOption
from typer.models import OptionInfo

from lab.cli.output import say
from lab.controller import debug
from scenarios.errors import InvalidInput
from scenarios.key_traits import Key
from scenarios.scenario import KEYS

# These two name entries in a context's `meta`.
_GIVEN_KEYS = "ovpnlab.keys"
ALL_KEYS_WANTED = "ovpnlab.all-keys"

# A command with more keys than this shows only some in `--help`, and all in `--help-all`.
_MOST_KEYS_IN_HELP = 16

_BOOLEAN = resolve_type_descriptor(bool, OptionInfo())
_TEXTS = resolve_type_descriptor(list[str], OptionInfo())


def _switch(flag: str, description: str) -> TyperOption:
    return TyperOption(
        param_decls=[flag], type_descriptor=_BOOLEAN, is_flag=True, default=False, help=description
    )


def default_text(key: Key) -> str | None:
    if key.default in (None, ()):
        return None
    return f"{key.default:g}" if isinstance(key.default, float) else str(key.default)


def _key_option(key: Key, show_default: bool) -> TyperOption:
    """Returns the command-line option for one scenario key."""
    description, choices = f"{key.description}.", key.choices
    if show_default and (default := default_text(key)):
        description += f"  [default: {default}]"
    return TyperOption(
        param_decls=[key.flag],
        # Every flag collects a list, so that a second value is refused and cannot silently win.
        type_descriptor=_TEXTS,
        multiple=True,
        help=description,
        metavar="|".join(choices) or "VALUE",
        rich_help_panel=key.group,
        autocompletion=(lambda *_: choices) if choices else None,
    )


class Command(TyperCommand):
    """A command with the flags that all commands have, and with the scenario keys that it takes."""

    show_defaults = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.keys = [name for name, key in KEYS.items() if key.is_taken_by(str(self.name))]
        self.params.append(_switch("--debug", "Show each program that runs, and how it ends."))
        if self._has_many_keys:
            self.params.append(_switch("--help-all", "Show the help with all keys, by subject."))
        self.params += [_key_option(KEYS[name], self.show_defaults) for name in self.keys]

    @property
    def _has_many_keys(self) -> bool:
        return len(self.keys) > _MOST_KEYS_IN_HELP

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # An unset shell variable gives this, and as a path it would mean the current folder.
        if "--out=" in args or ("--out", "") in pairwise(args):
            raise InvalidInput("--out is empty. Name a folder, or leave the flag out.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Handles the flags that this class added, and then calls the command's own function
        without them."""
        if ctx.params.pop("help_all", False):
            ctx.meta[ALL_KEYS_WANTED] = True
            return typer.echo(ctx.get_help())
        if ctx.params.pop("debug"):
            debug.enable()
        given = {key: values for key in self.keys if (values := ctx.params.pop(key))}
        ctx.meta[_GIVEN_KEYS] = {key: _one_or_list(key, values) for key, values in given.items()}
        if "out" not in ctx.params:
            return super().invoke(ctx)
        with _protecting_users_files(ctx.params["out"], str(self.name)):
            return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Writes the help for the options as plain text, with the scenario keys by subject.

        Of many keys, `--help` shows only the commonest, and names the subjects of the rest.
        """
        brief = self._has_many_keys and not ctx.meta.get(ALL_KEYS_WANTED)
        sections, left_out = defaultdict(list), Counter[str]()
        for parameter in self.get_params(ctx):
            subject = getattr(parameter, "rich_help_panel", None)
            if not (record := parameter.get_help_record(ctx)):
                continue
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar, record[1]))
            elif not (subject and brief):
                sections[subject or "Options"].append(record)
            elif KEYS[str(parameter.name)].in_short_help:
                sections["The commonest keys"].append(record)
            else:
                left_out[subject.lower()] += 1
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)
        if left_out:
            formatter.write_paragraph()
            formatter.write_text(
                f"--help-all has {left_out.total()} more keys: {', '.join(left_out)}."
            )


class CommandWithOwnDefaults(Command):
    """A command whose help shows no defaults for the keys, because it sets them itself or takes
    them from a study or a config."""

    show_defaults = False


@contextmanager
def _protecting_users_files(out: Path | None, command: str) -> Iterator[None]:
    """Keeps the command from replacing a user's files. If it had to skip one, this says so at the
    end and fails."""
    from analysis.formats import store

    if out is not None:
        store.check_outputs(Path(out), command)
    # `spared` collects a message for each file that was not written because it is a user's.
    with store.skipping_users_files() as spared:
        try:
            yield
        finally:
            for refusal in dict.fromkeys(spared):
                say(f"ovpnlab: {refusal}\n", sys.stderr)
    if spared:
        raise InvalidInput("All the other files were saved.")


def _one_or_list(key: str, values: Iterable[str]) -> str | list[str]:
    """Returns all the values of a list key, or the single value of any other key."""
    if KEYS[key].is_list:
        return list(values)
    first, *others = dict.fromkeys(values)
    if others:
        raise InvalidInput(
            f"{KEYS[key].flag} is given twice. To measure both values, use "
            f"`ovpnlab compare --vary {key}=A,B`."
        )
    return first


def given_keys(context: typer.Context) -> dict[str, Any]:
    """Returns the scenario keys on the command line, as they were typed."""
    return dict(context.meta[_GIVEN_KEYS])


def is_repeatable(parameter: Any) -> bool:
    """Returns whether a parameter takes several values.

    Only a scenario key's flag has a help panel. Such a flag always collects a list, so the key
    decides.
    """
    if parameter.rich_help_panel:
        return KEYS[parameter.name].is_list
    return bool(parameter.multiple or parameter.nargs < 0)
