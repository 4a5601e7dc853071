"""Keeps the machines that one command has connected to, and their locks."""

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
    """Connects to each machine on first use, and releases all when the `with` block ends."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.progress = progress
        self.stopping = False  # another thread sets it to stop after the current trial
        self.lock_wait_seconds = 0.0
        self._this_machine: Machine | None = None
        self._lock_holders: dict[str, Machine] = {}

    def this_machine(self, locked: bool = True) -> Machine:
        """Returns the controller's own machine, and starts its supervisor if none is running. With
        `locked`, it first waits until no other run uses the machine."""
        if self._this_machine is None or self._this_machine.channel.lost:
            self._this_machine = self.enter_context(local_machine("own"))
        if locked:
            self.lock(self._this_machine)
        return self._this_machine

    def observed_machine(
        self, host: str | None, keys: Mapping[str, str], mode: Mode = "look"
    ) -> Machine:
        """Connects to a machine in order to watch the processes that already run there.

        The supervisor shares the machine's PID namespace, and does not take the lock.

        `host` is an SSH destination, a name from the inventory (the user's file of hosts), or None
        for this machine. In the mode "look" the supervisor does not even leave a folder in /run.
        """
        hosts = Hosts.given(keys.get("inventory"), keys.get("ssh_config"))
        named = hosts.inventory.host(parse_value("client_host", LOCAL if host is None else host))
        return self.enter_context(hosts.connect(named, mode))

    def lock(self, machine: Machine) -> None:
        """Takes the machine's lock, once per kernel, since two names may lead to one kernel."""
        holder = self._lock_holders.get(machine.boot_id)
        if holder is None or holder.channel.lost:
            self.lock_wait_seconds += lock.acquire(machine, self.progress, lambda: self.stopping)
            self._lock_holders[machine.boot_id] = machine
