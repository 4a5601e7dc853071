"""What limits a tunnel, judged from its counters. docs/method.md gives the reasons."""

from collections.abc import Mapping
from dataclasses import dataclass

from analysis.formats.line import Cause
from analysis.formats.result import Bottleneck, End, EndCounters, Result
from analysis.judgements.line_limits import congestion_title, what_holds_back
from scenarios.scenario import ROLES, Role, Scenario, peer_of
from tracing.classification.rules import CATEGORIES
from tracing.profile import Profile

SATURATED = 0.90
# CUBIC slows down after each loss, so an end that drops what it cannot read idles now and then.
SATURATED_WHILE_DROPPING = 0.80
_FEWEST_DROPS = 5
_BRIMFUL = 0.97
_SERVED = 0.9  # of a paced client's rate
_NOTABLE_WAITING = 0.1
_CLEAR_LEAD = 0.08
_AT_EASE = 0.70
_OVERFLOWING = 0.02
_MOST_LATE = 0.05  # of the relay's packets
_MOST_OVERFLOWED = 0.001
_NOTABLE_WORK = 0.01  # of a core, for it to count as one of the tunnel's
_NOTABLE_RELAY = 0.1  # of a full core that the tunnel needs too


@dataclass(frozen=True)
class Limit:
    bottleneck: Bottleneck
    evidence: str
    cause: Cause | None = None


def _counters(end: End) -> EndCounters:
    assert end.load
    return end.load


def own_share(end: End) -> float | None:
    """In cores of each machine: the tunnel's processes' time, or else its part of the kernel's."""
    load = _counters(end)
    seconds = load.openvpn_cpu_seconds
    if seconds is None:
        seconds = load.tunnel_cpu_seconds
    if seconds is None:
        return None
    return min(seconds / load.seconds / end.machines, len(end.tunnel_cores))


def _own_share(scenario: Scenario, end: End) -> float | None:
    """With DCO the process idles, and only samples tell the kernel's work for it."""
    if scenario.dco == "off":
        return own_share(end)
    load = _counters(end)
    if load.tunnel_cpu_seconds is None:
        return None
    return min(load.tunnel_cpu_seconds / load.seconds, busy_share(end) * len(end.tunnel_cores))


def worked_on(profile: Profile, core: int) -> bool:
    """Whether the samples found the tunnel's work on a core. Another program may have filled it."""
    seconds = profile.cores.get(str(core), {})
    return (
        sum(seconds.get(name, 0) for name in CATEGORIES) >= _NOTABLE_WORK * profile.window_seconds
    )


def _busy_seconds(end: End) -> dict[int, float]:
    """Of each core that does the tunnel's work."""
    load = _counters(end)
    every = load.core_busy_seconds or {end.openvpn_core: load.seconds - load.core_idle_seconds}
    if not end.profile:
        return every
    # The samples leave the link's interrupts on other cores out, so the counters decide there.
    unused = {core for core in end.tunnel_cores if not worked_on(end.profile, core)}
    if unused == set(end.tunnel_cores):
        return every
    return {core: seconds for core, seconds in every.items() if core not in unused} or every


def busy_share(end: End) -> float:
    """Of the busiest core that does the tunnel's work. That includes the tunnel's own time."""
    least = (own_share(end) or 0) / len(end.tunnel_cores)
    return min(max(max(_busy_seconds(end).values()) / _counters(end).seconds, least), 1)


def _busiest_interrupt_core(end: End) -> int | None:
    """If the busiest core is not the tunnel's own, but takes its link's interrupts."""
    seconds = _busy_seconds(end)
    core = max(seconds, key=seconds.__getitem__)
    takes_them = end.core_choice and core in end.core_choice.interrupt_cores
    return core if takes_them and core not in end.tunnel_cores else None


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
    count, own, name = len(end.tunnel_cores), _own_share(scenario, end), scenario.tunnel_row.title
    if end.machines > 1:
        return f"the busiest core of the {role}s' machines is {busy_share(end):.0%} busy"
    if _floods(scenario, end):
        return f"the {role}'s {name} ran or waited to run {_demand(scenario, end):.0%} of the time"
    if (core := _busiest_interrupt_core(end)) is not None:
        return f"the {role}'s core {core} is {busy_share(end):.0%} busy with network interrupts"
    whose = f"the {role}s'" if end.processes > 1 else f"the {role}'s"
    if count == 1:
        text = f"{whose} core is {busy_share(end):.0%} busy"
        return text if own is None else f"{text} ({name} {own:.0%})"
    text = f"the busiest of {whose} {count} cores is {busy_share(end):.0%} busy"
    return text if own is None else f"{text} ({name} takes {own:.2f} cores)"


def _share_cores(client: End, server: End) -> bool:
    one_kernel = not client.guest and client.machine.id == server.machine.id
    return one_kernel and not set(client.tunnel_cores).isdisjoint(server.tunnel_cores)


