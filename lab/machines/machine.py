"""Defines Machine, which is one kernel reached through its supervisor, and its processes."""

import itertools
import signal
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lab.controller import debug
from lab.controller.local import Command, Completed
from lab.errors import MachineLost, MeasurementFailed, Unsupported, quote
from lab.machines.channel import MAX_BODY_BYTES, Channel, Output, Refused, wait_until
from lab.setup.build import built_program
from tracing.machine_code.architecture import Architecture, of_elf_header

WORKSPACE = "/run/ovpnlab"  # a tmpfs that only the supervisor and its children see
SUPERVISOR = f"{WORKSPACE}/supervisor"
OUTER_PROC = f"{WORKSPACE}/outer-proc"  # /proc as it is outside the supervisor's PID namespace

_REPLY_SECONDS = 15


@dataclass(frozen=True)
class Netns:
    """A network namespace without a name. It exists while the supervisor holds it open."""

    fd: int
    path: str


class Process:
    """A process that a supervisor started. Leaving its `with` block kills it."""

    def __init__(self, machine: "Machine", name: str, handle: str, pid: int) -> None:
        self.machine = machine
        self.name = name
        self.pid = pid
        self.output = machine.channel.outputs[handle]
        self._handle = handle

    @property
    def ended(self) -> bool:
        return self.output.code is not None or bool(self.machine.channel.lost)

    @property
    def stdout(self) -> str:
        return self.output.stdout.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.output.stderr.decode(errors="replace")

    def how_it_ended(self) -> str:
        """Returns how the process ended, in words for an error message."""
        return debug.how_it_ended(self.output.code)

    def signal(self, number: int) -> None:
        self.machine.request("signal", self._handle, int(number))

    def wait(self, seconds: float) -> bool:
        """Waits for the process to end, and tells whether it did. A slow machine gets more time."""
        ended = wait_until(lambda: self.ended, seconds * self.machine.timeout_scale)
        self.machine.check_connected()
        return ended

    def result(self, seconds: float) -> Completed:
        """Waits for the exit code and the output. Raises MeasurementFailed on a timeout."""
        if not self.wait(seconds):
            raise MeasurementFailed(
                f"{self.name} hangs on {self.machine.name}.{quote(self.stderr or self.stdout)}"
            )
        return Completed(self.output.code or 0, self.stdout, self.stderr)

    def abandon(self) -> None:
        """Kills the process without waiting for it to end."""
        self.output.abandoned = True
        with suppress(MachineLost, Refused):
            self.signal(signal.SIGKILL)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(MachineLost, Refused):
            if not self.ended:
                self.signal(signal.SIGKILL)
                self.wait(5)
        self.machine.channel.outputs.pop(self._handle, None)


