"""Decides which cells of a matrix take their lock-step turns together."""

from collections.abc import Sequence

from lab.measuring import timing
from lab.programs import lockstep
from lab.tunnels import tls_polling
from scenarios.identity import machine_keys
from scenarios.meters import CPU_TIME
from scenarios.scenario import Scenario

_MOST_IN_A_GROUP = 16


def taking_turns(scenarios: Sequence[Scenario], has_references: bool) -> list[list[int]]:
    """Divides the scenarios' indexes into groups, each of which is measured in one start.

    Scenarios whose CPU time is measured on the same machine share a group, as long as no fresh
    tunnel among them would become busy. A group has one size of burst, which affects the cost, so
    large packets get a group of their own. Any other scenario is alone.
    """
    groups: list[list[int]] = []
    latest: dict[object, list[int]] = {}
    for index, scenario in enumerate(scenarios):
        kind = machine_keys(scenario), lockstep.burst_of(scenario.packet_bytes or 1)
        group = latest.get(kind, []) if scenario.meter is CPU_TIME else []
        together = [scenarios[each] for each in (*group, index)]
        seconds = sum(timing.wall_seconds(s, timing.for_trial(s), has_references) for s in together)
        stays_fresh = seconds <= min(map(tls_polling.seconds_until_polling_may_restart, together))
        if not group or len(together) > _MOST_IN_A_GROUP or not stays_fresh:
            groups.append(group := [])
        group.append(index)
        if scenario.meter is CPU_TIME:
            latest[kind] = group
    return groups
