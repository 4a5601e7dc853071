"""What every command has beside its own parameters: `--debug`, a flag for each scenario key,
and the check of its `--out`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from lab import debug
from lab.cli.output import say
from scenarios.errors import InvalidInput
from scenarios.scenario import KEYS, LIST_KEYS

_GIVEN_KEYS = "ovpnlab.keys"
ALL_KEYS_WANTED = "ovpnlab.all-keys"  # in a context's meta
# `--help` shows only these, so that it fits on a screen.
_COMMONEST_KEYS = ("cipher", "proto", "cpu", "state", "line", "direction", "runner", "repeats")


def _built(name: str, declaration: Any) -> Any:
    """Typer makes options only from a function's parameters, so each has a function of its own."""
    app = typer.Typer(add_completion=False)
    app.command()(declaration)
    (option,) = typer.main.get_command(app).params
    option.name = name
    return option


@cache
def _switch(name: str, meaning: str) -> Any:
    option = typer.Option(f"--{name.replace('_', '-')}", help=meaning)

    def declaration(value: Annotated[bool, option] = False) -> None: ...

    return _built(name, declaration)


def choices_of_key(key: str) -> list[str]:
    kinds = KEYS[key].type, *get_args(KEYS[key].type)
    return [str(each) for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]


def default_text(key: str) -> str | None:
    if (default := KEYS[key].default) in (None, ()):
        return None
    return f"{default:g}" if isinstance(default, float) else str(default)


@cache
def _key_option(key: str, show_default: bool) -> Any:
    field, choices = KEYS[key], choices_of_key(key)
    meaning = f"{field.metadata['description']}."
    if show_default and (default := default_text(key)):
        meaning += f"  [default: {default}]"
    option = typer.Option(
        f"--{key.replace('_', '-')}",
        help=meaning,
        metavar="|".join(choices) or "VALUE",
        show_default=False,
        rich_help_panel=field.metadata["group"],
        autocompletion=(lambda: choices) if choices else None,
    )

    # Every flag takes a list, so that one given twice is refused, not silently overridden.
    def declaration(value: Annotated[list[str] | None, option] = None) -> None: ...

    return _built(key, declaration)


class Command(TyperCommand):
    keys: tuple[str, ...] = ()
    show_defaults = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(_switch("debug", "Show each program that runs, and how it ends."))
        if self._has_many_keys:
            self.params.append(_switch("help_all", "Show the help with all keys, by subject."))
        self.params += [_key_option(key, self.show_defaults) for key in self.keys]

    @property
    def _has_many_keys(self) -> bool:
        return len(self.keys) > 2 * len(_COMMONEST_KEYS)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # An unset shell variable gives this, and as a path it would mean the current folder.
        if "--out=" in args or ("--out", "") in pairwise(args):
            raise InvalidInput("--out is empty. Name a folder, or leave the flag out.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Takes these flags out of the arguments of the command's own function."""
        if ctx.params.pop("help_all", False):
            ctx.meta[ALL_KEYS_WANTED] = True
            return typer.echo(ctx.get_help())
        if ctx.params.pop("debug"):
            debug.enable()
        given = {key: values for key in self.keys if (values := ctx.params.pop(key))}
        ctx.meta[_GIVEN_KEYS] = {key: _one_or_list(key, values) for key, values in given.items()}
        if "out" not in ctx.params:
            return super().invoke(ctx)
        with _guarding(ctx.params["out"], str(self.name)):
            return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Plain text, with the scenario keys by subject."""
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
            elif parameter.name in _COMMONEST_KEYS:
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


@contextmanager
def _guarding(out: Path | None, command: str) -> Iterator[None]:
    """Keeps a command from replacing a user's files, and says so if it had to leave one."""
    from analysis.formats import store

    if out is not None:
        store.check_outputs(Path(out), command)
    with store.sparing() as spared:
        try:
            yield
        finally:
            for refusal in dict.fromkeys(spared):
                say(f"ovpnlab: {refusal}\n", sys.stderr)
    if spared:
        raise InvalidInput("All the other files were saved.")


def _one_or_list(key: str, values: Iterable[str]) -> str | list[str]:
    if key in LIST_KEYS:
        return list(values)
    first, *others = dict.fromkeys(values)
    if others:
        raise InvalidInput(
            f"--{key.replace('_', '-')} is given twice. To measure both values, use "
            f"`ovpnlab compare --vary {key}=A,B`."
        )
    return first


def taking(names: Iterable[str] = (), *, with_defaults: bool = True) -> type[Command]:
    """A command that takes these scenario keys. One whose defaults come from elsewhere, such as a
    study or a config, shows none."""

    class WithKeys(Command):
        keys = tuple(names)
        show_defaults = with_defaults

    return WithKeys


def given_keys(context: typer.Context) -> dict[str, Any]:
    """The scenario keys on the command line, as they were typed."""
    return dict(context.meta[_GIVEN_KEYS])


def is_repeatable(parameter: Any) -> bool:
    """A scenario key's flag, known by its group, takes a list only to refuse a second value."""
    if parameter.rich_help_panel:
        return parameter.name in LIST_KEYS
    return bool(parameter.multiple or parameter.nargs < 0)
