"""Defines the format of `result.json`.

Shares run from 0 to 1, and whatever was not measured is null.

An end's `load` is its counters, summed over the trials. The `figure` of a result is its throughput,
its CPU time per packet or its instructions per byte, as its meter decides.
"""

import math
import statistics
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from analysis.formats.base import Document, Model, Moment, Status, StoredScenario
from analysis.formats.causes import Cause
from analysis.formats.crowd import Crowd, CrowdRecord, Logins, LoginTimes, Storm
from analysis.formats.line import Call, Congestion, EndSockets, LimitReason, LineRecord
from analysis.formats.metered import Metered
from analysis.formats.source_build import SourceBuild
from analysis.formats.timeline import BudgetChange, TimeStep
from analysis.formats.turns import SystemCalls, Turns
from analysis.formats.users import KindOfUser, Requests, RequestTimes, UserRecord
from scenarios.meters import CPU_TIME, INSTRUCTIONS, THROUGHPUT, MeterRow
from scenarios.scenario import Role
from tracing.numbers import Amount, Count, Positive, Real, Whole
from tracing.profile import Profile

Bottleneck = Literal["client-cpu", "server-cpu", "link", "lab", "unknown"]
Direction = Literal["up", "down"]
DataPath = Literal["userspace", "dco", "kernel", "none"]


