"""Finds a stripped file's separate symbols by its build id."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracing.machine_code.elf import PARSE_ERRORS, Elf


def in_cache(build_id: str, cache: Path) -> Path:
    return cache / f"{build_id}.debug"


def find(build_id: str, read_on_target: Callable[[str], bytes | None], cache: Path) -> bytes | None:
    """Returns the debug file from the measured machine, else this one, else the download cache."""
    installed = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if data := read_on_target(installed):
        return data
    for path in (Path(installed), in_cache(build_id, cache)):
        with suppress(OSError):
            if has_symbols(data := path.read_bytes()):
                return data
    return None


def has_symbols(data: bytes) -> bool:
    """Tells whether the file has a symbol table.

    The section headers come last in an ELF file, so a truncated file fails this test.
    """
    try:
        return bool(Elf(data).section(".symtab"))
    except PARSE_ERRORS:
        return False