class Machine:
    # True if an emulator runs this kernel. Its wall-clock speed then says nothing about the
    # emulated CPU.
    is_emulated = False

    def __init__(
        self,
        channel: Channel,
        supervisor_pid: int,
        timeout_scale: float = 1,
        ssh_address: str | None = None,
    ) -> None:
        self.channel = channel
        self.name = channel.name
        self.supervisor_pid = supervisor_pid
        self.ssh_address = ssh_address  # the machine's own address, if it is reached over SSH
        self.remote = ssh_address is not None
        self.timeout_scale = timeout_scale  # multiplies timeouts; 1 suits a desktop machine
        self.ns_per_instruction: int | None = None  # set only under the instruction clock
        self._pushed: dict[Path, str] = {}
        self._file_numbers = itertools.count()

    def request(self, verb: str, *fields: object, handle: str | None = None) -> bytes:
        """Sends the supervisor a command, such as "get" or "spawn", and returns its reply. Raises
        Refused if its system call failed. `handle` sets the message's ID."""
        seconds = _REPLY_SECONDS * self.timeout_scale + (120 if verb in ("get", "put") else 0)
        return self.channel.request(verb, *fields, seconds=seconds, message_id=handle)

    def check_connected(self) -> None:
        """Raises MachineLost if the connection to the supervisor has failed."""
        if self.channel.lost:
            raise MachineLost(self.channel.lost)

    def now_ns(self) -> int:
        return self.channel.number(self.request("now"))

    def calendar_seconds(self) -> float:
        return self.channel.number(self.request("calendar")) / 1e9

    def get(self, path: str, offset: int = 0, limit: int = MAX_BODY_BYTES) -> bytes | None:
        """Returns the contents of a file on the machine, or None if it cannot be read."""
        try:
            return self.request("get", path, offset, limit)
        except Refused:
            return None

    def text(self, path: str) -> str:
        """Returns a file's text without surrounding whitespace, or "" if it cannot be read."""
        return (self.get(path, limit=4 << 20) or b"").decode(errors="replace").strip("\0 \n")

    def is_stopped(self, pid: int) -> bool:
        return self.text(f"/proc/{pid}/stat").rpartition(") ")[2].startswith("T")

    def put(self, path: str, data: bytes, mode: int = 0o600, netns: Netns | None = None) -> None:
        """Writes a file on the machine. `netns` selects the namespace for /proc/sys/net."""
        try:
            self.request("put", netns.fd if netns else -1, path, mode, data)
        except Refused as error:
            raise Unsupported(f"Cannot write {path} on {self.name}: {error}.") from None

    @contextmanager
    def scratch_file(
        self, name: str, data: bytes = b"", mode: int = 0o600, folder: str = WORKSPACE
    ) -> Iterator[str]:
        """Writes a file under a unique name, yields its path, and removes it afterwards."""
        path = f"{folder}/{next(self._file_numbers)}-{name}"
        self.put(path, data, mode)
        try:
            yield path
        finally:
            with suppress(MachineLost, Refused):
                self.request("remove", path)

    def push(self, program: Path) -> str:
        """Copies a local program to the machine, once, and returns its path there."""
        if program not in self._pushed:
            path = f"{WORKSPACE}/{next(self._file_numbers)}-{program.name}"
            self.put(path, program.read_bytes(), 0o700)
            self._pushed[program] = path
        return self._pushed[program]

    def tool(self, name: str) -> str:
        """Builds one of the lab's static programs for this machine, and returns its path there."""
        return self.push(built_program(name, self.architecture.name))

    @cached_property
    def architecture(self) -> Architecture:
        if found := of_elf_header(self.get(SUPERVISOR, limit=20) or b""):
            return found
        raise Unsupported(f"{self.name} is not x86_64, aarch64 or armv7.")

    @cached_property
    def boot_id(self) -> str:
        return self.text("/proc/sys/kernel/random/boot_id")

    @contextmanager
    def netns(self, of_pid: int | None = None) -> Iterator[Netns]:
        """Creates a network namespace, or opens the one that the process `of_pid` is in."""
        try:
            opened = self.request("open", f"/proc/{of_pid}/ns/net") if of_pid else None
            fd = self.channel.number(opened or self.request("netns"))
        except Refused as error:
            raise Unsupported(f"{self.name} cannot make a network namespace: {error}.") from None
        try:
            yield Netns(fd, f"/proc/{self.supervisor_pid}/fd/{fd}")
        finally:
            with suppress(MachineLost, Refused):
                self.request("close", fd)

    def spawn(
        self,
        command: Command,
        netns: Netns | None = None,
        cores: Iterable[int] = (),
        env: Mapping[str, str] | None = None,
        nice: int = 0,
    ) -> Process:
        """Starts a program, and returns at once. It runs in `netns` and is pinned to `cores`, if
        they are given. The handle is the ID under which its output and exit code arrive."""
        handle = self.channel.new_id()
        name = Path(str(command[0])).name
        self.channel.outputs[handle] = Output(f"{name} [{handle}]")
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        debug.started(f"{self.name} [{handle}]", [*settings, *command])
        place = (netns.fd if netns else -1, ",".join(map(str, cores)), nice)
        try:
            pid = self.request("spawn", *place, *settings, "--", *command, handle=handle)
        except Refused as error:
            raise MeasurementFailed(f"Cannot start {command[0]} on {self.name}: {error}.") from None
        return Process(self, name, handle, self.channel.number(pid))

    def attempt(
        self,
        command: Command,
        seconds: float = 20,
        netns: Netns | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Completed:
        """Runs a command to its end and returns the outcome, whatever its exit code is."""
        with self.spawn(command, netns, env=env) as process:
            return process.result(seconds)

    def require(self, purpose: str, command: Command, netns: Netns | None = None) -> str:
        """Runs a command and returns its output. Raises Unsupported if it fails.

        `purpose` completes the message "Could not ...".
        """
        done = self.attempt(command, netns=netns)
        if done.code:
            raise Unsupported(f"Could not {purpose} on {self.name}:{quote(done.stderr)}")
        return done.stdout
