"""All that one command holds: machines, their locks, and the runners on them."""

import math
import pkgutil
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from lab.errors import LabError
from lab.machines.hosts import Hosts
from lab.machines.machine import Machine
from lab.machines.privilege import local_machine
from lab.progress import Progress
from lab.runners import RUNNERS
from scenarios.inventory import LOCAL
from scenarios.parse import parse_value
from scenarios.scenario import Scenario

if TYPE_CHECKING:
    from lab.runners.runner import Runner


class Session(ExitStack):
    """Everything starts on first use, and ends when the `with` block does."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.progress = progress
        self.deadline = math.inf  # on the monotonic clock; no trial starts that would pass it
        self.stopping = False  # set from another thread, to end after the trial in hand
        self._runners: dict[str, Runner] = {}
        self._this_machine: Machine | None = None
        self._lock_holders: dict[str, Machine] = {}

    def runner(self, scenario: Scenario) -> "Runner":
        if scenario.runner not in self._runners:
            self._runners[scenario.runner] = pkgutil.resolve_name(RUNNERS[scenario.runner])(self)
        return self._runners[scenario.runner]

    def refuse_bad_input(self, scenarios: Iterable[Scenario]) -> None:
        """Before a folder is made. What a machine cannot do is a result, and comes up again."""
        for scenario in scenarios:
            with suppress(LabError):
                self.runner(scenario).check(scenario)

    def this_machine(self, locked: bool = True) -> Machine:
        if self._this_machine is None or self._this_machine.channel.lost:
            self._this_machine = self.enter_context(local_machine("own"))
        if locked:
            self.lock(self._this_machine)
        return self._this_machine

    def observed_machine(self, host: str | None, keys: Mapping[str, str]) -> Machine:
        """With the machine's own PIDs and without its lock, to look at what runs there."""
        hosts = Hosts.given(keys.get("inventory"), keys.get("ssh_config"))
        named = hosts.inventory.host(parse_value("client_host", LOCAL if host is None else host))
        return self.enter_context(hosts.connect(named, "observe"))

    def lock(self, machine: Machine) -> None:
        """Once for each kernel: two names may lead to the same one."""
        holder = self._lock_holders.get(machine.boot_id)
        if holder is None or holder.channel.lost:
            machine.lock(self.progress, lambda: self.stopping or time.monotonic() > self.deadline)
            self._lock_holders[machine.boot_id] = machine
