"""Works out how many users a server carries, from steps with more and more clients.
docs/capacity.md has the method.

In a step, each client offers a fixed rate. If all of them reach it, the step's `cause` is
`offered`. Otherwise the step is full: it met some limit. A result's `speeds` are the throughputs of
its trials.
"""

import math
import statistics
from collections.abc import Iterator, Sequence

from analysis.formats.capacity import Capacity, FirstFailure, LoadStep, ServerLimit
from analysis.formats.cautions import Caution, caution
from analysis.formats.result import Result, Trial
from analysis.formats.users import Need
from analysis.judgements.bottleneck import busy_share
from analysis.judgements.capacity import costs
from analysis.judgements.capacity.costs import ByteCosts
from analysis.judgements.users import worst_served
from analysis.statistics import intervals
from analysis.statistics.saturation import Load, extrapolate
from scenarios.scenario import MOST_CLIENTS
from scenarios.user_kinds import parse_mix

_FIRST_STEP_MBPS = 20  # The first step has enough clients to offer about this much.
_FEWEST_CLIENTS, _MOST_FIRST_CLIENTS = 2, 25
# Below this busy share, the next step has three times the clients instead of twice.
_LIGHT_LOAD_SHARE = 0.15
_MIN_STEP_FACTOR = 1.12  # A new step needs this many times the clients of the step below it.
# A measured limit is discarded if another step carried more than this many times as much.
_DISPROVES_LIMIT_FACTOR = 1.1
# A full server drops packets long before its short queues delay any.
_NEEDS: dict[str, Need] = {
    "call": "loss",
    "video": "rate",
    "browse": "response time",
    "download": "rate",
}
_DEFAULT_MAX_CLIENTS = 1024  # This is OpenVPN's default for max-clients.
MOST_UNFINISHED_HANDSHAKES = 100  # This is OpenVPN's default for connect-freq-initial.


def step_of(result: Result, folder: str) -> LoadStep:
    """Returns the figures of one step, from its result and that result's folder."""
    assert result.throughput_mbps and result.crowd
    loaded, failing = result.call.loaded if result.call else None, worst_served(result.users)
    return LoadStep(
        clients=result.scenario.clients,
        throughput_mbps=result.throughput_mbps.median,
        packets_per_second=result.packets_per_second.median if result.packets_per_second else None,
        server_busy=busy_share(result.known_ends["server"]),
        clients_busy=busy_share(result.known_ends["client"]),
        bottleneck=result.bottleneck,
        cause=result.cause,
        slowest_mbps=result.crowd.slowest_mbps,
        call_p50_ms=loaded.p50_ms if loaded else None,
        call_p99_ms=loaded.p99_ms if loaded else None,
        storm_seconds=result.storm.seconds if result.storm else None,
        result=folder,
        is_lower_bound=not is_usable(result),
        failing_kind=failing.kind if failing else None,
        failing_need=failing.unmet if failing else None,
    )


def is_usable(result: Result) -> bool:
    """Tells whether an answer may be based on this step.

    A step in which the lab's clients were saturated is usable, since it still shows what the load
    cost the server.
    """
    return not result.doubt_about("bottleneck")


def first_clients(mbps_per_user: float) -> int:
    """Returns the number of clients for the first step."""
    return min(max(round(_FIRST_STEP_MBPS / mbps_per_user), _FEWEST_CLIENTS), _MOST_FIRST_CLIENTS)


