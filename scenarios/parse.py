"""Turns the keys that a user typed into a complete and consistent Scenario.

`KEYS` describes each key. A list key holds OpenVPN directives. A scenario's `runner_row` says
whether its runner boots virtual machines or reaches real ones over SSH. A board is a named device,
such as `pi4`, that a guest imitates.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from scenarios import ciphers, consistency, lines, meters
from scenarios.builds import INSTALLED
from scenarios.cpus import BOARDS, host_arch
from scenarios.defaults import keys_without_effect
from scenarios.errors import InvalidInput, nearest
from scenarios.runners import RUNNERS
from scenarios.scenario import KEYS, ROLES, Scenario
from scenarios.traffic import TRAFFIC
from scenarios.tunnels import TUNNELS

_MAX_DIRECTIVES = 32
_LARGEST_TUN_MTU = 65000


def key_name(text: str) -> str:
    """Returns the name of a key that is written as tun_mtu, --tun-mtu or TUN_MTU."""
    name = text.strip().removeprefix("--").lower().replace("-", "_")
    if name not in KEYS:
        raise InvalidInput(
            f"{text.strip()!r} is not a scenario key."
            + (nearest(name, KEYS) or " `ovpnlab run --help` lists them.")
        )
    return name


@cache
def _validator(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(KEYS[key].annotation)


def _parse_directives(key: str, value: object) -> tuple[str, ...]:
    """Parses the value of a list key. Commas separate directives, also inside a list's items."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise InvalidInput(f'{key} takes directives as text, such as "sndbuf 524288".')
    texts = [text for item in items for text in str(item).split(",") if text.strip()]
    if len(texts) > _MAX_DIRECTIVES:
        raise InvalidInput(f"{key} takes {_MAX_DIRECTIVES} directives at most, not {len(texts)}.")
    return tuple(map(KEYS[key].normalise, texts))


def parse_value(key: str, value: object) -> Any:
    """Checks one key's value on its own, and returns it in its standard spelling and type."""
    if KEYS[key].is_list:
        return _parse_directives(key, value)
    plain = value if value is None else KEYS[key].respell(str(value).strip())
    try:
        if isinstance(value, list | tuple | dict):
            raise InvalidInput(f"{key} takes one value, not {value!r}.")
        parsed = _validator(key).validate_python(plain)
    except ValidationError as error:
        expected = error.errors()[0]["msg"].removeprefix("Input ").partition(", unable")[0]
        raise InvalidInput(f"{key} {expected}, not {value!r}.") from None
    if isinstance(parsed, float) and not math.isfinite(parsed):
        raise InvalidInput(f"{key} should be a number, not {value!r}.")
    is_a_build = "openvpn" in (key, KEYS[key].common_key)
    if is_a_build and parsed == INSTALLED and Path(INSTALLED, "src/openvpn/openvpn.c").exists():
        raise InvalidInput(
            f"{key}={INSTALLED} could mean the installed program, or the checkout in this folder. "
            f"Write ./{INSTALLED} for the checkout, or give the program's whole path."
        )
    pattern = None if parsed is None else KEYS[key].pattern
    if pattern and not (re.fullmatch(pattern.regex, parsed, re.ASCII) and parsed.isprintable()):
        raise InvalidInput(f"{key} should be {pattern.expected}, not {value!r}.")
    return parsed


def parse_values(pairs: Iterable[tuple[str, object]]) -> dict[str, Any]:
    """Parses pairs of a key and its value, and refuses a key that is given twice."""
    values: dict[str, Any] = {}
    for text, value in pairs:
        if (key := key_name(text)) in values:
            raise InvalidInput(f"{key} is given twice. Keep one.")
        values[key] = parse_value(key, value)
    return values


def parse_scenario(given: Mapping[str, object]) -> Scenario:
    return complete(parse_values(given.items()))


def complete(values: Mapping[str, Any]) -> Scenario:
    """Returns the scenario for parsed values, with every default and `auto` resolved. It refuses
    values that cannot go together."""
    scenario = resolve(values)
    consistency.check(scenario)
    return scenario


