"""Turns the variables of `make TARGET NAME=VALUE` into the target's command line."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import typer

from lab.cli.command import is_repeatable
from lab.cli.main import app, main
from lab.errors import EXIT_BAD_INPUT
from scenarios.errors import InvalidInput, nearest

_SWITCHES = {"1": True, "yes": True, "on": True, "true": True}
_SWITCHES |= {"0": False, "no": False, "off": False, "false": False}


def given_variables() -> dict[str, str]:
    """Returns the variables from make's command line, which the Makefile exports."""
    names = os.environ.get("OVPNLAB_MAKE", "").split()
    return {name: os.environ.get(f"OVPNLAB_MAKE_{name}", "") for name in sorted(names)}


def arguments_for(command: str, variables: Mapping[str, str]) -> list[str]:
    """Returns the command's words, with a flag or an argument for each variable that is set."""
    group: Any = typer.main.get_command(app)
    parameters = {
        parameter.opts[0].lstrip("-").replace("-", "_").upper(): parameter
        for parameter in group.commands[command].params
    }
    flags, positional = [], []
    for name, value in variables.items():
        if not (parameter := parameters.get(name.upper().replace("-", "_"))):
            raise InvalidInput(
                f"{name} is not a variable of this target."
                + (nearest(name, parameters) or f" `ovpnlab {command} --help-all` lists them.")
            )
        if not value.strip():
            continue
        # Make cannot repeat a variable, so semicolons separate the values of a repeatable flag.
        for item in filter(str.strip, value.split(";") if is_repeatable(parameter) else [value]):
            # Some shells leave the tilde of NAME=~/path alone.
            text = os.path.expanduser(item) if item.startswith("~/") else item  # noqa: PTH111
            if parameter.param_type_name == "argument":
                positional.append(text)
            elif not parameter.is_flag:
                flags.append(f"{parameter.opts[0]}={text}")
            elif (on := _SWITCHES.get(text.strip().lower())) is None:
                raise InvalidInput(f"{name} should be 1 or 0, not {text!r}.")
            elif on:
                flags.append(parameter.opts[0])
    return [command, *flags, "--", *positional]


if __name__ == "__main__":
    try:
        words = arguments_for(sys.argv[1], given_variables())
    except InvalidInput as error:
        print(f"ovpnlab: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    main(words)
