"""Words the labelled rows at the top of a result's report.

To add a row, extend `rows_of`, or `details_of` if the terminal should leave it to the files.
"""

from collections.abc import Callable

from analysis.formats.crowd import Crowd, Logins, Storm
from analysis.formats.line import Call, LineCounts
from analysis.formats.result import End, Result
from analysis.formats.users import KindOfUser, Requests
from analysis.wording import (
    BOTTLENECKS,
    DATA_PATHS,
    category_names,
    counted,
    crypto_share,
    directions,
    hardware,
    number,
    packets_text,
    sentence,
    share_shifts_text,
    software,
    without_encryption,
)
from scenarios.scenario import Scenario

_COMMON_PER_PACKET = 0.05
_NOTICEABLE_SHARE = 0.05


def rows_of(result: Result) -> dict[str, str]:
    """Returns each row's text by its label, without the rows that do not apply. "Changed" tells of
    lasting shifts in how an end's CPU time was split.
    """
    both = directions(result)
    tunnelled = result.observed and result.observed.data_path in DATA_PATHS
    changes = [
        (f"in trial {number}, " if len(result.trials) > 1 else "", change)
        for number, trial in enumerate(result.trials, 1)
        for change in trial.changes
    ]
    found = {
        "Directions": both and f"{both}, in Mbit/s, in the median trial",
        "Packets": result.packets_per_second and f"{packets_text(result)}, both ways together",
        "Each end": _cost_of_each_end(result),
        **_users(result),
        "Bottleneck": None if result.scenario.in_lockstep else bottleneck_text(result),
        "Causes": _causes(result),
        "Crypto": crypto_text(result) if tunnelled else None,
        "State": result.state_note if _shows_polling(result) else None,
        "Changed": share_shifts_text(changes, category_names([result.scenario])),
        "Voice call": _call(result.call) if result.call and _call_matters(result) else None,
        "Line": _line(result),
        "Ran": ran_text(result),
        "Built from": _sources(result),
    }
    if result.lock_wait_seconds:
        found["Waited"] = f"{result.lock_wait_seconds:.0f} s for another run to end"
    return {name: text for name, text in found.items() if text}


def _call_matters(result: Result) -> bool:
    """On a perfect wire with one client, a call's slowest packets are mostly noise."""
    return bool(result.line or result.crowd)


def details_of(result: Result) -> dict[str, str]:
    """Returns the rows that only the report's files have, so that a run fits one screen."""
    trip = result.round_trip_ms
    found = {
        "Median round trip": trip
        and f"{number(trip.idle)} ms when idle, and {number(trip.loaded)} ms under load",
        "Voice call": _call(result.call) if result.call and not _call_matters(result) else None,
        "System calls": _system_calls(result),
        "State": None if _shows_polling(result) else result.state_note,
    }
    return {name: text for name, text in found.items() if text}


def _causes(result: Result) -> str | None:
    """Words each end's causes and fixes. Other rows already tell of a full core and of polling."""
    return "\n".join(
        f"At the {role}, {cause.title}. {cause.evidence} {cause.advice}"
        + "".join(f" Add `{line}`." for line in cause.config_lines)
        for role, end in result.known_ends.items()
        for cause in end.causes
        if cause.code not in ("cpu", "tls-polling")
    )


def _shows_polling(result: Result) -> bool:
    """Tells whether `control-channel` is large enough for a reader to take it for handshakes."""
    shares = [(each.shares or {}).get("control-channel", 0) for each in result.profiles.values()]
    return result.scenario.state == "busy" and max(shares, default=0) >= _NOTICEABLE_SHARE


def _cost_of_each_end(result: Result) -> str | None:
    costs = [
        f"{number(end.cost_ns_per_packet.median)} ns at the {role}"
        for role, end in result.known_ends.items()
        if end.cost_ns_per_packet
    ]
    if not costs:
        return None
    return f"{' and '.join(costs)}, as medians of the trials"


def _system_calls(result: Result) -> str | None:
    """Says how many system calls each end makes for a packet, and names the common ones."""
    lines = []
    for role, end in result.known_ends.items():
        if calls := end.syscalls_per_packet:
            common = [f"{name} {n:.2f}" for name, n in calls.items() if n >= _COMMON_PER_PACKET]
            lines.append(f"{role}: {sum(calls.values()):.2f} per packet ({', '.join(common)})")
    return ";\n".join(lines) or None


