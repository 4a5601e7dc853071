"""Finds a stripped file's separate symbols by its build id."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracing.machine_code.elf import PARSE_ERRORS, Elf

_MAX_BYTES = 256 << 20
_SERVER_SECONDS = 30


def find(build_id: str, read_on_target: Callable[[str], bytes | None], cache: Path) -> bytes | None:
    """Looks on the measured machine, on this one, then at the user's DEBUGINFOD_URLS, if any."""
    installed = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if data := read_on_target(installed):
        return data
    kept = cache / f"{build_id}.debug"
    for path in (Path(installed), kept):
        with suppress(OSError):
            if _is_whole(data := path.read_bytes()):
                return data
    for server in os.environ.get("DEBUGINFOD_URLS", "").split():
        if server.startswith(("http://", "https://")) and (data := _download(server, build_id)):
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
                partial = kept.with_suffix(f".{os.getpid()}")
                partial.write_bytes(data)
                partial.replace(kept)
            return data
    return None


def _is_whole(data: bytes) -> bool:
    """The table of sections comes last in a file, so one that was cut short lacks it."""
    try:
        return bool(Elf(data).section(".symtab"))
    except PARSE_ERRORS:
        return False


def _download(server: str, build_id: str) -> bytes | None:
    from http.client import HTTPException
    from urllib.request import urlopen

    url = f"{server.rstrip('/')}/buildid/{build_id}/debuginfo"
    deadline, data = time.monotonic() + _SERVER_SECONDS, bytearray()
    try:
        with urlopen(url, timeout=_SERVER_SECONDS / 6) as reply:
            while part := reply.read1(1 << 20):
                data += part
                if time.monotonic() > deadline or len(data) > _MAX_BYTES:
                    return None
            cut_short = bool(reply.length)
    except (OSError, HTTPException, ValueError):
        return None
    return bytes(data) if data.startswith(b"\x7fELF") and not cut_short else None
