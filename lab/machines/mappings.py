"""The code that a process has mapped."""

import re

from lab.machines.machine import Machine
from tracing.capture.reader import Mapping, parse_mapping
from tracing.unwinding.address_space import file_name

HEAD_BYTES = 4096  # of a file, which hold its build id


def code_mappings(machine: Machine, pid: int, vdso: bool = False) -> list[Mapping]:
    """Returns the mappings of files, and of the vDSO if that is asked for.

    The program comes first, also if a loader was asked to run it.
    """
    lines = machine.text(f"/proc/{pid}/maps").split("\n")
    wanted = r"\S+ ..x. [^/]*(/|\[vdso\]$)" if vdso else r"\S+ ..x. [^/]*/"
    try:
        code = [parse_mapping(line) for line in lines if re.match(wanted, line)]
    except ValueError:
        return []
    return sorted(code, key=lambda mapping: bool(re.search(r"\.so(\.|$)", file_name(mapping))))


def mapped_file(pid: int, mapping: Mapping) -> str:
    """The path of the very file that is mapped, also if it is in a container or since replaced."""
    return f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"
