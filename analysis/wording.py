"""Figures and scenarios in words, the same on the terminal and in reports."""

import shlex
from collections.abc import Mapping
from typing import Any

from analysis.result import End, Estimate, Result
from scenarios.parse import differences
from scenarios.scenario import LIST_KEYS, Scenario
from tracing.profile import Profile

BOTTLENECKS = {
    "client-cpu": "the client's CPU",
    "server-cpu": "the server's CPU",
    "link": "the link",
    "unknown": "unknown",
}

_IN_EVERY_TITLE = ("cipher", "proto", "keying")
_NOT_IN_A_TITLE = ("duration", "repeats", "trace", "ssh_config")


def number(value: float | None) -> str:
    """Three or four significant digits: no figure here is better than that."""
    if value is None:
        return "unknown"
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 9.995 else 2 if abs(value) >= 0.1 or not value else 3}f}"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"


def value_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(value) or "(none)"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def keys_text(keys: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in keys.items())


def describe(scenario: Scenario) -> str:
    rest = {
        key: value
        for key, value in differences(scenario).items()
        if key not in _IN_EVERY_TITLE + _NOT_IN_A_TITLE
    }
    cipher = "No cipher" if scenario.cipher == "NONE" else scenario.cipher
    keying = "TLS" if scenario.keying == "tls" else "static key"
    return ", ".join(filter(None, [cipher, scenario.proto.upper(), keying, keys_text(rest)]))


def title(result: Result) -> str:
    return describe(result.scenario) + (" (emulated)" if result.misleading else "")


def flags(scenario: Scenario) -> list[str]:
    words = []
    for key, value in differences(scenario).items():
        for item in value if key in LIST_KEYS else [value]:
            words += [f"--{key.replace('_', '-')}", value_text(item)]
    return words


def command(scenario: Scenario) -> str:
    return shlex.join(["ovpnlab", "run", *flags(scenario)])


def unit(result: Result) -> str:
    if result.scenario.clock == "instructions":
        return "instructions per byte"
    return "Mbit/s, emulated" if result.misleading else "Mbit/s"


def interval(figure: Estimate) -> str:
    count = len(figure.trials)
    trials = f"{count} trial{'s' * (count != 1)}"
    if figure.low is None:
        return f"{trials}, too few for an interval"
    return f"95% interval {number(figure.low)} to {number(figure.high)}, {trials}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def limit(result: Result) -> str | None:
    if not result.bottleneck_evidence:
        return None
    return f"{sentence(BOTTLENECKS[result.bottleneck])}. {result.bottleneck_evidence}"


def crypto(result: Result) -> str:
    """The crypto share of each end, and what it leaves to gain."""
    shares, gaps = [], {}
    for role, end in result.known_ends.items():
        if end.profile and end.profile.share_error:
            error = end.profile.share_error["crypto"] * 100
            shares.append(f"{percent(end.profile.crypto_share)} ±{error:.1f} at the {role}")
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
    guest = end.guest and ("emulated" if end.emulated else "under KVM")
    return ", ".join(filter(None, [end.machine.board or end.machine.cpu_model, guest, aes]))


def peer_receive(role: str, profile: Profile) -> str | None:
    if not profile.peer_receive_share or profile.peer_receive_share < 0.005:
        return None
    return (
        f"{percent(profile.peer_receive_share)} of the {role}'s time is its peer's receive path, "
        "which the kernel runs inside the send when both ends share a machine."
    )
