"""The machines that one command has reached, and their locks."""

from collections.abc import Mapping
from contextlib import ExitStack

from lab.controller.progress import Progress
from lab.machines import lock
from lab.machines.hosts import Hosts
from lab.machines.machine import Machine
from lab.machines.privilege import Mode, local_machine
from scenarios.inventory import LOCAL
from scenarios.parse import parse_value


class HeldMachines(ExitStack):
    """Everything starts on first use, and ends when the `with` block does."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.progress = progress
        self.stopping = False  # set from another thread, to end after the trial in hand
        self.lock_wait_seconds = 0.0
        self._this_machine: Machine | None = None
        self._lock_holders: dict[str, Machine] = {}

    def this_machine(self, locked: bool = True) -> Machine:
        if self._this_machine is None or self._this_machine.channel.lost:
            self._this_machine = self.enter_context(local_machine("own"))
        if locked:
            self.lock(self._this_machine)
        return self._this_machine

    def observed_machine(
        self, host: str | None, keys: Mapping[str, str], mode: Mode = "look"
    ) -> Machine:
        """With the machine's own PIDs and without its lock, to look at what runs there."""
        hosts = Hosts.given(keys.get("inventory"), keys.get("ssh_config"))
        named = hosts.inventory.host(parse_value("client_host", LOCAL if host is None else host))
        return self.enter_context(hosts.connect(named, mode))

    def lock(self, machine: Machine) -> None:
        """Once for each kernel: two names may lead to the same one."""
        holder = self._lock_holders.get(machine.boot_id)
        if holder is None or holder.channel.lost:
            self.lock_wait_seconds += lock.acquire(machine, self.progress, lambda: self.stopping)
            self._lock_holders[machine.boot_id] = machine
