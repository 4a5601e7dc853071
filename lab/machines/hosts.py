"""Connects to real machines, by SSH destination or inventory name, with the user's OpenSSH.

The inventory is the user's file that names hosts and says how to reach them.
"""

import os
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from lab.controller import local
from lab.controller.progress import Progress
from lab.errors import Unsupported, quote
from lab.machines import ssh
from lab.machines.channel import SILENCE_LIMIT_SECONDS
from lab.machines.facts import machine_facts
from lab.machines.machine import WORKSPACE, Machine
from lab.machines.pipes import LocalPipe
from lab.machines.privilege import Mode, local_machine
from lab.setup import packages
from scenarios.errors import InvalidInput
from scenarios.inventory import LOCAL, Host, Inventory, load_inventory

# An unknown or changed host key is refused, whatever the user's ssh_config says. The connection is
# never shared with another ssh, so that closing it ends the supervisor.
_OPTIONS = ("StrictHostKeyChecking=yes", "ControlPath=none", "ConnectTimeout=15")
_SESSION_OPTIONS = ("ServerAliveInterval=5", "ServerAliveCountMax=4", "RemoteCommand=none")
_PROVISION_SECONDS = 3600


@dataclass(frozen=True)
class Hosts:
    """Holds the inventory and the ssh_config through which hosts are reached."""

    inventory: Inventory
    ssh_config: str | None

    @classmethod
    def given(cls, inventory: str | None, ssh_config: str | None) -> "Hosts":
        """Loads the inventory at this path, if any. An `ssh_config` that is given wins over the
        inventory's."""
        listed = load_inventory(Path(inventory)) if inventory else Inventory()
        if (config := ssh_config or listed.ssh_config) and not os.path.exists(config):  # noqa: PTH110
            raise InvalidInput(f"The ssh_config {config} does not exist. Check the path.")
        return cls(listed, config)

    def connect(self, host: Host, mode: Mode) -> AbstractContextManager[Machine]:
        """Starts a supervisor on the host, over SSH unless it is this machine. `mode` says whether
        the supervisor gets a PID namespace of its own."""
        if host.ssh == LOCAL:
            return local_machine(mode)
        packages.ensure("ssh")
        command = [local.which("ssh") or "ssh", *ssh.options(*_OPTIONS, *_SESSION_OPTIONS)]
        command += ["-F", self.ssh_config] if self.ssh_config else []
        return ssh.supervised(
            host.name,
            lambda remote: LocalPipe([*command, "--", host.ssh, remote]),
            mode,
            SILENCE_LIMIT_SECONDS,
        )


def provision(machine: Machine, groups: list[str]) -> str:
    """Installs the packages that the machine lacks, and returns a line that names them.

    Each of `groups` is a group in packages.txt, or +NAME for a single package.
    """
    script = f"{WORKSPACE}/{packages.SCRIPT.name}"
    for path in (packages.SCRIPT, packages.SCRIPT.with_name("packages.txt")):
        machine.put(f"{WORKSPACE}/{path.name}", path.read_bytes())
    # setsid lets the package manager finish even if the connection drops.
    done = machine.attempt(["setsid", "-w", "sh", script, *groups], _PROVISION_SECONDS)
    if done.code:
        raise Unsupported(f"Could not provision {machine.name}:{quote(done.stderr, 12)}")
    installed = re.search(r"installing system packages:([\w .+-]*)", done.stderr)
    system = machine_facts(machine).system or "Linux"
    what = f"The lab installed{installed[1]}." if installed else "Nothing had to be installed."
    return f"{machine.name} ({system}) is ready. {what}"


def ensure_programs(machine: Machine, wanted: Mapping[str, str], progress: Progress) -> None:
    """Installs the programs that the machine lacks. `wanted` maps each program to its package."""
    lacking = [
        package
        for program, package in wanted.items()
        if machine.attempt(["sh", "-c", 'command -v "$1"', "sh", program]).code
    ]
    if lacking:
        with progress.step(f"Installing {' and '.join(lacking)} on {machine.name}"):
            provision(machine, [f"+{package}" for package in lacking])
