"""The kinds of payload that the key `traffic` chooses from.

Each has a row here, and a `PayloadWorkload` in `lab/workloads/` that wants it. Lock-step traffic
crosses several tunnels in turns, so `lab/measuring/lockstep.py` sends it instead.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

TrafficName = Literal["tcp", "udp", "requests", "mix", "lockstep"]


@dataclass(frozen=True)
class TrafficRow:
    # The payload is TCP. The lab then waits for its rate to rise, and sets its congestion control.
    is_tcp: bool
    # A workload must honour `direction`, `streams`, `clients` and `client_mbps`. If it cannot, it
    # lists the key here with the reason, and any value but the default is refused.
    refuses: Mapping[str, str] = field(default_factory=dict)
    # The payload is datagrams of `packet_bytes`, which by default is this much less than the MTU.
    spare_bytes: int | None = None
    # Each burst of packets is awaited before the next is sent, and CPU time is measured.
    in_lockstep: bool = False
    default_direction: Literal["up", "down", "both"] = "up"


_ONE_FLOW = "Lock-step traffic is one client's bursts of datagrams, and nothing else may run."

TRAFFIC: dict[TrafficName, TrafficRow] = {
    "tcp": TrafficRow(is_tcp=True),
    "udp": TrafficRow(is_tcp=False, spare_bytes=100),
    "requests": TrafficRow(is_tcp=True, default_direction="down"),
    "mix": TrafficRow(
        is_tcp=True,
        refuses={"streams": "Each kind of user has its own connections."},
        default_direction="both",
    ),
    "lockstep": TrafficRow(
        is_tcp=False,
        refuses={
            **dict.fromkeys(("clients", "streams", "client_mbps"), _ONE_FLOW),
            **dict.fromkeys(("logins_per_second", "login_delay_ms", "storm"), _ONE_FLOW),
            "destination": "Lock-step turns would charge the host behind the server to the server.",
            "cores_per_end": "Lock-step turns run all threads of both ends on one core.",
        },
        spare_bytes=200,  # No cipher's packets are then fragmented.
        in_lockstep=True,
    ),
}
