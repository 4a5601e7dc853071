"""Finds an OpenVPN that the lab did not start. The lab never signals, traces or stops it.

A snapshot is one reading of the kernel's counters, by the supervisor's `watch` command.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines import counters
from lab.machines.counters import Snapshot
from lab.machines.machine import Machine
from lab.machines.mappings import code_mappings, mapped_file
from lab.programs import ip
from scenarios.errors import InvalidInput
from tracing.machine_code.architecture import of_elf_header
from tracing.unwinding.address_space import file_name

_FIND_IT = "`pidof openvpn` lists them."


class ProcessEnded(MeasurementFailed):
    """The OpenVPN that was being watched is gone."""


@dataclass(frozen=True)
class Carried:
    """What an OpenVPN's devices have carried so far, in both directions together."""

    packets: int
    bytes: int


def packets_between(early: Carried | None, late: Carried | None) -> int | None:
    """Returns None if the device was missing at either time, or has been created again."""
    if not early or not late or late.packets < early.packets:
        return None
    return late.packets - early.packets


@dataclass(frozen=True)
class RunningOpenVPN:
    machine: Machine
    pid: int
    start_time: str  # This tells it from a later process with the same PID.
    version: str
    architecture: str | None
    tun_descriptors: list[int]
    # The devices of each network namespace are listed under the PID of a process in it. The
    # kernel's work for DCO devices cannot be told apart, so with DCO all of them are listed.
    devices_by_pid: dict[int, list[str]]
    uses_dco: bool
    # This has the file or socket behind each of its descriptors, as /proc/PID/fd names it.
    open_files: dict[int, str]

    @property
    def devices(self) -> list[str]:
        return [name for names in self.devices_by_pid.values() for name in names]

    @property
    def may_count_other_tunnels(self) -> bool:
        return self.uses_dco and len(self.devices) > 1

    def has_ended(self) -> bool:
        return _start_time(self.machine, self.pid) != self.start_time

    def check(self) -> None:
        if self.has_ended():
            raise ProcessEnded(f"OpenVPN (PID {self.pid}) ended while it was being watched.")

    @property
    def counter_names(self) -> list[str]:
        """Returns the names of its CPU time and its devices, for the supervisor's `watch`."""
        devices = [
            f"device:{pid}:{name}" for pid, names in self.devices_by_pid.items() for name in names
        ]
        return [*devices, f"time:{self.pid}"]

    def carried(self, snapshot: Snapshot) -> Carried | None:
        """Adds up the counters of its devices. Returns None if any of them is missing."""
        found = [
            device
            for pid in self.devices_by_pid
            for device in counters.parse_devices(snapshot.files[f"/proc/{pid}/net/dev"]).values()
        ]
        if not found or len(found) != len(self.devices):
            return None
        return Carried(
            packets=sum(device.rx_packets + device.tx_packets for device in found),
            bytes=sum(device.rx_bytes + device.tx_bytes for device in found),
        )

    def carried_now(self) -> Carried | None:
        snapshot = counters.read_once(self.machine, self.counter_names)
        self.check()
        return self.carried(snapshot)

    def library(self, name: str) -> str | None:
        """Returns the path of a library that the process has loaded. If the file has been replaced
        since, the path is one under /proc."""
        for mapping in code_mappings(self.machine, self.pid):
            if file_name(mapping).startswith(name):
                plain = re.fullmatch(r"[\w/.+-]+", mapping.path)
                return mapping.path if plain else mapped_file(self.pid, mapping)
        return None


def _start_time(machine: Machine, pid: int) -> str | None:
    fields = machine.text(f"/proc/{pid}/stat").rpartition(") ")[2].split()
    return fields[19] if len(fields) > 19 and fields[0] != "Z" else None


def _version(machine: Machine, pid: int) -> str | None:
    """Reads the version from the mapped program, since the file on disk may be a newer one."""
    code = code_mappings(machine, pid)
    text = machine.get(mapped_file(pid, code[0]), limit=64 << 20) if code else None
    found = re.search(rb"OpenVPN (\d+\.\d+[\w.]*) [^\0]*\[SSL \(", text or b"")
    return found[1].decode() if found else None


