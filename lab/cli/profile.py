"""Parses the flags of `ovpnlab profile`, runs it and saves its result.

`store.claim` reserves the output folder: the one given, or else a new one under results/.
"""

import typer

from lab.cli.command import given_keys
from lab.cli.options import (
    Host,
    Json,
    Out,
    Pids,
    Seconds,
    StatusFile,
    Symbols,
    check_duration,
    machine_flags,
    wants_download,
)
from scenarios.errors import InvalidInput


def profile(
    context: typer.Context,
    pid: Pids = None,
    duration: Seconds = 10,
    status: StatusFile = None,
    host: Host = None,
    symbols: Symbols = "local",
    out: Out = None,
    json: Json = False,
) -> None:
    """Say why a running OpenVPN is slow, how to fix that, and where its CPU time goes.

    It only reads: it sends no signal and changes no setting.

    Example: ovpnlab profile --duration 30
    """
    from analysis.formats import store
    from analysis.views.reports.profile.profile_report import save_profiles
    from lab.cli import next_steps
    from lab.cli.answer import print_answer
    from lab.commands.profile import find_servers, profile_servers
    from lab.controller.interrupts import uninterrupted
    from lab.controller.progress import Progress
    from lab.measuring.running_server import RunningServer
    from lab.measuring.symbol_downloads import SymbolDownloads
    from lab.programs.running_openvpn import ProcessEnded
    from lab.programs.status_file import UserCounter
    from lab.runners.session import Session
    from lab.setup import packages

    keys = given_keys(context)
    check_duration(duration)
    download = wants_download(symbols)
    if out:
        store.check_free(out)
    with packages.installing_nothing(), Session(Progress()) as session:
        # This is a group of system packages. Here a missing one is reported, not installed.
        packages.ensure("build")
        machine = session.observed_machine(host, keys)
        if not (servers := list(map(RunningServer, find_servers(machine, pid or [])))):
            raise InvalidInput(
                f"No OpenVPN with a tunnel runs on {machine.name}. Start one, or give --host. If "
                "its program has another name, give --pid."
            )
        pids, downloads = [server.pid for server in servers], SymbolDownloads(session.progress)
        for each in pids if download else ():
            downloads.fetch(machine, each)
        users = UserCounter(machine, pids, status) if status is not None else None
        listed = ", ".join(map(str, pids))
        with session.progress.step(f"Sampling PID {listed} for {duration:g} s"):
            profiled = profile_servers(servers, duration)
        first = profiled.processes[0].profile
        first.cautions += downloads.cautions
        if users:
            writers = {server.pid for server in servers if server.writes_status(status or "")}
            profiles = (each.profile for each in profiled.processes)
            own = next((each for each in profiles if each.pid in writers), first)
            own.users, own.users_seconds = users.since_last_reading(pids)
    with uninterrupted():
        folder = store.claim(out, "profile")
        document, report = save_profiles(folder, profiled.processes)
    step = next_steps.after_profile(document, folder, machine_flags(host, keys), pid or [])
    print_answer(document, report, json, folder, step)
    if profiled.interrupted:
        raise KeyboardInterrupt
    for process in (each.profile for each in profiled.processes if each.profile.process_ended):
        raise ProcessEnded(f"OpenVPN (PID {process.pid}) ended. The capture until then is saved.")
