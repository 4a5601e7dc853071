"""Parses the flags of `ovpnlab watch`, and runs it until it is stopped."""

import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.options import Host, Pids, StatusFile, Symbols, wants_download
from lab.cli.output import say, write
from scenarios.errors import InvalidInput

if TYPE_CHECKING:
    from lab.commands.watch.saved_profiles import SavedProfiles
    from lab.commands.watch.watcher import Watched

_LOOPBACK, _PORT = "127.0.0.1", 9731
_LONGEST_INTERVAL_SECONDS = 600


def parse_listen(text: str) -> tuple[str, int]:
    """A port alone, with or without its colon, is one on loopback."""
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]:|([\w.-]*):)?(\d{1,5})", text.strip(), re.ASCII)
    if not found or not 0 < int(found[3]) < 65536:
        raise InvalidInput(
            f"--listen takes ADDRESS:PORT, such as {_LOOPBACK}:{_PORT}, not {text!r}."
        )
    return found[1] or found[2] or _LOOPBACK, int(found[3])


def watch(
    context: typer.Context,
    pid: Pids = None,
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="How often to judge.")] = 30,
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="When to stop; by default never.")
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS:PORT", help=f"Where to serve metrics; by default {_LOOPBACK}:{_PORT}."
        ),
    ] = None,
    textfile: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the metrics for node_exporter instead."),
    ] = None,
    keep_mb: Annotated[
        float, typer.Option(metavar="MB", help="The most that saved profiles may take.")
    ] = 200,
    status: StatusFile = None,
    host: Host = None,
    symbols: Symbols = "local",
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to save the profiles that show a fault.")
    ] = Path("results/watch"),
    json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each server and interval.")
    ] = False,
) -> None:
    """Watch running OpenVPNs, serve Prometheus metrics, and save a profile when one is slow.

    Example: ovpnlab watch --textfile /var/lib/prometheus/node-exporter/ovpnlab.prom
    """
    from analysis.formats import store
    from lab.commands.watch.metrics import Metrics, check_textfile
    from lab.commands.watch.saved_profiles import SavedProfiles
    from lab.commands.watch.watcher import Watcher
    from lab.controller.progress import Progress
    from lab.measuring.symbol_downloads import SymbolDownloads
    from lab.runners.session import Session
    from lab.setup import packages

    if not 1 <= interval <= _LONGEST_INTERVAL_SECONDS:
        raise InvalidInput(
            f"--interval should be 1 to {_LONGEST_INTERVAL_SECONDS} s, not {interval:g}."
        )
    if duration is not None and not duration >= 1:
        raise InvalidInput(f"--duration should be 1 s or more, not {duration:g}.")
    if not 0 < keep_mb < math.inf:
        raise InvalidInput(f"--keep-mb should be above 0, not {keep_mb:g}.")
    download, metrics = wants_download(symbols), Metrics()
    store.check_free(out)
    if textfile:
        check_textfile(textfile)
    if listen is not None or not textfile:
        metrics.serve(*(place := parse_listen(str(_PORT) if listen is None else listen)))
        say(f"Serving metrics on {place[0]}, port {place[1]}\n", sys.stderr)
    saved = SavedProfiles(out, keep_mb * 1e6)
    # Stopping is how it normally ends, so that is no failure.
    with suppress(KeyboardInterrupt), packages.installing_nothing(), Session(Progress()) as session:
        packages.ensure("build")
        machine = session.observed_machine(host, given_keys(context))
        downloads = SymbolDownloads(session.progress) if download else None
        os.nice(19)  # Only the analysis yields. The supervisor, which reads, is running already.
        watcher = Watcher(machine, pid or [], session.progress, status, downloads)
        for servers in watcher.intervals(interval, duration or math.inf):
            for each in servers:
                _tell(each, saved, json)
            metrics.update({each.name: each.latest.profile for each in servers if each.latest})
            try:
                if textfile:
                    metrics.write(textfile)
            except OSError as error:
                say(f"ovpnlab: Cannot write {textfile}: {error.strerror}.\n", sys.stderr)


def _tell(watched: "Watched", saved: "SavedProfiles", as_json: bool) -> None:
    """Says what has changed since the last interval, and saves a profile with a new cause."""
    from analysis.formats.store import StoreError
    from analysis.wording import moment
    from lab.controller.interrupts import uninterrupted

    assert watched.latest
    profile, stream = watched.latest.profile, sys.stderr if as_json else sys.stdout
    start = f"{moment(profile.started_at)} {watched.name}"
    if as_json:
        entry = profile.processes[0].model_copy(update={"name": watched.name})
        write(f"{entry.model_dump_json(exclude={'folder'})}\n", sys.stdout)
    for cause in (each for each in profile.causes if each.code not in watched.previous_codes):
        say(f"{start} is slow because {cause.title} ({cause.code}). {cause.evidence}\n", stream)
    is_news = watched.previous_codes or not watched.previous
    if is_news and not (watched.codes or profile.process_ended):
        say(f"{start} shows no fault.\n", stream)
    if code := watched.cause_to_save():
        try:
            with uninterrupted():
                folder = saved.save(code, watched.latest, watched.previous)
            say(f"The fix is in {folder / 'report.html'}\n", stream)
        except (StoreError, OSError) as error:  # A full disk must not end the metrics.
            say(f"ovpnlab: The profile could not be saved: {error}\n", sys.stderr)