def bottleneck_text(result: Result) -> str | None:
    if result.doubt_about("bottleneck"):
        return "Unknown, because something outside the tunnel held it back."
    if not result.bottleneck_evidence:
        return None
    return f"{sentence(BOTTLENECKS[result.bottleneck])}. {result.bottleneck_evidence}"


def crypto_text(result: Result) -> str:
    """Words each end's crypto share, and the most that a faster cipher could gain.

    `share_error` is set only if an end's shares are known. `free_cipher_gain` is the most that
    throughput could be multiplied by if encryption took no time.
    """
    shares: list[str] = []
    gaps = {}
    for role, end in result.known_ends.items():
        if end.profile and end.profile.share_error:
            whole = "" if shares else " of the tunnel's CPU time"
            shares.append(f"{crypto_share(end.profile)}{whole} at the {role}")
        else:
            gaps[role] = (end.profile.unknown if end.profile else end.no_profile) or "no profile"
    text = f"{', and '.join(shares)}. " if shares else ""
    if len(gaps) == 2 and len(set(gaps.values())) == 1:
        text += f"Unknown: {gaps['client'].rstrip('.')}. "
    else:
        text += "".join(f"Unknown at the {r}: {why.rstrip('.')}. " for r, why in gaps.items())
    if result.bottleneck == "link":
        text += "No cipher would be faster on this link."
    elif result.free_cipher_gain:
        text += without_encryption(result.free_cipher_gain)
    return text.strip()


def _of_both_ends(result: Result, fact: Callable[[End], str]) -> str:
    facts = {role: fact(end) for role, end in result.known_ends.items()}
    if len(set(facts.values())) == 1:
        return facts["client"]
    return "; ".join(f"{role}: {text}" for role, text in facts.items())


def _sources(result: Result) -> str | None:
    if not any(end.source for end in result.known_ends.values()):
        return None
    return _of_both_ends(result, lambda end: str(end.source or "not built by the lab"))


def _cores_allowed(result: Result) -> str:
    counts = [len(end.tunnel_cores) for end in result.known_ends.values()]
    if result.meter.shares_one_core:
        return "1 core for both ends"
    if len(set(counts)) == 1:
        return f"{counted(counts[0], 'core')} for each end"
    return " and ".join(map(str, counts)) + " cores"


def ran_text(result: Result) -> str | None:
    """Says what really ran, as read back from the ends: the cipher, the data path, the software and
    the hardware.
    """
    if not result.observed or not result.known_ends:
        return None
    machines = f"{_cores_allowed(result)}; {_of_both_ends(result, hardware)}{_congestion(result)}"
    if not (path := DATA_PATHS.get(result.observed.data_path)):
        return f"No tunnel; {machines}"
    cipher = "No cipher" if result.observed.cipher == "NONE" else result.observed.cipher
    if result.observed.packet_format == "epoch":
        cipher += " with epoch keys"
    return f"{cipher} in {path}, at both ends; {_of_both_ends(result, software)}; {machines}"


def _call(call: Call) -> str:
    idle, loaded = call.idle, call.loaded
    return (
        f"Under load, 99% of its round trips took less than {number(loaded.p99_ms)} ms, "
        f"with {number(loaded.jitter_ms)} ms of jitter and {loaded.loss_percent:.1f}% loss. When "
        f"idle: {number(idle.p99_ms)} ms, {number(idle.jitter_ms)} ms and {idle.loss_percent:.1f}%."
    )


def _line_counts(counts: LineCounts) -> str:
    """Says how many packets entered the line in one direction, and what happened to them."""
    endings = {
        "reordered": counts.reordered,
        "dropped by the queue": counts.dropped_by_queue,
        "dropped by chance": counts.dropped_by_chance,
        "dropped as fragments": counts.dropped_fragments,
    }
    told = [f"{count:,} {how_it_ended}" for how_it_ended, count in endings.items() if count]
    return ", ".join([counted(counts.offered, "packet"), *told])


