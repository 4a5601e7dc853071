"""Where the ends of a tunnel can run. A runner is a row here, and `lab/runners/NAME.py`."""

from dataclasses import dataclass
from typing import Literal

RunnerName = Literal["netns", "qemu", "vagrant", "ssh"]


@dataclass(frozen=True)
class RunnerRow:
    # It boots virtual machines, so it can give any architecture, CPU and clock.
    boots_guests: bool = False
    # It uses the real machines that client_host and server_host name.
    reaches_hosts: bool = False
    # Roughly what starting and ending one trial takes, for plans and budgets.
    trial_overhead_seconds: float = 4

    @property
    def is_this_machine(self) -> bool:
        return not (self.boots_guests or self.reaches_hosts)


RUNNERS: dict[RunnerName, RunnerRow] = {
    "netns": RunnerRow(trial_overhead_seconds=0.5),
    "qemu": RunnerRow(boots_guests=True),
    "vagrant": RunnerRow(boots_guests=True),
    "ssh": RunnerRow(reaches_hosts=True),
}
