"""ovpnlab provision"""

from typing import Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.options import machine_flags
from scenarios.text import shell_line


def provision(
    context: typer.Context,
    host: Annotated[
        str, typer.Argument(metavar="HOST", help="An SSH destination or an inventory's name.")
    ],
    probes: Annotated[bool, typer.Option("--probes", help="Install bpftrace too.")] = False,
) -> None:
    """Install what a runner needs, with apt or dnf.

    Example: ovpnlab provision pi@pi4.lan
    """
    from lab.controller.progress import Progress
    from lab.machines import hosts
    from lab.runners.session import Session
    from lab.setup import packages

    keys = given_keys(context)
    packages.ensure("build")
    with Session(Progress()) as session:
        # This connects without taking the machine's lock or making a PID namespace.
        machine = session.observed_machine(host, keys, "observe")
        with session.progress.step(f"Installing what {machine.name} lacks"):
            # These are groups of system packages, from lab/setup/packages.txt.
            said = hosts.provision(machine, ["run", "probe"] if probes else ["run"])
    check = shell_line(["ovpnlab", "doctor", *machine_flags(host, keys)])
    print(f"{said}\n\nTo check what it can measure:\n  {check}")
