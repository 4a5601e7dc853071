"""Is the lab's gateway as dear as one built by hand, and are mixed users sized rightly?"""

import json
import math
import operator
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from analysis.formats.result import Result
from analysis.judgements.capacity import costs
from analysis.judgements.users import worst_served
from bench import planted
from bench.figure import Figure, ratio_of
from bench.hand_made_gateway import Gateway
from bench.rig import ovpnlab, quiet_session
from lab.errors import MeasurementFailed
from lab.machines import counters
from lab.measuring import timing
from lab.measuring.trial import Order, launched, measure_trials
from scenarios.parse import parse_scenario
from scenarios.users import mean_mbps

_ROUNDS, _SECONDS, _MBPS = 10, 3, 50
_MIXES = ("call=20,browse=70,download=10", "call=50,video=50", "video=30,download=30,idle=40")
# The lab's clients cost more than a server does, so only a slowed server can be filled.
_SLOWED_BY_NS, _MOST_BUSY = 60_000, 0.6
_STEP_FACTOR = 1.04


def _time_and_packets(gateway: Gateway) -> tuple[float, int]:
    pid = gateway.processes["server"].pid
    shot = counters.read_once(gateway.machine, [f"time:{pid}", f"device:{pid}:tun0"])
    tun = counters.parse_devices(shot.files[f"/proc/{pid}/net/dev"])["tun0"]
    return shot.times[pid].seconds, tun.rx_packets + tun.tx_packets


def against_one_built_by_hand() -> Iterator[Figure]:
    """Both carry the same datagrams at the same time, on the same cores, so that the machine's
    speed is the same for both. A cost is the server's CPU time by the kernel's own clock."""
    keys = {"mode": "server", "destination": "nat", "traffic": "udp", "packet_bytes": 1300}
    keys |= {"client_mbps": _MBPS, "state": "fresh", "trace": "off", "duration": _SECONDS}
    scenario, pairs = parse_scenario(keys), []
    with quiet_session() as session:
        machine = session.this_machine()
        for _ in range(_ROUNDS):
            with launched(session, scenario, {}) as testbed, Gateway(machine, machine) as gateway:
                gateway.other_core, gateway.server_core = (
                    n.cores.tunnel for n in testbed.topology.nodes
                )
                gateway.steer()
                gateway.start()
                testbed.tunnel.await_ready()
                time.sleep(2.1)  # OpenVPN stops polling TLS.
                gateway.send(f"-u -l 1300 -b {_MBPS}M")
                order, before = (
                    Order(scenario, timing.for_trial(scenario), Path()),
                    _time_and_packets(gateway),
                )
                end = measure_trials([order], [testbed], [{}])[0].trial.slice.ends["server"]
                seconds, packets = map(operator.sub, _time_and_packets(gateway), before)
            pairs.append(
                ((end.openvpn_cpu_seconds or math.nan) / end.tun_packets, seconds / packets)
            )
    found = ratio_of("a packet's cost at the lab's NAT gateway / at one built by hand", pairs)
    yield Figure(found.name, found.value, found.interval, 0.95, 1.05)


def _run(mix: str, clients: int, program: Path) -> Result:
    words = f"run --destination nat --repeats 1 --duration 2 --mix {mix} --clients {clients}"
    return Result.model_validate_json(json.dumps(ovpnlab(f"{words} --server-openvpn", program)))


def _estimate_against_saturation(mix: str, program: Path) -> Figure:
    """The part loads are measured before and after the search for the limit, since the machine's
    speed drifts. The limit is the most users of which every kind is served, in two of three."""
    first = _run(mix, 10, program)
    rough = 10 / costs.work_in(first.trials[0]).busy
    counts = [max(round(share * rough), 5) for share in (0.2, 0.4, 0.55)]
    results = [_run(mix, clients, program) for clients in counts * 2]

    def estimate() -> float:
        light = [r for r in results if costs.work_in(r.trials[0]).busy < _MOST_BUSY]
        cost, mbps = costs.packet_cost(light, 0), mean_mbps(first.scenario)
        if not (limit := cost and costs.limit_of_mix(light, cost, mbps)):
            raise MeasurementFailed(f"The part loads of {mix} gave no estimate.")
        return limit.estimate / mbps

    def is_served(clients: int) -> bool:
        outcomes = [not worst_served(_run(mix, clients, program).users) for _ in range(2)]
        if len(set(outcomes)) > 1:
            outcomes.append(not worst_served(_run(mix, clients, program).users))
        return statistics.mode(outcomes)

    low, high = round(0.7 * estimate()), round(1.4 * estimate())
    if not is_served(low) or (full := _run(mix, high, program)).bottleneck != "server-cpu":
        raise MeasurementFailed(f"The limit of {mix} is not between {low} and {high} users.")
    while high > max(low + 1, _STEP_FACTOR * low):
        middle = round(math.sqrt(low * high))
        low, high = (middle, high) if is_served(middle) else (low, middle)
    results += [_run(mix, clients, program) for clients in counts]
    failing = worst_served(full.users)
    name = f"{mix}: estimated / the {low} served; then {failing and failing.kind} fails"
    return Figure(name, estimate() / low, None, 0.9, 1.1)


def mixes() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        program = planted.doing(Path(folder), "slow", f"spin({_SLOWED_BY_NS})", smallest_bytes=1)
        for mix in _MIXES:
            yield _estimate_against_saturation(mix, program)


def three_hundred_users() -> Iterator[Figure]:
    began = time.monotonic()
    found = ovpnlab(f"capacity --users 300 --mix {_MIXES[0]}")
    name = f"minutes to size 300 users: {found['users']} fit, in {len(found['steps'])} steps"
    yield Figure(name, (time.monotonic() - began) / 60, at_most=3)
    yield Figure("it gives an answer", found["users"] is not None, at_least=1)
