"""Works out the payload per CPU second of both ends, which is a comparison's second metric."""

from collections.abc import Sequence

from analysis.formats.result import Trial


def _efficiency(trial: Trial, in_processes: bool) -> float | None:
    """Returns one trial's Mbit per CPU second of both ends, or None if it is unknown or there was
    no tunnel.

    `in_processes` counts only the time of the tunnel's processes, and not its sampled time in the
    kernel's other tasks. If instructions were counted, it returns the bytes per instruction.
    """
    if not trial.slice.is_throughput:
        return trial.slice.speed
    ends = trial.slice.ends.values()
    times = [end.openvpn_cpu_seconds if in_processes else end.tunnel_cpu_seconds for end in ends]
    if None in times or trial.observed.data_path == "none":
        return None
    cores = sum((time or 0) / end.seconds for time, end in zip(times, ends, strict=True))
    return trial.slice.mbps / cores if cores else None


def efficiencies(trials: Sequence[Trial]) -> list[float] | None:
    """Returns each trial's payload in Mbit per CPU second, or None if any is unknown.

    CPU time is counted in the same way for all trials. The kernel counts a process's time exactly.
    But a data path in the kernel runs in other tasks' time, which only samples can attribute to it.
    """
    in_processes = all(trial.observed.data_path == "userspace" for trial in trials)
    found = [value for trial in trials if (value := _efficiency(trial, in_processes))]
    return found if len(found) == len(trials) else None
