"""The arms of a comparison, from `--vary` and `--arm`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from scenarios.errors import InvalidInput
from scenarios.identity import same_tunnel
from scenarios.parse import complete, key_name, parse_value, parse_values
from scenarios.scenario import KEYS, Scenario

MAX_ARMS = 16


@dataclass(frozen=True)
class Arm:
    value: str
    scenario: Scenario
    typed: str = ""  # its own keys, in their plain spelling, before defaults are resolved


def _arm(value: str, base: Mapping[str, Any], own: Mapping[str, Any]) -> Arm:
    """An arm's directives add to those that all arms have."""
    added = {key: base.get(key, ()) + own[key] for key in own if KEYS[key].is_list}
    try:
        return Arm(value, complete({**base, **own, **added}), repr(sorted(own.items())))
    except InvalidInput as error:
        raise InvalidInput(f"The arm {value}: {error}") from None


def _varied(vary: str, base: Mapping[str, Any]) -> list[Arm]:
    name, equals, texts = vary.partition("=")
    if not equals:
        raise InvalidInput(f"--vary takes KEY=A,B, such as proto=udp,tcp, not {vary!r}.")
    key, arms = key_name(name), []
    for text in map(str.strip, texts.split(",")):
        value = parse_value(key, text)
        arms.append(_arm(value if isinstance(value, str) else text or "(none)", base, {key: value}))
    return arms


def _spelt_out(text: str, base: Mapping[str, Any]) -> Arm:
    pairs = []
    for word in filter(None, re.split(r"\s+(?=[\w-]+=)", text.strip())):
        name, equals, value = word.partition("=")
        if not equals:
            raise InvalidInput(f"--arm takes 'KEY=VALUE KEY=VALUE', not {text!r}.")
        pairs.append((name, re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip())))
    own = parse_values(pairs)
    words = (f"{key_name(n)}={own['cipher'] if key_name(n) == 'cipher' else v}" for n, v in pairs)
    return _arm(" ".join(words) or "(unchanged)", base, own)


def parse_arms(vary: Sequence[str], spelt_out: Sequence[str], base: Mapping[str, Any]) -> list[Arm]:
    if len(vary) > 1 or (vary and spelt_out):
        raise InvalidInput(
            "Give --vary once, or --arm 'KEY=V KEY=V' for each arm. To cross several keys, use "
            "`ovpnlab matrix`."
        )
    count = vary[0].count(",") + 1 if vary else len(spelt_out)
    if count > MAX_ARMS:
        raise InvalidInput(f"A comparison takes {MAX_ARMS} arms at most. Use `ovpnlab matrix`.")
    arms = _varied(vary[0], base) if vary else [_spelt_out(text, base) for text in spelt_out]
    if len(arms) < 2:
        raise InvalidInput("A comparison needs two arms at least, as in --vary proto=udp,tcp.")
    if len({arm.scenario.clock_row for arm in arms}) > 1:
        raise InvalidInput(
            "These arms run on different clocks, and instructions have no ratio to seconds. "
            "Give one --clock for all."
        )
    return arms


def twins(arms: Sequence[Arm]) -> Iterator[tuple[Arm, Arm]]:
    """Gives the arms that only look different. A value that is simply repeated is a control."""
    for one, other in combinations(arms, 2):
        if one.typed != other.typed and same_tunnel(one.scenario, other.scenario):
            yield one, other
