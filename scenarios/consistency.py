"""Refuses scenarios whose values are each valid, but cannot go together.

Each function here checks one subject, and yields a message for each conflict that it finds.

`s` is the scenario. Its `runner_row` and `meter` say what its runner and its meter can do, and
`s.end(role)` gives the values that hold for one end. The `cpu` values `noaes` and `like-kvm64`
stand for a CPU with some of its flags hidden, and a board is a named device such as `pi4`.
"""

from collections.abc import Iterator

from scenarios import ciphers, directives
from scenarios.cpus import BOARDS, EVERYWHERE, LIKE_KVM64, host_arch, lacks_aes
from scenarios.defaults import keys_without_effect
from scenarios.errors import ImpossibleScenario
from scenarios.scenario import KEYS, ROLES, EndKeys, Scenario
from scenarios.traffic import TRAFFIC
from scenarios.user_kinds import SMALLEST_DATAGRAM_BYTES
from scenarios.users import users_of

_UDP_HEADER_BYTES = {4: 28, 6: 48}
_IPV6_SMALLEST_MTU = 1280
_FEWEST_LOGINS_PER_SECOND = 0.1


def check(scenario: Scenario) -> None:
    """Raises ImpossibleScenario for the first conflict."""
    if conflict := first_conflict(scenario):
        raise ImpossibleScenario(conflict)


def is_possible(scenario: Scenario) -> bool:
    return first_conflict(scenario) is None


def first_conflict(scenario: Scenario) -> str | None:
    kinds = (
        _unused_key_conflicts,
        _user_conflicts,
        _tunnel_conflicts,
        _offload_conflicts,
        _traffic_conflicts,
        _mix_conflicts,
        _gateway_conflicts,
        _lockstep_conflicts,
        _host_conflicts,
        _link_conflicts,
        _cpu_conflicts,
        _meter_conflicts,
    )
    return next((conflict for conflicts in kinds for conflict in conflicts(scenario)), None)


def _unused_key_conflicts(s: Scenario) -> Iterator[str]:
    """Yields a conflict for each key that is set although this kind of tunnel ignores it."""
    defaults = {key: s.default_of(key) for key in KEYS if not s.tunnel_uses(key)}
    # The lab fills these values in itself, so they do not count as set by the user.
    resolved = {f"{role}_openvpn": s.openvpn for role in ROLES}
    resolved["auth"] = ciphers.default_auth(s.cipher) or ""
    for key, default in defaults.items():
        if getattr(s, key) not in (default, resolved.get(key, default)):
            yield (
                f"{key} means nothing to tunnel={s.tunnel}. Leave it out; to give it to OpenVPN "
                f"alone, use `compare --arm '{key}=VALUE' --arm tunnel={s.tunnel}`."
            )
    for end in map(s.end, ROLES):
        masked = end.cpu in ("noaes", LIKE_KVM64) and _masks_only_openssl(s, end)
        if masked and not s.tunnel_uses("openvpn"):
            yield (
                f"Here cpu={end.cpu} hides flags from OpenSSL only, which tunnel={s.tunnel} does "
                "not use. Leave it out, or use an x86_64 guest, whose CPU can really lack them."
            )


