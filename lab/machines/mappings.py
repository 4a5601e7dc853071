"""Lists the executable memory mappings of a process."""

import re

from lab.machines.machine import Machine
from tracing.capture.reader import Mapping, parse_mapping
from tracing.unwinding.address_space import file_name

HEAD_BYTES = 4096  # this much of an ELF file's start holds its build ID


def code_mappings(machine: Machine, pid: int, vdso: bool = False) -> list[Mapping]:
    """Returns the executable mappings of files, and of the vDSO if that is asked for.

    The program comes before the shared libraries, even if it was started by running ld.so.
    """
    lines = machine.text(f"/proc/{pid}/maps").split("\n")
    wanted = r"\S+ ..x. [^/]*(/|\[vdso\]$)" if vdso else r"\S+ ..x. [^/]*/"
    try:
        code = [parse_mapping(line) for line in lines if re.match(wanted, line)]
    except ValueError:
        return []
    return sorted(code, key=lambda mapping: bool(re.search(r"\.so(\.|$)", file_name(mapping))))


def mapped_file(pid: int, mapping: Mapping) -> str:
    """Returns a path to the mapped file that works even if it is in a container or was replaced."""
    return f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"
