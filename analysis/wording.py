"""Puts figures and scenarios into words, so that they read alike on the terminal and in reports.

`differences` gives the fewest keys that a user would have to type for a scenario. A setting is any
key except those that only say how long to measure, or how to reach a machine. A category is a kind
of work that CPU time is split into, such as `crypto`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from analysis.formats.result import End, Estimate, Result
from analysis.formats.timeline import BudgetChange
from analysis.formats.trials import TrialRecord
from scenarios.parse import differences
from scenarios.scenario import KEYS, Scenario, is_setting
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

_NOTABLE_SHARE = 0.005
_MOST_CHANGES = 3
DATA_PATHS = {"userspace": "userspace", "dco": "the kernel (DCO)", "kernel": "the kernel"}


def number(value: float | None) -> str:
    """Formats a figure with about three significant digits. A large one is not rounded."""
    if value is None:
        return "unknown"
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 9.995 else 2 if abs(value) >= 0.1 or not value else 3}f}"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"


def packet_rate(per_second: float) -> str:
    """Returns a rate of packets with three significant digits, as in 32,400 packets/s."""
    return f"{float(f'{per_second:.3g}'):,.0f} packets/s"


def counted(count: int, noun: str) -> str:
    """Returns the count with its noun, as in 1 trial or 5 trials."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[str]) -> str:
    """Joins the items as a sentence does: one, two and three."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def category_names(scenarios: Iterable[Scenario] = ()) -> dict[str, str]:
    """Returns the name that a reader sees for each category.

    The category `openvpn` holds any tunnel's own code, so it is called own-code beside other
    tunnels.
    """
    names = {name: name for name in (*CATEGORIES, *BYSTANDERS)}
    if not all(scenario.tunnel_uses("openvpn") for scenario in scenarios):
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


def shared_settings(scenarios: Sequence[Scenario]) -> dict[str, Any]:
    """Returns the settings that all the scenarios share and that are not defaults. The scenarios'
    labels leave these out, since they show only what differs."""
    first, *rest = [differences(scenario) for scenario in scenarios] or [{}]
    return {
        key: value
        for key, value in first.items()
        if is_setting(key) and all(other.get(key) == value for other in rest)
    }


def shared_text(scenarios: Sequence[Scenario]) -> str:
    return keys_text(shared_settings(scenarios))


def settings_in_title(scenario: Scenario) -> dict[str, Any]:
    """Returns the changed settings, except those of `main_settings`."""
    return {
        key: value
        for key, value in differences(scenario).items()
        if key not in KEYS or (KEYS[key].is_setting and KEYS[key].in_title)
    }


def main_settings(scenario: Scenario) -> str:
    if not scenario.tunnel_uses("cipher"):
        return f"tunnel={scenario.tunnel}"
    cipher = "No cipher" if scenario.cipher == "NONE" else scenario.cipher
    keying = "TLS" if scenario.keying == "tls" else "static key"
    return ", ".join([cipher, scenario.proto.upper(), keying])


def describe(scenario: Scenario) -> str:
    """Returns a scenario's name: its cipher, protocol, keying and other changed settings."""
    rest = keys_text(settings_in_title(scenario))
    return ", ".join(filter(None, [main_settings(scenario), rest]))


def result_name(result: Result, name_of: Callable[[Scenario], str] = describe) -> str:
    return name_of(result.scenario) + (" (emulated)" if result.timed_an_emulated_cpu else "")