def _user_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the conflicts among the keys for many users: clients, servers, logins and the clients'
    machines."""
    if s.keying == "static" and (s.needs_server_mode or s.certificate != Scenario.certificate):
        yield "Many clients, logins and certificates need TLS keying. Use --keying tls."
    if s.servers > s.clients:
        yield f"{s.servers} servers need a client each. Add --clients {s.servers} or more."
    if s.servers > 1 and s.cores_per_end > 1:
        yield "Each of several servers gets one core. Leave servers or cores_per_end out."
    if len(s.client_host_names) > s.clients:
        yield "client_hosts names more machines than there are clients. Raise --clients."
    if s.client_hosts and not s.server_host:
        yield "With client_hosts, the server needs a machine too. Add --server-host."
    if s.client_hosts and s.client_host != s.client_host_names[0]:
        yield "client_host and client_hosts both say where the clients run. Keep one."
    if len(s.client_host_names) > 1 and s.server_host in s.client_host_names:
        yield f"{s.server_host} is the server, so leave it out of client_hosts."
    if 0 < s.logins_per_second < _FEWEST_LOGINS_PER_SECOND:
        yield f"logins_per_second should be 0, or {_FEWEST_LOGINS_PER_SECOND} or more."
    if s.meter.counts_instructions and (s.needs_server_mode or s.client_mbps):
        yield (
            "The instruction clock counts the cost of one client that sends all it can. For many "
            "clients, a rate or logins, use --clock real or a real machine."
        )


def _tunnel_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the conflicts in keying, in the link's MTU, and in directives that both ends must
    share.

    A server with `compress migrate` suits clients with or without compression.
    """
    if s.keying == "static" and not ciphers.works_with_static_key(s.cipher):
        yield (
            f"{s.cipher} needs TLS keying; a static key allows only CBC ciphers or none. "
            "Use --keying tls or --cipher AES-256-CBC."
        )
    if s.keying == "static" and s.mode == "server":
        yield "Server mode needs TLS keying. Use --keying tls or --mode p2p."
    if s.ip == 6 and s.link_mtu < _IPV6_SMALLEST_MTU:
        yield f"IPv6 needs a link MTU of {_IPV6_SMALLEST_MTU}. Raise --link-mtu or use --ip 4."
    names = [
        {directives.name_of(d) for d in s.end(role).directives if d != directives.MIGRATE}
        for role in ROLES
    ]
    if "fragment" in names[0] | names[1] and s.proto == "tcp":
        yield "OpenVPN's fragment works only over UDP. Use --proto udp or leave it out."
    for framing in ({"fragment"}, {"compress", "comp-lzo"}):
        migrates = "compress" in framing and directives.MIGRATE in s.end("server").directives
        if bool(framing & names[0]) != bool(framing & names[1]) and not (
            migrates and s.mode == "server"
        ):
            yield (
                f"{' or '.join(sorted(framing))} changes the packet format, so both ends need it. "
                "Give it with --openvpn-option."
            )


def _offload_conflicts(s: Scenario) -> Iterator[str]:
    """Yields what would keep DCO from running, or from being measured as the keys ask."""
    if s.dco == "off":
        return
    if s.cipher not in ciphers.OFFLOADED:
        yield f"DCO has only AES-GCM and ChaCha20-Poly1305, not {s.cipher}. Use one, or --dco off."
    for end in map(s.end, ROLES):
        for directive in filter(directives.blocks_offload, end.directives):
            yield f"OpenVPN turns DCO off for `{directive}`. Leave it out, or use --dco off."
        if _masks_only_openssl(s, end):
            yield (
                f"Here cpu={end.cpu} hides AES from OpenSSL only, and DCO encrypts in the kernel. "
                "To measure DCO without AES instructions, use --runner qemu --arch x86_64."
            )


def _masks_only_openssl(s: Scenario, end: EndKeys) -> bool:
    """Returns whether the end's `cpu` is only simulated by hiding CPU flags from OpenSSL. The
    kernel and other programs then still use the real CPU's instructions."""
    if not s.runner_row.boots_guests:
        return end.cpu != "host"
    shares_a_cpu = s.meter.shares_one_core and s.client_cpu != s.server_cpu
    return lacks_aes(end.cpu) and (end.arch == "aarch64" or shares_a_cpu)


