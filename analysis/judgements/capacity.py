"""From a server's steps of load to how many users it carries. docs/capacity.md has the method."""

import math
import statistics
from collections.abc import Iterator, Sequence

from analysis.formats.capacity import Capacity, ServerLimit, Step
from analysis.formats.cautions import Caution, caution
from analysis.formats.result import Result, Trial
from analysis.judgements.bottleneck import busy_share
from analysis.statistics import intervals
from analysis.statistics.saturation import Load, extrapolate
from scenarios.scenario import MOST_CLIENTS

_FIRST_MBPS = 20
_FEWEST_CLIENTS, _MOST_FIRST_CLIENTS = 2, 25
_HARDLY_BUSY = 0.15
_SMALLEST_STEP = 1.12
_CLEARLY_MORE = 1.1
_MOST_CONNECTED = 1024  # OpenVPN's default for max-clients
_MOST_UNFINISHED_HANDSHAKES = 100  # and for connect-freq-initial


def step_of(result: Result, folder: str) -> Step:
    assert result.throughput_mbps and result.crowd
    loaded = result.call.loaded if result.call else None
    return Step(
        clients=result.scenario.clients,
        throughput_mbps=result.throughput_mbps.median,
        server_busy=busy_share(result.known_ends["server"]),
        clients_busy=busy_share(result.known_ends["client"]),
        bottleneck=result.bottleneck,
        cause=result.cause,
        slowest_mbps=result.crowd.slowest_mbps,
        call_p50_ms=loaded.p50_ms if loaded else None,
        call_p99_ms=loaded.p99_ms if loaded else None,
        storm_seconds=result.storm.seconds if result.storm else None,
        result=folder,
    )


def first_clients(mbps_per_user: float) -> int:
    return min(max(round(_FIRST_MBPS / mbps_per_user), _FEWEST_CLIENTS), _MOST_FIRST_CLIENTS)


def next_clients(steps: Sequence[Step], affordable: int, machines: int = 1) -> int | None:
    """Up until something is full, and then between that step and the last that served everyone.
    None where no step of `affordable` clients or fewer would tell more."""
    full = min((s.clients for s in steps if _is_full(s)), default=math.inf)
    if not (below := [step for step in steps if step.clients < full]):
        fewer = max(int(full) // 2, _FEWEST_CLIENTS, machines)
        return fewer if fewer < full and fewer <= affordable else None
    last = max(below, key=lambda step: step.clients)
    busy = max(last.server_busy, last.clients_busy)
    wanted = last.clients * (3 if busy < _HARDLY_BUSY else 2)
    if full != math.inf:
        wanted = round(math.sqrt(last.clients * full))
    wanted = min(wanted, affordable, MOST_CLIENTS)
    return wanted if _SMALLEST_STEP * last.clients <= wanted < full else None


def _is_full(step: Step) -> bool:
    return step.bottleneck != "unknown" or step.cause != "offered"


def load_of(trial: Trial) -> Load:
    """Samples tell the server's own work from all else on its core."""
    end = trial.slice.ends["server"]
    seconds = end.tunnel_cpu_seconds
    if seconds is None:
        seconds = max([*end.core_busy_seconds.values(), end.openvpn_cpu_seconds or 0])
    return Load(trial.slice.mbps, min(seconds / end.seconds, 1))


def server_limit(results: Sequence[Result]) -> ServerLimit | None:
    """Only a step in which the server itself was full measures it. A server can also be full of
    small batches while it keeps up; then another step carries more, and disproves that limit."""
    full = [mbps for each in results if each.bottleneck == "server-cpu" for mbps in each.speeds]
    others = (statistics.median(each.speeds) for each in results if each.bottleneck != "server-cpu")
    carried = max(others, default=0)
    if not full or carried > _CLEARLY_MORE * (found := intervals.estimate(full)).median:
        return extrapolate([load_of(trial) for each in results for trial in each.trials])
    estimate = max(found.median, carried)
    high = found.high and max(found.high, estimate)
    return ServerLimit(estimate=estimate, low=found.low, high=high, saturated=True)


def _logins_per_second(capacity: Capacity, results: Sequence[Result]) -> float | None:
    """By the server's CPU time in the storms, whose length is mostly the lab's clients'."""
    storms = [trial.storm for each in results for trial in each.trials if trial.storm]
    if not (costs := [cost for s in storms if (cost := s.cpu_seconds_per_login) is not None]):
        return None
    seconds = statistics.median(costs)
    if capacity.scenario.logins_block:
        seconds += capacity.scenario.login_delay_ms / 1000
    return 1 / seconds if seconds else None


def _add_relogin(capacity: Capacity, users: int, results: Sequence[Result]) -> None:
    """Of one process. A storm that the server itself held back may take far longer than its CPU."""
    if not capacity.logins_per_second:
        return
    storms = [each.storm for each in results if each.storm and each.storm.clients <= users]
    held_back = [storm.seconds or 0 for storm in storms if storm.rate_limited]
    capacity.relogin_seconds = max([users / capacity.logins_per_second, *held_back])
    if users > _MOST_UNFINISHED_HANDSHAKES and capacity.scenario.proto == "udp":
        capacity.cautions.append(caution("handshake-limit", most=_MOST_UNFINISHED_HANDSHAKES))


def conclude(capacity: Capacity, results: Sequence[Result]) -> None:
    """Fills in the answers. The results are those of its steps."""
    capacity.cautions += dict.fromkeys(_cautions(results))
    if not results or any(each.emulated_wall_clock for each in results):
        return
    largest = max(results, key=lambda each: each.scenario.clients)
    capacity.bytes_per_client = largest.crowd.bytes_per_client if largest.crowd else None
    capacity.logins_per_second = _logins_per_second(capacity, results)
    capacity.server_limit_mbps = limit = server_limit(results)
    if not limit:
        return
    by_cpu = capacity.users = math.floor(limit.estimate / capacity.mbps_per_user)
    capacity.runs_out_first = "server-cpu"
    held = [s for s in capacity.steps if _is_full(s) and s.bottleneck in ("link", "unknown")]
    if held and not limit.saturated:
        most = max(step.throughput_mbps for step in capacity.steps)
        capacity.users = min(math.floor(most / capacity.mbps_per_user), by_cpu)
        capacity.runs_out_first = "link" if any(s.bottleneck == "link" for s in held) else "unknown"
    if capacity.wanted_users and by_cpu:
        capacity.processes = math.ceil(capacity.wanted_users / by_cpu)
        _add_relogin(capacity, math.ceil(capacity.wanted_users / capacity.processes), results)
    if capacity.users > _MOST_CONNECTED:
        capacity.cautions.append(
            caution("max-clients", admitted=_MOST_CONNECTED, measured=MOST_CLIENTS)
        )


def _cautions(results: Sequence[Result]) -> Iterator[Caution]:
    if any(each.emulated_wall_clock for each in results):
        yield caution("emulated")
    for result in results:
        for each in result.cautions:
            if each.code == "dropouts" or "bottleneck" in each.invalidates:
                yield each.about(f"With {result.scenario.clients:,} clients")