class Estimate(Model):
    """The median of some trials' figures, with its confidence interval."""

    median: Positive
    low: Amount | None = Field(description="With `high`, a 95% interval; null under 3 trials")
    high: Amount | None
    trials: list[Positive] = Field(min_length=1)

    @model_validator(mode="after")
    def _agrees_with_its_trials(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("its interval has only one end")
        if not math.isclose(self.median, statistics.median(self.trials)):
            raise ValueError("its median is not that of its trials")
        if (
            self.low is not None
            and self.high is not None
            and not self.low <= self.median <= self.high
        ):
            raise ValueError("its median lies outside its interval")
        return self


class Observed(Model):
    """The settings that the tunnel really used, as read back from both running ends."""

    cipher: str
    data_path: DataPath
    auth: str | None = None
    packet_format: Literal["classic", "epoch"] | None = Field(
        default=None, description="Of OpenVPN's data channel; `epoch` is 4 bytes longer"
    )
    key_exchange: str | None = Field(default=None, description="The TLS group, if the log names it")


class MachineFacts(Model):
    id: str = Field(description="A digest of the machine id and the host name")
    hostname: str
    board: str | None = None
    cpu_model: str = Field(description="Of the cores that measured")
    cpu_flags: list[str]
    core_count: int
    threads_per_core: int | None = None
    governor: str | None = None
    kernel: str
    congestion_control: str | None = Field(
        default=None, description="TCP's default, which iperf3 takes"
    )
    system: str | None = None
    buffer_limits: dict[str, Count] = Field(
        default={}, description="The sysctls that cap a socket's buffers, in bytes"
    )


class Guest(Model):
    accelerator: Literal["kvm", "tcg"] = Field(description="tcg is emulation")
    cpu_model: str = Field(description="What QEMU was given")
    hidden_flags: list[str] = []
    host_cores: list[Count] = Field(default=[], description="Those that QEMU was given")
    packages: dict[str, str] = Field(description="The versions in the guest's image")
    host: MachineFacts


class EndCounters(Model):
    """How much one end's counters rose during a window.

    The fields that are named after OpenVPN and the tun device apply to any tunnel and its device.
    """

    seconds: Positive
    payload_bytes: Whole = Field(description="Received by iperf3 at this end")
    tun_bytes_in: Whole
    tun_bytes_out: Whole
    tun_packets: Count = Field(description="Both ways, acknowledgements included")
    tun_packets_in: Count | None = Field(default=None, description="Those that left the tunnel")
    link_bytes_sent: Whole
    link_bytes_received: Whole | None = None
    link_packets_received: Whole | None = None
    tun_drops: Whole = Field(description="Packets that OpenVPN was too slow to read")
    socket_drops: Whole = Field(description="Packets that overflowed OpenVPN's UDP socket")
    link_drops: Whole = Field(description="UDP packets that the link's queue refused")
    ip_fragments: Whole = Field(description="Made of outer packets")
    retransmits: Whole = Field(description="By iperf3's TCP")
    outer_retransmits: Whole = Field(description="By OpenVPN's TCP")
    openvpn_cpu_seconds: Amount | None = Field(
        description="Of all threads of the tunnel's processes; null if it has none"
    )
    openvpn_wait_seconds: Real | None = Field(description="Ready to run, without a core")
    core_idle_seconds: Real = Field(description="Of the tunnel's first core")
    steal_seconds: Real = Field(description="Of the tunnel's first core, taken by a hypervisor")
    core_busy_seconds: dict[int, Amount] = Field(
        default={}, description="Of each core that the tunnel may use, or that its link keeps busy"
    )
    tunnel_cpu_seconds: Amount | None = Field(
        default=None, description="With the kernel's workers; null unless all of it was sampled"
    )
    relay_cpu_seconds: Amount | None = Field(default=None, description="If it runs at this end")


class Health(Model):
    """A machine's sensor readings, just before a window and at its end.

    A field is null if the machine has no such sensor.
    """

    temperature_celsius: tuple[float, float] | None = None
    frequency_mhz: tuple[float, float] | None = None
    under_voltage: bool | None = None
    throttled: bool | None = Field(default=None, description="In this window, not earlier")
    watts: Amount | None = Field(default=None, description="Of the processor packages")


class Flow(Model):
    """The throughput of all streams in one direction between one client and its server."""

    client: str
    server: str = "server"
    direction: Direction
    mbps: Amount
    iperf3_mbps: Amount | None = Field(
        default=None, description="The same bytes, by iperf3's own count and clock"
    )


class Disturbance(Model):
    """An event during a window that affected the window's figure."""

    kind: Literal["freeze", "other-tasks", "hypervisor", "throttled", "stall", "silent-streams"]
    at_seconds: Amount = Field(description="From the start of the window")
    seconds: Amount
    evidence: str

    @property
    def is_from_outside(self) -> bool:
        """Tells whether something outside the tunnel caused the event.

        The tunnel itself causes stalls and silent streams, and its real users get them too.
        """
        return self.kind not in ("stall", "silent-streams")


class Slice(Model, Metered):
    """The figures and counters from a window of traffic."""

    seconds: Positive
    mbps: Amount = Field(description="Payload per second of the machine's clock")
    series_mbps: list[Real] = Field(description="The same, over equal steps of the window")
    round_trip_ms: Amount | None
    mss_bytes: Count | None
    ends: dict[Role, EndCounters]
    instructions_per_byte: Positive | None = None
    turns: Turns | None = Field(default=None, description="Null unless the traffic is lock-step")
    health: dict[Role, Health] = {}
    flows: list[Flow] = []
    disturbances: list[Disturbance] = []
    sockets: dict[Role, EndSockets] = {}

    @property
    def throttled(self) -> bool:
        return any(health.throttled for health in self.health.values())

    @property
    def interference(self) -> list[Disturbance]:
        """Returns everything that slowed the tunnel from outside, including CPU throttling."""
        found = [each for each in self.disturbances if each.is_from_outside]
        for role in (role for role, health in self.health.items() if health.throttled):
            evidence = (
                f"heat or low voltage throttled the {role}'s CPU. Check the cooling and the power "
                "supply."
            )
            found.append(
                Disturbance(kind="throttled", at_seconds=0, seconds=self.seconds, evidence=evidence)
            )
        return found

    @property
    def is_disturbed(self) -> bool:
        return bool(self.interference)

    @model_validator(mode="after")
    def _has_both_ends(self) -> Self:
        if len(self.ends) < 2 or not self.series_mbps:
            raise ValueError("a slice needs both ends' counters and its throughput")
        return self

    @property
    def meter(self) -> MeterRow:
        return (
            INSTRUCTIONS if self.instructions_per_byte else CPU_TIME if self.turns else THROUGHPUT
        )

    @property
    def figure(self) -> float:
        """Returns the slice's throughput or cost, in `unit`."""
        return self.instructions_per_byte or (self.turns.ns_per_packet if self.turns else self.mbps)

    @property
    def packets_per_second(self) -> float:
        """Returns the rate of the packets that came out of the tunnel, in both directions."""
        ends = self.ends.values()
        if any(end.tun_packets_in is None for end in ends):  # The first release lacks that count.
            return min(end.tun_packets / end.seconds for end in ends)
        return sum((end.tun_packets_in or 0) / end.seconds for end in ends)

    @property
    def speed(self) -> float:
        """Returns the figure in a form in which more is better, whichever meter ran."""
        return self.speed_of(self.figure)


class Windows(Model):
    """The timing of a trial's warm-up and measurement windows."""

    warm_up_seconds: Amount = Field(description="Of traffic before the first window")
    seconds: Positive = Field(description="The length of each window")
    count: Count
    interleaved: bool = Field(description="Whether it took turns with other arms")


class Trial(Model):
    """One measurement on one new tunnel."""

    started_at: Moment
    observed: Observed
    slice: Slice
    iperf3_mbps: Amount | None = Field(description="The same window, from iperf3's own intervals")
    idle_round_trip_ms: Amount | None = Field(description="Null in lock-step")
    windows: Windows | None = None
    control_ns: Positive | None = Field(
        default=None, description="What a fixed piece of work took around it; nightly runs only"
    )
    line: LineRecord | None = None
    call: Call | None = None
    crowd: CrowdRecord | None = None
    logins: LoginTimes | None = None
    storm: Storm | None = None
    users: list[UserRecord] = Field(default=[], description="Where the lab's own generator sent")
    requests: RequestTimes | None = None
    syscalls: dict[Role, SystemCalls] = Field(default={}, description="In the first trials only")
    timeline: list[TimeStep] = []
    changes: list[BudgetChange] = []


class BuildFile(Model):
    """A file that the running process had mapped."""

    path: str
    sha256: str
    build_id: str | None

    def __str__(self) -> str:
        return f"sha256 {self.sha256[:12]}" + (
            f", build id {self.build_id[:12]}" if self.build_id else ""
        )


class CoreChoice(Model):
    """What the machine reports about the tunnel's first core, and why the lab chose it."""

    kind: Count = Field(description="0 for the machine's fastest kind of core, 1 for the next")
    numa_node: Count
    threads: list[Count] = Field(description="All those of its physical core")
    interrupt_cores: list[Count] = Field(description="All that take a network card's interrupts")
    quota_cores: Positive | None = Field(description="The CPU time that the lab's cgroup may take")
    reasons: list[str]


class End(Model):
    """The machine, software, cores and load of the client or of the server."""

    arch: str
    emulated: bool
    aes_hardware: bool = Field(description="Whether OpenVPN could use AES instructions")
    cpu_mask: Literal["cpu", "openssl"] | None = Field(description="From what AES was hidden")
    openvpn_core: Count = Field(description="The first of `tunnel_cores`")
    iperf3_core: Count
    relay_core: Count | None = Field(default=None, description="If it runs at this end")
    tunnel_cores: list[Count] = Field(default=[], description="All that the tunnel was allowed")
    processes: Count = Field(default=1, description="The clients or servers that it sums")
    machines: Count = Field(default=1, description="That they run on; the facts are the first's")
    core_choice: CoreChoice | None = None
    not_steered: str | None = Field(
        default=None,
        description="Why its packets were received on its peer's cores, although steering is on",
    )
    software: str = Field(default="", description="The tunnel's program and its version")
    openvpn_version: str | None = Field(description="Null for another tunnel")
    crypto_library: str | None = Field(description="Null where the tunnel has its own crypto")
    build: BuildFile | None = Field(default=None, description="Of OpenVPN, also behind a wrapper")
    source: SourceBuild | None = Field(default=None, description="If the lab built that OpenVPN")
    crypto_build: BuildFile | None = Field(default=None, description="Null if it is linked in")
    iperf3_version: str
    renegotiates_every_mb: Count | None = Field(
        default=None, description="A limit that OpenVPN set itself, for a weak cipher or none"
    )
    replay_window_passed_by: Count | None = Field(
        default=None, description="How far behind a packet came, if its log tells of one too old"
    )
    machine: MachineFacts
    guest: Guest | None = None
    bare_link_mbps: Amount | None = Field(default=None, description="From here, with no tunnel")
    joules_per_gigabyte: Amount | None = Field(default=None, description="For the whole processor")
    load: EndCounters | None = Field(default=None, description="Summed over the trials")
    cost_ns_per_packet: Estimate | None = Field(
        default=None, description="Its own CPU time, where the result has that figure"
    )
    syscalls_per_packet: dict[str, Amount] | None = Field(
        default=None, description="By name, the commonest first; null if they were not counted"
    )
    causes: list[Cause] = Field(default=[], description="What slows it, the most harmful first")
    profile: Profile | None = None
    no_profile: str | None = Field(default=None, description="Why the profile is null")

    def model_post_init(self, _context: Any) -> None:
        """Fills in the fields that the first release lacked. It ran only OpenVPN, on one core."""
        self.tunnel_cores = self.tunnel_cores or [self.openvpn_core]
        self.software = self.software or f"OpenVPN {self.openvpn_version}"


def times_an_emulated_cpu(meter: MeterRow, ends: Iterable[End]) -> bool:
    return not meter.counts_instructions and any(end.emulated for end in ends)


class RoundTrip(Model):
    idle: Amount
    loaded: Amount | None


class Result(Document, Metered):
    """The result of one scenario, summarised over its trials."""

    ovpnlab_version: str
    status: Status
    error: str | None
    scenario: StoredScenario
    asked_duration: Positive | None = Field(
        default=None, description="If the link needed longer windows than these"
    )
    incomplete: bool = Field(
        default=False, description="Rebuilt from the trials of a run that did not end"
    )
    lock_wait_seconds: Amount = Field(default=0, description="For another run to end")
    observed: Observed | None = None
    throughput_mbps: Estimate | None = Field(
        default=None, description="Null under the instruction clock, and in lock-step"
    )
    packets_per_second: Estimate | None = Field(
        default=None, description="Beside a throughput: both ways, acknowledgements included"
    )
    cost_ns_per_packet: Estimate | None = Field(
        default=None, description="Both ends' CPU time; only in lock-step, under the real clock"
    )
    instructions_per_byte: Estimate | None = Field(
        default=None, description="Null under the real clock"
    )
    flows: list[Flow] = Field(
        default=[], description="Those of the median trial, so that they add up to the median"
    )
    fairness: Amount | None = Field(
        default=None, description="Jain's index of those flows, by client; null for one client"
    )
    crowd: Crowd | None = Field(default=None, description="Null for one client")
    users: list[KindOfUser] = Field(default=[], description="By kind; each trial has every user")
    requests: Requests | None = None
    logins: Logins | None = Field(default=None, description="Over all trials")
    storm: Storm | None = Field(default=None, description="Of the median trial")
    bottleneck: Bottleneck = "unknown"
    bottleneck_evidence: str | None = None
    cause: LimitReason | None = Field(default=None, description="What limits it, where no CPU does")
    line: LineRecord | None = Field(default=None, description="Null for a link that only carries")
    congestion: Congestion | None = None
    call: Call | None = Field(default=None, description="Over all trials")
    free_cipher_gain: Positive | None = Field(
        default=None,
        description="The most that throughput could be multiplied by if crypto cost nothing",
    )
    round_trip_ms: RoundTrip | None = None
    ends: dict[Role, End | None] = {"client": None, "server": None}
    trials: list[Trial] = []
    state_note: str | None = Field(
        default=None, description="How the other `state` would differ, where it does"
    )

    @model_validator(mode="after")
    def _is_complete_and_consistent(self) -> Self:
        measured = self.figure and self.trials and len(self.known_ends) == 2
        if not measured and (self.status == "ok" or self.figure or self.trials):
            raise ValueError("it lacks its figure, its trials or an end")
        if self.figure and self.is_throughput != bool(self.throughput_mbps):
            raise ValueError("its figure is not of its clock")
        if any(bool(trial.slice.turns) != self.scenario.in_lockstep for trial in self.trials):
            raise ValueError("its trials are not of its traffic")
        own = [trial.slice.speed for trial in self.trials]
        if len(own) != len(self.speeds) or not all(map(math.isclose, own, self.speeds)):
            raise ValueError("its figure is not of its trials")
        if self.observed and self.observed.cipher != self.scenario.cipher:
            raise ValueError("the cipher that ran is not its scenario's")
        if self.known_ends and len(self.known_ends) != 2:
            raise ValueError("it lacks an end")
        return self

    @property
    def meter(self) -> MeterRow:
        return self.scenario.meter

    @property
    def figure(self) -> Estimate | None:
        """Returns the main figure, which is the throughput or a cost."""
        return self.throughput_mbps or self.cost_ns_per_packet or self.instructions_per_byte

    @property
    def is_lower_bound(self) -> bool:
        """Tells whether something other than the tunnel and its link limited the throughput."""
        return bool(self.doubt_about("throughput"))

    @property
    def speeds(self) -> list[float]:
        """Returns each trial's figure in a form in which more is better, whichever meter ran."""
        return [self.speed_of(each) for each in self.figure.trials] if self.figure else []

    @property
    def machine_ids(self) -> tuple[str, ...]:
        """Returns the id of each end's machine. For a guest, that is the id of its host."""
        return tuple((e.guest.host if e.guest else e.machine).id for e in self.known_ends.values())

    @property
    def known_ends(self) -> dict[Role, End]:
        return {role: end for role, end in self.ends.items() if end}

    @property
    def profiles(self) -> dict[str, Profile]:
        return {role: end.profile for role, end in self.known_ends.items() if end.profile}

    @property
    def mbps_by_direction(self) -> dict[Direction, float]:
        rates: dict[Direction, float] = {}
        for flow in self.flows:
            rates[flow.direction] = rates.get(flow.direction, 0) + flow.mbps
        return rates

    @property
    def ip_fragments(self) -> int:
        return sum(end.load.ip_fragments for end in self.known_ends.values() if end.load)

    @property
    def timed_an_emulated_cpu(self) -> bool:
        """Tells whether an emulated CPU was timed by the wall clock.

        Such figures rank ciphers wrongly, so no conclusion may be drawn from them.
        """
        return times_an_emulated_cpu(self.meter, self.known_ends.values())

    @property
    def interleaved(self) -> bool:
        return any(trial.windows and trial.windows.interleaved for trial in self.trials)

    def bytes_per_packet(self, role: Role) -> float | None:
        """Returns the mean payload of an end's packets, counting acknowledgements as packets."""
        loads = {name: end.load for name, end in self.known_ends.items() if end.load}
        if role not in loads or not loads[role].tun_packets:
            return None
        return sum(load.payload_bytes for load in loads.values()) / loads[role].tun_packets
