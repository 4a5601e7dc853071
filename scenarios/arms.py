"""Reads the variants of a comparison from `--vary` and `--arm`. The code calls a variant an arm."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from scenarios.errors import InvalidInput
from scenarios.identity import machine_keys, same_tunnel
from scenarios.parse import complete, key_name, parse_value, parse_values, preferring_lockstep
from scenarios.scenario import KEYS, ROLES, Scenario

MAX_ARMS = 16


@dataclass(frozen=True)
class Arm:
    """One variant of a comparison. Reports label it with `value`."""

    value: str
    scenario: Scenario
    # This holds the variant's own keys as parsed, before any default is filled in.
    typed: str = ""
    baseline: int = 0  # This is the index of the variant that it is judged against.
    group: str | None = None  # The lab added this key to the variant and to its baseline.


@dataclass(frozen=True)
class _Typed:
    """A variant as the user typed it: its label, and the parsed keys that it alone has."""

    label: str
    own: Mapping[str, Any]

    def on_top_of(self, base: Mapping[str, Any]) -> dict[str, Any]:
        """Returns its keys with those that all variants share. Its directives add to theirs."""
        added = {key: base.get(key, ()) + own for key, own in self.own.items() if KEYS[key].is_list}
        return {**base, **self.own, **added}

    def arm(self, values: Mapping[str, Any]) -> Arm:
        try:
            return Arm(self.label, complete(values), repr(sorted(self.own.items())))
        except InvalidInput as error:
            raise InvalidInput(f"The variant {self.label}: {error}") from None


def _from_vary(vary: str) -> list[_Typed]:
    """Returns a variant for each value in `--vary KEY=A,B`."""
    name, equals, texts = vary.partition("=")
    if not equals:
        raise InvalidInput(f"--vary takes KEY=A,B, such as proto=udp,tcp, not {vary!r}.")
    key, variants = key_name(name), []
    for text in map(str.strip, texts.split(",")):
        value = parse_value(key, text)
        variants.append(_Typed(value if isinstance(value, str) else text or "(none)", {key: value}))
    return variants


def _from_flag(text: str) -> _Typed:
    """Returns the variant that one `--arm 'KEY=VALUE KEY=VALUE'` describes."""
    pairs = []
    for word in filter(None, re.split(r"\s+(?=[\w-]+=)", text.strip())):
        name, equals, value = word.partition("=")
        if not equals:
            raise InvalidInput(f"--arm takes 'KEY=VALUE KEY=VALUE', not {text!r}.")
        pairs.append((name, re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip())))
    own = parse_values(pairs)
    words = (f"{key_name(n)}={own['cipher'] if key_name(n) == 'cipher' else v}" for n, v in pairs)
    return _Typed(" ".join(words) or "(unchanged)", own)


def parse_arms(
    vary: Sequence[str],
    arm_flags: Sequence[str],
    base: Mapping[str, Any],
    may_choose_lockstep: bool = True,
) -> list[Arm]:
    """Returns the variants in the order given, so the baseline comes first."""
    if len(vary) > 1 or (vary and arm_flags):
        raise InvalidInput(
            "Give --vary once, or --arm 'KEY=V KEY=V' for each variant. To cross several keys, "
            "use `ovpnlab matrix`."
        )
    count = vary[0].count(",") + 1 if vary else len(arm_flags)
    if count > MAX_ARMS:
        raise InvalidInput(f"A comparison takes {MAX_ARMS} variants at most. Use `ovpnlab matrix`.")
    typed = _from_vary(vary[0]) if vary else list(map(_from_flag, arm_flags))
    values: Sequence[Mapping[str, Any]] = [each.on_top_of(base) for each in typed]
    if may_choose_lockstep:
        values = preferring_lockstep(values)
    arms = [each.arm(own) for each, own in zip(typed, values, strict=True)]
    if len(arms) < 2:
        raise InvalidInput("A comparison needs at least two variants, as in --vary proto=udp,tcp.")
    if len({arm.scenario.meter.clock for arm in arms}) > 1:
        raise InvalidInput(
            "These variants run on different clocks, and instructions cannot be compared with "
            "seconds. Give one --clock for all."
        )
    _check_lockstep([arm.scenario for arm in arms])
    return arms if "mode" in base else _in_both_modes(arms)


def _in_both_modes(arms: list[Arm]) -> list[Arm]:
    """Adds each variant once more, in server mode, if they are different builds and none has a
    mode. Server mode has an event loop of its own, so a patch may change only that."""
    builds = {
        (*(arm.scenario.end(role).build for role in ROLES), arm.scenario.crypto_library)
        for arm in arms
    }
    may_be_servers = all(
        arm.scenario.tunnel_uses("mode")
        and (arm.scenario.mode, arm.scenario.keying) == ("p2p", "tls")
        and "'mode'" not in arm.typed
        for arm in arms
    )
    if len(builds) == 1 or not may_be_servers:
        return arms
    servers = [replace(arm, scenario=replace(arm.scenario, mode="server")) for arm in arms]
    return [
        *(replace(arm, group="mode=p2p") for arm in arms),
        *(replace(arm, group="mode=server", baseline=len(arms)) for arm in servers),
    ]


def _check_lockstep(scenarios: Sequence[Scenario]) -> None:
    """Refuses variants that cannot take lock-step turns with one another."""
    if len({scenario.in_lockstep for scenario in scenarios}) > 1:
        raise InvalidInput(
            "Lock-step traffic measures CPU time, and the other kinds measure throughput. Give "
            "all variants traffic=lockstep, or none."
        )
    takes_turns = scenarios[0].in_lockstep and scenarios[0].meter.drifts
    if takes_turns and len(set(map(machine_keys, scenarios))) > 1:
        raise InvalidInput(
            "Lock-step turns share one core, and these variants run on different machines or "
            "guests. Use one for all, or compare them with --metric cpu."
        )


def twins(arms: Sequence[Arm]) -> Iterator[tuple[Arm, Arm]]:
    """Yields each pair of variants that were typed differently but start the same tunnel.

    A value that is simply repeated is left out, because the user means it as a control.
    """
    for one, other in combinations(arms, 2):
        if one.typed != other.typed and same_tunnel(one.scenario, other.scenario):
            yield one, other
