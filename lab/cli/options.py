"""The options that several commands share, and the checks of their values."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from scenarios.errors import InvalidInput, nearest
from scenarios.studies import STUDIES
from scenarios.text import shell_line

Choice = TypeVar("Choice", bound=str)

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to save; by default under results/."),
]
Json = Annotated[bool, typer.Option("--json", help="Print only the saved document.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and stop; needs no root.")]

Symbols = Annotated[
    str,
    typer.Option(
        metavar="local|download",
        help="Also fetch function names from debuginfod.",
        autocompletion=lambda: ["local", "download"],
    ),
]


def one_of(flag: str, given: str, choices: Sequence[Choice]) -> Choice:
    """Returns the choice that `given` names, in any case, and refuses anything else."""
    for choice in choices:
        if choice == given.strip().lower():
            return choice
    raise InvalidInput(f"--{flag} takes {' or '.join(choices)}, not {given!r}.")


def wants_download(symbols: str) -> bool:
    return one_of("symbols", symbols, ("local", "download")) == "download"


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

_LONGEST_LIMIT_SECONDS = 7 * 86400


def check_time_limit(seconds: float) -> None:
    if not 1 <= seconds <= _LONGEST_LIMIT_SECONDS:
        raise InvalidInput(
            f"The time limit --budget should be 1 to {_LONGEST_LIMIT_SECONDS} s, not {seconds:g}."
        )


def command_line(name: str, keys: Keys, *words: Path | str, **flags: Any) -> str:
    """Returns the shell command that repeats a run with these arguments, flags and keys.

    `keys` has the scenario keys as they were typed. A list repeats its flag, and None leaves it
    out.
    """
    line = ["ovpnlab", name, *words]
    for flag, given in {**flags, **keys}.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None:
                text = f"{value:.15g}" if isinstance(value, float) else str(value)
                line += [f"--{flag.replace('_', '-')}", text]
    return shell_line(line)


def machine_flags(host: str | None, keys: Keys) -> list[str]:
    """Returns the flags with which another command reaches the same machine."""
    remote = {"host": host} | {name: keys.get(name) for name in ("ssh_config", "inventory")}
    return [f"--{name.replace('_', '-')}={value}" for name, value in remote.items() if value]


def _one_pid(text: str) -> int:
    """Parses --pid. Users fill it from `pidof`, which can print no PID or several."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text.strip()):
        raise InvalidInput(
            f"--pid takes the PID of one running OpenVPN, not {text!r}. `pidof openvpn` lists them."
        )
    return int(text)


Pid = Annotated[int, typer.Option(metavar="PID", parser=_one_pid, help="The running OpenVPN.")]
Pids = Annotated[
    list[int] | None,
    typer.Option(
        "--pid",
        metavar="PID",
        parser=_one_pid,
        help="A running OpenVPN; by default all. Repeatable.",
    ),
]
StatusFile = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Name the busiest users, from OpenVPN's status file."),
]

Seconds = Annotated[float, typer.Option(metavar="SECONDS", help="How long to watch.")]


_LONGEST_SECONDS = 86400


def check_duration(seconds: float) -> None:
    if not 0.1 <= seconds <= _LONGEST_SECONDS:
        raise InvalidInput(f"duration should be 0.1 to {_LONGEST_SECONDS} s, not {seconds:g}.")


_MOST_VALUES = 16


def split_values(name: str, given: list[str] | None, choices: Sequence[str] = ()) -> list[Any]:
    """Returns a flag's values, whether it was repeated or they were separated by commas. If the
    flag was not given, it returns all the `choices`."""
    values = [word.strip().lower() for text in given or [] for word in text.split(",")]
    if len(values) > _MOST_VALUES:
        raise InvalidInput(f"--{name} takes {_MOST_VALUES} values at most.")
    for value in values:
        if choices and value not in choices:
            raise InvalidInput(
                f"--{name} takes {', '.join(choices)}, not {value!r}.{nearest(value, choices)}"
            )
    return list(dict.fromkeys(values or choices))


def repeatable_option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{meaning}; repeatable.")
