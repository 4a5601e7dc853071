"""When OpenVPN stops polling its TLS session after a handshake.

It polls on every packet, at a tenth of its time, until its clock shows 2 s more than at the last
control packet (TLS_MULTI_HORIZON). That clock counts whole seconds. A data packet that waits
during a poll counts as one too, so under load it never ends (docs/method.md).
"""

import math
import time
from collections.abc import Mapping

from lab.machines.machine import Machine
from lab.programs import openvpn_log
from lab.topology.nodes import Node, Topology
from scenarios.scenario import Scenario

# OpenVPN looks at its session again 14 to 16 s after the handshake, and under load that can start
# the polling anew. Less the wait for the first polling to end, this is the time for traffic.
FRESH_SECONDS = 11

POLLING_SECONDS = 2
# The last acknowledgements of a handshake come after the last line that it logs.
_LAST_ACKS_SECONDS = 0.03
_SMALLEST_ZONE_OFFSET_SECONDS = 900
_CLOCK_LAG_SECONDS = 0.02  # OpenVPN reads a clock that moves only at the kernel's ticks


def may_poll(scenario: Scenario) -> bool:
    """Whether data passes through an OpenVPN that has a TLS session. Any other tunnel is the same
    whether it is fresh or busy."""
    in_userspace = scenario.tunnel_uses("openvpn") and scenario.dco == "off"
    return in_userspace and scenario.keying == "tls"


def can_spoil(scenario: Scenario) -> bool:
    """Whether it could begin in a tunnel that is meant to be fresh."""
    return may_poll(scenario) and scenario.state == "fresh"


def last_control_time(machine: Machine, log: str) -> float:
    """On the machine's calendar."""
    logged, now = openvpn_log.last_control_time(log), machine.calendar_seconds()
    # A wrapper may have given it another time zone.
    return logged if logged and 0 <= now - logged < _SMALLEST_ZONE_OFFSET_SECONDS else now


def await_end(topology: Topology, last_control: Mapping[Node, float]) -> None:
    """The times are on each node's calendar."""
    last_acks = _LAST_ACKS_SECONDS * topology.timeout_scale + 2 * topology.link.round_trip_seconds
    for machine in topology.machines:
        last = max(moment for node, moment in last_control.items() if node.machine is machine)
        end = math.floor(last + last_acks) + POLLING_SECONDS + _CLOCK_LAG_SECONDS
        # A board may set its calendar at any time, so the wait is bounded and on another clock.
        seconds = min(end - machine.calendar_seconds(), POLLING_SECONDS + last_acks + 1)
        until_ns = machine.now_ns() + seconds * 1e9
        while (left := (until_ns - machine.now_ns()) / 1e9) > 0:
            time.sleep(min(left, POLLING_SECONDS))