def _open_files(machine: Machine, pid: int) -> dict[int, str]:
    listing = machine.attempt(["ls", "-l", f"/proc/{pid}/fd"]).stdout
    return {int(fd): name for fd, name in re.findall(r"(?m) (\d{1,9}) -> (.*)$", listing)}


def _has_network_socket(machine: Machine, pid: int, open_files: Iterable[str]) -> bool:
    inodes = set(re.findall(r"socket:\[(\d+)\]", " ".join(open_files)))
    tables = (machine.text(f"/proc/{pid}/net/{name}") for name in ("udp", "udp6", "tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table.splitlines())
    return any(inodes.intersection(row[9:10]) for row in rows)


def _dco_devices(machine: Machine, pid: int) -> list[str]:
    with machine.netns(of_pid=pid) as netns:
        kinds = ip.device_kinds(machine, netns)
    return [name for name, kind in kinds.items() if kind in ("ovpn", "ovpn-dco")]


def _all_dco_devices(machine: Machine, pid: int) -> dict[int, list[str]]:
    """Returns the DCO devices of every network namespace, if the process's own has any.

    Each namespace is listed under its lowest PID, and the process's own under `pid`.
    """
    if not (own := _dco_devices(machine, pid)):
        return {}
    listing = machine.attempt(["sh", "-c", "stat -L -c '%i %n' /proc/[0-9]*/ns/net"]).stdout
    spaces = {int(each): space for space, each in re.findall(r"(?m)^(\d+) /proc/(\d+)/", listing)}
    oldest = {space: each for each, space in sorted(spaces.items(), reverse=True)}
    oldest.pop(spaces.get(pid), None)
    found = {pid: own}
    for other in oldest.values():
        with suppress(Unsupported):  # it has ended since
            found[other] = _dco_devices(machine, other)
    return {each: names for each, names in found.items() if names}


def find_all(machine: Machine, known: Collection[int] = ()) -> list[RunningOpenVPN]:
    """Describes every OpenVPN that has a device, except those with `known` PIDs. A plug-in's
    helper process has no device."""
    listing = machine.attempt(["sh", "-c", "grep -lsE 'openvpn|ovpn-' /proc/[0-9]*/comm"]).stdout
    found = []
    for pid in sorted({*map(int, re.findall(r"(?m)^/proc/(\d{1,9})/comm$", listing))} - {*known}):
        with suppress(InvalidInput, Unsupported):  # It is another program, or has just ended.
            found.append(find(machine, pid))
    return [each for each in found if each.devices]


def find(machine: Machine, pid: int) -> RunningOpenVPN:
    """Describes the OpenVPN with this PID. Raises InvalidInput if there is none.

    Its tun devices show in /proc/PID/fdinfo. If it has none, but its namespace has a DCO device, it
    counts as using DCO. A plug-in's helper process does not, since it has no network socket.
    """
    status = machine.text(f"/proc/{pid}/status")
    if not (start_time := _start_time(machine, pid)) or f"\nTgid:\t{pid}\n" not in status:
        raise InvalidInput(f"{machine.name} has no process {pid}. Give an OpenVPN's; {_FIND_IT}")
    if not (version := _version(machine, pid)):
        name = quote(machine.text(f"/proc/{pid}/comm")).strip()
        raise InvalidInput(f"Process {pid} is {name}, not OpenVPN. Give an OpenVPN's; {_FIND_IT}")
    listing = machine.attempt(["sh", "-c", f"grep -rs ^iff: /proc/{pid}/fdinfo"]).stdout
    tun = {int(fd): name for fd, name in re.findall(r"(?m)/(\d+):iff:\t([\w.-]+)$", listing)}
    devices, open_files = {pid: sorted(set(tun.values()))}, _open_files(machine, pid)
    if not tun:
        has_socket = _has_network_socket(machine, pid, open_files.values())
        devices = _all_dco_devices(machine, pid) if has_socket else {}
    architecture = of_elf_header(machine.get(f"/proc/{pid}/exe", limit=20) or b"")
    return RunningOpenVPN(
        machine,
        pid,
        start_time,
        version,
        architecture.name if architecture else None,
        tun_descriptors=list(tun),
        devices_by_pid=devices,
        uses_dco=bool(devices and not tun),
        open_files=open_files,
    )
