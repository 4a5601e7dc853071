"""Finds a process's control groups that have the CPU controller, and reads their quotas."""

import re
from pathlib import PurePosixPath

from analysis.formats.causes import Quota
from analysis.judgements.causes.installation import ControlGroup
from lab.machines.machine import Machine

_MOUNT = "/sys/fs/cgroup"
_MOST_LEVELS = 16


def parse_groups(text: str) -> list[ControlGroup]:
    """Reads /proc/PID/cgroup. Returns the process's group and those above it, innermost first."""
    old = re.search(r"(?m)^\d+:(?:[\w,]+,)?cpu(?:,[\w,]+)?:(/.*)$", text)
    if not (found := old or re.search(r"(?m)^0::(/.*)$", text)):
        return []
    path, groups = PurePosixPath(found[1]), []
    for each in [path, *path.parents][:_MOST_LEVELS]:
        container = re.fullmatch(
            r"(docker-|libpod-)?([0-9a-f]{12})[0-9a-f]{52}(\.scope)?", each.name
        )
        if "kubepods" in found[1]:
            container = None
        is_unit = each.suffix in (".service", ".scope", ".slice") and "user@" not in str(
            each.parent
        )
        groups.append(
            ControlGroup(
                f"{_MOUNT}{'/cpu' if old else ''}{each}".rstrip("/"),
                is_version_1=bool(old),
                unit=each.name if is_unit else None,
                container=container[2] if container else None,
                engine="podman" if container and container[1] == "libpod-" else "docker",
            )
        )
    return groups


def has_weight(machine: Machine, group: ControlGroup) -> bool:
    """Tells whether the kernel shares the CPU between this group and others."""
    if group.is_version_1:
        return group.folder != f"{_MOUNT}/cpu"
    return bool(machine.text(f"{group.folder}/cpu.weight"))


def quota_cores(machine: Machine, group: ControlGroup) -> float | None:
    """Returns how many cores' time the group may use, or None if it has no limit."""
    names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if group.is_version_1 else ("cpu.max",)
    text = " ".join(machine.text(f"{group.folder}/{name}") for name in names)
    found = re.fullmatch(r"([1-9]\d{0,15}) ([1-9]\d{0,15})", text)
    return int(found[1]) / int(found[2]) if found else None


def statistics_file(group: ControlGroup) -> str:
    return f"{group.folder}/cpu.stat"


def throttling(cores: float, before: str, after: str) -> Quota | None:
    """Returns how often a group was throttled between two readings of its statistics file."""
    early, late = (dict(re.findall(r"(?m)^(nr_\w+) (\d{1,15})$", text)) for text in (before, after))
    try:
        periods, throttled = (
            max(int(late[name]) - int(early[name]), 0) for name in ("nr_periods", "nr_throttled")
        )
    except KeyError:
        return None
    return Quota(cores=cores, periods=periods, throttled_periods=min(throttled, periods))
