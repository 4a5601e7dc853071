"""Starts this machine's supervisor, the one process that the lab raises to root."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

from lab.controller import local
from lab.errors import MachineLost, Unsupported
from lab.machines import lock
from lab.machines.channel import SILENCE_LIMIT_SECONDS, Channel
from lab.machines.machine import Machine, Netns
from lab.machines.pipes import LocalPipe
from lab.setup.build import built_program
from scenarios.cpus import host_arch

# With "own", the supervisor gets a PID namespace of its own. With "observe", it shares the
# machine's. "look" shares it too, and does not even leave a folder in the machine's /run.
Mode = Literal["own", "observe", "look"]

_PASSWORD_SECONDS = 300


def _sudo_works(own_session: bool) -> bool:
    command = [local.which("sudo") or "sudo", "-n", "true"]
    return local.interactive(command, 30, own_session, quiet=True) == 0


def _raise_to_root() -> tuple[list[str], bool]:
    """Returns the prefix that runs a command as root, and whether it works without the terminal."""
    if os.geteuid() == 0:
        return [], True
    if sudo := local.which("sudo"):
        if _sudo_works(own_session=True):
            return [sudo, "-n"], True
        # sudo remembers a password only for the terminal on which it was typed.
        prompt = "ovpnlab needs root for namespaces and BPF. Password of %p: "
        local.interactive([sudo, "-v", "-p", prompt], _PASSWORD_SECONDS)
        if _sudo_works(own_session=False):
            return [sudo, "-n"], False
    raise Unsupported(
        "Network namespaces and BPF need root, and sudo did not grant it. Run as root, or as a "
        "user who may use sudo."
    )


@contextmanager
def local_machine(mode: Mode) -> Iterator[Machine]:
    """Builds the supervisor, starts it as root, and yields its Machine. Leaving the block ends it,
    and all that it started."""
    if not (arch := host_arch()):
        raise Unsupported("ovpnlab runs on x86_64, aarch64 and armv7, and this machine is none.")
    supervisor = built_program("supervisor", arch)
    prefix, own_session = _raise_to_root()
    command = [*prefix, str(supervisor), "serve", mode, str(SILENCE_LIMIT_SECONDS)]
    command += [local.search_path(), lock.owner_text()]
    channel = Channel("this machine", LocalPipe(command, own_session))
    try:
        try:
            pid = channel.await_hello(30)
        except MachineLost as error:
            _, _, said = str(error).partition("\n")
            raise Unsupported(
                f"The lab's supervisor cannot start here.\n{said}\n"
                "It needs root with CAP_SYS_ADMIN; in a container, use --privileged."
            ) from None
        yield Machine(channel, pid)
    finally:
        channel.close()


def open_shell(machine: Machine, netns: Netns, env: Mapping[str, str]) -> int:
    """Runs a root shell on the user's terminal, in the namespaces of the local supervisor."""
    pid = machine.channel.number(machine.request("outer-pid"))
    enter = ["nsenter", f"--target={pid}", "--mount", "--pid", f"--net=/proc/{pid}/fd/{netns.fd}"]
    kept = {"PATH": local.search_path(), "TERM": os.environ.get("TERM", "dumb"), "PS1": "ovpnlab# "}
    settings = [f"{name}={value}" for name, value in {**kept, **env}.items()]
    # Ctrl-C is meant for the programs in the shell, so the lab ignores it. There is no timeout.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return local.interactive(
            [*_raise_to_root()[0], *enter, "env", "-i", *settings, "bash", "--norc"], None
        )
    finally:
        signal.signal(signal.SIGINT, before)
