"""Implements `ovpnlab nightly`, which runs a study on every host, in parallel where it can.

A study is a matrix that ships with the lab. The inventory is the user's file of hosts, in which a
host may name a peer to be its server. A job is the study on one host, and a lane is the jobs that
share a machine, and so must run one after another.
"""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.formats import store
from analysis.formats.collection import walk
from analysis.formats.nightly import NIGHT_NAME, NIGHT_STAMP, RunnerOutcome
from lab.commands.matrix import MatrixRun, claimed, plan_of
from lab.controller.progress import Progress
from lab.machines.hosts import Hosts
from lab.measuring.reference import ReferenceBuilds
from lab.runners.session import Session
from scenarios.errors import InvalidInput
from scenarios.inventory import LOCAL
from scenarios.matrix import Matrix, Planned

DOCUMENT = "nightly.json"

_REFERENCES = "reference"
_RAW_FILE = re.compile(
    r"(client|server)\.(conf|log|folded|steps)|iperf3-[\w-]+\.(json|log)|trial\.json"
)


@dataclass(frozen=True)
class Job:
    """Holds the cells to measure on one host, and the machines that they occupy."""

    name: str
    machines: frozenset[str]
    cells: list[Planned]


def jobs_of(matrix: Matrix, keys: Mapping[str, Any], labels: list[str]) -> list[Job]:
    """Returns a job for each inventory host with the labels, or else one for this machine."""
    if not keys.get("inventory"):
        if labels:
            raise InvalidInput("Labels choose hosts from an inventory. Add --inventory.")
        return [Job(LOCAL, frozenset({LOCAL}), matrix.cells(keys))]
    inventory, jobs = Hosts.given(keys["inventory"], keys.get("ssh_config")).inventory, []
    for host in inventory.runners(labels):
        own = {**keys, "runner": "ssh", "client_host": host.name, "server_host": host.peer}
        machines = {host.ssh, inventory.host(host.peer or host.name).ssh}
        jobs.append(Job(host.name, frozenset(machines), matrix.cells(own)))
    if not jobs:
        raise InvalidInput(f"No host in {keys['inventory']} has the labels {', '.join(labels)}.")
    return jobs


def lanes_of(jobs: Sequence[Job]) -> list[list[Job]]:
    """Groups the jobs into lanes. The jobs of one lane must run one after another.

    Jobs are in the same lane if they share a machine, directly or through another job.
    """
    lanes: list[list[Job]] = []
    for job in jobs:
        touched = [lane for lane in lanes if any(job.machines & other.machines for other in lane)]
        lanes = [lane for lane in lanes if lane not in touched]
        lanes.append([*(other for lane in touched for other in lane), job])
    return lanes


class NightlyRun:
    def __init__(self, root: Path, matrix: Matrix, command: str) -> None:
        """Chooses the night's folder under `root`: the time in UTC, with a number if that is
        taken."""
        self._root, self._matrix, self._command = root, matrix, command
        self._sessions: list[Session] = []
        self._stopping = threading.Event()
        self.outcomes: list[RunnerOutcome] = []
        if not (root / DOCUMENT).exists():
            store.check_free(root)
        stamp = time.strftime(NIGHT_STAMP, time.gmtime())
        names = (store.numbered(stamp, attempt) for attempt in range(1, 1000))
        self.folder = next(root / name for name in names if not (root / name).exists())

    def run(self, jobs: Sequence[Job], seconds: float) -> None:
        """Runs the jobs, and divides the time limit of `seconds` among them.

        The remote lanes run in parallel, and then this machine's. The time is split by the number
        of jobs in the longest remote lane and on this machine, which also gets what the others
        left.
        """
        lanes = lanes_of(jobs)
        # The controller analyses the other machines' samples, so it is measured last, when they
        # have finished.
        local_lanes = [lane for lane in lanes if any(LOCAL in job.machines for job in lane)]
        remote_lanes = [lane for lane in lanes if lane not in local_lanes]
        longest_remote_lane, local_jobs = (
            max(map(len, remote_lanes), default=0),
            sum(map(len, local_lanes)),
        )
        with ThreadPoolExecutor(max(len(remote_lanes), 1)) as pool:
            try:
                share = seconds * longest_remote_lane / (local_jobs + longest_remote_lane)
                spent = [
                    lane.result()
                    for lane in [pool.submit(self._run_lane, lane, share) for lane in remote_lanes]
                ]
            except BaseException:
                self._stopping.set()
                for session in self._sessions:
                    session.stopping = True
                raise
        for own_lane in local_lanes:
            self._run_lane(own_lane, seconds - max(spent, default=0))

    def _run_lane(self, lane: list[Job], seconds: float) -> float:
        """Runs the lane's jobs in turn, and gives each an equal share of the time left.

        Returns the seconds that they took, not counting waits for other runs' locks.
        """
        spent = 0.0
        for index, job in enumerate(lane):
            if not self._stopping.is_set():
                began = time.monotonic()
                waited = self._run_job(job, (seconds - spent) / (len(lane) - index))
                spent += time.monotonic() - began - waited
        return spent

    def _run_job(self, job: Job, seconds: float) -> float:
        """Runs one job and records its outcome. Returns the seconds spent waiting for locks."""
        plan = plan_of(self._matrix, job.cells, None, self._command)
        with (
            claimed(self.folder / job.name, plan) as folder,
            Session(Progress(prefix=f"{job.name}: "), seconds) as session,
        ):
            self._sessions.append(session)
            run = MatrixRun(
                session, plan, folder, ReferenceBuilds(self._root / _REFERENCES / job.name)
            )
            try:
                run.run()
            finally:
                cells = run.save().cells
                reasons = [
                    cell.reason for cell in sorted(cells, key=lambda c: c.status != "failed")
                ]
                # Only a job without any good cell has an error, preferably that of a failed cell.
                error = None if any(cell.status == "ok" for cell in cells) else reasons[0]
                place = str(folder.relative_to(self._root))
                self.outcomes.append(
                    RunnerOutcome(
                        name=job.name,
                        folder=place,
                        error=error,
                        cells=cells,
                        lock_wait_seconds=session.lock_wait_seconds,
                    )
                )
        return session.lock_wait_seconds


def prune_raw_files(root: Path, keep_nights: int) -> None:
    """Deletes the trials' raw files from all but the latest `keep_nights` nights.

    Results and flame graphs stay. Only files that the lab wrote are deleted, and no symbolic link
    is followed.
    """
    nights = sorted(
        folder
        for folder in root.iterdir()
        if NIGHT_NAME.fullmatch(folder.name)
        and not folder.is_symlink()
        and (folder / DOCUMENT).is_file()
    )
    for night in nights[: max(len(nights) - keep_nights, 0)]:
        for folder, _, files in walk(night, follow_links=False):
            if store.RESULT in files and not (raw := folder / store.RAW).is_symlink():
                trials = [trial for trial in raw.glob("trial-[0-9]*") if not trial.is_symlink()]
                for path in (path for trial in trials for path in trial.glob("*")):
                    if _RAW_FILE.fullmatch(path.name) and not path.is_symlink() and path.is_file():
                        path.unlink()
                for emptied in (*trials, raw):
                    with suppress(OSError):
                        emptied.rmdir()