def resolve(values: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> Scenario:
    """Works like `complete`, but accepts values that cannot go together.

    When a matrix is resumed, `earlier` holds the defaults of the release that began it.
    """
    defaults: Mapping[str, Any] = TUNNELS[values.get("tunnel", Scenario.tunnel)].defaults
    # Later ones win: the tunnel's defaults, the rates and delay of the named `line`, the user's
    # keys.
    keys = {**(earlier or {}), **defaults, **lines.preset(values), **values}
    for key in ("tun_mtu", "traffic", "direction"):
        keys.setdefault(key, Scenario(**keys).default_of(key))
    return with_defaults(Scenario(**keys))


def preferring_lockstep(
    variants: Sequence[Mapping[str, Any]], earlier: Mapping[str, Any] | None = None
) -> list[Mapping[str, Any]]:
    """Adds traffic=lockstep to the parsed values of each variant that counts instructions, since
    those counts repeat far more closely.

    Counts under two kinds of traffic cannot be compared. So nothing is added if one of the
    variants can only be counted otherwise, or was asked to be.
    """
    chosen = list(variants)
    for place, values in enumerate(variants):
        if not RUNNERS[values.get("runner", Scenario.runner)].boots_guests:
            continue  # Only a guest counts instructions, and a large matrix is slow to resolve.
        as_given = resolve(values, earlier)
        if not as_given.meter.counts_instructions:
            continue
        asked = {**(earlier or {}), **values}
        in_lockstep = {"traffic": "tcp" if "congestion" in asked else "lockstep", **values}
        scenario = resolve(in_lockstep, earlier)
        if scenario.in_lockstep and consistency.is_possible(scenario):
            chosen[place] = in_lockstep
        elif consistency.is_possible(as_given):
            return list(variants)
    return chosen


def parse_measured_scenario(given: Mapping[str, object]) -> Scenario:
    """Returns the scenario that `ovpnlab run` measures when it is given these keys."""
    return complete(*preferring_lockstep([parse_values(given.items())]))


def with_defaults(given: Scenario) -> Scenario:
    """Fills in the values that follow from other keys, such as each end's CPU and architecture."""
    changes: dict[str, Any] = {key: KEYS[key].default for key in keys_without_effect(given)}
    for role in ROLES:
        end = given.end(role)
        changes[f"{role}_cpu"] = end.cpu
        changes[f"{role}_arch"] = end.arch or _default_arch(given, end.cpu)
        changes[f"{role}_openvpn"] = _absolute_program(given, end.build.text)
    arches = {changes[f"{role}_arch"] for role in ROLES}
    changes["arch"] = given.arch or (min(arches) if len(arches) == 1 else _default_arch(given, ""))
    changes["openvpn"] = _absolute_program(given, given.openvpn)
    foreign = given.runner_row.boots_guests and len(arches) == 1 and host_arch() not in arches
    changes["clock"] = meters.choose_clock(given.clock, foreign)
    # A value that cannot apply is left as it is, so that the check can refuse it.
    auth = ciphers.default_auth(given.cipher)
    if auth or given.tunnel_uses("auth"):
        changes["auth"] = auth and (given.auth or auth)
    if given.needs_server_mode and given.tunnel_uses("mode"):
        changes["mode"] = "server"
    if given.client_hosts and not given.client_host:
        changes["client_host"] = given.client_host_names[0]
    if (spare_bytes := TRAFFIC[given.traffic].spare_bytes) and not given.packet_bytes:
        changes["packet_bytes"] = min(given.inner_mtu, _LARGEST_TUN_MTU) - spare_bytes
    return replace(given, **changes)


def _default_arch(given: Scenario, cpu: str) -> str | None:
    """Returns the architecture for an end that names none: in a guest the one that its CPU implies,
    and otherwise this machine's."""
    if given.runner_row.reaches_hosts:
        return None  # It is known only once the machine answers.
    if given.runner_row.boots_guests and cpu in BOARDS:
        return next(iter(BOARDS[cpu].models))
    if given.runner_row.boots_guests and cpu.startswith(("cortex-", "neoverse-")):
        return "armv7" if cpu in ("cortex-a7", "cortex-a15") else "aarch64"
    return host_arch()


def _absolute_program(given: Scenario, program: str) -> str:
    """Makes the path of a local program or source absolute. The lab uses it from another folder."""
    is_a_path = "/" in program or "@" in program or program in (".", "..")
    if given.runner_row.reaches_hosts or not is_a_path:
        return program
    if program.startswith(".@"):
        return f"{Path.cwd()}{program[1:]}"
    if program.startswith("~/"):
        program = f"{Path.home()}{program[1:]}"
    return str(Path(program).absolute())


@lru_cache(maxsize=1 << 14)  # A report asks several times for each of its cells.
def differences(scenario: Scenario) -> Mapping[str, Any]:
    """Returns the fewest keys with which `run` measures this scenario on the same kind of machine.

    It starts from the keys that are not at their defaults, and drops each one that the others
    imply. Without guests the architecture is the machine's own, so it is left out.
    """
    stored = {key: getattr(scenario, key) for key in KEYS}
    given = {key: value for key, value in stored.items() if value != scenario.default_of(key)}
    whole, guests = resolve(stored), scenario.runner_row.boots_guests
    if whole.meter.counts_instructions:  # The default traffic then depends on all other keys.
        given = {"traffic": scenario.traffic, **given}
    for key in reversed(list(given)):
        if key == "arch" and guests and whole.client_arch == whole.server_arch:
            continue  # The reader's own machine may have another architecture.
        fewer = {name: value for name, value in given.items() if name != key}
        if resolve(*preferring_lockstep([fewer])) == whole:
            given = fewer
    if not guests:
        given = {
            key: value for key, value in given.items() if "arch" not in (key, KEYS[key].common_key)
        }
    return {**given, **scenario.keys_of_later_releases()}
