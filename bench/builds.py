"""Builds from source: does `git bisect` find a small cost, and is each library's share right?"""

import os
import random
import re
import time
from collections.abc import Iterator
from pathlib import Path

from bench import perf
from bench.checkout import checkout, commit, git, insert, plant_steps
from bench.figure import Figure
from bench.rig import PROGRAM, flowing, ovpnlab, quiet_session, tunnel_pids
from lab.controller import local
from lab.measuring import window
from scenarios.scenario import ROLES
from tracing.profile import build_profile

_COMMITS, _PLANTED_PERCENT = 8, 1.5
_PILOT_STEPS, _EVERY = 2000, 10
_SECONDS = 20


def _steps_for(percent: float, folder: Path) -> int:
    plant_steps(folder, _PILOT_STEPS)
    flags = "compare --metric cost --mode p2p --repeats 30 --trace off --vary"
    pilot = ovpnlab(flags, f"openvpn={folder}@HEAD,{folder}")["arms"][1]
    git(folder, "checkout", ".")
    pilot_percent = 100 * (1 / float(pilot["cost_ratio"]["estimate"]) - 1)
    return round(_EVERY * _PILOT_STEPS * percent / pilot_percent)


def bisect() -> Iterator[Figure]:
    """The other commits each add a check that is never true. The time includes a first build from
    nothing, since a new flag for the compiler makes the cached ones useless."""
    with checkout() as folder:
        steps, good = _steps_for(_PLANTED_PERCENT, folder), git(folder, "rev-parse", "HEAD")
        guilty, commits = random.randrange(_COMMITS), []
        for place in range(_COMMITS):
            if place == guilty:
                plant_steps(folder, steps, _EVERY)
            else:
                insert(folder, "options.c", "init_options", f"if (!o) {{ exit({place + 1}); }}")
            commits.append(commit(folder, f"Change {place + 1}"))
        git(folder, "bisect", "start", "HEAD", good)
        step = f"{PROGRAM} compare --metric cost --bisect --vary openvpn=.@{good},."
        flags, began = {"CFLAGS": f"-O2 -DBENCH={os.getpid()}"}, time.monotonic()
        said = local.attempt(["git", "bisect", "run", *step.split()], 1800, folder, flags).stdout
        minutes = (time.monotonic() - began) / 60
    found = re.search(r"(\w{40}) is the first bad commit", said)
    title = f"it finds commit {guilty + 1} of {_COMMITS}, in {said.count('running')} steps"
    yield Figure(title, bool(found and found[1] == commits[guilty]), at_least=1)
    yield Figure("minutes, builds included", minutes, at_most=10)


def library_shares() -> Iterator[Figure]:
    for library in ("openssl", "mbedtls", "wolfssl"):
        keys = {"openvpn": "debian:trixie", "crypto_library": library}
        with quiet_session() as session, flowing(session, **keys) as traffic:
            with perf.recording(session.this_machine(), _SECONDS) as recorded:
                tallies = window.measure(traffic, 0.3, _SECONDS, trace=True).tallies
            for role in ROLES:
                ours = build_profile(tallies[role], None).crypto_share or 0
                theirs = recorded.crypto_share(tunnel_pids(traffic)[role])
                title = f"{library}, {role}: {ours:.1%} against perf's {theirs:.1%}, in points"
                yield Figure(title, 100 * abs(ours - theirs), at_most=2)
