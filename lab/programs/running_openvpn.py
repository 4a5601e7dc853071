"""An OpenVPN that the lab did not start. It is only read: never signalled, traced or stopped."""

import re
from contextlib import suppress
from dataclasses import dataclass

from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines import counters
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
class ProcessCounters:
    at_ns: int
    packets: int | None
    carried_bytes: int | None
    ran_seconds: float
    waited_seconds: float | None


def packets_between(early: ProcessCounters, late: ProcessCounters) -> int | None:
    """None if the device was missing at either time, or has been made anew."""
    if early.packets is None or late.packets is None or late.packets < early.packets:
        return None
    return late.packets - early.packets


@dataclass(frozen=True)
class RunningOpenVPN:
    machine: Machine
    pid: int
    birth: str  # tells it from a later process with the same PID
    version: str
    architecture: str | None
    tun_descriptors: list[int]
    # By a process of each network namespace. The kernel's work for DCO devices cannot be told
    # apart, so for DCO these are all that the machine has.
    devices_by_pid: dict[int, list[str]]
    offloaded: bool

    @property
    def devices(self) -> list[str]:
        return [name for names in self.devices_by_pid.values() for name in names]

    @property
    def has_devices_of_others(self) -> bool:
        return self.offloaded and len(self.devices) > 1

    def has_ended(self) -> bool:
        return _birth(self.machine, self.pid) != self.birth

    def check(self) -> None:
        if self.has_ended():
            raise ProcessEnded(f"OpenVPN (PID {self.pid}) ended while it was being watched.")

    def read(self) -> ProcessCounters:
        machine, folder = self.machine, f"/proc/{self.pid}"
        at_ns, own = machine.now_ns(), []
        for pid, names in self.devices_by_pid.items():
            found = counters.parse_devices(machine.text(f"/proc/{pid}/net/dev"))
            own += [found[name] for name in names if name in found]
        times = machine.text(f"{folder}/schedstat"), machine.text(f"{folder}/stat")
        self.check()
        own = own if len(own) == len(self.devices) else []
        packets = sum(device.rx_packets + device.tx_packets for device in own) if own else None
        carried = sum(device.rx_bytes + device.tx_bytes for device in own) if own else None
        try:
            return ProcessCounters(at_ns, packets, carried, *_cpu_seconds(*times))
        except (ValueError, LookupError):
            raise MeasurementFailed(f"{folder}/stat on {machine.name} is malformed.") from None

    def library(self, name: str) -> str | None:
        """Its path for the process; or if it has since been replaced, one under /proc."""
        for mapping in code_mappings(self.machine, self.pid):
            if file_name(mapping).startswith(name):
                plain = re.fullmatch(r"[\w/.+-]+", mapping.path)
                return mapping.path if plain else mapped_file(self.pid, mapping)
        return None


def _cpu_seconds(schedstat: str, stat: str) -> tuple[float, float | None]:
    """OpenVPN's time on a core and, if the kernel keeps it, its time waiting for one."""
    if len(fields := schedstat.split()) == 3 and int(fields[0]):
        return int(fields[0]) / 1e9, int(fields[1]) / 1e9
    fields = stat.rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100, None


def _birth(machine: Machine, pid: int) -> str | None:
    fields = machine.text(f"/proc/{pid}/stat").rpartition(") ")[2].split()
    return fields[19] if len(fields) > 19 and fields[0] != "Z" else None


def _version(machine: Machine, pid: int) -> str | None:
    """From the program's own text, since the file on disk may be a newer one."""
    code = code_mappings(machine, pid)
    text = machine.get(mapped_file(pid, code[0]), limit=64 << 20) if code else None
    found = re.search(rb"OpenVPN (\d+\.\d+[\w.]*) [^\0]*\[SSL \(", text or b"")
    return found[1].decode() if found else None


def _offloaded_devices(machine: Machine, pid: int) -> list[str]:
    with machine.netns(of_pid=pid) as netns:
        kinds = ip.device_kinds(machine, netns)
    return [name for name, kind in kinds.items() if kind in ("ovpn", "ovpn-dco")]


def _all_offloaded_devices(machine: Machine, pid: int) -> dict[int, list[str]]:
    """Empty unless the process's own network namespace has one."""
    if not (own := _offloaded_devices(machine, pid)):
        return {}
    listing = machine.attempt(["sh", "-c", "stat -L -c '%i %n' /proc/[0-9]*/ns/net"]).stdout
    spaces = {int(each): space for space, each in re.findall(r"(?m)^(\d+) /proc/(\d+)/", listing)}
    oldest = {space: each for each, space in sorted(spaces.items(), reverse=True)}
    oldest.pop(spaces.get(pid), None)
    found = {pid: own}
    for other in oldest.values():
        with suppress(Unsupported):  # it has ended since
            found[other] = _offloaded_devices(machine, other)
    return {each: names for each, names in found.items() if names}


def find(machine: Machine, pid: int) -> RunningOpenVPN:
    status = machine.text(f"/proc/{pid}/status")
    if not (birth := _birth(machine, pid)) or f"\nTgid:\t{pid}\n" not in status:
        raise InvalidInput(f"{machine.name} has no process {pid}. Give an OpenVPN's; {_FIND_IT}")
    if not (version := _version(machine, pid)):
        name = quote(machine.text(f"/proc/{pid}/comm")).strip()
        raise InvalidInput(f"Process {pid} is {name}, not OpenVPN. Give an OpenVPN's; {_FIND_IT}")
    listing = machine.attempt(["sh", "-c", f"grep -rs ^iff: /proc/{pid}/fdinfo"]).stdout
    tun = {int(fd): name for fd, name in re.findall(r"(?m)/(\d+):iff:\t([\w.-]+)$", listing)}
    devices = {pid: sorted(set(tun.values()))} if tun else _all_offloaded_devices(machine, pid)
    architecture = of_elf_header(machine.get(f"/proc/{pid}/exe", limit=20) or b"")
    return RunningOpenVPN(
        machine,
        pid,
        birth,
        version,
        architecture.name if architecture else None,
        tun_descriptors=list(tun),
        devices_by_pid=devices,
        offloaded=bool(devices and not tun),
    )