def _asked_for_no_more(result: Result) -> str | None:
    if not (rate := result.scenario.client_mbps) or not result.flows:
        return None
    if min(flow.mbps for flow in result.flows) < _SERVED * rate:
        return None
    who = "Every client" if result.scenario.clients > 1 else "The client"
    return f"{who} got the {rate:g} Mbit/s that it asked for, so nothing was at its limit."


def _waiting_for_logins(result: Result) -> str | None:
    scenario = result.scenario
    if not (scenario.logins_block and result.logins):
        return None
    share = result.logins.per_second * scenario.login_delay_ms / 1000 / scenario.servers
    if share < _NOTABLE_WAITING:
        return None
    return (
        f"The server stands still for {min(share, 1):.0%} of the time, while it waits for its auth "
        "script. A deferred one would let it go on."
    )


def _in_a_crowd(result: Result, demand: Mapping[Role, float], facts: str) -> Limit:
    """The clients' cores also run all that the lab adds, so they say nothing of any user's. A
    server that is nearly full beside them may only be keeping up."""
    ends = result.known_ends
    clients_full, shared = round(demand["client"], 2) >= SATURATED, _share_cores(*ends.values())
    if not shared and not clients_full:
        return Limit("server-cpu", f"{facts}.")
    if not shared and demand["server"] >= _BRIMFUL:
        server = _facts(result.scenario, "server", ends["server"])
        return Limit("server-cpu", f"The server has no time left for any client: {server}.")
    return Limit(
        "lab",
        f"The lab's own clients fill their cores, so this is not the server's limit. {facts}. "
        "`ovpnlab capacity` estimates that limit; --client-hosts gives the clients more machines.",
        "clients",
    )


def _relay_failing(result: Result) -> str | None:
    """How the lab's relay did not give the line that was asked for, if it did not."""
    for counts in (result.line.up, result.line.down) if result.line else ():
        if (dropped := counts.dropped_by_relay / max(counts.offered, 1)) > _MOST_OVERFLOWED:
            return f"The relay could not keep up, and lost {dropped:.1%} of the packets"
        if (late := (counts.late or 0) / max(counts.delivered, 1)) > _MOST_LATE:
            return f"The relay delivered {late:.0%} of the packets over 2 ms late"
    return None


def _relay_crowding(ends: Mapping[Role, End]) -> str | None:
    for role, end in ends.items():
        load = _counters(end)
        share = (load.relay_cpu_seconds or 0) / load.seconds
        shared = end.relay_core in end.tunnel_cores and busy_share(end) >= SATURATED
        if share >= SATURATED or (shared and share >= _NOTABLE_RELAY):
            return (
                f"The relay takes {share:.0%} of the {role}'s core {end.relay_core}, which is full"
            )
    return None


def _full_link(result: Result) -> Limit | None:
    scenario, ends = result.scenario, result.known_ends
    measured = min((rate for end in ends.values() if (rate := end.bare_link_mbps)), default=None)
    if ends["client"].machines > 1:
        measured = None  # one machine's rate says nothing of what all can carry
    for role in sorted(ROLES, key=lambda role: role not in scenario.senders()):
        own, peer = _counters(ends[role]), _counters(ends[peer_of(role)])
        # A real device receives other traffic too; the relay's counts what it will drop as sent.
        carried = own.link_bytes_sent
        if result.line and peer.link_bytes_received is not None:
            carried = round(peer.link_bytes_received / (1 - scenario.link_loss_percent / 100))
        mbps, rate = carried * 8 / own.seconds / 1e6, scenario.link_rate(role) or measured
        if not rate or mbps < SATURATED * rate:
            continue
        figures = f"it carries {mbps:.1f} Mbit/s, at a rate of {rate:.4g}"
        if role not in scenario.senders():
            way, payload = ("uplink", "download") if role == "client" else ("downlink", "upload")
            text = f"The {way} is full of acknowledgements, which throttles the {payload}"
            return Limit("link", f"{text}: {figures}.", "acknowledgements")
        text = f"The link is full: {figures}."
        found = result.congestion
        if scenario.link_loss_percent and (name := found and (found.outer or found.inner)):
            loss = f"{scenario.link_loss_percent:g}% loss"
            text += f" {congestion_title(name)} keeps it full despite the {loss}."
        return Limit("link", text, "rate")
    return None


