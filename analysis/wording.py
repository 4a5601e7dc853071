"""Figures and scenarios in words, the same on the terminal and in reports."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from analysis.formats.crowd import Crowd, Logins, Storm
from analysis.formats.line import Call, LineCounts
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.result import End, Estimate, Result
from analysis.formats.timeline import BudgetChange
from analysis.formats.trials import TrialRecord
from scenarios.parse import differences
from scenarios.scenario import LIST_KEYS, Scenario
from scenarios.text import shell_line
from tracing.classification.rules import BYSTANDERS, CATEGORIES
from tracing.profile import Profile

BOTTLENECKS = {
    "client-cpu": "the client's CPU",
    "server-cpu": "the server's CPU",
    "link": "the link",
    "lab": "the lab itself",
    "unknown": "unknown",
}

NOT_A_SETTING = ("duration", "repeats", "ssh_config", "inventory")

_NOTABLE_SHARE = 0.005
_MOST_CHANGES = 3
_NOT_IN_A_TITLE = ("tunnel", "cipher", "proto", "keying", "trace", *NOT_A_SETTING)  # as key=value
_DATA_PATHS = {"userspace": "userspace", "dco": "the kernel (DCO)", "kernel": "the kernel"}


def number(value: float | None) -> str:
    """Three or four significant digits: no figure here is better than that."""
    if value is None:
        return "unknown"
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 9.995 else 2 if abs(value) >= 0.1 or not value else 3}f}"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def category_names(scenarios: Iterable[Scenario] = ()) -> dict[str, str]:
    """What a reader sees for each category. `openvpn` is the key of any tunnel's own code."""
    names = {name: name for name in (*CATEGORIES, *BYSTANDERS)}
    if not all(scenario.tunnel_row.uses("openvpn") for scenario in scenarios):
        names["openvpn"] = "own-code"
    return names


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def value_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(value) or "(none)"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def keys_text(keys: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in keys.items())


def shared_text(scenarios: Sequence[Scenario]) -> str:
    """The settings that all have and that are no defaults. Names by differences leave them out."""
    first, *rest = [differences(scenario) for scenario in scenarios] or [{}]
    return keys_text(
        {
            key: value
            for key, value in first.items()
            if key not in NOT_A_SETTING and all(other.get(key) == value for other in rest)
        }
    )


def describe(scenario: Scenario) -> str:
    rest = {
        key: value for key, value in differences(scenario).items() if key not in _NOT_IN_A_TITLE
    }
    if not scenario.tunnel_row.uses("cipher"):
        return ", ".join(filter(None, [f"tunnel={scenario.tunnel}", keys_text(rest)]))
    cipher = "No cipher" if scenario.cipher == "NONE" else scenario.cipher
    keying = "TLS" if scenario.keying == "tls" else "static key"
    return ", ".join(filter(None, [cipher, scenario.proto.upper(), keying, keys_text(rest)]))


def title(result: Result) -> str:
    return describe(result.scenario) + (" (emulated)" if result.emulated_wall_clock else "")


def flags(scenario: Scenario) -> list[str]:
    words = []
    for key, value in differences(scenario).items():
        for item in value if key in LIST_KEYS else [value]:
            words += [f"--{key.replace('_', '-')}", value_text(item)]
    return words


def command(scenario: Scenario) -> str:
    return shell_line(["ovpnlab", "run", *flags(scenario)])


def unit(result: Result) -> str:
    name = result.scenario.clock_row.unit
    return f"{name}, emulated" if result.emulated_wall_clock else name


def amount(result: Result) -> str:
    """Returns a result's figure without its unit."""
    text = number(result.figure.median if result.figure else None)
    return f"at least {text}" if result.is_lower_bound else text


def figure_text(result: Result) -> str:
    if not result.figure:
        return result.status
    text, both = f"{amount(result)} {unit(result)}", directions(result)
    return f"{text} ({both})" if both else text


def interval(figure: Estimate) -> str:
    trials = counted(len(figure.trials), "trial")
    if figure.low is None:
        return f"{trials}, too few for an interval" if len(figure.trials) < 3 else trials
    return f"95% interval {number(figure.low)} to {number(figure.high)}, {trials}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def limit(result: Result) -> str | None:
    if result.doubt_about("bottleneck"):
        return "Unknown, because something outside the tunnel held it back."
    if not result.bottleneck_evidence:
        return None
    return f"{sentence(BOTTLENECKS[result.bottleneck])}. {result.bottleneck_evidence}"


def _crypto_share(profile: Profile) -> str:
    assert profile.share_error
    return f"{percent(profile.crypto_share)} ±{profile.share_error['crypto'] * 100:.1f}"


