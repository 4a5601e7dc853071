"""ovpnlab profile and ovpnlab probe: look at an OpenVPN that is already running."""

import math
import re
from typing import Annotated

import typer

from lab.cli.options import HOST_KEYS, Host, Json, Keys, Out, with_scenario_keys
from scenarios.errors import InvalidInput, nearest
from tracing.probes import SCRIPTS


def _one_pid(text: str) -> int:
    """`pidof` gives nothing when no OpenVPN runs, and several when several do."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text.strip()):
        raise InvalidInput(
            f"--pid takes the PID of one running OpenVPN, not {text!r}. `pidof openvpn` lists them."
        )
    return int(text)


Pid = Annotated[int, typer.Option(metavar="PID", parser=_one_pid, help="The running OpenVPN.")]
Seconds = Annotated[float, typer.Option(metavar="SECONDS", help="How long to watch.")]

_LONGEST_SECONDS = 86400


def _check_duration(seconds: float) -> None:
    if not 0.1 <= seconds <= _LONGEST_SECONDS:
        raise InvalidInput(f"duration should be 0.1 to {_LONGEST_SECONDS} s, not {seconds:g}.")


@with_scenario_keys(HOST_KEYS)
def profile(
    keys: Keys,
    pid: Pid,
    duration: Seconds = 10,
    host: Host = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Show where a running OpenVPN's CPU time goes.

    Example: ovpnlab profile --pid "$(pidof -s openvpn)" --duration 30
    """
    from analysis.formats import store
    from analysis.views import report, terminal
    from lab.cli.answer import answer
    from lab.commands.profile import profile_process
    from lab.interrupts import uninterrupted
    from lab.machines import running
    from lab.progress import Progress
    from lab.session import Session
    from lab.setup import packages
    from tracing.stacks import to_folded

    _check_duration(duration)
    if out:
        store.check_free(out)
    packages.ensure("build")
    with Session(Progress()) as session:
        openvpn = running.find(session.observed_machine(host, keys), pid)
        with session.progress.step(f"Sampling PID {pid} for {duration:g} s"):
            document, stacks, interrupted = profile_process(openvpn, duration)
    with uninterrupted():
        folder = store.claim(out, "profile")
        store.write(folder / "profile.folded", to_folded(stacks))
        report.write_profile(folder, document, stacks)
        store.finish(folder / "profile.json", document)
    answer(document, terminal.show_profile(document), json, folder)
    if interrupted:
        raise KeyboardInterrupt


@with_scenario_keys(HOST_KEYS)
def probe(
    keys: Keys,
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
    from analysis.formats.probe_result import ProbeResult
    from analysis.formats.result import now
    from analysis.views.probe_report import show_probe
    from lab.cli.answer import answer
    from lab.machines import running
    from lab.machines.facts import machine_facts
    from lab.programs import bpftrace
    from lab.progress import Progress
    from lab.session import Session
    from lab.setup import packages

    name = name.strip().lower().removesuffix(".bt")
    if name not in SCRIPTS:
        listing = "".join(f"\n  {key:9} {script.summary}" for key, script in SCRIPTS.items())
        raise InvalidInput(f"There is no probe {name!r}.{nearest(name, SCRIPTS)}{listing}")
    _check_duration(duration)
    if out:
        store.check_free(out)
    packages.ensure("build")
    with Session(Progress()) as session:
        machine, script = session.observed_machine(host, keys), SCRIPTS[name]
        openvpn = running.find(machine, pid)
        if not machine.remote:
            packages.ensure("probe")
        version = bpftrace.version(machine)
        bpftrace.check_pids_are_global(machine)
        session.progress.note(f"{script.summary} Cost: {script.cost}")
        seconds, library = math.ceil(duration), openvpn.library("libcrypto")
        with (
            bpftrace.attached(machine, script, pid, seconds, library) as process,
            session.progress.step(f"Watching PID {pid} for {seconds} s"),
        ):
            started_at, found = now(), bpftrace.finish(process, seconds)
        openvpn.check()
        document = ProbeResult(
            **dict(found),
            started_at=started_at,
            probe=name,
            pid=pid,
            seconds=seconds,
            cost=script.cost,
            bpftrace_version=version,
            machine=machine_facts(machine),
        )
    folder = store.claim(out, f"probe-{name}")
    store.write(folder / store.RAW / "bpftrace.jsonl", process.stdout)
    store.finish(folder / "probe.json", document)
    answer(document, show_probe(document), json, folder)
