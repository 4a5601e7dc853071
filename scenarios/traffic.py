"""The kinds of payload that the key `traffic` chooses from.

Each has a row here, and a `PayloadWorkload` in `lab/workloads/` that wants it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

TrafficName = Literal["tcp", "udp"]


@dataclass(frozen=True)
class TrafficRow:
    # The payload is TCP. The lab then waits for its rate to rise, and sets its congestion control.
    is_tcp: bool
    # A workload must honour `direction`, `streams`, `clients` and `client_mbps`. If it cannot, it
    # lists the key here with the reason, and any value but the default is refused.
    refuses: Mapping[str, str] = field(default_factory=dict)


TRAFFIC: dict[TrafficName, TrafficRow] = {
    "tcp": TrafficRow(is_tcp=True),
    "udp": TrafficRow(
        is_tcp=False, refuses={"clients": "The lab cannot tell several clients' datagrams apart."}
    ),
}
