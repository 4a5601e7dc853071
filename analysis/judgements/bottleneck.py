"""Judges from a tunnel's counters what limits its throughput. docs/method.md gives the reasons.

An end's `load` is its counters, summed over the trials, and its `tunnel_cores` are the cores that
its tunnel was allowed to use. Its demand is the share of the time in which it had work to do. The
relay is the lab's own program that emulates a line in userspace. `facts` is a clause that says how
busy both ends were, for the evidence that the user reads.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from analysis.formats.line import LimitReason
from analysis.formats.result import Bottleneck, End, EndCounters, Result
from analysis.judgements.line_limits import congestion_title, what_holds_back
from analysis.judgements.users import sent_too_little, worst_served
from scenarios.scenario import ROLES, Role, Scenario, peer_of
from tracing.classification.rules import CATEGORIES
from tracing.profile import Profile

SATURATED = 0.90  # A core or a link counts as saturated from this share of its capacity.
# A receiver that drops packets counts as saturated from this lower share. CUBIC slows down after
# each loss, so an end that drops what it cannot read is idle now and then.
SATURATED_WHILE_DROPPING = 0.80
_MIN_SOCKET_DROPS = 5  # Fewer drops than this do not show that a receiver slows TCP down.
# A server that is this busy is the limit even if the lab's many clients are saturated too.
_FULLY_BUSY_SHARE = 0.97
_MIN_SHARE_OF_ASKED_RATE = 0.9  # A rate-limited client is satisfied with this share of its rate.
# Logins are named as the cause if the auth script blocks the server for this share of the time.
_MIN_LOGIN_WAIT_SHARE = 0.1
# An end is clearly the busier one if its busy share is higher by this much.
_MIN_BUSY_DIFFERENCE = 0.08
# If both ends are less busy than this, an imperfect link is taken to be the limit.
_UNSATURATED_SHARE = 0.70
# A saturated end whose socket drops this share of the packets is the slower end.
_MIN_SOCKET_DROP_SHARE = 0.02
# The relay is the limit if it delivers more than this share of the packets late.
_MAX_RELAY_LATE_SHARE = 0.05
# The relay is the limit if it drops more than this share because it cannot keep up.
_MAX_RELAY_DROP_SHARE = 0.001
# A core counts as one of the tunnel's if the tunnel takes this share of its time.
_MIN_TUNNEL_SHARE_OF_CORE = 0.01
# The relay is the limit if it takes this share of a saturated core that the tunnel needs too.
_MIN_RELAY_SHARE_OF_CORE = 0.1


@dataclass(frozen=True)
class Limit:
    """A bottleneck, with the sentences that support it and its cause if that is not a CPU."""

    bottleneck: Bottleneck
    evidence: str
    cause: LimitReason | None = None


def _counters(end: End) -> EndCounters:
    assert end.load
    return end.load


def cores_used_by_tunnel(end: End) -> float | None:
    """Returns how many cores' worth of CPU time the tunnel used on each of the end's machines.

    That is the time of its processes or, if it has none, the kernel's time spent on it.
    """
    load = _counters(end)
    seconds = load.openvpn_cpu_seconds
    if seconds is None:
        seconds = load.tunnel_cpu_seconds
    if seconds is None:
        return None
    return min(seconds / load.seconds / end.machines, len(end.tunnel_cores))


def _cores_used_including_dco(scenario: Scenario, end: End) -> float | None:
    """Returns `cores_used_by_tunnel`, except with DCO.

    There the process is idle, and only the samples show the kernel's work for the tunnel.
    """
    if scenario.dco == "off":
        return cores_used_by_tunnel(end)
    load = _counters(end)
    if load.tunnel_cpu_seconds is None:
        return None
    return min(load.tunnel_cpu_seconds / load.seconds, busy_share(end) * len(end.tunnel_cores))


def tunnel_worked_on(profile: Profile, core: int) -> bool:
    """Tells whether the samples show the tunnel's work on a core.

    The counters cannot tell that, since another program may have kept the core busy.
    """
    # `CATEGORIES` are the kinds of the tunnel's own work. Idle time and other tasks are not in it.
    seconds = profile.cores.get(str(core), {})
    return (
        sum(seconds.get(name, 0) for name in CATEGORIES)
        >= _MIN_TUNNEL_SHARE_OF_CORE * profile.window_seconds
    )


def _busy_seconds(end: End) -> dict[int, float]:
    """Returns the busy time of each core that does the tunnel's work."""
    load = _counters(end)
    every = load.core_busy_seconds or {end.openvpn_core: load.seconds - load.core_idle_seconds}
    if not end.profile:
        return every
    # Only the tunnel's own cores are checked against the samples. The samples leave out the link's
    # interrupts on other cores, so for those the counters decide.
    unused = {core for core in end.tunnel_cores if not tunnel_worked_on(end.profile, core)}
    if unused == set(end.tunnel_cores):
        return every
    return {core: seconds for core, seconds in every.items() if core not in unused} or every


