"""OpenVPN's polling of its TLS session, which makes a busy tunnel slower than a fresh one.

After a control packet, OpenVPN checks its TLS session on every data packet, which takes about a
tenth of its time. It stops when its clock, which counts whole seconds, shows 2 s more than at that
control packet (TLS_MULTI_HORIZON). But a data packet that is waiting during a check counts as a
control packet too, so under steady traffic the polling never ends. docs/method.md has the details.

For `state=fresh` the lab waits until the polling has ended before it sends any traffic. For
`state=busy` it gives each end a trickle of packets to send from the start, so that the polling goes
on. Each end has its own trickle, so no delay or loss on the link can interrupt it.

A build without this fault polls for those first seconds too, and they must not be measured. So a
busy tunnel also waits for them to pass, unless the lab has seen that very build go on polling.

A rest is a pause in an end's packets that is long enough to end the polling. A node is the place
where one client or server runs, and its calendar clock is its machine's time of day.
"""

import math
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack

from analysis.formats.result import BuildFile, Disturbance
from lab.errors import MeasurementFailed
from lab.machines.machine import SUPERVISOR, Process
from lab.programs import openvpn_log
from lab.setup.cache import cache_root
from lab.topology.crowd import CROWD_NICENESS
from lab.topology.nodes import Node, Topology
from lab.tunnels.tunnel import TunnelState
from scenarios.scenario import Scenario
from tracing.classification.classify import label_of
from tracing.naming.build_memo import BuildMemo
from tracing.tally import Tally

_POLLING_SECONDS = 2
# OpenVPN checks its session again 14 to 16 s after the handshake, and under load that can restart
# the polling. This much time is left for traffic after the first polling has ended.
_FRESH_SECONDS = 11
# The last acknowledgements of a handshake come this long after the last line that it logs.
_LAST_ACKS_SECONDS = 0.03
_SMALLEST_ZONE_OFFSET_SECONDS = 900
_CLOCK_LAG_SECONDS = 0.02  # OpenVPN reads a clock that moves only at the kernel's ticks
_POLLING_SHARE = 0.01  # with more of its samples in the control channel, an end is polling
# A build is remembered as one that goes on polling only on clearer evidence than that.
_SURE_POLLING_SHARE, _SURE_POLLING_SAMPLES = 0.04, 5

_TRICKLE_SECONDS = 0.25  # between two packets to the same peer
_SLOWEST_TRICKLE_SECONDS = 0.6
_MOST_TRICKLE_PACKETS_PER_SECOND = 1600  # to all clients together, which suffices for 400
_TRICKLE_PACKET_BYTES = 80  # at most, as a device counts them


def may_poll(scenario: Scenario) -> bool:
    """Tells whether the data passes through an OpenVPN process that has a TLS session."""
    in_userspace = "openvpn" in scenario.tunnel_row.features and scenario.dco == "off"
    return in_userspace and scenario.keying == "tls"


def seconds_until_polling_may_restart(scenario: Scenario) -> float:
    """Returns how long a tunnel that has just become ready is sure to keep the wanted state."""
    return _FRESH_SECONDS if may_poll(scenario) and scenario.state == "fresh" else math.inf


def trickle_seconds(scenario: Scenario) -> float:
    """Returns the time between two packets to the same peer.

    With hundreds of clients it is longer, or the trickles alone would fill the clients' core. It
    stays well under the shortest pause that can end the polling, which is 1 s.
    """
    shared_out = scenario.clients / _MOST_TRICKLE_PACKETS_PER_SECOND
    return min(max(_TRICKLE_SECONDS, shared_out), _SLOWEST_TRICKLE_SECONDS)


def most_trickle_bytes(scenario: Scenario, seconds: float) -> float:
    """Returns the most that the trickle delivers to one end in so many seconds."""
    if scenario.state != "busy":
        return 0
    return (seconds / _TRICKLE_SECONDS + 1) * _TRICKLE_PACKET_BYTES


def longest_rest_seconds(report: str, last_control: float) -> int | None:
    """Returns the longest pause in a trickle's report that was long enough to end the polling.

    The polling began at `last_control`, so a pause counts only from then on.

    Each line of the report has the calendar seconds at which a pause began and at which it was
    noticed.
    """
    pauses = (
        int(seen) - max(int(began), math.floor(last_control))
        for began, seen in re.findall(r"(?m)^(\d{1,15}) (\d{1,15})\n", report)
    )
    return max((seconds for seconds in pauses if seconds >= _POLLING_SECONDS), default=None)


def _control_channel_ticks(tally: Tally) -> int:
    stacks = tally.stacks.items()
    return sum(ticks for (_, frames), ticks in stacks if label_of(frames) == "control-channel")


def await_end(topology: Topology, last_control: Mapping[Node, float]) -> None:
    """Waits until the polling has ended. The times are on each node's calendar clock.

    `last_control` has the time of each node's last control packet.
    """
    last_acks = _LAST_ACKS_SECONDS * topology.timeout_scale + 2 * topology.link.round_trip_seconds
    for machine in topology.machines:
        last = max(moment for node, moment in last_control.items() if node.machine is machine)
        end = math.floor(last + last_acks) + _POLLING_SECONDS + _CLOCK_LAG_SECONDS
        # A board may set its calendar at any time, so the wait is bounded and uses another clock.
        seconds = min(end - machine.calendar_seconds(), _POLLING_SECONDS + last_acks + 1)
        until_ns = machine.now_ns() + seconds * 1e9
        while (left := (until_ns - machine.now_ns()) / 1e9) > 0:
            time.sleep(min(left, _POLLING_SECONDS))