def flags(keys: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in keys.items():
        for item in value if isinstance(value, tuple) else [value]:
            words += [f"--{key.replace('_', '-')}", value_text(item)]
    return words


def command(scenario: Scenario) -> str:
    """Returns the shortest command that measures this scenario again."""
    return shell_line(["ovpnlab", "run", *flags(differences(scenario))])


def unit(result: Result) -> str:
    name = result.scenario.meter.unit
    return f"{name}, emulated" if result.timed_an_emulated_cpu else name


def amount(result: Result) -> str:
    """Returns a result's figure without its unit."""
    text = number(result.figure.median if result.figure else None)
    if not result.is_lower_bound:
        return text
    return f"at least {text}" if result.is_throughput else f"a disturbed {text}"


def figure_text(result: Result, with_unit: bool = True) -> str:
    if not result.figure:
        return result.status
    text = f"{amount(result)} {unit(result)}" if with_unit else amount(result)
    return f"{text} ({both})" if (both := directions(result)) else text


def bounds(low: float, high: float | None) -> str:
    """Returns an interval's two ends, or its half-width if they would read the same."""
    if high is None or not low < high or number(low) != number(high):
        return f"{number(low)} to {number(high)}"
    return f"±{max((high - low) / abs(high + low), 0.0001):.2%}"


def interval(figure: Estimate) -> str:
    trials = counted(len(figure.trials), "trial")
    if figure.low is None:
        return f"{trials}, too few for an interval" if len(figure.trials) < 3 else trials
    return f"95% interval {bounds(figure.low, figure.high)}, {trials}"


def with_interval(figure: Estimate, unit: str) -> str:
    """Returns a figure in the short form: 324 Mbit/s (290 to 350)."""
    text = f"{number(figure.median)} {unit}"
    return text if figure.low is None else f"{text} ({bounds(figure.low, figure.high)})"


def sentence(text: str) -> str:
    """Makes the first letter a capital."""
    return text[:1].upper() + text[1:]


def crypto_share(profile: Profile) -> str:
    """Returns the crypto share in percent, with its sampling error in percentage points."""
    assert profile.share_error
    return f"{percent(profile.crypto_share)} ±{profile.share_error['crypto'] * 100:.1f}"


def without_encryption(gain: float) -> str:
    return f"Even if encryption took no time, throughput would rise by at most {gain - 1:.0%}."


def hardware(end: End) -> str:
    """Names an end's board or CPU, whether it is a guest, and whether it could use AES
    instructions. The lab can hide those in a guest's CPU, or from OpenSSL alone.
    """
    aes = "with AES instructions" if end.aes_hardware else "no AES instructions"
    if end.cpu_mask:
        aes = "AES hidden in the CPU" if end.cpu_mask == "cpu" else "AES hidden from OpenSSL only"
    guest = "emulated" if end.emulated else "under KVM" if end.guest else None
    return ", ".join(filter(None, [end.machine.board or end.machine.cpu_model, guest, aes]))


def software(end: End) -> str:
    return ", ".join(filter(None, [end.software, end.crypto_library]))


def packets_text(result: Result) -> str:
    """Returns a result's rate of packets, or an empty text if it has none."""
    if not result.packets_per_second:
        return ""
    text = packet_rate(result.packets_per_second.median)
    return f"at least {text}" if result.is_lower_bound else text


def directions(result: Result) -> str | None:
    """Returns the rate in each direction, or None if the traffic ran only one way."""
    if len(rates := result.mbps_by_direction) < 2:
        return None
    return " and ".join(f"{number(mbps)} {name}" for name, mbps in rates.items())


def share_shifts_text(
    changes: Sequence[tuple[str, BudgetChange]], names: Mapping[str, str]
) -> str | None:
    """Describes the largest shifts in where CPU time went during a measurement.

    Each change comes with the words that name its trial, which may be empty. `names` is from
    `category_names`.
    """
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


def sampling(profile: Profile) -> str:
    """Describes how many samples a profile has, and how many of their stacks could be unwound."""
    text = f"{profile.samples:,} at {profile.sample_hz:.0f} Hz, {profile.lost_samples} lost"
    if profile.sampled_on == "cycles":
        text += ", on the cycle counter"
    if profile.whole_stack_share is not None:
        text += f"; {percent(profile.whole_stack_share)} of their call stacks are complete"
    failures = ", ".join(f"{count} {why}" for why, count in profile.unwind_failures.items())
    return f"{text} ({failures})" if failures else text


def profile_notes(name: str, profile: Profile) -> Iterator[str]:
    """Yields notes on the code that ran the cipher, and on time spent in other tasks or for the
    peer."""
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
    """Returns one trial's figure for a progress line, with the evidence if it was disturbed."""
    window, emulated = record.trial.slice, any(end.emulated for end in record.ends.values())
    text = f"{number(window.figure)} {window.unit}"
    if window.is_disturbed:
        return f"disturbed, at {text}: {window.interference[0].evidence}"
    if window.is_throughput:
        text += f", {packet_rate(window.packets_per_second)}"
    return f"{text}, emulated" if emulated and window.drifts else text
