"""Emulates a line with the lab's relay (lab/relay), which copies frames between two tap devices."""

import json
import secrets
import signal
from collections.abc import Mapping
from contextlib import ExitStack

from analysis.formats.line import LineRecord
from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines import counters
from lab.machines.channel import wait_until
from lab.machines.machine import Machine, Netns
from lab.programs.ip import run_ip
from lab.topology.line import Line
from lab.topology.link import DEVICE, Link
from scenarios.scenario import ROLES, Role

_SECONDS = 10
_TAP_QUEUE_PACKETS = 10_000  # must hold all that is sent while the relay waits for a CPU


def _arguments(link: Link) -> list[str | int]:
    """Returns the link's settings as the relay takes them: delay and jitter in ns, the chances of
    loss and reordering, whether to drop fragments, and each direction's bytes per second and queue
    in ns."""
    words: list[str | int] = [round(link.delay_ms * 1e6), round(link.jitter_ms * 1e6)]
    words += [repr(link.loss_percent / 100), repr(link.reorder_percent / 100)]
    words.append(int(link.drops_fragments))
    for role in ROLES:
        words += [round(link.bytes_per_second(role) or 0), round(link.queue_seconds_of(role) * 1e9)]
    return words


class RelayLine(ExitStack, Line):
    """Starts the relay. After `await_ready`, each of the two namespaces has the link's device."""

    def __init__(
        self,
        machine: Machine,
        spaces: Mapping[Role, Netns],
        link: Link,
        core: int,
        seed: int | None,
    ) -> None:
        super().__init__()
        self._machine, self._spaces = machine, spaces
        self._seed = seed or 1 + secrets.randbelow(2**32 - 1)
        command: list[str | int] = [machine.tool("relay"), *(spaces[role].path for role in ROLES)]
        command += [DEVICE, self._seed, *_arguments(link)]
        # The relay gets the highest priority, because it must wake on time on a saturated core.
        self.relay = self._process = machine.spawn(command, cores=[core], nice=-20)
        self.callback(self._process.abandon)

    def await_ready(self) -> None:
        """Waits until the relay has made its tap devices, and sets up their queues."""
        process, seconds = self._process, _SECONDS * self._machine.timeout_scale
        wait_until(lambda: process.ended or "ready" in process.stderr, seconds)
        if "ready" not in process.stderr:
            raise Unsupported(
                f"The relay does not start on {self._machine.name}:{quote(process.stderr)}"
            )
        for netns in self._spaces.values():
            queue = f"link set {DEVICE} txqueuelen {_TAP_QUEUE_PACKETS}"
            run_ip(self._machine, netns, "prepare the relay's device", queue)
            # The machine's default qdisc, often fq_codel, would add a queue and drops of its own.
            plain = ["tc", "qdisc", "replace", "dev", DEVICE, "root", "noqueue"]
            self._machine.attempt(plain, netns=netns)

    def _overflowed(self, role: Role) -> int:
        """Returns how many frames the tap device dropped before the relay could read them."""
        listing = self._machine.attempt(["cat", "/proc/net/dev"], netns=self._spaces[role]).stdout
        return counters.parse_devices(listing)[DEVICE].tx_drops

    def record(self) -> LineRecord:
        """Returns the relay's packet counts, which it prints as JSON on SIGUSR1. The frames that
        its tap devices dropped are added."""
        process = self._process
        process.output.take_stdout()
        process.signal(signal.SIGUSR1)
        seconds = _SECONDS * self._machine.timeout_scale
        wait_until(lambda: process.ended or process.stdout.endswith("\n"), seconds)
        try:
            found = LineRecord(engine="relay", seeds=[self._seed], **json.loads(process.stdout))
            for role in ROLES:
                found.sent_by(role).dropped_by_relay += self._overflowed(role)
        except (ValueError, TypeError, LookupError):
            how_it_ended = process.how_it_ended() if process.ended else "hangs"
            raise MeasurementFailed(
                f"The lab's relay {how_it_ended}.{quote(process.stderr)}"
            ) from None
        return found