def _traffic_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the keys that this kind of traffic cannot honour, and a datagram too large for the
    MTU."""
    for key, reason in TRAFFIC[s.traffic].refuses.items():
        if getattr(s, key) != KEYS[key].default:
            yield f"{reason} Leave {key} out, or use --traffic tcp."
    if s.packet_bytes and not TRAFFIC[s.traffic].spare_bytes:
        yield "packet_bytes applies to UDP traffic. Add --traffic udp, or size TCP with --tun-mtu."
    # With no tunnel, the datagrams themselves travel over IPv6.
    headers = _UDP_HEADER_BYTES[4 if s.tunnel_uses("tun_mtu") else s.ip]
    if s.packet_bytes and s.packet_bytes + headers > s.inner_mtu:
        flag = "--tun-mtu" if s.tunnel_uses("tun_mtu") else "--link-mtu"
        yield (
            f"A datagram of {s.packet_bytes} bytes does not fit an MTU of {s.inner_mtu}. "
            f"Use --packet-bytes {s.inner_mtu - headers} or less, or raise {flag}."
        )


def _mix_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the conflicts of the traffic that the lab's own generator sends."""
    if s.mix and s.datagrams:
        yield "mix and datagrams both say what the users send. Keep one."
    if (s.traffic == "mix") != bool(s.mix or s.datagrams):
        yield "mix and datagrams choose the traffic, and traffic=mix needs one. Leave traffic out."
    if s.traffic == "mix" and s.direction != "both":
        yield "Each kind of user has its own directions. Leave direction out."
    if s.client_mbps and s.traffic == "mix" and "download" not in (s.mix or ""):
        yield "Among mixed users only a download takes a rate. Add some to mix, or leave it out."
    if not (users := users_of(s)):
        return
    if s.traffic == "udp" and s.streams > 1:
        yield "Each of many clients sends one stream of datagrams. Leave streams out."
    if not any(user.mbps or user.at_once for user in users):
        yield "These users send nothing. Give datagrams a rate above 0."
    if s.meter.counts_instructions:
        yield f"The instruction clock cannot count traffic={s.traffic}. Use --clock real."
    largest = s.inner_mtu - _UDP_HEADER_BYTES[4 if s.tunnel_uses("tun_mtu") else s.ip]
    for size in {way.payload_bytes for user in users for way in (user.up, user.down)}:
        if not SMALLEST_DATAGRAM_BYTES <= size <= largest:
            yield f"A datagram here has {SMALLEST_DATAGRAM_BYTES} to {largest} bytes, not {size}."


def _gateway_conflicts(s: Scenario) -> Iterator[str]:
    if s.destination == "server":
        if s.firewall_rules:
            yield "firewall_rules filter forwarded packets. Add --destination lan or nat."
    elif not s.tunnel_uses("tun_mtu"):
        if len({s.client_host, s.server_host} - {None}) > 1:
            yield (
                "With no tunnel, the server's machine itself would have to forward, and the lab "
                "leaves its settings alone. Use a tunnel, or name one host."
            )
        if s.ip == 6:
            yield "The host behind the server has only IPv4. Use a tunnel, or --ip 4."


def _lockstep_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the reasons why lock-step turns cannot measure the scenario."""
    if not s.in_lockstep:
        return
    otherwise = "Or compare saturated traffic, with `compare --metric cpu`."
    if s.dco == "on" or not s.tunnel_uses("openvpn"):
        what = "dco=on" if s.dco == "on" else f"tunnel={s.tunnel}"
        yield (
            f"Lock-step turns read the CPU time of two OpenVPN processes, and with {what} the "
            f"packets pass through none. Leave that out. {otherwise}"
        )
    if len({s.client_host, s.server_host} - {None}) > 1:
        yield (
            "Lock-step turns run both ends on one core, so they cannot use two machines. Name "
            f"only one host. {otherwise}"
        )
    shaping = [k.name for k in KEYS.values() if k.shapes_link and getattr(s, k.name) != k.default]
    if shaping := [name for name in shaping if name != "link_mtu"]:
        yield (
            "Lock-step turns wait for every packet, so the link must neither delay nor lose any. "
            f"Leave {shaping[0]} out. {otherwise}"
        )


def _host_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the conflicts between the runner and the named machines, and what the lab cannot do on
    the real link between two machines."""
    hosts = {s.client_host, s.server_host} - {None}
    if not s.runner_row.reaches_hosts:
        if hosts or s.ssh_config:
            yield f"Hosts and ssh_config are for the ssh runner, not {s.runner}. Add --runner ssh."
    elif not hosts:
        yield f"The {s.runner} runner needs a machine. Give --client-host, --server-host or both."
    elif len(hosts) == 2:
        if s.traffic == "udp" and not s.tunnel_uses("tun_mtu"):
            yield (
                "On a real link the lab cannot tell its own datagrams from other traffic. "
                "Use --traffic tcp, or a tunnel."
            )
        if any(key.shapes_link and getattr(s, key.name) != key.default for key in KEYS.values()):
            yield "The lab does not shape a real link. Leave the link keys out, or name one host."
        if s.dco == "on":
            yield (
                "Between two machines the tunnel's device moves into a private namespace, and a "
                "DCO device cannot. Name one host, to run both ends on it, or use --dco off."
            )


