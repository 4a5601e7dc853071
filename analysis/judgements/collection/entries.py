"""Holds many results for a report: a few figures of each, and a way to load the rest.

A result's equipment is the machines and the software that measured it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.cautions import Caution
from analysis.formats.collection import CellStatus, Plan
from analysis.formats.line import LimitReason
from analysis.formats.result import Bottleneck, Estimate, Result
from analysis.formats.result_folder import Summary, load_summary
from analysis.judgements.collection.equipment import Equipment, equipment_of
from analysis.judgements.result.invariants import contradictions
from analysis.statistics import intervals
from scenarios.meters import MeterRow
from scenarios.scenario import ROLES, Scenario


@dataclass(frozen=True, slots=True)
class ResultSummary:
    """The parts of a measured result that tables and findings need."""

    started_at: datetime
    first_trial_at: datetime
    last_trial_at: datetime
    equipment: Equipment
    setting: object  # This is equal for results that have the same machines, programs and cores.
    unit: str
    figure_text: str
    figure_without_unit: str
    median: float
    trials: int
    interval: tuple[float, float] | None
    clean_speeds: tuple[float, ...]
    is_lower_bound: bool
    is_emulated: bool  # This is True if an emulated CPU was timed by the wall clock.
    meter: MeterRow
    packets_text: str
    # In lock-step, this has each clean trial's speed by the start in which it took its turns.
    speeds_by_start: Mapping[str, float]
    is_incomplete: bool
    has_ratio: bool
    bottleneck: Bottleneck
    cause: LimitReason | None
    crypto_shares: tuple[float | None, ...]
    server_packet_ns: Estimate | None  # This is given only for many clients or a fixed rate.
    login_ms: float | None
    caution_kinds: tuple[object, ...]


@lru_cache(maxsize=1024)
def _interned(value: object) -> object:
    """Returns an equal value that was seen before, so that many results share one copy of it."""
    return value


def kind_of(caution: Caution) -> object:
    """Returns a value that is equal for cautions that differ only in their figures.

    Format 1 stored nothing but the text, so there the text decides.
    """
    return _interned((caution.code, caution.role, str(caution.values.get("text"))))


def _setting(result: Result, equipment: Equipment) -> object:
    """Returns a value that is equal for results with the same equipment, hardware, numbers of
    cores, clock and data path.
    """
    ends = tuple(
        (end.arch, end.iperf3_version, wording.hardware(end), len(end.tunnel_cores))
        for end in result.known_ends.values()
    )
    path = result.observed and (result.observed.data_path, result.observed.packet_format)
    cpus = tuple(result.scenario.end(role).cpu for role in ROLES)
    return _interned((equipment, ends, cpus, result.meter, path))


def _server_packet_ns(result: Result) -> Estimate | None:
    """Returns the server's sampled CPU time for a packet, from each trial's own figure."""
    ends = [trial.slice.ends["server"] for trial in result.trials if not trial.slice.is_disturbed]
    costs = [
        1e9 * end.tunnel_cpu_seconds / end.tun_packets
        for end in ends
        if end.tunnel_cpu_seconds and end.tun_packets
    ]
    return intervals.estimate(costs) if costs and len(costs) == len(ends) else None


def summary_of(result: Result) -> ResultSummary | None:
    """Returns the few figures of a result that stay in memory, or None if it has no figure.

    Whatever a caution invalidates is left out. `has_ratio` says whether the result may be compared
    with others.
    """
    if not (figure := result.figure):
        return None
    equipment = equipment_of(result.scenario, result.known_ends)
    times, profiles = [trial.started_at for trial in result.trials], result.profiles
    shares = {} if result.doubt_about("crypto") else profiles
    has_costs = not result.doubt_about("cpu")
    shows_server_cost = has_costs and (result.crowd or result.cause == "offered")
    login = result.storm.cpu_seconds_per_login if has_costs and result.storm else None
    interval = None
    if figure.low is not None and figure.high is not None and not result.is_lower_bound:
        interval = figure.low, figure.high
    windows = [trial.slice for trial in result.trials if not trial.slice.is_disturbed]
    clean = tuple(window.speed for window in windows)
    # The figure is not the tunnel's speed if the lab was the limit, or the clients had a fixed
    # rate.
    shows_tunnel_speed = result.bottleneck != "lab" and result.cause != "offered"
    # Timing an emulated CPU in real time ranks scenarios wrongly.
    is_doubted = (
        result.is_lower_bound or result.timed_an_emulated_cpu or result.doubt_about("ratio")
    )
    return ResultSummary(
        started_at=result.started_at,
        first_trial_at=min(times),
        last_trial_at=max(times),
        equipment=equipment,
        setting=_setting(result, equipment),
        unit=wording.unit(result),
        figure_text=wording.figure_text(result),
        figure_without_unit=wording.figure_text(result, with_unit=False),
        median=figure.median,
        trials=len(figure.trials),
        interval=interval,
        clean_speeds=clean,
        is_lower_bound=result.is_lower_bound,
        is_emulated=result.timed_an_emulated_cpu,
        meter=result.meter,
        packets_text=wording.packets_text(result).removesuffix(" packets/s"),
        speeds_by_start={w.turns.start: w.speed for w in windows if w.turns},
        is_incomplete=result.incomplete and not any(contradictions(result)),
        has_ratio=result.status == "ok" and bool(clean) and shows_tunnel_speed and not is_doubted,
        bottleneck=result.bottleneck,
        cause=result.cause,
        crypto_shares=tuple(shares[r].crypto_share if r in shares else None for r in ROLES),
        server_packet_ns=_server_packet_ns(result) if shows_server_cost else None,
        login_ms=None if login is None else 1000 * login,
        caution_kinds=tuple(dict.fromkeys(map(kind_of, result.cautions))),
    )


@dataclass(slots=True)
class CollectedResult:
    """A result that was found, or a planned cell that has none."""

    scenario: Scenario
    status: CellStatus
    reason: str | None
    folder: Path | None = None
    summary: ResultSummary | None = None
    # Set if the result is stored nowhere, and is built from its trials whenever it is needed.
    rebuild: Callable[[], Summary] | None = None

    @classmethod
    def of(cls, result: Result, folder: Path) -> "CollectedResult":
        return cls(result.scenario, result.status, result.error, folder, summary_of(result))

    @property
    def measured(self) -> ResultSummary | None:
        """Returns the summary if the result's figure can be shown, and otherwise None."""
        shown = self.summary and (self.status == "ok" or self.summary.is_incomplete)
        return self.summary if shown else None

    def load(self) -> Result:
        assert self.folder
        if self.rebuild:
            return self.rebuild().result
        return store.load(self.folder / store.RESULT, Result)

    def load_summary(self) -> Summary:
        assert self.folder
        return self.rebuild() if self.rebuild else load_summary(self.folder)


@dataclass
class Collection:
    entries: list[CollectedResult] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)  # The plans are kept without their cells.
    damaged: list[str] = field(default_factory=list)
