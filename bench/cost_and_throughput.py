"""Does CPU time in lock-step predict the throughput of saturated traffic, for real changes?"""

import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import planted
from bench.figure import Figure
from bench.rig import ovpnlab
from lab.setup import openvpn_builds
from scenarios.cpus import host_arch

_SATURATED = "--budget 120 --repeats 1000 --trace off"


def _figure(name: str, ratio: Any) -> Figure:
    return Figure(name, ratio["estimate"], (ratio["low"], ratio["high"]))


def _changes(folder: Path) -> dict[str, list[str]]:
    """Returns the two variants of each change."""
    source, arch = openvpn_builds.debian_source("trixie"), host_arch()
    assert arch
    for level in ("O2", "O0"):
        shutil.copy(openvpn_builds.built(source, "gcc", f"-{level} -g", arch), folder / level)
    batching = planted.preloading(folder, "batching", "batching.c")
    return {
        "AES-256-CBC": ["cipher=AES-256-GCM", "cipher=AES-256-CBC"],
        "fast-io": ["proto=udp", "openvpn_option=fast-io"],
        "fresh": ["state=busy", "state=fresh"],
        "-O0": [f"openvpn={folder}/O2", f"openvpn={folder}/O0"],
        "recvmmsg": ["openvpn=openvpn", f"openvpn={batching}"],
    }


def real_changes() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for name, variants in _changes(Path(folder)).items():
            arms = ["--mode=p2p", *(f"--arm={variant}" for variant in variants)]
            cost = ovpnlab("compare --metric cost --repeats 30 --trace off", *arms)["arms"][1]
            saturated = ovpnlab(f"compare {_SATURATED}", *arms)["arms"][1]
            yield _figure(f"{name}: cost ratio of the pair", cost["cost_ratio"])
            yield _figure(f"{name}: cost ratio of the server", cost["end_costs"]["server"]["ratio"])
            yield _figure(f"{name}: throughput ratio", saturated["ratio"])
            predicted, real = (
                math.log(r["estimate"]) for r in (cost["cost_ratio"], saturated["ratio"])
            )
            yield Figure(
                f"{name}: the change in throughput, over that in cost", real / predicted, at_least=0
            )