def busy_share(end: End) -> float:
    """Returns the busy share of the busiest core that does the tunnel's work.

    It is never less than the tunnel's own CPU time, spread evenly over its cores.
    """
    least = (cores_used_by_tunnel(end) or 0) / len(end.tunnel_cores)
    return min(max(max(_busy_seconds(end).values()) / _counters(end).seconds, least), 1)


def _busiest_interrupt_core(end: End) -> int | None:
    """Returns the busiest core if it handles the link's interrupts and is not one of the tunnel's
    own cores."""
    seconds = _busy_seconds(end)
    core = max(seconds, key=seconds.__getitem__)
    takes_interrupts = end.core_choice and core in end.core_choice.interrupt_cores
    return core if takes_interrupts and core not in end.tunnel_cores else None


def _is_flooded(scenario: Scenario, end: End) -> bool:
    """Tells whether the end is one process on one core under a UDP flood.

    A flood fills the core whatever limits the tunnel. So the time in which the process ran or
    waited to run says more than the core's busy share.
    """
    in_one_process = _counters(end).openvpn_cpu_seconds is not None and scenario.dco == "off"
    is_flood = scenario.traffic == "udp" and scenario.clients == 1
    return is_flood and in_one_process and len(end.tunnel_cores) == 1


def _demand(scenario: Scenario, end: End) -> float:
    """Returns the share of the time in which this end had work to do."""
    if not _is_flooded(scenario, end):
        return busy_share(end)
    load = _counters(end)
    waited = ((load.openvpn_wait_seconds or 0) + load.steal_seconds) / load.seconds
    return min((cores_used_by_tunnel(end) or 0) + waited, busy_share(end))


def _load_text(scenario: Scenario, role: Role, end: End) -> str:
    """Describes how busy an end was, as a clause for the evidence."""
    count, own, name = (
        len(end.tunnel_cores),
        _cores_used_including_dco(scenario, end),
        scenario.tunnel_row.title,
    )
    if end.machines > 1:
        return f"the busiest core of the {role}s' machines is {busy_share(end):.0%} busy"
    if _is_flooded(scenario, end):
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


def _got_asked_rate(result: Result) -> str | None:
    """Returns a sentence if the clients had a fixed rate, and all of them reached it."""
    if result.users and (result.scenario.client_mbps or result.scenario.traffic == "mix"):
        is_served = not worst_served(result.users)
        return "Every kind of user was served, so nothing was at its limit." if is_served else None
    if not (rate := result.scenario.client_mbps) or not result.flows:
        return None
    if min(flow.mbps for flow in result.flows) < _MIN_SHARE_OF_ASKED_RATE * rate:
        return None
    who = "Every client" if result.scenario.clients > 1 else "The client"
    return f"{who} got the {rate:g} Mbit/s that it asked for, so nothing was at its limit."


def _waiting_for_logins(result: Result) -> str | None:
    """Returns a sentence if the auth script blocks the server for a notable share of the time."""
    scenario = result.scenario
    # Logins block if the server does nothing else while it waits for its auth script.
    if not (scenario.logins_block and result.logins):
        return None
    share = result.logins.per_second * scenario.login_delay_ms / 1000 / scenario.servers
    if share < _MIN_LOGIN_WAIT_SHARE:
        return None
    return (
        f"The server stands still for {min(share, 1):.0%} of the time, while it waits for its auth "
        "script. A deferred one would let it go on."
    )


def _limit_with_many_clients(result: Result, demand: Mapping[Role, float], facts: str) -> Limit:
    """Returns the limit of a tunnel with many clients, of which at least one end is saturated.

    The clients' cores also run everything that the lab adds, so their load says nothing about a
    real user's machine. If they are saturated, a nearly saturated server may still be keeping up
    with them.
    """
    ends = result.known_ends
    clients_full, shared = round(demand["client"], 2) >= SATURATED, _share_cores(*ends.values())
    if not shared and not clients_full:
        return Limit("server-cpu", f"{facts}.")
    if not shared and demand["server"] >= _FULLY_BUSY_SHARE:
        server = _load_text(result.scenario, "server", ends["server"])
        return Limit("server-cpu", f"The server has no time left for any client: {server}.")
    return Limit(
        "lab",
        f"The lab's own clients fill their cores, so this is not the server's limit. {facts}. "
        "`ovpnlab capacity` estimates that limit; --client-hosts gives the clients more machines.",
        "clients",
    )


