"""Which files a process really runs, whatever started it."""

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
    if not mapping or not (head := machine.get(mapped_file(pid, mapping), limit=HEAD_BYTES)):
        return None
    # A file that is built again may get the same inode.
    key = machine.boot_id, mapping.identity, head
    if key not in _digests:
        said = machine.attempt(["sha256sum", mapped_file(pid, mapping)], seconds=60).stdout
        if not (digest := re.match(r"[0-9a-f]{64}", said)):
            return None
        _digests[key] = digest[0]
    return BuildFile(path=mapping.path, sha256=_digests[key], build_id=build_id(head))


def of_process(machine: Machine, pid: int) -> RunningBuilds:
    code = code_mappings(machine, pid)
    # A provider, such as legacy.so, is not the library itself.
    crypto = (
        each for each in code if re.fullmatch(f"(?=lib)({CRYPTO_LIBRARIES})", file_name(each))
    )
    return RunningBuilds(
        _build(machine, pid, next(iter(code), None)), _build(machine, pid, next(crypto, None))
    )
