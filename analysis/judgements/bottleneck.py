"""What limits a tunnel, judged from its counters. docs/method.md gives the reasons."""

from collections.abc import Mapping
from dataclasses import dataclass

from analysis.formats.result import Bottleneck, End, EndCounters
from scenarios.scenario import ROLES, Role, Scenario, peer_of

SATURATED = 0.90
_CLEAR_LEAD = 0.08
_AT_EASE = 0.70
_OVERFLOWING = 0.02


@dataclass(frozen=True)
class Limit:
    bottleneck: Bottleneck
    evidence: str


def busy_share(end: End) -> float:
    """Of OpenVPN's core."""
    assert end.load
    # /proc/stat samples on the scheduler's own tick, and so can be far out; the sampler does not.
    if end.profile and (seconds := end.profile.cores.get(str(end.openvpn_core))):
        return min((sum(seconds.values()) - seconds["idle"]) / end.profile.window_seconds, 1)
    return min(max(1 - end.load.core_idle_seconds / end.load.seconds, 0), 1)


def _demand(scenario: Scenario, end: End, load: EndCounters) -> float:
    """How much of the time this end had work to do."""
    # A UDP flood fills the core whatever limits the tunnel, so ask OpenVPN itself.
    if scenario.traffic == "udp" and scenario.dco == "off":
        wanted = load.openvpn_cpu_seconds + (load.openvpn_wait_seconds or 0) + load.steal_seconds
        return min(wanted / load.seconds, busy_share(end))
    return busy_share(end)


def judge(scenario: Scenario, ends: Mapping[Role, End], link_mbps: float | None) -> Limit:
    """`link_mbps` is the link's rate, if it was set or measured."""
    loads = {role: end.load for role, end in ends.items() if end.load}
    if scenario.clock == "instructions":
        return Limit("unknown", "Under the instruction clock both ends share one core.")
    demand = {role: _demand(scenario, ends[role], loads[role]) for role in ROLES}
    cores = ", ".join(
        f"the {role}'s core is {busy_share(ends[role]):.0%} busy "
        f"(OpenVPN {loads[role].openvpn_cpu_seconds / loads[role].seconds:.0%})"
        for role in ROLES
    )
    facts = f"{cores[0].upper()}{cores[1:]}"

    sent_mbps = max(load.link_bytes_sent * 8 / load.seconds / 1e6 for load in loads.values())
    if link_mbps and sent_mbps >= SATURATED * link_mbps:
        return Limit(
            "link", f"The link carries {sent_mbps:.1f} of its {link_mbps:.4g} Mbit/s. {facts}."
        )
    if max(demand.values()) < _AT_EASE and (scenario.link_delay_ms or scenario.link_loss_percent):
        return Limit("link", f"{facts}, so the link's delay or loss holds the traffic back.")
    if max(demand.values()) < SATURATED:
        return Limit("unknown", f"{facts}: neither is saturated.")
    client, server = ends["client"], ends["server"]
    if not client.guest and (client.machine, client.openvpn_core) == (
        server.machine,
        server.openvpn_core,
    ):
        return Limit("unknown", f"{facts}, but that is one core, which both ends share.")

    # An end that drops what the other managed to send is the slower one.
    for role in ROLES:
        load = loads[role]
        dropped = load.socket_drops / max(load.socket_drops + load.tun_packets, 1)
        if dropped >= _OVERFLOWING and demand[role] >= SATURATED and scenario.direction != "both":
            return Limit(_cpu(role), f"{facts}, and the {role} drops {dropped:.0%} unread.")
    busier = max(ROLES, key=demand.__getitem__)
    if demand[busier] - demand[peer_of(busier)] >= _CLEAR_LEAD:
        return Limit(_cpu(busier), f"{facts}.")
    # A receiving iperf3 fills what is left of a core by reading in smaller parts, so between
    # two full cores OpenVPN's own time decides.
    own = {role: loads[role].openvpn_cpu_seconds / loads[role].seconds for role in ROLES}
    busier = max(ROLES, key=own.__getitem__)
    if own[busier] - own[peer_of(busier)] >= 2 * _CLEAR_LEAD and demand[busier] >= SATURATED:
        return Limit(_cpu(busier), f"{facts}.")
    return Limit("unknown", f"{facts}: they are too close for either alone to be the limit.")


def _cpu(role: Role) -> Bottleneck:
    return "client-cpu" if role == "client" else "server-cpu"


def free_cipher_gain(bottleneck: Bottleneck, ends: Mapping[Role, End]) -> float | None:
    """Amdahl's bound at the limiting end; at the better end if that is unknown."""
    if bottleneck == "link":
        return 1.0
    shares = [
        end.profile and end.profile.crypto_share
        for role, end in ends.items()
        if bottleneck in (_cpu(role), "unknown")
    ]
    known = [share for share in shares if isinstance(share, float) and share < 1]
    return 1 / (1 - max(known)) if len(known) == len(shares) else None
