"""Profiles the servers one interval after another, and follows them through restarts."""

import gc
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from analysis.formats import store
from analysis.formats.causes import CauseCode
from analysis.formats.profile_folder import SampledProcess
from lab.commands.profile import MOST_PROCESSES, Rates, find_servers, profile_servers
from lab.controller.progress import Progress
from lab.errors import MachineLost, MeasurementFailed
from lab.machines.machine import Machine
from lab.measuring.running_server import RunningServer
from lab.measuring.sampling import NoProfile
from lab.measuring.symbol_downloads import SymbolDownloads
from lab.programs import running_openvpn
from lab.programs.status_file import UserCounter
from scenarios.errors import InvalidInput

SAMPLE_HZ = 47  # docs/benchmarks.md gives what this rate costs.
_SECONDS_BETWEEN_SEARCHES = 1
# A cause that comes and goes is saved at most once in this time, so that it displaces no other.
_SECONDS_BETWEEN_SAVES = 900
_MOST_FAILURES_IN_A_ROW = 5


@dataclass
class Watched:
    """One server, through all its restarts."""

    name: str
    server: RunningServer
    latest: SampledProcess | None = None
    previous: SampledProcess | None = None
    _saved_at: dict[CauseCode, float] = field(default_factory=dict)
    _unsaved: set[CauseCode] = field(default_factory=set)

    @property
    def codes(self) -> list[CauseCode]:
        return [cause.code for cause in self.latest.profile.causes] if self.latest else []

    @property
    def previous_codes(self) -> list[CauseCode]:
        return [cause.code for cause in self.previous.profile.causes] if self.previous else []

    def cause_to_save(self) -> CauseCode | None:
        """Returns the worst cause that has not been saved since it appeared, and may be by now.

        It takes note that the cause is then saved.
        """
        now = time.monotonic()
        waiting = {c for c in self.codes if c in self._unsaved or c not in self.previous_codes}
        new = {
            code
            for code in waiting
            if now - self._saved_at.get(code, -_SECONDS_BETWEEN_SAVES) >= _SECONDS_BETWEEN_SAVES
        }
        self._saved_at |= dict.fromkeys(new, now)
        self._unsaved = waiting - new
        return next((code for code in self.codes if code in new), None)


class Watcher:
    def __init__(
        self,
        machine: Machine,
        pids: Sequence[int],
        progress: Progress,
        status: str | None,
        downloads: SymbolDownloads | None,
    ) -> None:
        """With `pids`, it watches those processes and whichever takes the place of one."""
        self._machine, self._progress, self._downloads = machine, progress, downloads
        self._takes_all = not pids
        self._running: list[Watched] = []
        self._ended: list[Watched] = []
        for openvpn in find_servers(machine, pids):
            self._adopt(RunningServer(openvpn))
        # A twin that was not asked for must not take the place of a server that ends.
        others = [] if self._takes_all else running_openvpn.find_all(machine)
        self._not_asked_for = {(each.pid, each.start_time) for each in others}
        self._users, self._status = None, status
        if status is not None:
            self._users = UserCounter(machine, [each.server.pid for each in self._running], status)

    def _adopt(self, server: RunningServer) -> None:
        former = next((w for w in self._ended if w.server.identity == server.identity), None)
        if former:
            self._ended.remove(former)
            former.server = server
        taken = {each.name for each in (*self._running, *self._ended)}
        names = (store.numbered(server.name, attempt) for attempt in range(1, len(taken) + 2))
        self._running.append(former or Watched(next(n for n in names if n not in taken), server))
        self._progress.note(f"Watching {self._running[-1].name}, PID {server.pid}")
        if self._downloads:
            self._downloads.fetch(self._machine, server.pid)

    def _find_servers(self) -> None:
        """Reads each server's set-up again, since an administrator may have changed it."""
        for watched in list(self._running):
            try:
                watched.server.openvpn.check()
                watched.server = RunningServer(
                    running_openvpn.find(self._machine, watched.server.pid)
                )
            except (running_openvpn.ProcessEnded, InvalidInput):
                self._progress.note(f"{watched.name}, PID {watched.server.pid}, has ended")
                self._running.remove(watched)
                watched.latest = watched.previous = None
                self._ended = [*self._ended, watched][-MOST_PROCESSES:]
        if not (self._takes_all or self._ended):
            return
        for openvpn in running_openvpn.find_all(
            self._machine, {w.server.pid for w in self._running}
        ):
            if (openvpn.pid, openvpn.start_time) not in self._not_asked_for:
                server = RunningServer(openvpn)
                is_back = any(each.server.identity == server.identity for each in self._ended)
                if (self._takes_all or is_back) and len(self._running) < MOST_PROCESSES:
                    self._adopt(server)

    def _observe(self, seconds: float) -> bool:
        """Profiles one interval, and returns whether Ctrl-C ended it."""
        servers = [watched.server for watched in self._running]
        profiled = profile_servers(servers, seconds, Rates(SAMPLE_HZ, step_seconds=1))
        by_pid = {process.profile.pid: process for process in profiled.processes}
        users = self._users.since_last_reading(list(by_pid)) if self._users else (None, None)
        for watched in self._running:
            watched.previous, watched.latest = watched.latest, by_pid.get(watched.server.pid)
            writes_it = len(servers) == 1 or watched.server.writes_status(self._status or "")
            if watched.latest and writes_it:
                watched.latest.profile.users, watched.latest.profile.users_seconds = users
        return profiled.interrupted

    def intervals(self, interval_seconds: float, total_seconds: float) -> Iterator[list[Watched]]:
        """Yields the running servers after each interval. While none runs, it yields an empty list
        now and then."""
        end, failures = time.monotonic() + total_seconds, 0
        while (left := end - time.monotonic()) >= min(interval_seconds, total_seconds) / 2:
            self._find_servers()
            if not self._running:
                yield []
                time.sleep(_SECONDS_BETWEEN_SEARCHES)
                continue
            try:
                interrupted, failures = self._observe(min(interval_seconds, left)), 0
            except (MeasurementFailed, NoProfile) as error:  # A server may end at any moment.
                if (
                    isinstance(error, MachineLost)
                    or (failures := failures + 1) > _MOST_FAILURES_IN_A_ROW
                ):
                    raise
                self._progress.note(f"This interval is lost: {error}")
                continue
            gc.collect()  # An interval's samples are in cycles, and `main` makes collections rare.
            yield [watched for watched in self._running if watched.latest]
            if interrupted:
                raise KeyboardInterrupt
