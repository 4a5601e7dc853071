"""A scenario holds every key that says what to measure.

Each field of Scenario is a key in TOML files, a flag and a Make variable. To add a key, add a field
with a default that keeps stored results true; `key_traits.py` explains the traits that it can have.
`scenarios.parse.parse_scenario` makes a Scenario from a user's values.

The command line's help is built from this module, so it must import nothing that loads slowly.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal

from annotated_types import Interval

from scenarios import ciphers, directives
from scenarios.builds import CryptoLibraryName, WantedBuild
from scenarios.key_traits import Key, Switch, TextPattern
from scenarios.lines import LINES, LineName
from scenarios.meters import ClockChoice, MeterRow, meter_of
from scenarios.runners import RUNNERS, RunnerName, RunnerRow
from scenarios.traffic import TRAFFIC, TrafficName
from scenarios.tunnels import TUNNELS, TunnelName, TunnelRow
from scenarios.user_kinds import clean_mix

Role = Literal["client", "server"]
ROLES: tuple[Role, Role] = ("client", "server")

MOST_REPEATS = 1000
MOST_CLIENTS = 1000

_SMALLEST_MTU = 576
# The IP, UDP and OpenVPN headers take this much of a DCO packet, by IP version.
_DCO_HEADER_BYTES = {4: 60, 6: 80}

Arch = Literal["x86_64", "aarch64", "armv7"]
Certificate = Literal["p256", "rsa2048", "rsa4096", "ed25519"]
Rate = Annotated[float, Interval(ge=1, le=100_000)]

ARCH_SPELLINGS: dict[str, Arch] = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
    "armv7": "armv7",
    "armv7l": "armv7",
    "armv8l": "armv7",
    "armhf": "armv7",
}
_UNLIMITED = {"none": None, "unlimited": None}

_HOST = TextPattern(r"\w[\w.@:/%\[\]-]{0,254}", "an SSH destination, such as pi@pi4.lan")
_HOSTS = TextPattern(
    rf"{_HOST.regex}(,{_HOST.regex}){{0,63}}", "up to 64 SSH destinations, separated by commas"
)
_PATH = TextPattern(r".{1,1024}", "a file's path")
_DATAGRAMS = r"\d{1,6}(\.\d{1,3})?x\d{1,5}"
_CONGESTION = TextPattern(r"[a-z0-9_]{1,15}", "default, or a name such as cubic or bbr")

_OTHER_COMMANDS_WITH_HOSTS = ("speed", "profile", "watch", "probe", "doctor", "provision")


def _key(default: Any, group: str, description: str, **traits: Any) -> Any:
    """Returns the field for a key. `traits` are further fields of `Key`."""
    key = Key(default, group, description, **traits)
    # Pydantic puts the description into the JSON Schema.
    return field(default=default, metadata={"key": key, "description": description})


def _link_key(default: Any, description: str, **traits: Any) -> Any:
    return _key(default, "Link", description, shapes_link=True, **traits)


def _for_end(common_key: str, role: Role, default: Any = None, **traits: Any) -> Any:
    """Returns the field that sets `common_key` for one end. It takes the same values."""
    description = f"Like --{common_key.replace('_', '-')}, but only for the {role}"
    return _key(default, "One end", description, common_key=common_key, **traits)


def _as_typed(text: str) -> str:
    return text


def _comma_separated(text: str) -> str:
    """Joins the words with single commas, and drops any word that is repeated."""
    return ",".join(dict.fromkeys(text.replace(",", " ").split()))


def _is_a_pair_on_one_kernel(scenario: "Scenario") -> bool:
    """Returns whether `steering` matters. Many clients are always steered, and guests either have
    a kernel each or share one core. So do the ends in lock-step."""
    hosts = {scenario.client_host, scenario.server_host} - {None}
    if scenario.in_lockstep:
        return False
    return scenario.clients == 1 and len(hosts) < 2 and not scenario.runner_row.boots_guests


def _is_tls_without_cipher(scenario: "Scenario") -> bool:
    has_no_cipher = scenario.tunnel_uses("cipher") and scenario.cipher == ciphers.NONE
    return has_no_cipher and scenario.keying == "tls"


@dataclass(frozen=True)
class EndKeys:
    """The values that hold for one end, after its own keys have overridden the common ones."""

    role: Role
    cpu: str
    arch: Arch | None
    build: WantedBuild
    directives: tuple[str, ...]
    host: str | None


@dataclass(frozen=True)
class Scenario:
    tunnel: TunnelName = _key(
        "openvpn",
        "Tunnel",
        "The tunnel to measure; none measures the link without a tunnel",
        is_main_setting=True,
        in_title=False,
        not_for=("advise", "capacity"),
    )
    cipher: str = _key(
        "AES-256-GCM",
        "Tunnel",
        "Any cipher that OpenVPN offers, or none",
        normalise=str.upper,
        pattern=TextPattern(r"[A-Z0-9][A-Z0-9-]{0,63}", "a cipher's name, such as AES-256-GCM"),
        needs="openvpn",
        is_main_setting=True,
        in_title=False,
        in_short_help=True,
    )
    auth: str | None = _key(
        None,
        "Tunnel",
        "HMAC digest; by default SHA256, or none without a cipher. AEAD ciphers do not use it",
        normalise=str.upper,
        aliases={"NONE": "none"},
        pattern=TextPattern(
            r"none|[A-Z0-9][A-Z0-9/-]{0,31}", "a digest's name, such as SHA256, or none"
        ),
        needs="openvpn",
        is_main_setting=True,
        also_for=("speed",),
    )
    mode: Literal["p2p", "server"] = _key(
        "p2p",
        "Tunnel",
        "Point to point, or server and client",
        needs="openvpn",
        not_for=("capacity",),
    )
    proto: Literal["udp", "tcp"] = _key(
        "udp",
        "Tunnel",
        "The protocol that carries the tunnel",
        needs="openvpn",
        is_main_setting=True,
        in_title=False,
        in_short_help=True,
    )
    keying: Literal["tls", "static"] = _key(
        "tls",
        "Tunnel",
        "Whether the keys come from a TLS handshake or from a static key file",
        needs="openvpn",
        is_main_setting=True,
        in_title=False,
    )
    ip: Literal[4, 6] = _key(
        4,
        "Tunnel",
        "IP version of the outer transport",
        aliases={"4": 4, "6": 6, "ipv4": 4, "ipv6": 6},
    )
    dco: Switch = _key(
        "off", "Tunnel", "Data channel offload to the kernel", needs="openvpn", is_main_setting=True
    )
    tun_mtu: Annotated[int, Interval(ge=576, le=65000)] = _key(
        1500,
        "Tunnel",
        "The tunnel's MTU. With DCO over UDP, the default shrinks to fit the link, usually to 1440",
        needs="device",
        format_1_default=1500,
    )
    state: Literal["busy", "fresh"] = _key(
        "busy",
        "Tunnel",
        "As after minutes of traffic, or just started",
        format_1_default="fresh",
        in_short_help=True,
    )
    rekey_without_cipher: Switch = _key(
        "off",
        "Tunnel",
        "With cipher=none, let OpenVPN renegotiate its keys every 64 MB",
        applies_if=_is_tls_without_cipher,
        format_1_default="on",
    )
    openvpn: str = _key(
        "openvpn",
        "Tunnel",
        "Another OpenVPN: a program, source folder, FOLDER@REF, debian:SUITE or a guest's version",
        normalise=_as_typed,
        pattern=TextPattern(r"[^-].{0,1023}", "a program, a source folder or a version"),
        needs="openvpn",
    )
    openvpn_option: tuple[str, ...] = _key(
        (),
        "Tunnel",
        "A tuning directive to add to both ends' configs; repeatable",
        normalise=directives.clean,
        needs="openvpn",
    )
    build_option: tuple[str, ...] = _key(
        (),
        "Tunnel",
        "A directive that no release of OpenVPN knows, for a build that does; repeatable",
        normalise=directives.clean_private,
        needs="openvpn",
    )
    crypto_library: CryptoLibraryName = _key(
        "openssl",
        "Tunnel",
        "What an OpenVPN source is built against",
        normalise=lambda text: text.lower().replace(" ", "").replace("-", ""),
        needs="openvpn",
    )

    runner: RunnerName = _key(
        "netns",
        "Machines",
        "Where the two ends run",
        is_main_setting=True,
        in_short_help=True,
        also_for=("speed",),
    )
    arch: Arch | None = _key(
        None,
        "Machines",
        "The guests' architecture; the host's by default",
        aliases=ARCH_SPELLINGS,
        also_for=("speed", "vagrant"),
    )
    cpu: str = _key(
        "host",
        "Machines",
        "host, noaes or like-kvm64; for guests also pi3, pi4, pi5, rockpro64 or a QEMU model",
        pattern=TextPattern(
            r"[a-z0-9][\w.-]{0,63}", "host, noaes, a board such as pi4, or a QEMU model"
        ),
        is_main_setting=True,
        in_short_help=True,
        also_for=("vagrant",),
    )
    clock: ClockChoice = _key(
        "auto",
        "Machines",
        "Whether to measure real time, or to count the instructions that a guest executes",
        also_for=("speed", "vagrant"),
    )
    steering: Switch = _key(
        "on",
        "Machines",
        "Where both ends share a kernel, let each receive its packets on its own core",
        applies_if=_is_a_pair_on_one_kernel,
        format_1_default="off",
    )
    cores_per_end: Annotated[int, Interval(ge=1, le=64)] = _key(
        1,
        "Machines",
        "How many cores each OpenVPN may use, for a build with threads",
        needs="openvpn",
    )
    client_host: str | None = _key(
        None,
        "Machines",
        "The client's machine: an SSH destination, a name from the inventory, or local",
        normalise=_as_typed,
        pattern=_HOST,
        also_for=("speed", "doctor"),
    )
    server_host: str | None = _key(
        None,
        "Machines",
        "The server's machine: an SSH destination, a name from the inventory, or local",
        normalise=_as_typed,
        pattern=_HOST,
        also_for=("speed", "doctor"),
    )
    client_hosts: str | None = _key(
        None,
        "Machines",
        "Several machines to spread the clients over, separated by commas",
        normalise=_comma_separated,
        pattern=_HOSTS,
        needs="openvpn",
    )
    ssh_config: str | None = _key(
        None,
        "Machines",
        "An OpenSSH config file for the ssh runner",
        normalise=_as_typed,
        pattern=_PATH,
        splits_series=False,
        is_setting=False,
        also_for=_OTHER_COMMANDS_WITH_HOSTS,
    )
    inventory: str | None = _key(
        None,
        "Machines",
        "A TOML file that names the ssh runner's hosts",
        normalise=_as_typed,
        pattern=_PATH,
        splits_series=False,
        is_setting=False,
        also_for=_OTHER_COMMANDS_WITH_HOSTS,
    )

    client_cpu: str | None = _for_end("cpu", "client", also_for=("vagrant",))
    server_cpu: str | None = _for_end("cpu", "server", also_for=("vagrant",))
    client_arch: Arch | None = _for_end("arch", "client", also_for=("vagrant",))
    server_arch: Arch | None = _for_end("arch", "server", also_for=("vagrant",))
    client_openvpn: str | None = _for_end("openvpn", "client")
    server_openvpn: str | None = _for_end("openvpn", "server")
    client_openvpn_option: tuple[str, ...] = _for_end("openvpn_option", "client", ())
    server_openvpn_option: tuple[str, ...] = _for_end("openvpn_option", "server", ())
    client_build_option: tuple[str, ...] = _for_end("build_option", "client", ())
    server_build_option: tuple[str, ...] = _for_end("build_option", "server", ())

    direction: Literal["up", "down", "both"] = _key(
        "up", "Traffic", "up is from client to server", is_main_setting=True, in_short_help=True
    )
    streams: Annotated[int, Interval(ge=1, le=64)] = _key(
        1, "Traffic", "Number of parallel streams in each direction"
    )
    traffic: TrafficName = _key(
        "tcp",
        "Traffic",
        "What crosses the tunnel. lockstep measures CPU time per packet, instead of throughput, "
        "and is the default for counting OpenVPN's instructions",
        not_for=("capacity",),
    )
    packet_bytes: Annotated[int, Interval(ge=16, le=64972)] | None = _key(
        None,
        "Traffic",
        "Payload of each UDP datagram; by default 100 less than tun_mtu, in lock-step 200 less",
        not_for=("capacity",),
    )
    congestion: str = _key(
        "cubic",
        "Traffic",
        "TCP congestion control inside the tunnel; the value default takes the machine's own",
        pattern=_CONGESTION,
        applies_if=lambda scenario: scenario.sends_tcp,
        format_1_default="default",
    )

    destination: Literal["server", "lan", "nat"] = _key(
        "server",
        "Traffic",
        "Where it ends: on the server, on a host behind it, or there after masquerading",
    )
    firewall_rules: Annotated[int, Interval(ge=0, le=20_000)] = _key(
        0, "Traffic", "How many nftables rules each forwarded packet passes without a match"
    )

    mix: str | None = _key(
        None,
        "Users",
        "Percentages of users who call, video, browse, download or idle, as in call=20,browse=80",
        normalise=clean_mix,
        pattern=TextPattern(r"[a-z0-9=.,]{1,100}", "like call=20,browse=80"),
        not_for=("advise",),
    )
    datagrams: str | None = _key(
        None,
        "Users",
        "Each client's datagrams a second and their bytes, up and down, as in 50x172/100x1200",
        normalise=lambda text: "".join(text.lower().split()),
        pattern=TextPattern(f"{_DATAGRAMS}/{_DATAGRAMS}", "like 50x172/100x1200"),
        not_for=("advise", "capacity"),
    )
    clients: Annotated[int, Interval(ge=1, le=MOST_CLIENTS)] = _key(
        1,
        "Users",
        "Number of OpenVPN clients, each with its own traffic",
        needs="openvpn",
        not_for=("capacity",),
    )
    servers: Annotated[int, Interval(ge=1, le=64)] = _key(
        1,
        "Users",
        "Number of server processes to spread the clients over",
        needs="openvpn",
        not_for=("capacity",),
    )
    client_mbps: Annotated[float, Interval(ge=0.01, le=100_000)] | None = _key(
        None,
        "Users",
        "The rate of each client's traffic, in each direction; unlimited by default",
        aliases=_UNLIMITED,
        not_for=("capacity",),
    )
    logins_per_second: Annotated[float, Interval(ge=0, le=200)] = _key(
        0.0,
        "Users",
        "How many extra clients log in each second during the traffic; they send no data",
        needs="openvpn",
    )
    login_delay_ms: Annotated[float, Interval(ge=0, le=10_000)] = _key(
        0.0, "Users", "How long a simulated auth script takes for each login", needs="openvpn"
    )
    login_hook: Literal["blocking", "deferred"] = _key(
        "blocking", "Users", "Whether the server waits for the auth script", needs="openvpn"
    )
    certificate: Certificate = _key(
        "p256",
        "Users",
        "The key type of all certificates",
        normalise=lambda text: text.lower().replace("-", ""),
        needs="openvpn",
    )
    storm: Switch = _key(
        "off",
        "Users",
        "After the traffic, restart the server and time how long all clients take to log in again",
        needs="openvpn",
        not_for=("capacity",),
    )

    line: LineName = _link_key(
        "none",
        "Rates and delay of a typical internet line",
        aliases={"fiber": "fibre"},
        in_short_help=True,
    )
    link_mbps: Rate | None = _link_key(
        None, "The link's rate in each direction; unlimited by default", aliases=_UNLIMITED
    )
    link_up_mbps: Rate | None = _link_key(
        None, "Like --link-mbps, but only from the client to the server", aliases=_UNLIMITED
    )
    link_down_mbps: Rate | None = _link_key(
        None, "Like --link-mbps, but only from the server to the client", aliases=_UNLIMITED
    )
    link_queue_ms: Annotated[float, Interval(ge=1, le=2000)] = _link_key(
        20.0, "How much traffic can queue in front of a rate-limited link"
    )
    link_delay_ms: Annotated[float, Interval(ge=0, le=1000)] = _link_key(
        0.0, "Delay in each direction, so a round trip takes twice this"
    )
    link_jitter_ms: Annotated[float, Interval(ge=0, le=1000)] = _link_key(
        0.0,
        "How much a packet's delay may vary, up or down; packets stay in order",
        needs_relay=True,
    )
    link_loss_percent: Annotated[float, Interval(ge=0, le=50)] = _link_key(
        0.0, "Share of packets that are lost, in each direction"
    )
    link_reorder_percent: Annotated[float, Interval(ge=0, le=50)] = _link_key(
        0.0, "Share of packets that skip the delay, and so overtake others"
    )
    link_mtu: Annotated[int, Interval(ge=576, le=65535)] = _link_key(1500, "The link's MTU")
    link_fragments: Literal["pass", "drop"] = _link_key(
        "pass", "What the link does with IP fragments", needs_relay=True
    )
    link_engine: Literal["auto", "netem", "relay"] = _link_key(
        "auto", "What shapes the link: the kernel or the lab's relay. auto prefers the kernel"
    )
    link_seed: Annotated[int, Interval(ge=1, le=2**32 - 1)] | None = _link_key(
        None,
        "Random seed for the relay's loss, jitter and reordering; new for each trial by default",
        needs_relay=True,
    )
    outer_congestion: str = _key(
        "cubic",
        "Link",
        "Like --congestion, but for the outer connection of --proto tcp",
        pattern=_CONGESTION,
        applies_if=lambda scenario: scenario.proto == "tcp",
        format_1_default="default",
    )

    duration: Annotated[float, Interval(ge=0.1, le=3600)] = _key(
        3.0, "Measurement", "Seconds measured in each trial", is_setting=False, also_for=("speed",)
    )
    repeats: Annotated[int, Interval(ge=1, le=MOST_REPEATS)] = _key(
        5,
        "Measurement",
        "Number of trials, each on a new tunnel",
        splits_series=False,
        is_setting=False,
        in_short_help=True,
        also_for=("speed",),
    )
    trace: Switch = _key(
        "on",
        "Measurement",
        "Sample where CPU time goes, with eBPF",
        splits_series=False,
        in_title=False,
    )

    def end(self, role: Role) -> EndKeys:
        """Returns the values for one end. Its own keys, such as `client_cpu`, override the common
        ones, and its directives are added to the common ones."""

        def own(key: str) -> Any:
            return getattr(self, f"{role}_{key}") or getattr(self, key, None)

        options = self.openvpn_option + getattr(self, f"{role}_openvpn_option")
        options += self.build_option + getattr(self, f"{role}_build_option")
        build = WantedBuild.parse(own("openvpn"))
        return EndKeys(role, own("cpu"), own("arch"), build, options, own("host"))

    def senders(self) -> tuple[Role, ...]:
        if self.direction == "both":
            return ROLES
        return ("client",) if self.direction == "up" else ("server",)

    @property
    def sends_tcp(self) -> bool:
        """Returns whether the payload is TCP, whichever workload sends it."""
        return TRAFFIC[self.traffic].is_tcp

    @property
    def in_lockstep(self) -> bool:
        return TRAFFIC[self.traffic].in_lockstep

    @property
    def needs_server_mode(self) -> bool:
        logins = self.logins_per_second or self.login_delay_ms or self.storm == "on"
        return self.clients > 1 or bool(logins)

    @property
    def has_users(self) -> bool:
        """Returns whether there are several clients, logins, or a rate for each client."""
        return self.needs_server_mode or bool(self.client_mbps) or self.traffic == "mix"

    @property
    def logins_block(self) -> bool:
        """Returns whether the server stands still while it waits for its auth script."""
        return bool(self.login_delay_ms) and self.login_hook == "blocking"

    @property
    def client_host_names(self) -> list[str]:
        return self.client_hosts.split(",") if self.client_hosts else []

    @property
    def programs(self) -> Mapping[str, str]:
        """Returns the further programs that its machines need, each with its Debian package."""
        needs_nft = self.destination == "nat" or self.firewall_rules
        return {**self.tunnel_row.packages, **({"nft": "nftables"} if needs_nft else {})}

    @property
    def tunnel_row(self) -> TunnelRow:
        return TUNNELS[self.tunnel]

    def tunnel_uses(self, key: str) -> bool:
        """Returns whether the key means anything to this scenario's kind of tunnel."""
        feature = KEYS[key].needs if key in KEYS else None
        return feature is None or feature in self.tunnel_row.features

    @property
    def runner_row(self) -> RunnerRow:
        return RUNNERS[self.runner]

    @property
    def meter(self) -> MeterRow:
        """Returns the meter's row. The clock's choice `auto` must have been resolved first."""
        return meter_of(self.clock, self.in_lockstep)

    @property
    def inner_mtu(self) -> int:
        """Returns the MTU of the device that the test traffic enters."""
        return self.tun_mtu if self.tunnel_uses("tun_mtu") else self.link_mtu

    def link_rate(self, sender: Role) -> float | None:
        """Returns the link's rate in Mbit/s, in the direction in which this end sends."""
        return (self.link_up_mbps if sender == "client" else self.link_down_mbps) or self.link_mbps

    @property
    def link_is_imperfect(self) -> bool:
        """Returns whether the link delays packets, loses them or drops fragments."""
        return bool(self.link_delay_ms or self.link_loss_percent or self.link_fragments == "drop")

    @property
    def relay_keys(self) -> list[str]:
        """Returns the keys that are set here and that only the lab's relay can carry out."""
        return [
            name
            for name, key in KEYS.items()
            if key.needs_relay and getattr(self, name) != key.default
        ]

    def default_of(self, key: str) -> Any:
        """Returns the key's default, which can depend on other keys."""
        if key == "tun_mtu" and self.dco == "on" and self.proto == "udp":
            # DCO has no mssfix. This gives packets of the size that mssfix gives without DCO.
            fitting = self.link_mtu - _DCO_HEADER_BYTES[self.ip]
            return max(min(fitting, Scenario.tun_mtu), _SMALLEST_MTU)
        if key == "traffic" and (self.mix or self.datagrams):
            return "mix"
        if key == "direction":
            return TRAFFIC[self.traffic].default_direction
        return LINES[self.line].get(key, self.tunnel_row.defaults.get(key, KEYS[key].default))

    def keys_of_later_releases(self) -> Mapping[str, str]:
        """Returns the stored keys that this release does not know, with their values as JSON."""
        return {}


@dataclass(frozen=True)
class LaterScenario(Scenario):
    """A scenario that a later release stored, with keys that this release does not know.

    It never equals a scenario that lacks those keys.
    """

    further: tuple[tuple[str, str], ...] = ()

    def keys_of_later_releases(self) -> Mapping[str, str]:
        return dict(self.further)


def _keys_of_fields() -> dict[str, Key]:
    """Returns the key of each field. A key for one end is read and used like its common key."""
    keys: dict[str, Key] = {}
    for each in fields(Scenario):
        key: Key = replace(each.metadata["key"], name=each.name, annotation=each.type)
        if key.common_key:
            common = keys[key.common_key]
            key = replace(
                key,
                normalise=common.normalise,
                aliases=common.aliases,
                pattern=common.pattern,
                needs=common.needs,
            )
        keys[key.name] = key
    return keys


KEYS = _keys_of_fields()


def is_setting(key: str) -> bool:
    """Returns the key's `is_setting`. A key from a later release counts as a setting."""
    return key not in KEYS or KEYS[key].is_setting


def peer_of(role: Role) -> Role:
    return "server" if role == "client" else "client"
