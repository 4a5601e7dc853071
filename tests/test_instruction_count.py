"""The instruction clock's arithmetic, on a simulated core whose true costs are known."""

from collections import Counter
from dataclasses import dataclass

import pytest

from analysis.formats.result import EndCounters, Slice
from lab.measuring.meters import ns_per_byte
from scenarios.scenario import ROLES
from tracing.stacks import Stacks, other_task_root
from tracing.tally import Counts, Tally

PERIOD_NS = 1_000_000
PAYLOAD_BYTES, DEVICE_BYTES = 1_000_000, 1_060_000


@dataclass(frozen=True)
class Core:
    """The milliseconds that each kind of work takes while PAYLOAD_BYTES cross the tunnel."""

    client: int = 300
    server: int = 200
    client_softirq: int = 0  # This runs for the client while another task is on the core.
    server_softirq: int = 0
    client_for_server: int = 0  # The client's process does this much of the server's receiving.
    iperf3: int = 100
    idle: int = 0
    sampler: int = 0  # Only the traced window has this.
    client_sent_ahead: float = 1  # Above 1, the client's packets pile up in a queue.

    def true_ns_per_byte(self):
        client = (self.client + self.client_softirq) / self.client_sent_ahead
        server = self.server + self.server_softirq + self.client_for_server
        return {"client": client * 1e6 / PAYLOAD_BYTES, "server": server * 1e6 / PAYLOAD_BYTES}

    def untraced(self):
        softirqs = self.client_softirq + self.server_softirq
        in_process = {"client": self.client + self.client_for_server, "server": self.server}
        seconds = (sum(in_process.values()) + softirqs + self.iperf3 + self.idle) / 1000
        ends = {
            role: EndCounters.model_construct(
                seconds=seconds,
                core_idle_seconds=self.idle / 1000,
                openvpn_cpu_seconds=in_process[role] / 1000,
                payload_bytes=PAYLOAD_BYTES if role == "server" else 0,
                tun_bytes_in=DEVICE_BYTES if role == "server" else 0,
                tun_bytes_out=DEVICE_BYTES * self.client_sent_ahead if role == "client" else 0,
            )
            for role in ROLES
        }
        return Slice.model_construct(ends=ends)

    def tallies(self, length=1):
        own = {"client": self.client, "server": self.server}
        borrowed = {
            "client": self.client_softirq,
            "server": self.server_softirq + self.client_for_server,
        }
        found = {}
        for role, peer in (ROLES, ROLES[::-1]):
            others = Counter(
                iperf3=(self.iperf3 + self.sampler) * length,
                idle=self.idle * length,
                peer=(own[peer] + borrowed[peer]) * length,
            )
            counts = Counts(
                period_ns=PERIOD_NS,
                window_ns=1,
                bystanders={0: others},
                sampler_cpu_ns=self.sampler * length * PERIOD_NS,
                handed_to_peer=self.client_for_server * length if role == "client" else 0,
            )
            stacks = {
                (0, ("openvpn", "main")): own[role] * length,
                (0, (other_task_root("iperf3"), "net_rx_action")): borrowed[role] * length,
            }
            found[role] = Tally(counts, Stacks(stacks))
        return found


CORES = {
    "only the processes work": Core(),
    "the core is often idle": Core(client_softirq=40, server_softirq=90, idle=700),
    "softirqs run in other tasks": Core(client_softirq=40, server_softirq=90),
    "the sampler takes time": Core(client_softirq=40, server_softirq=90, sampler=80),
    "the client receives for the server": Core(server_softirq=30, client_for_server=60),
    "a queue fills": Core(client_sent_ahead=1.2),
}


@pytest.mark.parametrize("case", CORES)
@pytest.mark.parametrize("length", [1, 3], ids=["equal windows", "a longer traced window"])
def test_each_end_is_charged_its_true_cost(case, length):
    core = CORES[case]
    found = ns_per_byte(core.untraced(), core.tallies(length))
    assert found == pytest.approx(core.true_ns_per_byte())
