"""The options that commands share, and the scenario keys as flags."""

import functools
import inspect
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from scenarios.errors import InvalidInput
from scenarios.scenario import KEYS, LIST_KEYS
from scenarios.studies import STUDIES

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to save; a new folder under results/ by default."),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print the saved document, alone, on standard output.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and stop; needs no root.")]

Host = Annotated[
    str | None,
    typer.Option("--host", metavar="HOST", help="An SSH destination or an inventory's name."),
]

Study = Annotated[
    str,
    typer.Argument(
        metavar="STUDY",
        help=f"A matrix file, or a shipped study: {', '.join(STUDIES)}.",
        autocompletion=lambda: [*STUDIES],
    ),
]

Keys = dict[str, Any]
HOST_KEYS = ("ssh_config", "inventory")

_LONGEST_BUDGET_SECONDS = 7 * 86400


def check_budget(seconds: float) -> None:
    if not 1 <= seconds <= _LONGEST_BUDGET_SECONDS:
        raise InvalidInput(f"budget should be 1 to {_LONGEST_BUDGET_SECONDS} s, not {seconds:g}.")


def command_line(name: str, keys: Keys, *words: object, **flags: Any) -> str:
    """The command that repeats a run."""
    given = [
        word
        for flag, value in {**flags, **keys}.items()
        for item in (value if isinstance(value, list) else [value] * (value is not None))
        for word in (
            f"--{flag.replace('_', '-')}",
            f"{item:g}" if isinstance(item, float) else item,
        )
    ]
    return shlex.join(["ovpnlab", name, *map(str, words), *map(str, given)])


def _flag(key: str, with_default: bool) -> inspect.Parameter:
    field = KEYS[key]
    choices = next(
        (get_args(t) for t in (field.type, *get_args(field.type)) if get_origin(t) is Literal), ()
    )
    default = f"{field.default:g}" if isinstance(field.default, float) else field.default
    shown = f"  [default: {default}]" if with_default and default not in (None, ()) else ""
    option = typer.Option(
        f"--{key.replace('_', '-')}",
        help=f"{field.metadata['description']}.{shown}",
        metavar="|".join(map(str, choices)) or "VALUE",
        show_default=False,
        rich_help_panel=field.metadata["group"],
        autocompletion=(lambda: [str(choice) for choice in choices]) if choices else None,
    )
    # Every flag takes a list, so that one given twice is refused, not silently overridden.
    annotation = Annotated[list[str] | None, option]
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def is_repeatable(parameter: Any) -> bool:
    """A scenario key's flag, known by its group, takes a list only to refuse a second value."""
    if parameter.rich_help_panel:
        return parameter.name in LIST_KEYS
    return bool(parameter.multiple or parameter.nargs < 0)


def with_scenario_keys(
    names: Iterable[str] = tuple(KEYS), with_defaults: bool = True
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds a flag for each key, and passes those that were given as `keys`. A command whose
    defaults come from elsewhere, such as a study or a config, shows none."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            keys = {}
            for key in names:
                values = arguments.pop(key)
                if values and key not in LIST_KEYS and len(set(values)) > 1:
                    raise InvalidInput(
                        f"--{key.replace('_', '-')} is given twice. To measure both values, use "
                        f"`ovpnlab compare --vary {key}=A,B`."
                    )
                if values:
                    keys[key] = values if key in LIST_KEYS else values[0]
            command(keys=keys, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "keys"]
        parameters = [*own, *(_flag(key, with_defaults) for key in names)]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {p.name: p.annotation for p in parameters}
        return gather

    return decorate
