"""`--symbols download`: puts a process's missing symbols into the cache, before it is sampled."""

from collections import defaultdict

from analysis.formats.cautions import Caution, caution
from lab.controller.progress import Progress
from lab.errors import Unsupported
from lab.machines.machine import Machine
from lab.machines.mappings import HEAD_BYTES, mapped_file
from lab.measuring import binaries
from lab.setup import debuginfod, packages
from lab.setup.cache import cache_root
from tracing.classification.rules import CRYPTO_LIBRARIES, TLS_LIBRARIES
from tracing.machine_code.elf import build_id
from tracing.naming.debug_files import has_symbols
from tracing.unwinding.address_space import file_name

_LIBRARIES = rf"lib(c|lz4|lzo2)\.|{CRYPTO_LIBRARIES}|{TLS_LIBRARIES}"
_NO_SERVER = "the lab knows no debuginfod server for this system; name one in DEBUGINFOD_URLS"


class SymbolDownloads:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._seen: set[str] = set()
        self.cautions: list[Caution] = []

    def fetch(self, machine: Machine, pid: int) -> None:
        """Downloads the symbols that the process's program and main libraries lack. Those that
        cannot be had are listed in `cautions`, with one caution for each reason."""
        if not (files := self._missing(machine, pid)):
            return
        urls = debuginfod.servers(machine.text(f"/proc/{pid}/root/etc/os-release"))
        problems = self._download(files, urls) if urls else dict.fromkeys(files, _NO_SERVER)
        lacking = defaultdict(list)
        for wanted, why in problems.items():
            lacking[why].append(files[wanted])
        for why, names in lacking.items():
            self.cautions.append(caution("no-symbols", files=names, why=why))

    def _download(self, files: dict[str, str], urls: list[str]) -> dict[str, str]:
        """Downloads the symbols of `files`, whose keys are build ids. Returns the reason for each
        failure, by build id."""
        try:
            packages.ensure("symbols")
        except Unsupported as error:
            return dict.fromkeys(files, f"there is no debuginfod-find. {str(error).rstrip('.')}")
        with self._progress.step(f"Downloading symbols for {', '.join(files.values())}"):
            return debuginfod.download(list(files), urls, cache_root() / "debug")

    def _missing(self, machine: Machine, pid: int) -> dict[str, str]:
        """Returns the names of the files that lack symbols, by build id. Each is tried once."""
        files = {}
        for mapping in binaries.hot_mappings(machine, pid, _LIBRARIES):
            path = mapped_file(pid, mapping)
            wanted = build_id(machine.get(path, limit=HEAD_BYTES) or b"")
            if not wanted or wanted in self._seen:
                continue
            self._seen.add(wanted)
            if not binaries.debug_file(machine, pid, wanted) and not has_symbols(
                machine.get(path) or b""
            ):
                files[wanted] = file_name(mapping)
        return files
