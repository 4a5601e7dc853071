"""Does the lab itself slow a tunnel? Its untraced figure against a pair typed by hand."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.figure import Figure, ratio_of
from bench.rig import quiet_session
from lab.machines import cpus
from lab.machines.machine import Machine
from lab.measuring import timing
from lab.measuring.trial import Order, launched, measure_trials
from lab.programs import keys
from lab.topology import cores
from lab.topology.link import Link
from lab.topology.namespaces import veth_pair
from lab.workloads.workload import Testbed
from scenarios.parse import parse_scenario
from scenarios.scenario import ROLES

_STARTS, _PAIRS_PER_START = 14, 5
# A pair that is typed by hand is fresh and unsteered, and has the machine's congestion control.
_AS_TYPED = {"state": "fresh", "steering": "off", "congestion": "default"}
_SCENARIO = parse_scenario({**_AS_TYPED, "trace": "off", "duration": 0.7})
_BY_HAND = {
    "server": "--tls-server --dh none --ifconfig 198.19.0.1 198.19.0.2",
    "client": "--tls-client --remote 198.18.0.1 --ifconfig 198.19.0.2 198.19.0.1",
}


@contextmanager
def _pair_by_hand(machine: Machine) -> Iterator[Callable[[], float]]:
    """It shares the lab's link and cores, and none of its configs, counters or arithmetic."""
    places, material = cores.for_both_ends(cpus.usable_cores(machine)), keys.for_tunnel("tls")
    with ExitStack() as stack:
        spaces = stack.enter_context(veth_pair(machine, Link()))
        for role in reversed(ROLES):
            command = f"openvpn --dev tun --data-ciphers AES-256-GCM {_BY_HAND[role]}".split()
            for name, data in material[role].items():
                command += [f"--{name}", stack.enter_context(machine.scratch_file(name, data))]
            stack.enter_context(machine.spawn(command, spaces[role], [places[role].tunnel]))
        server = ["iperf3", "-s", "-J", "-i", "0.1"]
        stack.enter_context(machine.spawn(server, spaces["server"], [places["server"].traffic]))
        time.sleep(6)

        def measure() -> float:
            client = ["iperf3", "-c", "198.19.0.1", "-t", "1", "-J", "--get-server-output"]
            with machine.spawn(client, spaces["client"], [places["client"].traffic]) as process:
                intervals = json.loads(process.result(20).stdout)["server_output_json"]["intervals"]
            steady = [interval["sum"] for interval in intervals[3:10]]
            return float(sum(s["bytes"] for s in steady) * 8e-6 / sum(s["seconds"] for s in steady))

        yield measure


def _by_the_lab(testbed: Testbed) -> float:
    order = Order(_SCENARIO, timing.for_trial(_SCENARIO), Path())
    return measure_trials([order], [testbed], [{}])[0].trial.slice.mbps


def against_a_pair_run_by_hand() -> Iterator[Figure]:
    pairs = []
    with quiet_session() as session:
        for _ in range(_STARTS):
            with (
                launched(session, _SCENARIO, {}) as testbed,
                _pair_by_hand(session.this_machine()) as by_hand,
            ):
                testbed.tunnel.await_ready()
                sums = [0.0, 0.0]
                for _ in range(_PAIRS_PER_START):
                    for arm in random.sample((0, 1), 2):
                        sums[arm] += by_hand() if arm else _by_the_lab(testbed)
                        time.sleep(0.1)
                pairs.append((sums[0], sums[1]))
    yield ratio_of("untraced throughput / a pair run by hand", pairs, at_least=0.97)