def crypto(result: Result) -> str:
    """The crypto share of each end, and what it leaves to gain."""
    shares, gaps = [], {}
    for role, end in result.known_ends.items():
        if end.profile and end.profile.share_error:
            shares.append(f"{_crypto_share(end.profile)} at the {role}")
        else:
            gaps[role] = (end.profile.unknown if end.profile else end.no_profile) or "no profile"
    text = f"{' and '.join(shares)}, of the tunnel's CPU time. " if shares else ""
    if len(gaps) == 2 and len(set(gaps.values())) == 1:
        text += f"Unknown: {gaps['client'].rstrip('.')}. "
    else:
        text += "".join(f"Unknown at the {r}: {why.rstrip('.')}. " for r, why in gaps.items())
    if result.bottleneck == "link":
        text += "No cipher would be faster on this link."
    elif result.free_cipher_gain:
        text += f"A free cipher would gain at most {result.free_cipher_gain - 1:.0%}."
    return text.strip()


def hardware(end: End) -> str:
    aes = "with AES instructions" if end.aes_hardware else "no AES instructions"
    if end.cpu_mask:
        aes = "AES hidden in the CPU" if end.cpu_mask == "cpu" else "AES hidden from OpenSSL only"
    guest = "emulated" if end.emulated else "under KVM" if end.guest else None
    return ", ".join(filter(None, [end.machine.board or end.machine.cpu_model, guest, aes]))


def _of_both_ends(result: Result, fact: Callable[[End], str]) -> str:
    facts = {role: fact(end) for role, end in result.known_ends.items()}
    if len(set(facts.values())) == 1:
        return facts["client"]
    return "; ".join(f"{role}: {text}" for role, text in facts.items())


def software(end: End) -> str:
    return ", ".join(filter(None, [end.software, end.crypto_library]))


def cores_allowed(result: Result) -> str:
    counts = [len(end.tunnel_cores) for end in result.known_ends.values()]
    if len(set(counts)) == 1:
        return f"{counted(counts[0], 'core')} for each end"
    return " and ".join(map(str, counts)) + " cores"


def _ran(result: Result) -> str | None:
    if not result.observed or not result.known_ends:
        return None
    machines = f"{cores_allowed(result)}; {_of_both_ends(result, hardware)}{_congestion(result)}"
    if not (path := _DATA_PATHS.get(result.observed.data_path)):
        return f"No tunnel; {machines}"
    cipher = "No cipher" if result.observed.cipher == "NONE" else result.observed.cipher
    if result.observed.packet_format == "epoch":
        cipher += " with epoch keys"
    return f"{cipher} in {path}, at both ends; {_of_both_ends(result, software)}; {machines}"


def directions(result: Result) -> str | None:
    """Each direction's part of a sum."""
    if len(rates := result.mbps_by_direction) < 2:
        return None
    return " and ".join(f"{number(mbps)} {name}" for name, mbps in rates.items())


def _call(call: Call) -> str:
    idle, loaded = call.idle, call.loaded
    return (
        f"p99 {number(idle.p99_ms)} ms idle, {number(loaded.p99_ms)} ms loaded; "
        f"jitter {number(idle.jitter_ms)} and {number(loaded.jitter_ms)} ms; "
        f"loss {idle.loss_percent:.1f}% and {loaded.loss_percent:.1f}%"
    )


def _line_counts(counts: LineCounts) -> str:
    fates = {
        "delayed": counts.delayed,
        "reordered": counts.reordered,
        "dropped by the queue": counts.dropped_by_queue,
        "dropped by chance": counts.dropped_by_chance,
        "dropped as fragments": counts.dropped_fragments,
    }
    told = [f"{count:,} {fate}" for fate, count in fates.items() if count]
    return ", ".join([counted(counts.offered, "packet"), *told])


def _line(result: Result) -> str | None:
    if not (line := result.line):
        return None
    return f"By {line.engine}. Up: {_line_counts(line.up)}. Down: {_line_counts(line.down)}."


def _congestion(result: Result) -> str:
    found = result.congestion
    places = {"inside": found.inner, "outside": found.outer} if found else {}
    names = [f"{name} {place}" for place, name in places.items() if name]
    return f"; TCP with {' and '.join(names)}" if names else ""


def _clients(result: Result, crowd: Crowd) -> str:
    text = (
        f"{number(crowd.mean_mbps)} Mbit/s each, on average; {crowd.slowest_client} is the "
        f"slowest, with {number(crowd.slowest_mbps)}; Jain's fairness {number(result.fairness)}. "
        f"All connected in {number(crowd.connect_seconds)} s, and each adds "
        f"{crowd.bytes_per_client / 1000:,.0f} kB to the server."
    )
    if crowd.renegotiations:
        text += f" They renegotiated {counted(crowd.renegotiations, 'key')}."
    return text


def _logins(logins: Logins) -> str:
    return (
        f"{logins.completed:,} of {logins.attempted:,} completed, {number(logins.per_second)} a "
        f"second; median {number(logins.p50_ms)} ms, p99 {number(logins.p99_ms)} ms. Each takes "
        f"{number(logins.server_cpu_ms)} ms of the server's CPU."
    )


def _storm(storm: Storm) -> str:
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


