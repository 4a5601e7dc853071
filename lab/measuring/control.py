"""Times a fixed piece of work on the ends' cores, to tell a slower machine from a slower tunnel."""

import statistics
from contextlib import ExitStack

from lab.errors import MeasurementFailed, quote
from lab.machines.machine import SUPERVISOR
from lab.topology.nodes import Topology

_CONTROL_NS = 100_000_000


def control_ns(topology: Topology) -> float:
    """Returns the geometric mean, over the two ends, of the time that one packet takes over
    loopback. This work is called the control, and runs on both tunnel cores at once."""
    command = [SUPERVISOR, "control", str(_CONTROL_NS)]
    with ExitStack() as stack:
        running = [
            stack.enter_context(node.machine.spawn(command, node.netns, [node.cores.tunnel]))
            for node in (topology.clients[0], topology.servers[0])
        ]
        said = [process.result(10) for process in running]
    try:
        return statistics.geometric_mean(float(done.stdout[:20]) for done in said)
    except ValueError:
        error_output = "".join(done.stderr for done in said)
        raise MeasurementFailed(f"The control failed:{quote(error_output)}") from None
