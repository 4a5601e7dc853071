"""Identifies the program and the crypto library that a process really runs, whatever started it."""

import re
from dataclasses import dataclass

from analysis.formats.result import BuildFile
from lab.machines.machine import Machine
from lab.machines.mappings import HEAD_BYTES, code_mappings, mapped_file
from tracing.capture.reader import Mapping
from tracing.classification.rules import CRYPTO_LIBRARIES
from tracing.machine_code.elf import build_id
from tracing.unwinding.address_space import file_name

_digests: dict[tuple[str, str, bytes], str] = {}


@dataclass(frozen=True)
class RunningBuilds:
    program: BuildFile | None
    crypto_library: BuildFile | None


def _build(machine: Machine, pid: int, mapping: Mapping | None) -> BuildFile | None:
    """Returns the path, SHA-256 and build ID of a mapped file, or None if it is unreadable."""
    if not mapping or not (head := machine.get(mapped_file(pid, mapping), limit=HEAD_BYTES)):
        return None
    # A rebuilt file may get the same inode, so the file's first bytes are part of the key.
    cache_key = machine.boot_id, mapping.identity, head
    if cache_key not in _digests:
        said = machine.attempt(["sha256sum", mapped_file(pid, mapping)], seconds=60).stdout
        if not (digest := re.match(r"[0-9a-f]{64}", said)):
            return None
        _digests[cache_key] = digest[0]
    return BuildFile(path=mapping.path, sha256=_digests[cache_key], build_id=build_id(head))


def of_process(machine: Machine, pid: int) -> RunningBuilds:
    """Identifies the process's program and the first crypto library that it has mapped."""
    code = code_mappings(machine, pid)
    # An OpenSSL provider, such as legacy.so, is not the library, so the name must start with "lib".
    crypto = (
        each for each in code if re.fullmatch(f"(?=lib)({CRYPTO_LIBRARIES})", file_name(each))
    )
    return RunningBuilds(
        _build(machine, pid, next(iter(code), None)), _build(machine, pid, next(crypto, None))
    )
