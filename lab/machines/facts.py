"""Collects the facts about a machine's hardware and system that a result stores."""

import hashlib
import re
from functools import lru_cache

from analysis.formats.result import MachineFacts
from lab.errors import quote
from lab.machines import core_choice, cpus
from lab.machines.machine import Machine


def parse_flags(cpuinfo: str) -> list[str]:
    """Returns the first core's CPU flags. Linux lists only the flags that all cores have."""
    found = re.search(r"(?m)^(?:flags|Features)\s*:(.*)$", cpuinfo)
    return found[1].split() if found else []


def _printable(text: str) -> str:
    return quote(text, 1).strip()


def _buffer_limits(machine: Machine) -> dict[str, int]:
    """Returns the machine's socket buffer limits, which a new network namespace inherits.

    The TCP settings hold three numbers each, and the last is the limit.
    """
    names = "net.core.rmem_max", "net.core.wmem_max", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"
    texts = {name: machine.text(f"/proc/sys/{name.replace('.', '/')}") for name in names}
    return {n: int(last[0]) for n, text in texts.items() if (last := re.search(r"\d{1,12}$", text))}


@lru_cache(maxsize=64)
def machine_facts(machine: Machine, cores: tuple[int, ...] = ()) -> MachineFacts:
    """Describes a machine. The CPU facts are those of `cores`, by default of the best core."""
    layout, cores = cpus.layout_of(machine), cores or (cpus.usable_cores(machine)[0],)
    flags = parse_flags(machine.text("/proc/cpuinfo"))
    hostname = _printable(machine.text("/proc/sys/kernel/hostname"))
    cpu = f"/sys/devices/system/cpu/cpu{cores[0]}"
    system = re.search(r'(?m)^PRETTY_NAME="?([^"\n]*)', machine.text("/etc/os-release"))
    board = _printable(machine.text("/sys/firmware/devicetree/base/model"))
    # /etc/machine-id must not be published, so only a digest of it is kept.
    identity = f"ovpnlab {machine.text('/etc/machine-id')} {hostname}"
    return MachineFacts(
        id=hashlib.sha256(identity.encode()).hexdigest()[:12],
        hostname=hostname,
        board=board if board and "dummy-virt" not in board else None,
        cpu_model=_printable(core_choice.model_of(layout, cores)),
        cpu_flags=[_printable(flag) for flag in flags],
        core_count=len(layout.allowed),
        threads_per_core=len(layout.cores[cores[0]].threads) if cores[0] in layout.cores else None,
        governor=_printable(machine.text(f"{cpu}/cpufreq/scaling_governor")) or None,
        kernel=_printable(machine.text("/proc/sys/kernel/osrelease")),
        congestion_control=_printable(machine.text("/proc/sys/net/ipv4/tcp_congestion_control"))
        or None,
        system=_printable(system[1]) if system else None,
        buffer_limits=_buffer_limits(machine),
    )
