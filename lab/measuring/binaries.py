"""Fetches the programs and libraries that a process has mapped, once for each build."""

import re
from functools import partial
from pathlib import Path

from lab.machines.machine import Machine
from lab.machines.mappings import HEAD_BYTES, code_mappings, mapped_file
from lab.setup.cache import cache_root, cached, digest
from tracing.capture.reader import Mapping
from tracing.machine_code.elf import PARSE_ERRORS, Elf, build_id
from tracing.naming import debug_files
from tracing.unwinding.address_space import file_name
from tracing.unwinding.binary import Binary

_HOT_LIBRARIES = r"lib(c|crypto)\."
_binaries: dict[tuple[str, str], Binary] = {}


def hot_mappings(machine: Machine, pid: int, libraries: str = _HOT_LIBRARIES) -> list[Mapping]:
    """Returns the mappings of the program, and of the libraries that most captures sample."""
    code = code_mappings(machine, pid)
    return [*code[:1], *(each for each in code[1:] if re.match(libraries, file_name(each)))]


def debug_file(machine: Machine, pid: int, wanted: str) -> bytes | None:
    """Returns the debug file with the build id `wanted`, or None. It may be in the process's root,
    on its machine or in the lab's cache."""
    return debug_files.find(
        wanted,
        lambda file: machine.get(f"/proc/{pid}/root{file}") or machine.get(file),
        cache_root() / "debug",
    )


def _fetch(machine: Machine, path: str, identity: str | None) -> bytes:
    """Returns a mapped file's contents. A remote file is cached, so each build is fetched once."""
    if not identity or not machine.remote:
        return machine.get(path) or b""

    def keep(folder: Path) -> None:
        (folder / "file").write_bytes(Elf(machine.get(path) or b"").data)

    return (cached("libraries", digest([identity]), keep) / "file").read_bytes()


def load_binary(machine: Machine, pid: int, mapping: Mapping) -> Binary | None:
    """Returns the parsed ELF file behind a mapping, for unwinding and naming, or None if it is
    unreadable.

    It is kept by its build id, or without one by the machine's boot and the mapped file's identity.
    The vDSO has no file, so it is read from the process's memory.
    """
    path = mapped_file(pid, mapping)
    if mapping.path == "[vdso]":
        data = head = machine.get(f"/proc/{pid}/mem", mapping.start, mapping.end - mapping.start)
    else:
        data, head = None, machine.get(path, limit=HEAD_BYTES)
    if not head:
        return None
    # A stripped file and its original share a build id, but not an ELF header.
    identity = build_id(head)
    cache_key = (
        file_name(mapping),
        f"{identity}-{head[32:64].hex()}" if identity else f"{machine.boot_id} {mapping.identity}",
    )
    if cache_key not in _binaries:
        try:
            _binaries[cache_key] = Binary(
                file_name(mapping),
                Elf(data or _fetch(machine, path, cache_key[1] if identity else None)),
                machine.architecture,
                partial(debug_file, machine, pid),
                cache_root() / "names",
            )
        except PARSE_ERRORS:
            return None
    return _binaries[cache_key]


def forget_binaries() -> None:
    _binaries.clear()
