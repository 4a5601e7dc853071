"""The format of `result.json`. Shares run from 0 to 1; what was not measured is null."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from scenarios.scenario import Role, Scenario
from tracing.profile import Profile

Status = Literal["ok", "failed", "unsupported"]
Bottleneck = Literal["client-cpu", "server-cpu", "link", "unknown"]
Positive = Annotated[float, Field(gt=0)]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Model(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Document(Model):
    """What every saved document starts with."""

    format: Literal[1] = 1
    started_at: AwareDatetime


class Estimate(Model):
    median: Positive
    low: float | None = Field(description="With `high`, a 95% interval; null under 3 trials")
    high: float | None
    trials: list[Positive] = Field(min_length=1)


class Observed(Model):
    """Read back from the logs of both running ends."""

    cipher: str
    data_path: Literal["userspace", "dco"]
    auth: str | None = None


class MachineFacts(Model):
    id: str = Field(description="A digest of the machine id and the host name")
    hostname: str
    board: str | None = None
    cpu_model: str
    cpu_flags: list[str]
    core_count: int
    threads_per_core: int | None = None
    governor: str | None = None
    kernel: str
    congestion_control: str | None = Field(
        default=None, description="TCP's default, which iperf3 takes"
    )
    system: str | None = None


class Guest(Model):
    accelerator: Literal["kvm", "tcg"] = Field(description="tcg is emulation")
    cpu_model: str = Field(description="What QEMU was given")
    hidden_flags: list[str] = []
    packages: dict[str, str] = Field(description="The versions in the guest's image")
    host: MachineFacts


class EndCounters(Model):
    """What one end's counters gained over a window."""

    seconds: Positive
    payload_bytes: int = Field(description="Received by iperf3 at this end")
    tun_bytes_in: int
    tun_bytes_out: int
    tun_packets: int = Field(description="Both ways, acknowledgements included")
    link_bytes_sent: int
    tun_drops: int = Field(description="Packets that OpenVPN was too slow to read")
    socket_drops: int = Field(description="Packets that overflowed OpenVPN's UDP socket")
    link_drops: int = Field(description="UDP packets that the link's queue refused")
    ip_fragments: int = Field(description="Made of outer packets")
    retransmits: int = Field(description="By iperf3's TCP")
    outer_retransmits: int = Field(description="By OpenVPN's TCP")
    openvpn_cpu_seconds: float
    openvpn_wait_seconds: float | None = Field(description="Ready to run, without a core")
    core_idle_seconds: float = Field(description="Of OpenVPN's core")
    steal_seconds: float = Field(description="Of OpenVPN's core, taken by a hypervisor")


class Health(Model):
    """A machine's sensors, just before a window and at its end. Null where it has none."""

    temperature_celsius: tuple[float, float] | None = None
    frequency_mhz: tuple[float, float] | None = None
    under_voltage: bool | None = None
    throttled: bool | None = Field(default=None, description="In this window, not earlier")
    watts: float | None = Field(default=None, description="Of the processor packages")


class Slice(Model):
    seconds: Positive
    mbps: float = Field(description="Payload per second of the machine's clock")
    series_mbps: list[float] = Field(description="The same, over equal steps of the window")
    round_trip_ms: float | None
    mss_bytes: int | None
    ends: dict[Role, EndCounters]
    instructions_per_byte: Positive | None = None
    health: dict[Role, Health] = {}

    @property
    def throttled(self) -> bool:
        return any(health.throttled for health in self.health.values())

    @model_validator(mode="after")
    def _has_both_ends(self) -> Self:
        if len(self.ends) < 2 or not self.series_mbps or self.mbps < 0:
            raise ValueError("a slice needs both ends' counters and its throughput")
        return self

    @property
    def speed(self) -> float:
        """More is better, under either clock."""
        return 1 / self.instructions_per_byte if self.instructions_per_byte else self.mbps


class Trial(Model):
    started_at: AwareDatetime
    observed: Observed
    slice: Slice
    iperf3_mbps: float | None = Field(description="The same window, from iperf3's own intervals")
    idle_round_trip_ms: float
    control_ns: Positive | None = Field(
        default=None, description="What a fixed piece of work took around it; nightly runs only"
    )


class End(Model):
    arch: str
    emulated: bool
    aes_hardware: bool = Field(description="Whether OpenVPN could use AES instructions")
    cpu_mask: Literal["cpu", "openssl"] | None = Field(description="From what AES was hidden")
    openvpn_core: int
    iperf3_core: int
    openvpn_version: str
    crypto_library: str
    iperf3_version: str
    machine: MachineFacts
    guest: Guest | None = None
    bare_link_mbps: float | None = Field(default=None, description="From here, with no tunnel")
    joules_per_gigabyte: float | None = Field(default=None, description="For the whole processor")
    load: EndCounters | None = Field(default=None, description="Summed over the trials")
    profile: Profile | None = None
    no_profile: str | None = Field(default=None, description="Why the profile is null")


class RoundTrip(Model):
    idle: float
    loaded: float | None


class Result(Document):
    ovpnlab_version: str
    status: Status
    error: str | None
    scenario: Scenario
    observed: Observed | None = None
    throughput_mbps: Estimate | None = Field(
        default=None, description="Null under the instruction clock"
    )
    instructions_per_byte: Estimate | None = Field(
        default=None, description="Null under the real clock"
    )
    bottleneck: Bottleneck = "unknown"
    bottleneck_evidence: str | None = None
    free_cipher_gain: float | None = Field(
        default=None,
        description="The most that throughput could be multiplied by if crypto cost nothing",
    )
    round_trip_ms: RoundTrip | None = None
    ends: dict[Role, End | None] = {"client": None, "server": None}
    trials: list[Trial] = []
    warnings: list[str] = []

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        measured = self.figure and self.trials and len(self.known_ends) == 2
        if not measured and (self.status == "ok" or self.figure or self.trials):
            raise ValueError("it lacks its figure, its trials or an end")
        return self

    @property
    def figure(self) -> Estimate | None:
        """The headline figure, under either clock."""
        return self.throughput_mbps or self.instructions_per_byte

    @property
    def speeds(self) -> list[float]:
        """Each trial's; more is better, under either clock."""
        trials = self.figure.trials if self.figure else []
        return trials if self.throughput_mbps else [1 / cost for cost in trials]

    @property
    def machine_ids(self) -> tuple[str, ...]:
        """A guest counts as the machine that it ran on."""
        return tuple((e.guest.host if e.guest else e.machine).id for e in self.known_ends.values())

    @property
    def known_ends(self) -> dict[Role, End]:
        return {role: end for role, end in self.ends.items() if end}

    @property
    def profiles(self) -> dict[str, Profile]:
        return {role: end.profile for role, end in self.known_ends.items() if end.profile}

    @property
    def ip_fragments(self) -> int:
        return sum(end.load.ip_fragments for end in self.known_ends.values() if end.load)

    @property
    def emulated_wall_clock(self) -> bool:
        """An emulated CPU on a wall clock ranks ciphers wrongly; nothing may be drawn from it."""
        return self.scenario.clock == "real" and any(e.emulated for e in self.known_ends.values())

    def bytes_per_packet(self, role: Role) -> float | None:
        """Payload, with acknowledgements counted as packets."""
        loads = {name: end.load for name, end in self.known_ends.items() if end.load}
        if role not in loads or not loads[role].tun_packets:
            return None
        return sum(load.payload_bytes for load in loads.values()) / loads[role].tun_packets
