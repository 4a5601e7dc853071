"""Keeps a fixed build of OpenVPN for each nightly scenario, to be measured in the same turns.

The machine's speed drifts from night to night, and so does the reference's cost. Their ratio does
not. The reference is a copy of the program and the crypto libraries that the scenario ran on its
first night, so no upgrade changes it.
"""

import hashlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from analysis.formats import store
from analysis.formats.base import Model
from analysis.judgements.history.series import as_series
from lab.machines.machine import WORKSPACE
from lab.machines.mappings import code_mappings, mapped_file
from lab.programs import openvpn
from lab.setup.cache import digest
from lab.topology.nodes import Node
from lab.workloads.workload import Testbed
from scenarios.identity import identity
from scenarios.scenario import ROLES, Role
from tracing.classification.rules import CRYPTO_LIBRARIES, TLS_LIBRARIES
from tracing.unwinding.address_space import file_name


class _Listing(Model):
    client: list[str] = Field(min_length=1, description="SHA-256s: the program, then its libraries")
    server: list[str] = Field(min_length=1)


@dataclass(frozen=True)
class ReferenceBuild:
    files: dict[Role, list[Path]]  # Each end has its program, and then its libraries.

    @property
    def digest(self) -> str:
        return digest(path.name for role in ROLES for path in self.files[role])

    def program_at(self, node: Node) -> str:
        """Copies the build to the node's machine, and returns a script that runs it there.

        A preloaded library takes the place of the installed one with the same soname.
        """
        program, *libraries = map(node.machine.push, self.files[node.role])
        script = f"{WORKSPACE}/reference-{self.digest}-{node.role}"
        if node.machine.get(script, limit=1) is None:
            preload = shlex.quote(" ".join(libraries))
            text = f'#!/bin/sh\nLD_PRELOAD={preload} exec {shlex.quote(program)} "$@"\n'
            node.machine.put(script, text.encode(), 0o700)
        return script

    def runs_at(self, node: Node) -> bool:
        said = node.machine.attempt([self.program_at(node), "--version"])
        return bool(openvpn.parse_version(said.stdout))


class ReferenceBuilds:
    """The reference builds of one runner, in a folder beside its nights."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, ReferenceBuild | None] = {}

    def for_tunnel(self, testbed: Testbed) -> ReferenceBuild | None:
        """Returns the reference for a tunnel that has been started, or None if no copy runs.

        If there is none yet, or the earlier one no longer runs, the tunnel's own build becomes it.
        """
        name = identity(as_series(testbed.scenario))
        if name not in self._known:
            listing = self._folder / f"{name}.json"
            self._known[name] = self._load(listing, testbed)
            if not self._known[name]:
                if listing.exists():
                    testbed.tunnel.progress.note(
                        f"The reference build in {listing} is damaged or no longer runs, so "
                        "tonight's build takes its place, and this scenario's history starts again."
                    )
                testbed.tunnel.await_connected()  # Only then is a wrapper script's child known.
                copies = {node.role: self._copy(testbed, node) for node in testbed.topology.nodes}
                store.write_keeping_old(listing, store.to_json(_Listing(**copies)).encode())
                self._known[name] = self._load(listing, testbed)
        return self._known[name]

    def _load(self, listing: Path, testbed: Testbed) -> ReferenceBuild | None:
        """Returns the listed build, if all its files are intact and it runs."""
        try:
            stored = store.load(listing, _Listing)
            files = {
                role: [self._folder / name for name in getattr(stored, role)] for role in ROLES
            }
            if any(_sha256(p.read_bytes()) != p.name for own in files.values() for p in own):
                return None
        except (store.Damaged, OSError):
            return None
        build = ReferenceBuild(files)
        return build if all(map(build.runs_at, testbed.topology.nodes)) else None

    def _copy(self, testbed: Testbed, node: Node) -> list[str]:
        """Saves an end's program and its crypto and TLS libraries, under their digests."""
        pid, names = testbed.tunnel.work_at(node).pids[0], []
        for place, mapping in enumerate(code_mappings(node.machine, pid)):
            if not place or re.fullmatch(
                f"(?=lib)({CRYPTO_LIBRARIES}|{TLS_LIBRARIES})", file_name(mapping)
            ):
                data = node.machine.get(mapped_file(pid, mapping)) or b""
                names.append(_sha256(data))
                store.write_keeping_old(self._folder / names[-1], data)
        return names


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