class TlsPolling(ExitStack, TunnelState):
    """Keeps the polling going in a busy tunnel, and waits for its end in a fresh one."""

    def __init__(self, scenario: Scenario, topology: Topology, device: str) -> None:
        super().__init__()
        self._scenario, self._topology = scenario, topology
        self._trickles: dict[Node, Process] = {}
        self._last_control: dict[Node, float] = {}  # on each node's calendar clock
        # A trickle watches the tun device to see that OpenVPN reads its packets. But an OpenVPN
        # that waits for its TCP socket or for a login script reads nothing, in real use too.
        # There the trickle reports only its own pauses, which the device "-" asks for.
        has_a_line = topology.line or topology.measured_mbps
        may_block = scenario.logins_block or (scenario.proto == "tcp" and has_a_line)
        self._watched_device = "-" if may_block else device

    def keep_busy(self, node: Node) -> None:
        """Starts the node's trickle, if the scenario needs one and it is not running yet.

        The trickle may start before the node's OpenVPN does.
        """
        scenario, topology = self._scenario, self._topology
        if scenario.state != "busy" or not may_poll(scenario) or node in self._trickles:
            return
        every_seconds = trickle_seconds(scenario)
        if node.role == "client" and every_seconds > _TRICKLE_SECONDS:
            return  # So many clients are only a load. The server's own trickle keeps it busy.
        command: list[str | int] = [SUPERVISOR, "trickle", round(every_seconds * 1e9)]
        # Nagle's algorithm would hold a call's next packet behind one that nobody answers.
        command.append("request" if scenario.proto == "tcp" and node.role == "client" else "reply")
        # A crowd's clients do not watch their devices.
        command.append("-" if topology.is_one_of_many(node) else self._watched_device)
        command += map(topology.inner_address, topology.peers_of(node))
        # Unless they are pinned, the trickles of many clients take a part of the server's core.
        cores = [node.cores.traffic] if len(topology.clients) > 1 else []
        nice = CROWD_NICENESS if topology.is_one_of_many(node) else -20
        self._trickles[node] = node.machine.spawn(command, node.netns, cores, nice=nice)
        self.callback(self._trickles[node].abandon)

    def check(self) -> None:
        """Raises MeasurementFailed if a trickle has ended."""
        for process in self._trickles.values():
            if process.ended:
                raise MeasurementFailed(
                    f"The traffic that keeps the tunnel busy {process.how_it_ended()}."
                )

    def note_handshake(self, node: Node, log: str) -> None:
        """Takes the time of the last control packet from the node's log, at the first call."""
        if node in self._last_control:
            return
        logged, now = openvpn_log.last_control_time(log), node.machine.calendar_seconds()
        # A wrapper script may have given OpenVPN another time zone, which makes its log useless.
        if logged and 0 <= now - logged < _SMALLEST_ZONE_OFFSET_SECONDS:
            self._last_control[node] = logged
        else:
            self._last_control[node] = now

    def _memo(self, node: Node, build: BuildFile | None) -> tuple[BuildMemo, str]:
        """Returns where the cache notes that this build goes on polling in this node's part."""
        memo = BuildMemo(cache_root() / "facts", build.sha256 if build else None)
        return memo, f"polls-as-{self._scenario.mode}-{self._scenario.proto}-{node.role}"

    def _goes_on_polling(self, node: Node, build: BuildFile | None) -> bool:
        memo, part = self._memo(node, build)
        return memo.read(part) is not None

    def await_first_packet(self, builds: Mapping[Node, BuildFile | None]) -> None:
        """Waits until the handshake's polling has ended, or would have in a build without the
        fault. `builds` has the program that each role's first node runs."""
        stays_as_it_is = self._scenario.state == "busy" and (
            not may_poll(self._scenario)
            or all(self._goes_on_polling(node, build) for node, build in builds.items())
        )
        if not stays_as_it_is:
            await_end(self._topology, self._last_control)

    def note_samples(self, node: Node, build: BuildFile | None, tally: Tally, log: str) -> None:
        """Remembers a build that still polled after the wait, so that it needs none again.

        A later handshake would explain the samples too, so the log must show only the first.
        """
        if self._scenario.state != "busy" or self._goes_on_polling(node, build):
            return
        least = max(_SURE_POLLING_SAMPLES, _SURE_POLLING_SHARE * tally.stacks.total())
        if openvpn_log.handshakes(log) == 1 and _control_channel_ticks(tally) >= least:
            memo, part = self._memo(node, build)
            memo.write(part, b"")

    def unplanned_rest(self) -> Disturbance | None:
        """Returns a disturbance if an end's trickle has paused for long enough to end the polling,
        so that the tunnel is no longer busy."""
        for node, last_control in self._last_control.items():
            # Many clients only load the server, so a rest of theirs changes no figure that counts.
            if node not in self._trickles or self._topology.is_one_of_many(node):
                continue
            if seconds := longest_rest_seconds(self._trickles[node].stdout, last_control):
                evidence = (
                    f"the {node.id}'s {self._scenario.tunnel_row.title} was held up, and sent "
                    f"nothing for up to {seconds} s. After such a rest the tunnel is no longer "
                    "busy."
                )
                return Disturbance(kind="freeze", at_seconds=0, seconds=seconds, evidence=evidence)
        return None

    def needs_rest(self, tally: Tally) -> bool:
        """Tells whether a tunnel that should be fresh is polling, by the share of its samples in
        OpenVPN's control channel."""
        if self._scenario.state == "busy":
            return False
        return _control_channel_ticks(tally) > _POLLING_SHARE * tally.stacks.total()

    def rest(self) -> None:
        if self._scenario.keying != "static":
            times = {node: node.machine.calendar_seconds() for node in self._topology.nodes}
            await_end(self._topology, times)