def _users(result: Result) -> dict[str, str | None]:
    rates = result.crowd.server_mbps if result.crowd else {}
    servers = ", ".join(map(number, rates.values()))
    return {
        "Clients": _clients(result, result.crowd) if result.crowd else None,
        "Servers": f"{servers} Mbit/s" if len(rates) > 1 else None,
        "Logins": _logins(result.logins) if result.logins else None,
        "Storm": _storm(result.storm) if result.storm else None,
    }


def budget_changes(
    changes: Sequence[tuple[str, BudgetChange]], names: Mapping[str, str]
) -> str | None:
    """The largest few. Each comes with the words that say in which trial it was, if any."""
    largest = sorted(changes, key=lambda pair: -abs(pair[1].after - pair[1].before))[:_MOST_CHANGES]
    sentences = [
        sentence(
            f"{where}from second {change.at_seconds:.1f}, "
            f"{names.get(change.category, change.category)} "
            f"{'rose' if change.after > change.before else 'fell'} from {percent(change.before)} "
            f"to {percent(change.after)} of the {change.role}'s time."
        )
        for where, change in changes
        if (where, change) in largest
    ]
    if more := len(changes) - len(largest):
        sentences.append(f"The timeline has {more} more.")
    return " ".join(sentences) or None


def findings(result: Result) -> dict[str, str]:
    trip, both = result.round_trip_ms, directions(result)
    tunnelled = result.observed and result.observed.data_path in _DATA_PATHS
    changes = [
        (f"in trial {number}, " if len(result.trials) > 1 else "", change)
        for number, trial in enumerate(result.trials, 1)
        for change in trial.changes
    ]
    found = {
        "Directions": both and f"{both}, in Mbit/s, in the median trial",
        **_users(result),
        "Bottleneck": limit(result),
        "Crypto": crypto(result) if tunnelled else None,
        "Changed": budget_changes(changes, category_names([result.scenario])),
        "Round trip": trip and f"{number(trip.idle)} ms idle, {number(trip.loaded)} ms loaded",
        "Call": result.call and _call(result.call),
        "Line": _line(result),
        "State": result.state_note,
        "Ran": _ran(result),
    }
    if result.lock_wait_seconds:
        found["Waited"] = f"{result.lock_wait_seconds:.0f} s for another run to end"
    return {name: text for name, text in found.items() if text}


def process_findings(profile: ProcessProfile) -> dict[str, str]:
    verdict = "This machine's CPU" if profile.bottleneck == "cpu" else "Unknown"
    found = {"Bottleneck": f"{verdict}. {profile.bottleneck_evidence}"}
    if profile.share_error:
        found["Crypto"] = f"{_crypto_share(profile)} of the tunnel's CPU time."
    else:
        found["Crypto"] = f"Unknown: {profile.unknown}."
    if profile.free_cipher_gain:
        found["Crypto"] += f" A free cipher would gain at most {profile.free_cipher_gain - 1:.0%}."
    if changed := budget_changes([("", change) for change in profile.changes], category_names()):
        found["Changed"] = changed
    if profile.implementation:
        found["Cipher code"] = sentence(profile.implementation.summary)
    path = _DATA_PATHS[profile.data_path]
    found["Packets"] = f"{number(profile.packets_per_second)} per second, in {path}"
    found["Samples"] = sampling(profile)
    return found


def sampling(profile: Profile) -> str:
    text = f"{profile.samples:,} at {profile.sample_hz:.0f} Hz, {profile.lost_samples} lost"
    if profile.sampled_on == "cycles":
        text += ", on the cycle counter"
    if profile.whole_stack_share is not None:
        text += f"; {percent(profile.whole_stack_share)} of stacks whole"
    failures = ", ".join(f"{count} {why}" for why, count in profile.unwind_failures.items())
    return f"{text} ({failures})" if failures else text


def profile_notes(name: str, profile: Profile) -> Iterator[str]:
    if code := profile.implementation:
        yield f"The {name}'s cipher ran as {code.summary}: {code.evidence}."
    if (profile.peer_receive_share or 0) >= _NOTABLE_SHARE:
        yield (
            f"{percent(profile.peer_receive_share)} of the {name}'s time is its peer's receive "
            "path, which ran on its cores because both ends share a kernel."
        )
    if (profile.other_task_share or 0) >= _NOTABLE_SHARE:
        yield (
            f"{percent(profile.other_task_share)} of the {name}'s time ran in other tasks: "
            "softirqs, ksoftirqd and the kernel's workers."
        )


def slice_text(record: TrialRecord) -> str:
    cut, emulated = record.trial.slice, any(end.emulated for end in record.ends.values())
    if cut.instructions_per_byte:
        return f"{number(cut.instructions_per_byte)} instructions per byte"
    if cut.is_disturbed:
        return f"disturbed, at {number(cut.mbps)} Mbit/s: {cut.interference[0].evidence}"
    return f"{number(cut.mbps)} Mbit/s, emulated" if emulated else f"{number(cut.mbps)} Mbit/s"
