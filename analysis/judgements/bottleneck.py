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


def _counters(end: End) -> EndCounters:
    assert end.load
    return end.load


def own_share(end: End) -> float | None:
    """The tunnel's CPU time, in cores: its processes', or else its part of the kernel's."""
    load = _counters(end)
    seconds = load.openvpn_cpu_seconds
    if seconds is None:
        seconds = load.tunnel_cpu_seconds
    return None if seconds is None else min(seconds / load.seconds, len(end.tunnel_cores))


def busy_share(end: End) -> float:
    """Of the busiest core that the tunnel may use. That includes the tunnel's own time."""
    load = _counters(end)
    seconds = max(load.core_busy_seconds.values(), default=load.seconds - load.core_idle_seconds)
    least = (own_share(end) or 0) / len(end.tunnel_cores)
    return min(max(seconds / load.seconds, least), 1)


def _floods(scenario: Scenario, end: End) -> bool:
    """A UDP flood fills the core whatever limits the tunnel. If the tunnel is one thread, the
    time for which that wanted to run tells more."""
    in_one_process = _counters(end).openvpn_cpu_seconds is not None and scenario.dco == "off"
    return scenario.traffic == "udp" and in_one_process and len(end.tunnel_cores) == 1


def _demand(scenario: Scenario, end: End) -> float:
    """How much of the time this end had work to do."""
    if not _floods(scenario, end):
        return busy_share(end)
    load = _counters(end)
    waited = ((load.openvpn_wait_seconds or 0) + load.steal_seconds) / load.seconds
    return min((own_share(end) or 0) + waited, busy_share(end))


def _facts(scenario: Scenario, role: Role, end: End) -> str:
    count, own, name = len(end.tunnel_cores), own_share(end), scenario.tunnel_row.title
    if _floods(scenario, end):
        return f"the {role}'s {name} ran or waited to run {_demand(scenario, end):.0%} of the time"
    if count == 1:
        text = f"the {role}'s core is {busy_share(end):.0%} busy"
        return text if own is None else f"{text} ({name} {own:.0%})"
    text = f"the busiest of the {role}'s {count} cores is {busy_share(end):.0%} busy"
    return text if own is None else f"{text} ({name} takes {own:.2f} cores)"


def _share_cores(client: End, server: End) -> bool:
    one_kernel = not client.guest and client.machine == server.machine
    return one_kernel and not set(client.tunnel_cores).isdisjoint(server.tunnel_cores)


def judge(scenario: Scenario, ends: Mapping[Role, End], link_mbps: float | None) -> Limit:
    """`link_mbps` is the link's rate, if it was set or measured."""
    if scenario.clock_row.needs_one_guest:
        return Limit("unknown", "Under the instruction clock both ends share one core.")
    loads = {role: _counters(ends[role]) for role in ROLES}
    demand = {role: _demand(scenario, ends[role]) for role in ROLES}
    facts = ", ".join(_facts(scenario, role, ends[role]) for role in ROLES)
    facts = facts[0].upper() + facts[1:]

    sent_mbps = max(load.link_bytes_sent * 8 / load.seconds / 1e6 for load in loads.values())
    if link_mbps and sent_mbps >= SATURATED * link_mbps:
        carried = f"The link is full: it carries {sent_mbps:.1f} Mbit/s"
        return Limit("link", f"{carried}, at a rate of {link_mbps:.4g}. {facts}.")
    if max(demand.values()) < _AT_EASE and (scenario.link_delay_ms or scenario.link_loss_percent):
        return Limit("link", f"{facts}, so the link's delay or loss holds the traffic back.")
    # As the sentence rounds it.
    saturated = {role: round(demand[role], 2) >= SATURATED for role in ROLES}
    if not any(saturated.values()):
        return Limit("unknown", f"{facts}: neither is saturated.")
    if _share_cores(ends["client"], ends["server"]):
        return Limit("unknown", f"{facts}. The CPU is the limit, but both ends share it.")

    # An end that drops what the other managed to send is the slower one.
    for role, load in loads.items():
        dropped = load.socket_drops / max(load.socket_drops + load.tun_packets, 1)
        if dropped >= _OVERFLOWING and saturated[role] and scenario.direction != "both":
            return Limit(cpu_of(role), f"{facts}, and the {role} drops {dropped:.0%} unread.")
    busier = max(ROLES, key=demand.__getitem__)
    if demand[busier] - demand[peer_of(busier)] >= _CLEAR_LEAD:
        return Limit(cpu_of(busier), f"{facts}.")
    # A receiving iperf3 fills what is left of a core by reading in smaller parts, so between
    # two full cores the tunnel's own time decides.
    own = {role: (own_share(end) or 0) / len(end.tunnel_cores) for role, end in ends.items()}
    busier = max(ROLES, key=own.__getitem__)
    if own[busier] - own[peer_of(busier)] >= 2 * _CLEAR_LEAD and saturated[busier]:
        return Limit(cpu_of(busier), f"{facts}.")
    return Limit("unknown", f"{facts}: they are too close for either alone to be the limit.")


def cpu_of(role: Role) -> Bottleneck:
    return "client-cpu" if role == "client" else "server-cpu"


def free_cipher_gain(bottleneck: Bottleneck, ends: Mapping[Role, End]) -> float | None:
    """Amdahl's bound at the limiting end; at the better end if that is unknown."""
    if bottleneck == "link":
        return 1.0
    shares = [
        end.profile and end.profile.crypto_share
        for role, end in ends.items()
        if bottleneck in (cpu_of(role), "unknown")
    ]
    known = [share for share in shares if isinstance(share, float) and share < 1]
    return 1 / (1 - max(known)) if len(known) == len(shares) else None