def _link_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the keys of the link, and of congestion control, that lack something to act on.

    The relay is the lab's own link shaper, and `relay_keys` are the keys set here that only it can
    carry out. `unset` holds the keys that do not apply and are at a default.
    """
    if s.link_jitter_ms > s.link_delay_ms:
        yield (
            f"A delay of {s.link_delay_ms:g} ms cannot vary by {s.link_jitter_ms:g} ms either way. "
            f"Add --link-delay-ms {s.link_jitter_ms:g} or more."
        )
    if s.link_reorder_percent and not s.link_delay_ms:
        yield "A packet overtakes others by skipping the link's delay. Add --link-delay-ms."
    if s.link_queue_ms != Scenario.link_queue_ms and not any(map(s.link_rate, ROLES)):
        yield "Only a limited rate has a queue in front of it. Add --link-mbps."
    if s.link_engine == "netem" and s.relay_keys:
        yield f"netem cannot do {s.relay_keys[0]} as a wire would. Use --link-engine relay or auto."
    unset = keys_without_effect(s)
    if not s.sends_tcp and "congestion" not in unset:
        yield "congestion applies to TCP traffic. Leave it out, or use --traffic tcp."
    if s.proto != "tcp" and "outer_congestion" not in unset:
        yield "outer_congestion applies to a tunnel over TCP. Leave it out, or add --proto tcp."


def _cpu_conflicts(s: Scenario) -> Iterator[str]:
    """Yields each CPU or architecture that the runner cannot provide, or that do not fit each
    other."""
    for end in map(s.end, ROLES):
        if end.cpu == LIKE_KVM64 and end.arch not in ("x86_64", None):
            yield f"{LIKE_KVM64} is an x86_64 CPU, not {end.arch}. Use noaes."
        if not s.runner_row.boots_guests and end.cpu not in (*EVERYWHERE, LIKE_KVM64):
            yield (
                f"The {s.runner} runner uses the real CPU, so cpu is host, noaes or {LIKE_KVM64}, "
                f"not {end.cpu}. For boards and QEMU models add --runner qemu."
            )
        if s.runner_row.is_this_machine and end.arch != host_arch():
            yield f"This machine is {host_arch()}, not {end.arch}. Add --runner qemu."
        if end.cpu in BOARDS and end.arch not in BOARDS[end.cpu].models:
            offered = " or ".join(BOARDS[end.cpu].models)
            yield f"The board {end.cpu} runs {offered} here, not {end.arch}. Change --arch."


def _meter_conflicts(s: Scenario) -> Iterator[str]:
    """Yields the conflicts of the meters that run both ends on one core."""
    if s.meter.counts_instructions and not s.runner_row.boots_guests:
        yield "Only a guest has an instruction clock. Add --runner qemu."
    if s.runner_row.boots_guests and s.cores_per_end > 1:
        yield "A guest has one core. Leave cores_per_end out, or use a real machine."
    if not (s.meter.shares_one_core and s.runner_row.boots_guests):
        return
    name, otherwise = "The instruction clock", "--clock real"
    if s.in_lockstep:
        name, otherwise = "Lock-step traffic", "--traffic tcp --clock real"
    if s.client_arch != s.server_arch:
        yield f"{name} runs both ends in one guest. Use one arch, or {otherwise}."
    if s.client_cpu != s.server_cpu and "noaes" not in (s.client_cpu, s.server_cpu):
        yield (
            f"{name} runs both ends on one CPU, so they can differ only by noaes. "
            f"Use one cpu, or {otherwise}."
        )