def judge(result: Result) -> Limit:
    """Of a result that has its ends, trials, line and congestion."""
    scenario, ends = result.scenario, result.known_ends
    if scenario.clock_row.needs_one_guest:
        return Limit("unknown", "Under the instruction clock both ends share one core.")
    demand = {role: _demand(scenario, ends[role]) for role in ROLES}
    facts = ", ".join(_facts(scenario, role, ends[role]) for role in ROLES)
    facts = facts[0].upper() + facts[1:]

    full = _full_link(result)
    if relay := _relay_failing(result) or (None if full else _relay_crowding(ends)):
        text = f"{relay}, so this figure is the lab's, not the tunnel's. {facts}."
        return Limit("lab", f"{text} Use a slower line, more cores, or netem.", "relay")
    if served := _asked_for_no_more(result):
        return Limit("unknown", f"{served} {facts}.", "offered")
    if waiting := _waiting_for_logins(result):
        return Limit("unknown", f"{waiting} {facts}.", "login-hook")
    # As the sentence rounds it.
    saturated = {role: round(demand[role], 2) >= SATURATED for role in ROLES}
    reason = None if any(saturated.values()) else what_holds_back(result)
    # A link can be full of packets that the tunnel then refuses.
    if full and not (reason and reason.cause == "replay-window"):
        return Limit("link", f"{full.evidence} {facts}.", full.cause)
    if reason:
        where: Bottleneck = "link" if scenario.link_is_imperfect or full else "unknown"
        return Limit(where, f"{reason.evidence} {facts}.", reason.cause)
    if max(demand.values()) < _AT_EASE and scenario.link_is_imperfect:
        return Limit("link", f"{facts}, so the link's delay or loss holds the traffic back.")
    if not any(saturated.values()):
        neither = Limit("unknown", f"{facts}: neither is saturated.")
        return _end_that_slows_tcp(result, demand, facts) or neither
    if scenario.clients > 1:
        return _in_a_crowd(result, demand, facts)
    if _share_cores(ends["client"], ends["server"]):
        return Limit("unknown", f"{facts}. The CPU is the limit, but both ends share it.")

    if any(end.not_steered for end in ends.values()):
        return Limit("unknown", f"{facts}. The CPU is the limit, but each end works for both.")
    return _slower_end(result, demand, facts)


def _overflow_text(scenario: Scenario, role: Role, load: EndCounters) -> str:
    percent = 100 * load.socket_drops / (load.socket_drops + load.tun_packets)
    return (
        f"The {role}'s socket buffer overflowed: {percent:.{0 if percent >= 1 else 2}f}% of the "
        f"packets were dropped before {scenario.tunnel_row.title} read them"
    )


def _end_that_slows_tcp(result: Result, demand: Mapping[Role, float], facts: str) -> Limit | None:
    """Returns the receiver as the limit if it is nearly saturated, is clearly the busier end, and
    dropped most of the packets that TCP had to send again."""
    scenario, ends = result.scenario, result.known_ends
    if scenario.traffic != "tcp" or scenario.direction == "both" or scenario.clients > 1:
        return None
    if _share_cores(*ends.values()) or any(end.not_steered for end in ends.values()):
        return None
    (sender,) = scenario.senders()
    receiver = peer_of(sender)
    load, busy = _counters(ends[receiver]), round(demand[receiver], 2)
    is_busier = busy >= max(SATURATED_WHILE_DROPPING, demand[sender] + _CLEAR_LEAD)
    if is_busier and load.socket_drops >= max(
        _FEWEST_DROPS, _counters(ends[sender]).retransmits / 2
    ):
        overflow = _overflow_text(scenario, receiver, load)
        return Limit(cpu_of(receiver), f"{facts}. {overflow}, and TCP slowed down each time.")
    return None


def _slower_end(result: Result, demand: Mapping[Role, float], facts: str) -> Limit:
    """At least one end is saturated. Whatever else points at an end, it is never called the limit
    while the other is busier, as the sentence rounds them."""
    scenario, ends = result.scenario, result.known_ends
    busiest = [role for role in ROLES if round(demand[role], 2) >= round(demand[peer_of(role)], 2)]
    # An end that drops what the other managed to send is the slower one.
    for role in ROLES if scenario.direction != "both" else ():
        load = _counters(ends[role])
        dropped = load.socket_drops / max(load.socket_drops + load.tun_packets, 1)
        if dropped >= _OVERFLOWING and round(demand[role], 2) >= SATURATED:
            text = f"{facts}. {_overflow_text(scenario, role, load)}."
            if role in busiest:
                return Limit(cpu_of(role), text)
            return Limit("unknown", f"{text} Both ends are at their limit.")
    # A receiving iperf3 fills what is left of a core by reading in smaller parts, so between
    # two full cores the tunnel's own time decides.
    own = {r: (_own_share(scenario, end) or 0) / len(end.tunnel_cores) for r, end in ends.items()}
    for role in busiest:
        lead, own_lead = (shares[role] - shares[peer_of(role)] for shares in (demand, own))
        if lead >= _CLEAR_LEAD or own_lead >= 2 * _CLEAR_LEAD:
            return Limit(cpu_of(role), f"{facts}.")
    return Limit("unknown", f"{facts}: they are too close for either alone to be the limit.")


def cpu_of(role: Role) -> Bottleneck:
    return "client-cpu" if role == "client" else "server-cpu"


def free_cipher_gain(limit: Limit, ends: Mapping[Role, End]) -> float | None:
    """Amdahl's bound at the limiting end; at the better end if that is unknown."""
    if (bottleneck := limit.bottleneck) == "link":
        return 1.0
    if bottleneck == "lab" or limit.cause == "offered":
        return None
    shares = [
        end.profile and end.profile.crypto_share
        for role, end in ends.items()
        if bottleneck in (cpu_of(role), "unknown")
    ]
    known = [share for share in shares if isinstance(share, float) and share < 1]
    return 1 / (1 - max(known)) if len(known) == len(shares) else None
