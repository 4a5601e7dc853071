"""A scenario: every key that says what to measure.

A field here is a key in TOML, a flag and a Make variable at once. This module stays free of
heavy imports, because the command line's help is built from it. Make a Scenario from a user's
values with `scenarios.parse.parse_scenario`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from annotated_types import Interval

from scenarios.clocks import CLOCKS, ClockChoice, ClockRow
from scenarios.lines import LINES, LineName
from scenarios.runners import RUNNERS, RunnerName, RunnerRow
from scenarios.tunnels import TUNNELS, TunnelName, TunnelRow

Role = Literal["client", "server"]
ROLES: tuple[Role, Role] = ("client", "server")

MOST_REPEATS = 1000
MOST_CLIENTS = 1000

_SMALLEST_MTU = 576
_DCO_ROOM_BYTES = {4: 60, 6: 80}  # for IP, UDP and OpenVPN's headers, by IP version

Arch = Literal["x86_64", "aarch64", "armv7"]
Switch = Literal["on", "off"]
Certificate = Literal["p256", "rsa2048", "rsa4096", "ed25519"]
Rate = Annotated[float, Interval(ge=1, le=100_000)]


def _key(default: Any, group: str, meaning: str) -> Any:
    return field(default=default, metadata={"group": group, "description": meaning})


def _for_end(key: str, role: Role, default: Any = None) -> Any:
    return _key(default, "One end", f"As --{key.replace('_', '-')}, for the {role} alone")


@dataclass(frozen=True)
class EndKeys:
    """The keys as they apply to one end."""

    role: Role
    cpu: str
    arch: Arch | None
    openvpn: str
    directives: tuple[str, ...]
    host: str | None


@dataclass(frozen=True)
class Scenario:
    tunnel: TunnelName = _key("openvpn", "Tunnel", "What to measure; none is the bare link")
    cipher: str = _key("AES-256-GCM", "Tunnel", "Any cipher that OpenVPN offers, or none")
    auth: str | None = _key(
        None, "Tunnel", "HMAC digest: SHA256 for CBC ciphers, none for no cipher; unused with AEAD"
    )
    mode: Literal["p2p", "server"] = _key("p2p", "Tunnel", "Point to point, or server and client")
    proto: Literal["udp", "tcp"] = _key("udp", "Tunnel", "What the tunnel runs over")
    keying: Literal["tls", "static"] = _key("tls", "Tunnel", "TLS, or a static key")
    ip: Literal[4, 6] = _key(4, "Tunnel", "IP version of the outer transport")
    dco: Switch = _key("off", "Tunnel", "Data channel offload to the kernel")
    tun_mtu: Annotated[int, Interval(ge=576, le=65000)] = _key(
        1500, "Tunnel", "The tunnel's MTU; with DCO over UDP, 1440 or what else fits the link"
    )
    state: Literal["busy", "fresh"] = _key(
        "busy", "Tunnel", "As after minutes of traffic, or just started"
    )
    rekey_without_cipher: Switch = _key(
        "off", "Tunnel", "With cipher=none, let OpenVPN renegotiate its keys every 64 MB"
    )
    openvpn: str = _key(
        "openvpn", "Tunnel", "The path of another build, or a version that a guest image offers"
    )
    openvpn_option: tuple[str, ...] = _key((), "Tunnel", "A further tuning directive; repeatable")

    runner: RunnerName = _key("netns", "Machines", "Where the two ends run")
    arch: Arch | None = _key(None, "Machines", "The guests' architecture; the host's by default")
    cpu: str = _key(
        "host",
        "Machines",
        "host, noaes, like-kvm64; for guests also pi3, pi4, pi5, rockpro64, a model",
    )
    clock: ClockChoice = _key(
        "auto", "Machines", "With instructions, a guest's time advances by instructions executed"
    )
    steering: Switch = _key(
        "on", "Machines", "Where both ends share a kernel, each receives on its own core"
    )
    client_host: str | None = _key(None, "Machines", "SSH destination, inventory name, or local")
    server_host: str | None = _key(None, "Machines", "SSH destination, inventory name, or local")
    client_hosts: str | None = _key(
        None, "Machines", "Several such machines, parted by commas, which share the clients"
    )
    ssh_config: str | None = _key(None, "Machines", "An OpenSSH config file for the ssh runner")
    inventory: str | None = _key(None, "Machines", "A TOML file that names the ssh runner's hosts")

    client_cpu: str | None = _for_end("cpu", "client")
    server_cpu: str | None = _for_end("cpu", "server")
    client_arch: Arch | None = _for_end("arch", "client")
    server_arch: Arch | None = _for_end("arch", "server")
    client_openvpn: str | None = _for_end("openvpn", "client")
    server_openvpn: str | None = _for_end("openvpn", "server")
    client_openvpn_option: tuple[str, ...] = _for_end("openvpn_option", "client", ())
    server_openvpn_option: tuple[str, ...] = _for_end("openvpn_option", "server", ())

    direction: Literal["up", "down", "both"] = _key("up", "Traffic", "Who sends: up is the client")
    streams: Annotated[int, Interval(ge=1, le=64)] = _key(1, "Traffic", "Streams in each direction")
    traffic: Literal["tcp", "udp"] = _key("tcp", "Traffic", "What iperf3 sends through the tunnel")
    packet_bytes: Annotated[int, Interval(ge=16, le=64972)] | None = _key(
        None, "Traffic", "Payload of each UDP datagram; 100 less than tun_mtu by default"
    )
    congestion: str = _key(
        "cubic", "Traffic", "TCP's congestion control inside the tunnel; default is the machine's"
    )

    clients: Annotated[int, Interval(ge=1, le=MOST_CLIENTS)] = _key(
        1, "Users", "OpenVPN clients, each with its own traffic"
    )
    servers: Annotated[int, Interval(ge=1, le=64)] = _key(
        1, "Users", "Server processes, which share the clients"
    )
    client_mbps: Annotated[float, Interval(ge=0.01, le=100_000)] | None = _key(
        None, "Users", "The rate of each client's traffic, in each direction; unlimited by default"
    )
    logins_per_second: Annotated[float, Interval(ge=0, le=200)] = _key(
        0.0, "Users", "Further clients that log in meanwhile, and send nothing"
    )
    login_delay_ms: Annotated[float, Interval(ge=0, le=10_000)] = _key(
        0.0, "Users", "The time that a stand-in for the server's auth script takes"
    )
    login_hook: Literal["blocking", "deferred"] = _key(
        "blocking", "Users", "Whether the server waits for that script"
    )
    certificate: Certificate = _key("p256", "Users", "The kind of every certificate")
    storm: Switch = _key(
        "off", "Users", "After the traffic, restart the server and time everyone's next login"
    )

    line: LineName = _key("none", "Link", "A typical line between the ends")
    link_mbps: Rate | None = _key(
        None, "Link", "The link's rate in each direction; unlimited by default"
    )
    link_up_mbps: Rate | None = _key(None, "Link", "As --link-mbps, from the client alone")
    link_down_mbps: Rate | None = _key(None, "Link", "As --link-mbps, to the client alone")
    link_queue_ms: Annotated[float, Interval(ge=1, le=2000)] = _key(
        20.0, "Link", "The queue in front of a limited rate"
    )
    link_delay_ms: Annotated[float, Interval(ge=0, le=1000)] = _key(
        0.0, "Link", "Delay in each direction, so a round trip takes twice this"
    )
    link_jitter_ms: Annotated[float, Interval(ge=0, le=1000)] = _key(
        0.0, "Link", "How far a packet's delay may differ, either way; it reorders nothing"
    )
    link_loss_percent: Annotated[float, Interval(ge=0, le=50)] = _key(
        0.0, "Link", "Packets lost in each direction"
    )
    link_reorder_percent: Annotated[float, Interval(ge=0, le=50)] = _key(
        0.0, "Link", "Packets that skip the delay, and so overtake others"
    )
    link_mtu: Annotated[int, Interval(ge=576, le=65535)] = _key(1500, "Link", "The link's MTU")
    link_fragments: Literal["pass", "drop"] = _key(
        "pass", "Link", "What the link does with IP fragments"
    )
    link_engine: Literal["auto", "netem", "relay"] = _key(
        "auto", "Link", "What makes the line: the kernel where it can, or the lab's relay"
    )
    link_seed: Annotated[int, Interval(ge=1, le=2**32 - 1)] | None = _key(
        None, "Link", "The seed of the relay's chances; a new one for each trial by default"
    )
    outer_congestion: str = _key(
        "cubic", "Link", "As --congestion, for the outer connection of --proto tcp"
    )

    duration: Annotated[float, Interval(ge=0.1, le=3600)] = _key(
        3.0, "Measurement", "Seconds measured in each trial"
    )
    repeats: Annotated[int, Interval(ge=1, le=MOST_REPEATS)] = _key(
        5, "Measurement", "Trials, each on a new tunnel"
    )
    trace: Switch = _key("on", "Measurement", "Sample where CPU time goes, with eBPF")

    def end(self, role: Role) -> EndKeys:
        def own(key: str) -> Any:
            return getattr(self, f"{role}_{key}") or getattr(self, key, None)

        directives = self.openvpn_option + getattr(self, f"{role}_openvpn_option")
        return EndKeys(role, own("cpu"), own("arch"), own("openvpn"), directives, own("host"))

    def senders(self) -> tuple[Role, ...]:
        if self.direction == "both":
            return ROLES
        return ("client",) if self.direction == "up" else ("server",)

    @property
    def needs_server_mode(self) -> bool:
        logins = self.logins_per_second or self.login_delay_ms or self.storm == "on"
        return self.clients > 1 or bool(logins)

    @property
    def has_users(self) -> bool:
        return self.needs_server_mode or bool(self.client_mbps)

    @property
    def logins_block(self) -> bool:
        """Whether the server stands still while it waits for its auth script."""
        return bool(self.login_delay_ms) and self.login_hook == "blocking"

    @property
    def client_host_names(self) -> list[str]:
        return self.client_hosts.split(",") if self.client_hosts else []

    @property
    def tunnel_row(self) -> TunnelRow:
        return TUNNELS[self.tunnel]

    @property
    def runner_row(self) -> RunnerRow:
        return RUNNERS[self.runner]

    @property
    def clock_row(self) -> ClockRow:
        """Only for a scenario whose defaults have been resolved."""
        return CLOCKS[self.clock]

    @property
    def inner_mtu(self) -> int:
        """Of the device that the test traffic enters."""
        return self.tun_mtu if self.tunnel_row.uses("tun_mtu") else self.link_mtu

    def link_rate(self, sender: Role) -> float | None:
        """In Mbit/s, of the direction in which this end sends."""
        return (self.link_up_mbps if sender == "client" else self.link_down_mbps) or self.link_mbps

    @property
    def link_is_imperfect(self) -> bool:
        """Whether it does more to packets than limit their rate."""
        return bool(self.link_delay_ms or self.link_loss_percent or self.link_fragments == "drop")

    @property
    def relay_keys(self) -> list[str]:
        """Those that are set and that only the lab's relay can serve."""
        keys = ("link_jitter_ms", "link_fragments", "link_seed")
        return [key for key in keys if getattr(self, key) != KEYS[key].default]

    def default_of(self, key: str) -> Any:
        if key == "tun_mtu" and self.dco == "on" and self.proto == "udp":
            # DCO has no mssfix. This gives packets of the size that mssfix gives without DCO.
            fitting = self.link_mtu - _DCO_ROOM_BYTES[self.ip]
            return max(min(fitting, Scenario.tun_mtu), _SMALLEST_MTU)
        return LINES[self.line].get(key, self.tunnel_row.defaults.get(key, KEYS[key].default))

    def later_keys(self) -> Mapping[str, str]:
        """Keys that this release does not know, with their values as JSON."""
        return {}


@dataclass(frozen=True)
class LaterScenario(Scenario):
    """One that a later release stored. It is equal to no scenario that lacks its further keys."""

    further: tuple[tuple[str, str], ...] = ()

    def later_keys(self) -> Mapping[str, str]:
        return dict(self.further)


KEYS = {key.name: key for key in fields(Scenario)}
LIST_KEYS = frozenset(name for name, key in KEYS.items() if key.default == ())


def peer_of(role: Role) -> Role:
    return "server" if role == "client" else "client"
