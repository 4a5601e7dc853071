"""Is a tunnel of many threads accounted for whole?"""

from collections.abc import Iterator

from bench.figure import Figure
from bench.rig import flowing, quiet_session, tunnel_pids
from lab.machines.machine import Machine
from lab.measuring import window
from tracing.profile import build_profile

_SECONDS = 20


def _thread_seconds(machine: Machine, pid: int) -> float:
    """Summed by hand, from another source than the lab's."""
    said = machine.attempt(["sh", "-c", f"cat /proc/{pid}/task/*/schedstat"]).stdout
    return sum(int(line.split()[0]) for line in said.splitlines()) / 1e9


def wireguard_go() -> Iterator[Figure]:
    with quiet_session() as session, flowing(session, tunnel="wireguard-go") as traffic:
        machine, pids = session.this_machine(), tunnel_pids(traffic)
        window.measure(traffic, 0.2, 0.5, trace=True)  # it leaves the traffic paused
        before = {role: _thread_seconds(machine, pid) for role, pid in pids.items()}
        traffic.resume()
        measured = window.measure(traffic, 0.05, _SECONDS, trace=True)
        for role, pid in pids.items():
            theirs = _thread_seconds(machine, pid) - before[role]
            counted = measured.slice.ends[role].openvpn_cpu_seconds or 0
            profile = build_profile(measured.tallies[role], None)
            sampled = profile.cpu_seconds * (1 - (profile.other_task_share or 0))
            yield Figure(
                f"{role}: its CPU time / all its threads'", counted / theirs, None, 0.95, 1.05
            )
            yield Figure(
                f"{role}: its samples / all its threads'", sampled / theirs, None, 0.95, 1.05
            )
            yield Figure(f"{role}: whole stacks", profile.whole_stack_share or 0, at_least=0.99)
