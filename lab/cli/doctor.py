"""ovpnlab doctor, provision and clean"""

from typing import Annotated

import typer

from lab.cli.options import HOST_KEYS, Host, Json, Keys, with_scenario_keys


@with_scenario_keys(("client_host", "server_host", *HOST_KEYS))
def doctor(keys: Keys, host: Host = None, json: Json = False) -> None:
    """Say what a machine can and cannot do, with the fix for each.

    With --client-host and --server-host it checks both, and the ports between them. It exits 3
    if nothing can be measured.

    Example: ovpnlab doctor --host pi@pi4.lan
    """
    from rich.table import Table
    from rich.text import Text

    from analysis.formats.result import now
    from lab.cli.answer import answer
    from lab.commands.doctor import Diagnosis, check_hosts, check_this_machine
    from lab.errors import Unsupported
    from lab.progress import Progress
    from lab.session import Session

    keys |= {} if host is None else {"client_host": host}
    with Session(Progress()) as session:
        checks = check_hosts(session, keys) if keys else check_this_machine(session)
        diagnosis = Diagnosis(started_at=now(), checks=list(checks))
    table = Table.grid(padding=(0, 2))
    for check in diagnosis.checks:
        colour = "green" if check.status == "yes" else "red" if check.essential else "yellow"
        table.add_row(Text(check.status, colour), Text(check.name, "bold"), Text(check.detail))
    table.columns[1].no_wrap = True
    answer(diagnosis, table, json)
    if not diagnosis.usable:
        raise Unsupported("Nothing can be measured here until the first `no` above is mended.")


@with_scenario_keys(HOST_KEYS)
def provision(
    keys: Keys,
    host: Annotated[
        str, typer.Argument(metavar="HOST", help="An SSH destination or an inventory's name.")
    ],
    probes: Annotated[bool, typer.Option("--probes", help="Install bpftrace too.")] = False,
) -> None:
    """Install what a runner needs, with apt or dnf.

    Example: ovpnlab provision pi@pi4.lan
    """
    from lab.machines import hosts
    from lab.progress import Progress
    from lab.session import Session
    from lab.setup import packages

    packages.ensure("build")
    with Session(Progress()) as session:
        machine = session.observed_machine(host, keys)
        with session.progress.step(f"Installing what {machine.name} lacks"):
            said = hosts.provision(machine, ["run", *["probe"] * probes])
    print(said)


def clean() -> None:
    """Empty the lab's cache of programs, guest images and symbols. Results stay.

    Example: ovpnlab clean
    """
    from lab.setup import cache

    print(f"Freed {cache.sweep() / 1e6:,.0f} MB in {cache.cache_root()}.")
