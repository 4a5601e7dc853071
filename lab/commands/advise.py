"""Implements `ovpnlab advise`: finds changes to make, proves that they connect, and saves them.

The search tries changes to the user's set-up: `search.today` is that set-up unchanged,
`search.steps` has the changes that it advises, and `search.planned` is the set-up with all of them.
A pairing is one client config and one server config, and a proof starts the two to show that they
connect. `Verdict` turns the search into the fields of the saved document.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.formats import drafts, store
from analysis.formats.advice import ADVISE, Advised, ConnectionTest, RebuiltSetup
from analysis.formats.base import Status
from analysis.formats.cautions import caution
from analysis.judgements.advice.scope import Scope
from analysis.judgements.advice.search import Search
from analysis.judgements.advice.track import CannotRun
from analysis.judgements.advice.verdict import Verdict
from analysis.views.reports.advice.advice_report import write_advice
from lab.commands.advice_track import LiveTrack
from lab.commands.deferred_failure import DeferredFailure
from lab.controller.interrupts import uninterrupted
from lab.errors import MachineLost, MeasurementFailed, Unsupported
from lab.runners.session import Session
from lab.tunnels.pairing import PairedTunnel
from scenarios.advice.pairings import Pairing, pairings
from scenarios.advice.setup import Setup
from scenarios.errors import InvalidInput
from scenarios.parse import with_defaults
from scenarios.scenario import Scenario

# The report has a warning if the search takes over this many times its time limit, plus 1 s.
_TOLERATED_OVERRUN = 1.1


@dataclass(frozen=True)
class AdviseSettings:
    scope: Scope  # This says which end may be changed, and whether uploads are measured too.
    command: str
    time_limit_seconds: float
    # If this is set, the scenario's `duration` is used as the length of its windows.
    uses_given_duration: bool


def prove(session: Session, pairing: Pairing, measured: Scenario, folder: Path) -> ConnectionTest:
    """Starts a real client and server with the pair's configs, and reports whether they connect.

    Their configs and logs are saved in `folder`.
    """
    scenario, cipher, error, software = with_defaults(pairing.scenario(measured)), None, None, ""
    try:
        with (
            session.runner(scenario).topology(scenario) as topology,
            PairedTunnel(scenario, topology, pairing) as tunnel,
        ):
            software = " and ".join(
                dict.fromkeys(tunnel.describe(n).software for n in topology.nodes)
            )
            try:
                tunnel.start()
                cipher = tunnel.verify().cipher
            finally:
                for name, text in tunnel.files().items():
                    store.write(folder / name, text)
    except MachineLost:
        raise
    except (MeasurementFailed, Unsupported, InvalidInput) as failure:
        error = str(failure)
    return ConnectionTest(
        client=pairing.client_name,
        server=pairing.server_name,
        connected=error is None,
        cipher=cipher,
        software=software,
        error=error,
    )


def _pairings(search: Search) -> list[Pairing]:
    """Returns the pairs to prove. If only the client may change, those are the new client's.

    The server is then named after whether the user gave its config or the lab inferred it from the
    client's.
    """
    found = list(pairings(search.today, search.planned))
    if search.scope.change != "client":
        return found
    is_given = search.today.sides["server"].given
    name = "today's server" if is_given else "a server that fits today's profile"
    new = search.planned.sides["client"]
    return [replace(each, server_name=name) for each in found if each.client is new]


def _proofs(session: Session, search: Search, folder: Path) -> list[ConnectionTest]:
    proofs = []
    for number, pairing in enumerate(_pairings(search), 1):
        with session.progress.step(f"{pairing.client_name}, against {pairing.server_name}"):
            place = folder / "proofs" / str(number)
            proofs.append(prove(session, pairing, search.planned.scenario, place))
    return proofs


def advise(
    session: Session, setup: Setup, rebuilt: RebuiltSetup, folder: Path, settings: AdviseSettings
) -> tuple[Advised, DeferredFailure]:
    """Runs the search and the proofs, and saves the advice.

    The trials that finished before a failure are kept, but not judged.

    `rebuilt` is the part of the document that was known before measuring.
    """
    track = LiveTrack(session, folder, settings.time_limit_seconds, settings.uses_given_duration)
    search, proofs = Search(setup, track, settings.scope), list[ConnectionTest]()

    def document(
        status: Status, error: str | None, proofs: Sequence[ConnectionTest] = ()
    ) -> Advised:
        """Returns the document as the search stands now."""
        found = Verdict(search, track.result).fields(status, proofs)
        found["cautions"] = [*rebuilt.cautions, *found["cautions"]]
        # The configs have a feature that the lab cannot reproduce, such as a tap device.
        if rebuilt.doubt_about("config") and found["throughput_mbps"]:
            found["summary"] = (
                f"These figures are of a stand-in for your set-up. {found['summary']}"
            )
        if (seconds := track.seconds) > _TOLERATED_OVERRUN * settings.time_limit_seconds + 1:
            times = {"limit_seconds": settings.time_limit_seconds, "seconds": seconds}
            found["cautions"].append(caution("over-time", None, **times))
        ending = {"status": status, "error": error, "command": settings.command}
        return Advised(**{**dict(rebuilt), **found, **ending}, seconds=seconds)

    # If the command is killed, `report` finds this unfinished document.
    drafts.save_draft(folder / ADVISE, document("failed", None))
    with track:
        with DeferredFailure() as deferred:
            try:
                search.run()
            except CannotRun as error:
                raise MeasurementFailed(str(error)) from None
            # Proofs are needed only if there is a change to advise, from an undisturbed search.
            if search.steps and not Verdict(search, track.result).is_disturbed:
                proofs = _proofs(session, search, folder)
        with uninterrupted():
            for result in track.save():
                deferred.reconcile_with(result)
            track.close()
            advised = document(deferred.status, deferred.error, proofs)
            write_advice(folder, advised)
            drafts.finish(folder / ADVISE, advised)
    return advised, deferred
