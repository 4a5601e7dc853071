"""Sends requests, datagrams from many clients, and mixed users' traffic, with `lab/users/`.

Each user has one process at its client, and one where the traffic ends: on the server, or on the
host behind it. `lab/users/main.c` describes what they are told and what they print.
"""

import math
import re
import signal
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from analysis.formats.result import Slice, Trial
from analysis.formats.users import RequestTimes
from analysis.judgements.result.crowd import mbps_by_client
from analysis.judgements.users import UserCounts, record_of
from lab.errors import MeasurementFailed
from lab.machines.channel import wait_until
from lab.machines.counters import Snapshot
from lab.machines.machine import Machine, Process
from lab.topology.nodes import Node
from lab.workloads.payload import PayloadWorkload
from lab.workloads.workload import Poll, RunningFlow, Spans, Testbed
from scenarios.scenario import ROLES, Role, Scenario, peer_of
from scenarios.user_kinds import UserKind
from scenarios.users import users_of

_FIRST_PORT = 20_000
_GRACE_SECONDS = 0.2  # A datagram that arrives later than this after a window is lost.
_REPORT_SECONDS = 10
_BUCKET_FACTOR, _LAST_BUCKET = 1.02, 1023


@dataclass(frozen=True, kw_only=True)
class _UserFlow(RunningFlow):
    """Its receiver counts the payload itself, since it may have many connections in a window."""

    is_tcp: ClassVar[bool] = False

    counter_file: str

    def counter_names(self) -> list[str]:
        return [f"number:{self.counter_file}"]

    def payload_bytes(self, snapshot: Snapshot) -> int:
        return int(snapshot.files[self.counter_file])


@dataclass
class _User:
    kind: UserKind
    nodes: dict[Role, Node]
    processes: dict[Role, Process] = field(default_factory=dict)
    counter_files: dict[Role, str] = field(default_factory=dict)
    counts: UserCounts = field(default_factory=UserCounts)


def parse_window(text: str, number: int) -> UserCounts | None:
    """Returns what one side counted of a window, or None if it has not said so yet."""
    if not (found := re.search(rf"(?m)^window {number} (\d{{1,15}}) \d+((?: \d+:\d+)*)\n", text)):
        return None
    times = Counter[float]()
    for bucket, count in re.findall(r"(\d{1,4}):(\d{1,15})", found[2]):
        times[float(f"{_BUCKET_FACTOR ** min(int(bucket), _LAST_BUCKET) / 1000:.3g}")] += int(count)
    return UserCounts(int(found[1]), times)


