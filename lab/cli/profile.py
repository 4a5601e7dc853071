"""Parses the flags of `ovpnlab profile`, runs it and saves its result.

`store.claim` reserves the output folder: the one given, or else a new one under results/.
"""

import typer

from lab.cli.command import given_keys
from lab.cli.options import (
    Host,
    Json,
    Out,
    Pid,
    Seconds,
    Symbols,
    check_duration,
    wants_download,
)


def profile(
    context: typer.Context,
    pid: Pid,
    duration: Seconds = 10,
    host: Host = None,
    symbols: Symbols = "local",
    out: Out = None,
    json: Json = False,
) -> None:
    """Show where a running OpenVPN's CPU time goes.

    Example: ovpnlab profile --pid "$(pidof -s openvpn)" --duration 30
    """
    from analysis.formats import store
    from analysis.formats.stack_files import save_stacks
    from analysis.views.reports.profile.profile_report import write_profile
    from lab.cli.answer import print_answer
    from lab.commands.profile import profile_process
    from lab.controller.interrupts import uninterrupted
    from lab.controller.progress import Progress
    from lab.measuring.symbol_downloads import SymbolDownloads
    from lab.programs import running_openvpn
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
        openvpn = running_openvpn.find(session.observed_machine(host, keys), pid)
        downloads = SymbolDownloads(session.progress)
        if download:
            downloads.fetch(openvpn.machine, pid)
        with session.progress.step(f"Sampling PID {pid} for {duration:g} s"):
            document, tally, interrupted = profile_process(openvpn, duration)
    document.cautions += downloads.cautions
    with uninterrupted():
        folder = store.claim(out, "profile")
        save_stacks(folder / "profile.folded", tally.stacks, tally.steps)
        report = write_profile(folder, document, tally.stacks, tally.steps)
        store.finish(folder / "profile.json", document)
    print_answer(document, report, json, folder)
    if interrupted:
        raise KeyboardInterrupt
    if document.process_ended:
        raise running_openvpn.ProcessEnded(
            f"OpenVPN (PID {pid}) ended. The capture until then is saved."
        )