def _relay_failing(result: Result) -> str | None:
    """Says how the lab's relay failed to emulate the requested line, or returns None."""
    for counts in (result.line.up, result.line.down) if result.line else ():
        if (dropped := counts.dropped_by_relay / max(counts.offered, 1)) > _MAX_RELAY_DROP_SHARE:
            return f"The relay could not keep up, and lost {dropped:.1%} of the packets"
        if (late := (counts.late or 0) / max(counts.delivered, 1)) > _MAX_RELAY_LATE_SHARE:
            return f"The relay delivered {late:.0%} of the packets over 2 ms late"
    return None


def _relay_lacks_cpu(ends: Mapping[Role, End]) -> str | None:
    """Returns a sentence if the relay fills a core, or competes with the tunnel for a full one."""
    for role, end in ends.items():
        load = _counters(end)
        share = (load.relay_cpu_seconds or 0) / load.seconds
        shared = end.relay_core in end.tunnel_cores and busy_share(end) >= SATURATED
        if share >= SATURATED or (shared and share >= _MIN_RELAY_SHARE_OF_CORE):
            return (
                f"The relay takes {share:.0%} of the {role}'s core {end.relay_core}, which is full"
            )
    return None


def _full_link(result: Result) -> Limit | None:
    """Returns the link as the limit if it is saturated in either direction."""
    scenario, ends = result.scenario, result.known_ends
    # Where the scenario sets no rate, the link's rate is what it carried with no tunnel.
    measured = min((rate for end in ends.values() if (rate := end.bare_link_mbps)), default=None)
    if ends["client"].machines > 1:
        measured = None  # One machine's rate does not tell what all can carry together.
    for role in sorted(ROLES, key=lambda role: role not in scenario.senders()):
        own, peer = _counters(ends[role]), _counters(ends[peer_of(role)])
        # The sender's count is preferred, since a real device receives other traffic too. But the
        # relay's device counts packets as sent that the relay then drops, so on an emulated line
        # the receiver's count is used.
        carried = own.link_bytes_sent
        if result.line and peer.link_bytes_received is not None:
            carried = round(peer.link_bytes_received / (1 - scenario.link_loss_percent / 100))
        mbps, rate = carried * 8 / own.seconds / 1e6, scenario.link_rate(role) or measured
        if not rate or mbps < SATURATED * rate:
            continue
        figures = f"it carries {mbps:.1f} of its {rate:.4g} Mbit/s"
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
    """Returns what limited the throughput.

    The result's ends, trials, line and congestion must already be filled in.

    The lab's own limits are checked first, then a fixed rate and logins, then the link and what
    else can hold TCP back, and last the two ends' CPUs.
    """
    scenario, ends = result.scenario, result.known_ends
    if scenario.meter.shares_one_core:
        return Limit("unknown", "No bottleneck was measured, since both ends share one core.")
    demand = {role: _demand(scenario, ends[role]) for role in ROLES}
    facts = ", ".join(_load_text(scenario, role, ends[role]) for role in ROLES)
    facts = facts[0].upper() + facts[1:]

    full = _full_link(result)
    if relay := _relay_failing(result) or (None if full else _relay_lacks_cpu(ends)):
        text = f"{relay}, so this figure is the lab's, not the tunnel's. {facts}."
        return Limit("lab", f"{text} Use a slower line, more cores, or netem.", "relay")
    if (share := sent_too_little(result.trials)) is not None:
        text = f"The lab's traffic generator sent only {share:.0%} of what it should"
        return Limit("lab", f"{text}, so this is not the server's limit. {facts}.", "clients")
    if served := _got_asked_rate(result):
        return Limit("unknown", f"{served} {facts}.", "offered")
    if waiting := _waiting_for_logins(result):
        return Limit("unknown", f"{waiting} {facts}.", "login-hook")
    # The shares are rounded as in the evidence, so that the verdict agrees with the printed
    # figures.
    saturated = {role: round(demand[role], 2) >= SATURATED for role in ROLES}
    # With no saturated CPU, this looks for a full buffer, loss or a small congestion window.
    reason = None if any(saturated.values()) else what_holds_back(result)
    # A link can be full of packets that the tunnel then refuses.
    if full and not (reason and reason.cause == "replay-window"):
        return Limit("link", f"{full.evidence} {facts}.", full.cause)
    if reason:
        where: Bottleneck = "link" if scenario.link_is_imperfect or full else "unknown"
        return Limit(where, f"{reason.evidence} {facts}.", reason.cause)
    if max(demand.values()) < _UNSATURATED_SHARE and scenario.link_is_imperfect:
        return Limit("link", f"{facts}, so the link's delay or loss holds the traffic back.")
    if not any(saturated.values()):
        neither = Limit("unknown", f"{facts}: neither is saturated.")
        return _end_that_slows_tcp(result, demand, facts) or neither
    if scenario.clients > 1:
        return _limit_with_many_clients(result, demand, facts)
    if _share_cores(ends["client"], ends["server"]):
        return Limit("unknown", f"{facts}. The CPU is the limit, but both ends share it.")

    # An end is not steered if its packets were received on its peer's cores.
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
    if not scenario.sends_tcp or scenario.direction == "both" or scenario.clients > 1:
        return None
    # The ends' loads cannot be told apart if they share cores, or if one's packets were received on
    # the other's cores (`not_steered`).
    if _share_cores(*ends.values()) or any(end.not_steered for end in ends.values()):
        return None
    (sender,) = scenario.senders()
    receiver = peer_of(sender)
    load, busy = _counters(ends[receiver]), round(demand[receiver], 2)
    is_busier = busy >= max(SATURATED_WHILE_DROPPING, demand[sender] + _MIN_BUSY_DIFFERENCE)
    if is_busier and load.socket_drops >= max(
        _MIN_SOCKET_DROPS, _counters(ends[sender]).retransmits / 2
    ):
        overflow = _overflow_text(scenario, receiver, load)
        return Limit(cpu_of(receiver), f"{facts}. {overflow}, and TCP slowed down each time.")
    return None