def _line_settings(scenario: Scenario) -> str:
    """Names the line's preset, if it has one, and says what the line does to packets."""
    up, down = scenario.link_rate("client"), scenario.link_rate("server")
    traits = [
        down and f"{down:g} Mbit/s down",
        up and f"{up:g} Mbit/s up",
        scenario.link_delay_ms and f"{scenario.link_delay_ms:g} ms of delay each way",
        scenario.link_jitter_ms and f"{scenario.link_jitter_ms:g} ms of jitter",
        scenario.link_loss_percent and f"{scenario.link_loss_percent:g}% loss",
        scenario.link_reorder_percent and f"{scenario.link_reorder_percent:g}% reordering",
        scenario.link_fragments == "drop" and "no IP fragments",
    ]
    name = "a line" if scenario.line == Scenario.line else f"the line `{scenario.line}`"
    told = ", ".join(each for each in traits if isinstance(each, str))
    return f"{name}, with {told}" if told else name


def _line(result: Result) -> str | None:
    if not (line := result.line):
        return None
    engine = "the lab's relay" if line.engine == "relay" else f"the kernel's {line.engine}"
    return (
        f"{sentence(_line_settings(result.scenario))}, emulated by {engine}. "
        f"Up: {_line_counts(line.up)}. Down: {_line_counts(line.down)}."
    )


def _congestion(result: Result) -> str:
    found = result.congestion
    places = {"inside": found.inner, "outside": found.outer} if found else {}
    names = [f"{name} {place}" for place, name in places.items() if name]
    return f"; TCP with {' and '.join(names)}" if names else ""


def _clients(result: Result, crowd: Crowd) -> str:
    text = f"{number(crowd.mean_mbps)} Mbit/s each, on average. "
    if not result.scenario.mix:
        text += (
            f"The slowest, {crowd.slowest_client}, got {number(crowd.slowest_mbps)} Mbit/s "
            f"(Jain's fairness index {number(result.fairness)}). "
        )
    text += (
        f"All connected in {number(crowd.connect_seconds)} s, and each adds "
        f"{crowd.bytes_per_client / 1000:,.0f} kB to the server."
    )
    if crowd.renegotiations:
        text += f" They renegotiated {counted(crowd.renegotiations, 'key')}."
    return text


def _logins(logins: Logins) -> str:
    return (
        f"{logins.completed:,} of {logins.attempted:,} completed, {number(logins.per_second)} a "
        f"second; median {number(logins.p50_ms)} ms, 99th percentile "
        f"{number(logins.p99_ms)} ms. Each takes {number(logins.server_cpu_ms)} ms of the "
        "server's CPU."
    )


def _storm(storm: Storm) -> str:
    """Words a login storm. Its `seconds` is None if some client never logged in again."""
    text = (
        f"After a restart, all had logged in again in {number(storm.seconds)} s; the median "
        f"client took {number(storm.p50_ms)} ms. That took {number(storm.server_cpu_seconds)} s of "
        "the server's CPU."
    )
    if storm.seconds is None:
        text = f"After a restart, only {storm.completed:,} of {storm.clients:,} logged in again."
    if storm.rate_limited:
        text += " The server dropped handshakes, by its connect-freq-initial."
    return text


def _requests(requests: Requests) -> str:
    text = (
        f"{number(requests.per_second)} a second, each on a new connection. Half took under "
        f"{number(requests.p50_ms)} ms, and 99% under {number(requests.p99_ms)} ms."
    )
    return f"{text} {requests.failed:,} failed." if requests.failed else text


def kind_text(kind: KindOfUser) -> str:
    figures = [f"{number(kind.mbps)} Mbit/s each"]
    if kind.p99_ms is not None:
        figures.append(f"{number(kind.p99_ms)} ms at the 99th percentile")
    if kind.loss_percent is not None:
        figures.append(f"{kind.loss_percent:.1f}% lost")
    text = f"{kind.kind}: {kind.served_share:.0%} of {kind.users:,} served ({', '.join(figures)})"
    return f"{text}; for the others, the {kind.unmet} fell short" if kind.served_share < 1 else text


def _users(result: Result) -> dict[str, str | None]:
    rates = result.crowd.server_mbps if result.crowd else {}
    servers = ", ".join(map(number, rates.values()))
    return {
        "Requests": _requests(result.requests) if result.requests else None,
        "Users": "\n".join(map(kind_text, result.users)) if result.scenario.has_users else None,
        "Clients": _clients(result, result.crowd) if result.crowd else None,
        "Servers": f"{servers} Mbit/s" if len(rates) > 1 else None,
        "Logins": _logins(result.logins) if result.logins else None,
        "Key exchange": result.observed.key_exchange if result.logins and result.observed else None,
        "Storm": _storm(result.storm) if result.storm else None,
    }
