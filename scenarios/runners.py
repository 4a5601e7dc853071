"""Describes where a tunnel's ends can run. Each runner has a row, and `lab/runners/NAME.py`."""

from dataclasses import dataclass
from typing import Literal

RunnerName = Literal["netns", "qemu", "vagrant", "ssh"]


@dataclass(frozen=True)
class RunnerRow:
    # It boots virtual machines, so it can give any architecture, CPU and clock.
    boots_guests: bool = False
    # It uses the real machines that client_host and server_host name.
    reaches_hosts: bool = False
    # Starting and ending one trial takes about this long. Plans and time limits allow for it.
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