def _slower_end(result: Result, demand: Mapping[Role, float], facts: str) -> Limit:
    """Decides which end is the limit, when at least one is saturated.

    An end is never called the limit while the other is busier, whatever else points at it. The busy
    shares are compared as the evidence rounds them.
    """
    scenario, ends = result.scenario, result.known_ends
    busiest = [role for role in ROLES if round(demand[role], 2) >= round(demand[peer_of(role)], 2)]
    # An end that drops what the other managed to send is the slower one.
    for role in ROLES if scenario.direction != "both" else ():
        load = _counters(ends[role])
        dropped = load.socket_drops / max(load.socket_drops + load.tun_packets, 1)
        if dropped >= _MIN_SOCKET_DROP_SHARE and round(demand[role], 2) >= SATURATED:
            text = f"{facts}. {_overflow_text(scenario, role, load)}."
            if role in busiest:
                return Limit(cpu_of(role), text)
            return Limit("unknown", f"{text} Both ends are at their limit.")
    # A receiving iperf3 fills what is left of a core by reading in smaller parts, so between
    # two full cores the tunnel's own time decides.
    own = {
        r: (_cores_used_including_dco(scenario, end) or 0) / len(end.tunnel_cores)
        for r, end in ends.items()
    }
    for role in busiest:
        lead, own_lead = (shares[role] - shares[peer_of(role)] for shares in (demand, own))
        if lead >= _MIN_BUSY_DIFFERENCE or own_lead >= 2 * _MIN_BUSY_DIFFERENCE:
            return Limit(cpu_of(role), f"{facts}.")
    return Limit("unknown", f"{facts}: they are too close for either alone to be the limit.")


def cpu_of(role: Role) -> Bottleneck:
    return "client-cpu" if role == "client" else "server-cpu"


def free_cipher_gain(limit: Limit, ends: Mapping[Role, End]) -> float | None:
    """Returns the most that throughput could be multiplied by if encryption took no time.

    This is Amdahl's law at the limiting end. If that end is unknown, the end with the larger crypto
    share is used.
    """
    if (bottleneck := limit.bottleneck) == "link":
        return 1.0
    # The tunnel's own limit is unknown if the lab was the limit, or if the clients got all that
    # they `offered` at a fixed rate.
    if bottleneck == "lab" or limit.cause == "offered":
        return None
    shares = [
        end.profile and end.profile.crypto_share
        for role, end in ends.items()
        if bottleneck in (cpu_of(role), "unknown")
    ]
    known = [share for share in shares if isinstance(share, float) and share < 1]
    return 1 / (1 - max(known)) if len(known) == len(shares) else None
