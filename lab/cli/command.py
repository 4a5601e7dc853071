"""What every command has beside its own parameters: `--debug`, and a flag for each scenario key."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from lab import debug
from scenarios.errors import InvalidInput
from scenarios.scenario import KEYS, LIST_KEYS

_GIVEN_KEYS = "ovpnlab.keys"


def _built(name: str, declaration: Any) -> Any:
    """Typer makes options only from a function's parameters, so each has a function of its own."""
    app = typer.Typer(add_completion=False)
    app.command()(declaration)
    (option,) = typer.main.get_command(app).params
    option.name = name
    return option


@cache
def _debug_option() -> Any:
    meaning = "Show each program that is run, and how it ended."

    def declaration(
        value: Annotated[bool, typer.Option("--debug", help=meaning)] = False,
    ) -> None: ...

    return _built("debug", declaration)


@cache
def _key_option(key: str, show_default: bool) -> Any:
    field = KEYS[key]
    literals = [kind for kind in (field.type, *get_args(field.type)) if get_origin(kind) is Literal]
    choices = [str(choice) for kind in literals for choice in get_args(kind)]
    meaning = f"{field.metadata['description']}."
    if show_default and field.default not in (None, ()):
        default = f"{field.default:g}" if isinstance(field.default, float) else field.default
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
        self.params += [_debug_option(), *(_key_option(k, self.show_defaults) for k in self.keys)]

    def invoke(self, ctx: Any) -> Any:
        """Takes these flags out of the arguments of the command's own function."""
        if ctx.params.pop("debug"):
            debug.enable()
        given = {key: values for key in self.keys if (values := ctx.params.pop(key))}
        ctx.meta[_GIVEN_KEYS] = {key: _one_or_list(key, values) for key, values in given.items()}
        return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Plain text, with the scenario keys in their groups."""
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
