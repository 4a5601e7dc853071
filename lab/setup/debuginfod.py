"""Downloads debug symbols by build id with elfutils' client, for `--symbols download`."""

import os
import re
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

from lab.controller import local
from scenarios.credentials import without_credentials
from tracing.machine_code.elf import build_id
from tracing.naming import debug_files

# All downloads together may take this long. A server may have to unpack a package first.
SECONDS = 120
_MAX_BYTES = 256 << 20

# The keys are values of ID in os-release.
_SERVERS = {
    "debian": "https://debuginfod.debian.net",
    "ubuntu": "https://debuginfod.ubuntu.com",
    "fedora": "https://debuginfod.fedoraproject.org",
    "centos": "https://debuginfod.centos.org",
    "arch": "https://debuginfod.archlinux.org",
    "opensuse": "https://debuginfod.opensuse.org",
}


class _NotServed(Exception):
    """A server did not give the symbols. The message says why."""


def servers(os_release: str) -> list[str]:
    """Returns the URLs in DEBUGINFOD_URLS. Without any, it returns the server of the system's
    distribution, or of the distribution that it derives from."""
    given = os.environ.get("DEBUGINFOD_URLS", "").split()
    if urls := [url for url in given if url.startswith(("http://", "https://"))]:
        return urls
    values = dict(re.findall(r"(?m)^(ID|ID_LIKE)=(.*)", os_release))
    names = re.findall(r"[a-z]+", f"{values.get('ID')} {values.get('ID_LIKE')}")
    return [_SERVERS[name] for name in names if name in _SERVERS][:1]


def _find(server: str, wanted: str, scratch: str, seconds: float) -> Path:
    """Downloads one file of symbols into `scratch`, and checks it. The client gets an empty cache,
    so it remembers neither a miss nor a wrong file."""
    settings = {
        "DEBUGINFOD_URLS": server,  # As an argument, every user could read it.
        "DEBUGINFOD_CACHE_PATH": scratch,
        "DEBUGINFOD_MAXSIZE": str(_MAX_BYTES),
        "DEBUGINFOD_TIMEOUT": str(SECONDS + 1),
        "DEBUGINFOD_RETRY_LIMIT": "0",
    }
    done = local.attempt(["debuginfod-find", "debuginfo", wanted], seconds, env=settings)
    if done.code == local.TIMED_OUT:
        raise _NotServed(f"sent none within {SECONDS} s")
    if done.code:
        # Only this line is quoted: with DEBUGINFOD_VERBOSE, the others hold URLs and headers.
        said = re.search(r"(?m)^Server query failed: ([\w /-]+)$", done.stderr)
        why = said[1] if said else f"debuginfod-find exited with status {done.code}"
        raise _NotServed("has none" if why == "No such file or directory" else f"failed ({why})")
    data = (found := Path(done.stdout.removesuffix("\n"))).read_bytes()
    if build_id(data) != wanted or not debug_files.has_symbols(data):
        raise _NotServed("sent a file that is cut short, or is not these symbols")
    return found


def download(build_ids: Sequence[str], urls: Sequence[str], cache: Path) -> dict[str, str]:
    """Downloads the symbols of each build id into `cache`, all at once, trying the servers in
    order. Returns the reasons for each that failed, by build id."""
    deadline = time.monotonic() + SECONDS

    def fetch(wanted: str) -> str | None:
        reasons = []
        for server in urls:
            try:
                cache.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(suffix=".partial", dir=cache) as scratch:
                    found = _find(server, wanted, scratch, max(deadline - time.monotonic(), 0.01))
                    found.replace(debug_files.in_cache(wanted, cache))
            except _NotServed as why:
                reasons.append(f"{without_credentials(server)} {why}")
            except OSError as error:
                reasons.append(f"they cannot be kept in {cache}: {error.strerror}")
            else:
                return None
        return "; ".join(reasons)

    # Unlike an executor's threads, a ThreadPool's do not delay the exit after Ctrl-C.
    with ThreadPool(len(build_ids)) as pool:
        outcomes = zip(build_ids, pool.map(fetch, build_ids), strict=True)
    return {wanted: why for wanted, why in outcomes if why}
