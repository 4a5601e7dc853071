"""`ovpnlab advise`: searches for the changes to make, proves that they connect, and saves."""

from pathlib import Path

from analysis.formats import store
from analysis.formats.advice import ADVISE, Advised, Proof, Rebuilt
from analysis.formats.cautions import caution
from analysis.judgements.advice.plan import Plan
from analysis.judgements.advice.race import CannotRun
from analysis.judgements.advice.search import Search
from analysis.views.advice_report import write_advice
from lab.commands.advice_track import LiveTrack
from lab.commands.deferred_failure import DeferredFailure
from lab.errors import MachineLost, MeasurementFailed, Unsupported
from lab.interrupts import uninterrupted
from lab.session import Session
from lab.tunnels.pairing import PairedTunnel
from scenarios.advice.pairings import Pairing, pairings
from scenarios.advice.setup import Setup
from scenarios.errors import InvalidInput
from scenarios.parse import with_defaults
from scenarios.scenario import Scenario

_TOLERATED_OVERRUN = 1.2


def prove(session: Session, pairing: Pairing, measured: Scenario, folder: Path) -> Proof:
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
                cipher = tunnel.observe().cipher
            finally:
                for name, text in tunnel.files().items():
                    store.write(folder / name, text)
    except MachineLost:
        raise
    except (MeasurementFailed, Unsupported, InvalidInput) as failure:
        error = str(failure)
    return Proof(
        client=pairing.client_name,
        server=pairing.server_name,
        connected=error is None,
        cipher=cipher,
        software=software,
        error=error,
    )


def advise(
    session: Session,
    setup: Setup,
    rebuilt: Rebuilt,
    folder: Path,
    command: str,
    *,
    budget_seconds: float,
    own_duration: bool,
) -> tuple[Advised, DeferredFailure]:
    """Measures and saves. What finished before a failure is kept, and judged."""
    track = LiveTrack(session, folder, budget_seconds, own_duration)
    search, proofs = Search(setup, track), list[Proof]()
    with DeferredFailure() as deferred:
        try:
            search.run()
        except CannotRun as error:
            raise MeasurementFailed(str(error)) from None
        for number, pairing in enumerate(
            pairings(setup, search.planned) if search.steps else (), 1
        ):
            with session.progress.step(f"{pairing.client_name}, against {pairing.server_name}"):
                place = folder / "proofs" / str(number)
                proofs.append(prove(session, pairing, search.planned.scenario, place))
    with uninterrupted():
        for result in track.save():
            deferred.adopt(result)
        found = Plan(search, track.result).fields(proofs)
        if track.seconds > _TOLERATED_OVERRUN * budget_seconds:
            times = {"limit_seconds": budget_seconds, "seconds": track.seconds}
            found["cautions"].append(caution("time-limit-too-short", None, starts=3, **times))
        document = Advised(
            **{**dict(rebuilt), **found},
            status=deferred.status,
            error=deferred.error,
            command=command,
            seconds=track.seconds,
        )
        write_advice(folder, document)
        store.finish(folder / ADVISE, document)
    return document, deferred
