"""Makes each end receive packets on its own cores, and counts the packets for which that failed.

A veth or a tap device processes a received packet inside the system call that sent it. So the
sender, or the relay, would do the work that a network card's interrupts give to the receiver.
Receive packet steering (RPS) moves that work to the receiver's cores.

A node is the place where one client or server runs: a machine, a network namespace and cores. A hub
is the node that holds one side's device of the link, which a crowd shares. The relay is the lab's
process that emulates a line.
"""

import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines import counters
from lab.machines.channel import wait_until
from lab.machines.machine import SUPERVISOR, Process
from lab.topology.nodes import Node, Topology
from scenarios.defaults import keys_without_effect
from scenarios.scenario import ROLES, Role, Scenario, peer_of

_SECONDS = 10
_MOST_MISSTEERED_SHARE = (
    0.01  # the share of an end's packets that may be received on its peer's cores
)
_REQUIREMENTS = "a kernel with RPS, the right to mount sysfs, and cores that are not isolated"


def core_mask(cores: Sequence[int]) -> str:
    """Formats cores as a kernel CPU mask: groups of 32 bits in hex, the highest first."""
    bits = sum(1 << core for core in set(cores))
    return ",".join(f"{bits >> at & 0xFFFFFFFF:x}" for at in range(max(cores) // 32 * 32, -1, -32))


def _receiving_cores(nodes: Sequence[Node], scenario: Scenario) -> list[int]:
    """Returns the core on which each node should receive.

    Each end gets one core, so that its packets stay in order. Among the cores of many clients the
    kernel chooses by flow, which keeps the order too.
    """
    # Without a tunnel there is no tunnel device, and the traffic generator's core receives.
    has_a_device = scenario.tunnel_uses("tun_mtu")
    return [node.cores.tunnel if has_a_device else node.cores.traffic for node in nodes]


class Steering(ExitStack):
    """Sets up RPS on the link's two devices, and counts on whose cores the packets are received.

    `hubs` has the nodes that hold the two devices, and `topology` has the nodes that use them.
    """

    def __init__(self, hubs: Topology, topology: Topology, scenario: Scenario) -> None:
        super().__init__()
        self._topology, self._scenario = topology, scenario
        self._hubs = {role: hubs.of_role(role)[0] for role in ROLES}
        self._receiving = {r: _receiving_cores(topology.of_role(r), scenario) for r in ROLES}
        self._counters: dict[Role, Process] = {}
        self._one_kernel = len({machine.boot_id for machine in topology.machines}) == 1
        # Many clients and guests are always steered: the `steering` key has no effect on them.
        self._is_on = scenario.steering == "on" or "steering" in keys_without_effect(scenario)
        self.refusal: str | None = None  # why the ends are not steered, though they should be

    def start(self) -> None:
        """Sets up RPS where the sender's or the relay's core would otherwise receive, and starts
        counting if the ends share a kernel and are sampled. A real interface is never changed."""
        if self._scenario.in_lockstep:
            return  # Both ends are on one core.
        if self._hubs["server"].on_real_link:
            if self._is_on and self._one_kernel:
                self.refusal = "the two hosts share a kernel, and the lab leaves their link alone"
            return
        for role, hub in self._hubs.items():
            if self._is_on and (self._one_kernel or hub.relay):
                self._steer(hub, self._receiving[role])
        if self._one_kernel and self._scenario.trace == "on":
            self._start_counting()

    def _steer(self, hub: Node, cores: Sequence[int]) -> None:
        """Makes the hub's device receive on these cores. A failure is fatal with many clients, and
        is otherwise only noted in `refusal`."""
        command = [SUPERVISOR, "steer", hub.device, core_mask(cores)]
        if not (done := hub.machine.attempt(command, netns=hub.netns)).code:
            return
        if self._scenario.clients > 1:
            raise Unsupported(
                f"{hub.machine.name} cannot keep the clients' work off the server's core:"
                f"{quote(done.stderr)}\nThat needs {_REQUIREMENTS}. Or put the clients on another "
                "machine, with --runner ssh."
            )
        said = quote(done.stderr, 1).strip()
        self.refusal = f"{hub.machine.name} refused ({said}); steering needs {_REQUIREMENTS}"

    def _start_counting(self) -> None:
        """Starts counting the packets that are received on the peer's cores, if that can be told.

        Only a core that belongs to one end alone shows which end did the work for a packet.
        """
        own = {role: self._cores(role) - self._cores(peer_of(role)) for role in ROLES}
        if not all(own[role].issuperset(self._receiving[role]) for role in ROLES):
            return
        for role, hub in self._hubs.items():
            command = [SUPERVISOR, "strays", hub.device, *map(str, own[peer_of(role)])]
            self._counters[role] = hub.machine.spawn(command, hub.netns)
            self.callback(self._counters[role].abandon)
        for process in self._counters.values():
            self._await(process, lambda said: "ready" in said.stderr)

    def _cores(self, role: Role) -> set[int]:
        """Returns the cores that belong to a role. With many clients, those are the cores of its
        tunnel processes."""
        nodes = self._topology.of_role(role)
        if self._scenario.clients > 1:
            return {node.cores.tunnel for node in nodes}
        return {*nodes[0].cores.every, *nodes[0].cores.further}

    @staticmethod
    def _await(process: Process, has_answered: Callable[[Process], bool]) -> None:
        seconds = _SECONDS * process.machine.timeout_scale
        wait_until(lambda: process.ended or has_answered(process), seconds)

    def _missteered_packets(self, role: Role) -> int | None:
        """Returns how many of this end's packets were received on its peer's cores.

        The counting process prints that on SIGUSR1. The result is None if none is running.
        """
        if not (process := self._counters.get(role)) or process.ended:
            return None
        process.output.take_stdout()
        process.signal(signal.SIGUSR1)
        self._await(process, lambda said: said.stdout.endswith("\n"))
        count = process.stdout.strip()
        return int(count) if count.isdecimal() else None

    def _received(self, role: Role) -> int:
        hub = self._hubs[role]
        listing = hub.machine.text(f"/proc/{self._counters[role].pid}/net/dev")
        device = counters.parse_devices(listing).get(hub.device)
        return device.rx_packets if device else 0

    def packets_by_end(self) -> dict[Role, tuple[int, int]]:
        """Returns how many of its own and of its peer's packets each end's cores have received.

        The result is empty if the packets were not counted. Raises MeasurementFailed if steering is
        on and too many packets were received on the wrong cores.
        """
        found = {
            role: count for role in ROLES if (count := self._missteered_packets(role)) is not None
        }
        if len(found) < len(ROLES):
            return {}
        received = {role: max(self._received(role), found[role]) for role in ROLES}
        for role in ROLES:
            if (
                self._is_on
                and not self.refusal
                and found[role] > _MOST_MISSTEERED_SHARE * received[role]
            ):
                raise MeasurementFailed(
                    f"{found[role]:,} of the {role}'s {received[role]:,} packets were received on "
                    f"the {peer_of(role)}'s cores, although RPS was set to prevent that. Check "
                    "that no core went offline, and run again."
                )
        return {role: (received[role] - found[role], found[peer_of(role)]) for role in ROLES}
