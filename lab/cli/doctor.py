"""Parses the flags of `ovpnlab doctor`, and prints its checks as a table.

The only scenario keys that it takes say which hosts to check. A check is essential if nothing can
be measured without it.
"""

import sys
from typing import TYPE_CHECKING

import typer

from lab.cli.command import given_keys
from lab.cli.options import Host, Json
from lab.cli.output import say, write

if TYPE_CHECKING:
    from lab.commands.doctor import Diagnosis


def _answer(diagnosis: "Diagnosis") -> str:
    missing = [check for check in diagnosis.checks if check.status != "yes"]
    if not diagnosis.usable:
        first = next(check for check in missing if check.essential)
        return f"The lab cannot measure here yet, because it needs this: {first.name}."
    if not missing:
        return "The lab can measure here, and every check passed."
    names = "; ".join(dict.fromkeys(check.subject for check in missing))
    return f"The lab can measure here. Only these optional parts are not ready: {names}."


def doctor(context: typer.Context, host: Host = None, json: Json = False) -> None:
    """Say what a machine can and cannot do, with the fix for each.

    With --client-host and --server-host it checks both, and the ports between them. It exits 3
    if nothing can be measured.

    Example: ovpnlab doctor --host pi@pi4.lan
    """
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    from analysis.formats import store
    from analysis.formats.base import now
    from lab.cli.answer import show
    from lab.commands.doctor import Diagnosis, check_hosts, check_this_machine
    from lab.controller.progress import Progress
    from lab.errors import Unsupported
    from lab.runners.session import Session
    from lab.setup import packages

    keys = given_keys(context)
    keys |= {} if host is None else {"client_host": host}
    with packages.installing_nothing(), Session(Progress()) as session:
        checks = check_hosts(session, keys) if keys else check_this_machine(session)
        diagnosis = Diagnosis(started_at=now(), checks=list(checks))
    table = Table.grid(padding=(0, 2))
    for check in diagnosis.checks:
        colour = "green" if check.status == "yes" else "red" if check.essential else "yellow"
        table.add_row(Text(check.status, colour), Text(check.name, "bold"), Text(check.detail))
    table.columns[1].no_wrap = True
    show(Group(Text(_answer(diagnosis)), "", table), stderr=json)
    if diagnosis.usable and not keys:
        say("\nTo measure a first tunnel:\n  ovpnlab run\n", sys.stderr if json else sys.stdout)
    if json:
        write(store.to_json(diagnosis), sys.stdout)
    if not diagnosis.usable:
        raise Unsupported("Nothing can be measured here until the first `no` above is fixed.")
