"""Parses the flags of `ovpnlab probe`, runs it and saves its result.

A probe is one of the bpftrace scripts that ship with the lab. `store.claim` reserves the output
folder: the one given, or else a new one under results/.
"""

from typing import Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.options import (
    Host,
    Json,
    Out,
    Pid,
    Seconds,
    check_duration,
    machine_flags,
)
from scenarios.errors import InvalidInput, nearest
from tracing.probes import SCRIPTS


def probe(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help=", ".join(SCRIPTS), autocompletion=lambda: [*SCRIPTS]),
    ],
    pid: Pid,
    duration: Seconds = 5,
    host: Host = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Run a bpftrace script on a running OpenVPN.

    Probes slow OpenVPN down while they run, `cipher` by far the most.

    Example: ovpnlab probe syscalls --pid "$(pidof -s openvpn)"
    """
    from analysis.formats import store
    from analysis.views.reports.probe_report import write_probe
    from lab.cli import next_steps
    from lab.cli.answer import print_answer
    from lab.commands.probe import probe_process
    from lab.controller.interrupts import uninterrupted
    from lab.controller.progress import Progress
    from lab.programs import running_openvpn
    from lab.runners.session import Session
    from lab.setup import packages

    keys = given_keys(context)
    name = name.strip().lower().removesuffix(".bt")
    if name not in SCRIPTS:
        listing = "".join(f"\n  {key:9} {script.summary}" for key, script in SCRIPTS.items())
        raise InvalidInput(f"There is no probe {name!r}.{nearest(name, SCRIPTS)}{listing}")
    check_duration(duration)
    if out:
        store.check_free(out)
    with packages.installing_nothing(), Session(Progress()) as session:
        # These are groups of system packages. Here a missing one is reported, not installed.
        packages.ensure("build", *(["probe"] if host is None else []))
        openvpn = running_openvpn.find(session.observed_machine(host, keys), pid)
        document, output = probe_process(openvpn, name, duration, session.progress)
    with uninterrupted():
        folder = store.claim(out, f"probe-{name}")
        store.write(folder / store.RAW / "bpftrace.jsonl", output)
        report = write_probe(folder, document)
        store.finish(folder / "probe.json", document)
    step = (
        None if document.process_ended else next_steps.after_probe(pid, machine_flags(host, keys))
    )
    print_answer(document, report, json, folder, step)
    if document.process_ended:
        raise running_openvpn.ProcessEnded(
            f"OpenVPN (PID {pid}) ended. The counts until then are saved."
        )