class UsersWorkload(PayloadWorkload):
    program = "the traffic generator"

    def __init__(self, testbed: Testbed, lifetime_seconds: float) -> None:
        super().__init__(testbed, lifetime_seconds)
        topology = testbed.topology
        self._users = [
            _User(kind, {"client": client, "server": topology.server_of(client)})
            for kind, client in zip(users_of(testbed.scenario), topology.clients, strict=True)
        ]
        self._window_files = {
            machine: self.enter_context(machine.scratch_file("window"))
            for machine in topology.machines
        }
        self._windows, self._seconds = 0, 0.0
        self._dropouts: Collection[Node] = ()

    @staticmethod
    def is_wanted(scenario: Scenario) -> bool:
        return bool(users_of(scenario))

    def _start_side(self, user: _User, role: Role) -> None:
        testbed, kind, machine = self._testbed, user.kind, user.nodes[role].machine
        client, server = user.nodes["client"], user.nodes["server"]
        endpoint, topology = testbed.endpoint(server), testbed.topology
        port = endpoint.port or _FIRST_PORT + topology.index_in_role[client]
        user.counter_files[role] = self.enter_context(machine.scratch_file("received", bytes(8)))
        grace = (
            _GRACE_SECONDS * topology.timeout_scale**0.5 + topology.link.loaded_round_trip_seconds
        )
        datagrams = kind.up if role == "client" else kind.down
        command = [
            *(machine.tool("users"), "client" if role == "client" else "host"),
            *(user.counter_files[role], self._window_files[machine], endpoint.address, port),
            math.ceil(self._lifetime_seconds),
            int(client.machine.boot_id == server.machine.boot_id),
            round(grace * 1e9),
            *(datagrams.per_second, datagrams.payload_bytes),
            *(kind.exchanges_per_second, kind.at_once, *kind.exchange_bytes),
            round(kind.stream_mbps * 1e6 / 8),
        ]
        part: Literal["sender", "receiver"] = "sender" if role == "client" else "receiver"
        user.processes[role] = self.spawn(part, client, server, [*map(str, command)])

    def start(self, poll: Poll) -> None:
        """Starts the hosts' sides and then the clients', which each greet their host through the
        tunnel. Then it lets all send."""
        for role in reversed(ROLES):
            for user in self._users:
                self._start_side(user, role)
            sides = [user.processes[role] for user in self._users]
            poll(
                lambda sides=sides: all("ready" in each.stdout for each in sides),  # type: ignore[misc]
                "The traffic generator's greeting did not cross the tunnel",
            )
        scenario = self._testbed.scenario
        for user in self._users:
            for role in scenario.senders():
                peer, kind = peer_of(role), user.kind
                rate = (kind.up if role == "client" else kind.down).per_second
                is_steady = kind.at_once and (role == "server" or not kind.stream_mbps)
                flow = _UserFlow(
                    *(self.program, user.nodes[role], user.nodes[peer]),
                    *(user.processes[role].pid, user.processes[peer].pid),
                    gap_seconds=min(1 / rate, 1) if rate else 0,
                    may_be_silent=not (is_steady or rate >= 1),
                    counter_file=user.counter_files[peer],
                )
                self.flows.append(flow)
        self.resume()
        self._allows_dropouts = self._has_many_clients

    def _signal(self, number: int) -> None:
        for process in self._processes.values():
            if not process.ended:
                process.signal(number)

    def pause(self) -> None:
        self._signal(signal.SIGUSR1)

    def resume(self) -> None:
        self._signal(signal.SIGUSR2)

    def received_bytes(self, flow: RunningFlow) -> int:
        assert isinstance(flow, _UserFlow)
        return int.from_bytes(flow.sink.machine.get(flow.counter_file) or b"", "little")

    def open_window(self, starts_ns: Mapping[Machine, int], seconds: float) -> None:
        self._windows, self._seconds = self._windows + 1, self._seconds + seconds
        for machine, file in self._window_files.items():
            start_ns = starts_ns[machine]
            machine.put(file, b"%d %d %d" % (self._windows, start_ns, start_ns + seconds * 1e9))

    def close_window(self, window_slice: Slice) -> None:
        """Waits for each side's counts, which it prints soon after the pause."""
        topology = self._testbed.topology
        seconds = _REPORT_SECONDS * topology.timeout_scale + topology.link.loaded_round_trip_seconds
        for user, process in ((u, each) for u in self._users for each in u.processes.values()):

            def counts(process: Process = process) -> UserCounts | None:
                return parse_window(process.stdout, self._windows)

            if not wait_until(lambda process=process: process.ended or counts(), seconds):  # type: ignore[misc]
                raise MeasurementFailed("The traffic generator hangs: it gave no counts.")
            if found := counts():
                user.counts.sent += found.sent
                user.counts.times_ms += found.times_ms

    def finish(self, windows: list[tuple[Slice, Spans]], dropouts: Collection[Node]) -> None:
        self._dropouts = dropouts

    def add_to_trial(self, trial: Trial) -> None:
        """A user whose client dropped out was not served."""
        rates, asking = mbps_by_client(trial.slice.flows), UserCounts()
        for user in self._users:
            client, kind = user.nodes["client"], user.kind
            record = record_of(client.id, kind, user.counts, rates[client.id], self._seconds)
            record.unmet = "loss" if client in self._dropouts else record.unmet
            trial.users.append(record)
            if kind.exchanges_per_second or (kind.at_once and not kind.stream_mbps):
                asking.sent += user.counts.sent
                asking.times_ms += user.counts.times_ms
        if asking.sent:
            times = sorted(asking.times_ms.items())
            trial.requests = RequestTimes(
                seconds=self._seconds, attempted=asking.sent, times_ms=times
            )


WORKLOAD = UsersWorkload
