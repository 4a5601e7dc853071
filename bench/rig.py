"""What benchmarks stand on: a tunnel with traffic, and the command as a user runs it."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lab.controller import local
from lab.controller.progress import Progress
from lab.errors import EXIT_REGRESSION, MeasurementFailed
from lab.measuring.trial import launched, prepare_sampling
from lab.runners.session import Session
from lab.workloads.traffic import Traffic
from scenarios.parse import parse_scenario
from scenarios.scenario import Role

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
PROGRAM = Path(sys.executable).with_name("ovpnlab")

_LIFETIME_SECONDS = 1200


def quiet_session() -> Session:
    return Session(Progress(quiet=True))


@contextmanager
def flowing(session: Session, **keys: object) -> Iterator[Traffic]:
    with launched(session, parse_scenario(keys), {}) as testbed:
        prepare_sampling(testbed)
        testbed.tunnel.await_ready()
        with Traffic(testbed, _LIFETIME_SECONDS) as traffic:
            traffic.start()
            yield traffic


def tunnel_pids(traffic: Traffic) -> dict[Role, int]:
    testbed = traffic.testbed
    return {node.role: testbed.tunnel.work_at(node).pids[0] for node in testbed.topology.nodes}


def ovpnlab(words: str, *whole_words: str | Path, may_fail: bool = False, out: str = "") -> Any:
    """Returns the command's saved document. Its other files are kept only in a given `out`."""
    with tempfile.TemporaryDirectory() as scratch:
        out = out or scratch
        command = [PROGRAM, *words.split(), *whole_words, "--json"]
        if may_fail:
            return json.loads(local.attempt([*map(str, command), "--out", out], 3600).stdout)
        return json.loads(local.require(f"run {words}", [*map(str, command), "--out", out], 3600))


def seconds_and_megabytes(*words: str) -> tuple[float, float]:
    """What the command takes: its wall time, and the peak memory of its largest process."""
    silent = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.monotonic()
    pid = os.posix_spawn(PROGRAM, [str(PROGRAM), *words], os.environ, file_actions=silent)
    _, status, usage = os.wait4(pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, EXIT_REGRESSION):
        raise MeasurementFailed(f"ovpnlab {words[0]} failed.")
    return time.monotonic() - start, usage.ru_maxrss / 1024
