"""Counts the system calls of a tunnel's ends by name, with eBPF.

Counting slows every system call of the machine a little, so it is done outside the windows.
"""

import re
import signal
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from analysis.formats.turns import SystemCalls
from lab.machines import counters
from lab.machines.channel import Refused, wait_until
from lab.machines.machine import Machine, Process
from lab.measuring import sampling
from lab.measuring.merged_packets import PacketSize
from lab.measuring.watch import WatchedNode
from lab.topology.nodes import Node
from tracing.probes.system_calls import call_name

_LOAD_SECONDS = 15
_FEWEST_PACKETS = 100  # With fewer, a process's timers would count as calls for packets.


def parse_calls(
    text: str, place: int, device: str, architecture: str, size: PacketSize | None = None
) -> SystemCalls | None:
    """Returns one process's calls from the output of `sampler calls`, or None if too few packets
    crossed its device. `place` is the process's place on that command's line."""
    listings = (re.findall(rf"(?m)^{edge} {place} (.*\n)", text) for edge in ("before", "after"))
    before, after = (counters.parse_devices("".join(lines)).get(device) for lines in listings)
    if not before or not after:
        return None
    ways = [
        (after.rx_packets - before.rx_packets, after.rx_bytes - before.rx_bytes),
        (after.tx_packets - before.tx_packets, after.tx_bytes - before.tx_bytes),
    ]
    packets = sum(size.packets_in(*way) if size else way[0] for way in ways)
    calls = re.findall(rf"(?m)^call {place} (\d{{1,10}}) (\d{{1,15}})$", text)
    counts = {call_name(architecture, int(number)): int(count) for number, count in calls}
    return SystemCalls(packets=packets, counts=counts) if packets >= _FEWEST_PACKETS else None


class CallCounter(ExitStack):
    """Counts for up to `seconds`, from when it has been constructed.

    A node whose tunnel works in the kernel is left out, and so is a machine that refuses BPF.
    """

    def __init__(self, watched: Sequence[WatchedNode], seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._nodes: dict[Machine, list[WatchedNode]] = defaultdict(list)
        self._counters: dict[Machine, Process] = {}
        for each in watched:
            if each.work.pids and not each.work.kernel_work:
                self._nodes[each.node.machine].append(each)
        for machine, own in self._nodes.items():
            with suppress(sampling.NoProfile):
                command: list[str | int] = [sampling.sampler(machine), "calls", int(seconds * 1e9)]
                command += [word for each in own for word in (each.work.pids[0], each.devices_file)]
                self._counters[machine] = self.enter_context(machine.spawn(command))
        wait_until(
            lambda: all(p.ended or "ready" in p.stderr for p in self._counters.values()),
            _LOAD_SECONDS * max(each.node.machine.timeout_scale for each in watched),
        )

    def stop(self) -> None:
        for process in self._counters.values():
            with suppress(Refused):  # It has ended already.
                process.signal(signal.SIGINT)

    def calls(self, sizes: Mapping[Node, PacketSize | None]) -> dict[Node, SystemCalls]:
        """Waits for the counting to end, and returns the calls of each node that was counted.
        `sizes` has the size of each node's packets."""
        found = {}
        for machine, process in self._counters.items():
            if not process.wait(self._seconds + _LOAD_SECONDS) or process.output.code:
                continue
            for place, each in enumerate(self._nodes[machine]):
                device, architecture = each.entrance.device, machine.architecture.name
                size = sizes[each.node]
                if calls := parse_calls(process.stdout, place, device, architecture, size):
                    found[each.node] = calls
        return found
