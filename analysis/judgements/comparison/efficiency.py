"""Payload per CPU second of both ends: a comparison's second metric."""

from collections.abc import Sequence

from analysis.formats.result import Trial


def _efficiency(trial: Trial, in_processes: bool) -> float | None:
    if not trial.slice.is_throughput:
        return trial.slice.speed
    ends = trial.slice.ends.values()
    times = [end.openvpn_cpu_seconds if in_processes else end.tunnel_cpu_seconds for end in ends]
    if None in times or trial.observed.data_path == "none":
        return None
    cores = sum((time or 0) / end.seconds for time, end in zip(times, ends, strict=True))
    return trial.slice.mbps / cores if cores else None


def efficiencies(trials: Sequence[Trial]) -> list[float] | None:
    """In Mbit per CPU second, all counted in one way; None unless each is known.

    The kernel counts a process's time exactly. A data path in the kernel works in other tasks'
    time, which only samples can tell.
    """
    in_processes = all(trial.observed.data_path == "userspace" for trial in trials)
    found = [value for trial in trials if (value := _efficiency(trial, in_processes))]
    return found if len(found) == len(trials) else None
