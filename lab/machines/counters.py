"""Parses the kernel's counters, as the supervisor prints them (lab/supervisor/counters.c).

The supervisor's `watch` command reads the counters at intervals, and each reading is a snapshot. A
line of its output begins with a word for its kind, and `at` begins a new snapshot. The lines of a
file follow a `file` line, each after a `|`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lab.errors import MeasurementFailed
from lab.machines.machine import SUPERVISOR, Machine
from scenarios.text import printable


@dataclass(frozen=True, slots=True)
class Device:
    rx_bytes: int
    rx_packets: int
    rx_drops: int
    tx_bytes: int
    tx_packets: int
    tx_drops: int


@dataclass(frozen=True, slots=True)
class Sockets:
    """The counters of one process's sockets, added up."""

    received_bytes: int
    retransmits: int
    drops: int
    mss_bytes: int  # This is the MSS of the socket that sent most.
    udp_sockets: int
    # These are the bytes that each TCP socket has received. Only a window's first and last
    # snapshots have them.
    streams: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Transport:
    """The state of a process's busiest socket. Only a window's first and last snapshots have it."""

    congestion: str | None  # For UDP this is None, and all fields but the buffers are 0.
    send_buffer_bytes: int
    receive_buffer_bytes: int
    segments_sent: int
    window_bytes: int
    round_trip_us: int


@dataclass(frozen=True, slots=True)
class CpuTime:
    """The CPU time of all threads of a process. The times by ticks are counted in the same way as
    a core's, so the two can be compared."""

    seconds: float
    tick_seconds: float
    user_tick_seconds: float
    waited_seconds: float | None
    stopped: bool


@dataclass(frozen=True, slots=True)
class CoreTime:
    user_seconds: float
    system_seconds: float  # without interrupts
    idle_seconds: float
    stolen_seconds: float
    interrupt_seconds: float  # softirqs included


@dataclass(frozen=True, slots=True)
class ThreadState:
    """What a process's first thread was doing at one moment."""

    letter: str  # as in /proc/PID/stat: R is running or ready to run, and T is stopped
    call: int  # the number of the system call in which it sleeps, or -1
    first_argument: int
    child: str  # the name of the child that it waits for, if any


@dataclass(slots=True)
class Snapshot:
    """One reading of the counters. The keys are PIDs, core numbers and paths."""

    at_ns: int
    sockets: dict[int, Sockets] = field(default_factory=dict)
    transports: dict[int, Transport] = field(default_factory=dict)
    times: dict[int, CpuTime] = field(default_factory=dict)
    cores: dict[int, CoreTime] = field(default_factory=dict)
    # These were read at random times between this snapshot and the next.
    states: dict[int, list[ThreadState]] = field(default_factory=dict)
    files: defaultdict[str, str] = field(default_factory=lambda: defaultdict(str))


def parse_watch(text: str) -> list[Snapshot]:
    """Parses the output of the supervisor's `watch`. Raises ValueError or LookupError on any line
    that it would not print.

    An hour's window has over 100,000 lines, so they are not split into a list.
    """
    snapshots: list[Snapshot] = []
    path, streams = "", list[int]()
    for match in re.finditer(r"(?m)^(?!\Z).*", text):  # each line, blank ones too
        if (line := match[0]).startswith("|"):
            snapshots[-1].files[path] += line[1:] + "\n"
            continue
        kind, _, rest = line.partition(" ")
        if kind == "file":
            path = rest
            continue
        if kind == "transport":
            name, pid, *figures = rest.split()
            if not re.fullmatch(r"[\w-]{1,16}", name, re.ASCII) or len(figures) != 5:
                raise ValueError(line)
            transport = Transport(None if name == "-" else name, *map(int, figures))
            snapshots[-1].transports[int(pid)] = transport
            continue
        if kind == "state":
            pid, letter, call, argument, child = rest.split(" ", 4)
            state = ThreadState(letter, int(call), int(argument), printable(child))
            snapshots[-1].states.setdefault(int(pid), []).append(state)
            continue
        first, *values = map(int, rest.split())
        if kind == "at":
            snapshots.append(Snapshot(first))
        elif kind == "stream":
            streams.append(first)
        elif kind == "sockets":
            received, retransmits, drops, mss, udp = values
            sockets = Sockets(received, retransmits, drops, mss, udp, tuple(streams))
            snapshots[-1].sockets[first], streams = sockets, []
        elif kind == "time":
            exact, ticks, user, waited, stopped = (value / 1e9 for value in values)
            known_wait = waited if waited >= 0 else None
            snapshots[-1].times[first] = CpuTime(exact, ticks, user, known_wait, bool(stopped))
        elif kind == "core":
            user, nice, system, idle, iowait, irq, softirq, stolen = (v / 100 for v in values[:8])
            snapshots[-1].cores[first] = CoreTime(
                user + nice, system, idle + iowait, stolen, irq + softirq
            )
        else:
            raise ValueError(kind)
    return snapshots


def sockets_of(machine: Machine, pid: int) -> Sockets | None:
    """Returns the counters of a process's sockets, or None if the process has ended."""
    try:
        said = machine.request("sockets", pid).decode()
        return parse_watch(f"at 0\n{said}")[0].sockets[pid]
    except (ValueError, LookupError):
        return None


def read_once(machine: Machine, names: Iterable[str]) -> Snapshot:
    """Reads counters by the names that lab/supervisor/watch.c lists. A counter whose process has
    ended is missing from the snapshot."""
    said = machine.attempt([SUPERVISOR, "watch", 0, 1, 0, *names]).stdout
    try:
        return parse_watch(said)[0]
    except (ValueError, LookupError):
        raise MeasurementFailed(f"The counters of {machine.name} could not be read.") from None


def cpu_seconds_of(machine: Machine, pid: int) -> float:
    if time := read_once(machine, [f"time:{pid}"]).times.get(pid):
        return time.seconds
    raise MeasurementFailed(f"Process {pid} on {machine.name} has ended.")


def carry_forward(snapshots: Sequence[Snapshot], pids: Iterable[int]) -> None:
    """Repeats a process's last counts in the snapshots after it ended or closed its sockets."""
    for pid in pids:
        sockets, time = Sockets(0, 0, 0, 0, 0), CpuTime(0, 0, 0, 0, False)
        for shot in snapshots:
            found = shot.sockets.get(pid, sockets)
            if found.received_bytes >= sockets.received_bytes:
                sockets = found
            shot.sockets[pid], time = sockets, shot.times.setdefault(pid, time)


def parse_devices(text: str) -> dict[str, Device]:
    """Parses /proc/net/dev."""
    devices = {}
    for line in text.splitlines():
        name, _, rest = line.rpartition(":")
        if len(values := rest.split()) == 16 and all(map(str.isdecimal, values)):
            devices[name.strip()] = Device(*(int(values[n]) for n in (0, 1, 3, 8, 9, 11)))
    return devices


def parse_snmp(text: str) -> defaultdict[str, int]:
    """Parses /proc/net/snmp and snmp6. The counters of both get names in the style of snmp6, such
    as `IpFragCreates` and `Ip6FragCreates`."""
    counts: defaultdict[str, int] = defaultdict(int)
    names: list[str] = []
    for words in map(str.split, text.splitlines()):
        if len(words) == 2 and not words[0].endswith(":"):
            counts[words[0]] = int(words[1])
        elif words and not words[1].lstrip("-").isdecimal():
            names = [words[0].rstrip(":") + name for name in words[1:]]
        else:
            counts.update(zip(names, map(int, words[1:]), strict=False))
    return counts