def next_clients(steps: Sequence[LoadStep], affordable: int, machines: int = 1) -> int | None:
    """Returns the number of clients for the next step.

    The number rises until something is saturated. Then it lies between that step and the last one
    that served every client. Returns None if no step of `affordable` clients or fewer would tell
    more.

    `affordable` is the most clients that the lab can still run, and each of the clients' `machines`
    needs at least one.
    """
    full = min((s.clients for s in steps if _is_full(s)), default=math.inf)
    if not (below := [step for step in steps if step.clients < full]):
        fewer = max(int(full) // 2, _FEWEST_CLIENTS, machines)
        return fewer if fewer < full and fewer <= affordable else None
    last = max(below, key=lambda step: step.clients)
    busy = max(last.server_busy, last.clients_busy)
    wanted = last.clients * (3 if busy < _LIGHT_LOAD_SHARE else 2)
    if full != math.inf:
        wanted = round(math.sqrt(last.clients * full))
    wanted = min(wanted, affordable, MOST_CLIENTS)
    return wanted if _MIN_STEP_FACTOR * last.clients <= wanted < full else None


def _is_full(step: LoadStep) -> bool:
    """Tells whether the step met some limit, so that not every client is known to have got its
    rate."""
    return step.bottleneck != "unknown" or step.cause != "offered"


def load_of(trial: Trial) -> Load:
    return Load(trial.slice.mbps, costs.work_in(trial).busy)


def server_limit(results: Sequence[Result]) -> ServerLimit | None:
    """Returns the throughput of a saturated server, measured if possible and otherwise estimated.

    Only a step in which the server itself was saturated measures it. But a server can also be fully
    busy with small batches of packets while it still keeps up. Then another step carries more,
    which disproves that limit.
    """
    full = [mbps for each in results if each.bottleneck == "server-cpu" for mbps in each.speeds]
    others = (statistics.median(each.speeds) for each in results if each.bottleneck != "server-cpu")
    carried = max(others, default=0)
    if not full or carried > _DISPROVES_LIMIT_FACTOR * (found := intervals.estimate(full)).median:
        loads = list(map(load_of, costs.clean_trials_of(results)))
        return extrapolate(loads) if len(results) > 1 else None
    estimate = max(found.median, carried)
    high = found.high and max(found.high, estimate)
    return ServerLimit(estimate=estimate, low=found.low, high=high, saturated=True)


def _limit_of_mix(capacity: Capacity, results: Sequence[Result]) -> ServerLimit | None:
    """Returns the limit for users who each have their own need.

    If a full server failed some, the limit lies between that step and the last that served all.
    """
    each_mbps, cost = capacity.mbps_per_user, capacity.cost
    limit = costs.limit_of_mix(results, cost, each_mbps) if cost else None
    if not (full := [r.scenario.clients for r in results if r.bottleneck == "server-cpu"]):
        return limit
    served = (r.scenario.clients for r in results if r.cause == "offered")
    if not (low := max((clients for clients in served if clients < min(full)), default=0)):
        return None
    users = min(max(limit.estimate / each_mbps if limit else low, low), min(full) - 1)
    # Half a user more keeps a rounding error from losing one.
    estimate, least, most = (
        (count + 0.5) * each_mbps for count in (math.floor(users), low, min(full) - 1)
    )
    return ServerLimit(estimate=estimate, low=least, high=most, saturated=True)


def _first_failure(capacity: Capacity) -> FirstFailure | None:
    """Returns the need that failed in the smallest step that the lab itself did not limit."""
    for step in capacity.steps:
        if step.failing_kind and step.failing_need and step.bottleneck != "lab":
            return FirstFailure(kind=step.failing_kind, need=step.failing_need, measured=True)
    kinds = parse_mix(capacity.scenario.mix) if capacity.scenario.mix else ()
    strictest = (FirstFailure(kind=k, need=_NEEDS[k], measured=False) for k in kinds if k in _NEEDS)
    return next(strictest, None)


def _logins_per_second(capacity: Capacity, results: Sequence[Result]) -> float | None:
    """Returns how many logins one server process can complete per second.

    The rate comes from the server's CPU time in the login storms. A storm's duration is not used,
    since it depends mostly on the lab's clients.
    """
    storms = [trial.storm for each in results for trial in each.trials if trial.storm]
    if not (costs := [cost for s in storms if (cost := s.cpu_seconds_per_login) is not None]):
        return None
    seconds = statistics.median(costs)
    if capacity.scenario.logins_block:
        seconds += capacity.scenario.login_delay_ms / 1000
    return 1 / seconds if seconds else None


def _add_relogin(capacity: Capacity, users: int, results: Sequence[Result]) -> None:
    """Fills in how long the users of one server process need to log in again.

    A login involves waiting as well as CPU time, so the answer is never less than a storm of fewer
    clients took. If no storm was that small, the smallest one counts.
    """
    if not capacity.logins_per_second:
        return
    storms = [each.storm for each in results if each.storm]
    most = max(users, min((storm.clients for storm in storms), default=0))
    took = [storm.seconds for storm in storms if storm.clients <= most]
    if took and None not in took:
        capacity.relogin_seconds = max(users / capacity.logins_per_second, *filter(None, took), 0)
    if users > MOST_UNFINISHED_HANDSHAKES and capacity.scenario.proto == "udp":
        capacity.cautions.append(caution("handshake-limit", most=MOST_UNFINISHED_HANDSHAKES))


def _add_users(capacity: Capacity) -> None:
    """Fills in how many users one process carries, what runs out first, and the processes needed.

    The server's CPU gives the number of users. But if a step met another limit, and none saturated
    the server, the most that any step carried caps that number.
    """
    limit, steps = capacity.server_limit_mbps, [s for s in capacity.steps if not s.is_lower_bound]
    if limit:
        by_cpu = capacity.users = math.floor(limit.estimate / capacity.mbps_per_user)
        capacity.runs_out_first = "server-cpu"
        if capacity.wanted_users and by_cpu:
            capacity.processes = math.ceil(capacity.wanted_users / by_cpu)
    limits_reached = {s.bottleneck for s in steps if _is_full(s)} & {"link", "unknown"}
    if limits_reached and not (limit and limit.saturated):
        most = min(max(s.throughput_mbps for s in steps), limit.estimate if limit else math.inf)
        capacity.users = math.floor(most / capacity.mbps_per_user)
        if capacity.scenario.traffic == "mix":  # Needs other than a rate may have failed.
            capacity.users = max((s.clients for s in steps if not _is_full(s)), default=0)
        capacity.runs_out_first = "link" if "link" in limits_reached else "unknown"


def conclude(capacity: Capacity, results: Sequence[Result], sizes: ByteCosts | None = None) -> None:
    """Fills in the answers of `capacity` from the results of its steps."""
    capacity.cautions += dict.fromkeys(_cautions(results))
    # Timing an emulated CPU in real time says nothing about a real server.
    is_emulated = any(each.timed_an_emulated_cpu for each in results)
    usable = list(filter(is_usable, results))
    if capacity.status != "ok" or is_emulated or not usable:
        return
    largest = max(usable, key=lambda each: each.scenario.clients)
    capacity.bytes_per_client = largest.crowd.bytes_per_client if largest.crowd else None
    capacity.logins_per_second = _logins_per_second(capacity, usable)
    # Only the steps that served everyone show the cost, since a full server also drops packets.
    served = [each for each in usable if each.cause == "offered"]
    capacity.cost = costs.packet_cost(served, sizes.ns_per_byte if sizes else 0)
    is_mix = capacity.scenario.traffic == "mix"
    limit = _limit_of_mix(capacity, usable) if is_mix else server_limit(usable)
    if capacity.cost:
        capacity.best_change = costs.best_change(capacity.cost, sizes, largest)
    if not sizes:  # The limit holds for these packets' sizes, but the cost cannot be split.
        capacity.cost = None
    # An estimate needs all steps: those lost to a disturbance would have shown where the server's
    # cost stops following a straight line.
    if limit and (limit.saturated or len(usable) == len(results)):
        capacity.server_limit_mbps = limit
    _add_users(capacity)
    if capacity.users is None:
        if len(usable) == len(results):
            capacity.cautions.append(caution("too-few-steps"))
        return
    capacity.fails_first = _first_failure(capacity)
    if capacity.like:
        capacity.like.times = capacity.users / capacity.like.clients
        return
    if capacity.wanted_users and capacity.processes:
        _add_relogin(capacity, math.ceil(capacity.wanted_users / capacity.processes), usable)
    if capacity.users > _DEFAULT_MAX_CLIENTS:
        capacity.cautions.append(
            caution("max-clients", admitted=_DEFAULT_MAX_CLIENTS, measured=MOST_CLIENTS)
        )


def without_unsupported_answers(capacity: Capacity, results: Sequence[Result]) -> Capacity:
    """Judges a stored document again if its answers rest on disturbed or unfinished steps.

    Format 1 drew answers from such steps, and only the steps' own results reveal that. Any other
    document is returned as it is.
    """
    marked = [not step.is_lower_bound for step in capacity.steps]
    is_finished = capacity.status == "ok" or capacity.users is None
    if marked == list(map(is_usable, results)) and is_finished:
        return capacity
    given = {name: getattr(capacity, name) for name in ("started_at", "cautions")}
    given |= {n: getattr(capacity, n) for n, f in Capacity.model_fields.items() if f.is_required()}
    steps = [step_of(result, s.result) for s, result in zip(capacity.steps, results, strict=True)]
    conclude(again := Capacity.model_validate(given | {"steps": steps}), results)
    return again


def _cautions(results: Sequence[Result]) -> Iterator[Caution]:
    """Yields the steps' cautions that matter to the answer: an emulated CPU, clients that dropped
    out, and any doubt about a bottleneck.
    """
    if any(each.timed_an_emulated_cpu for each in results):
        yield caution("emulated")
    for result in results:
        for each in result.cautions:
            if each.code == "dropouts" or "bottleneck" in each.invalidates:
                yield each.about(f"With {result.scenario.clients:,} clients")
