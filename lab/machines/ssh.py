"""Starts a supervisor on a remote machine, over one SSH connection that then carries everything."""

import re
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from lab.controller.local import SYSTEM_PATH
from lab.errors import LabError, MachineLost, Unsupported, quote
from lab.machines import lock
from lab.machines.channel import Channel
from lab.machines.machine import Machine
from lab.machines.pipes import Pipe
from lab.machines.privilege import Mode
from lab.setup.build import built_program
from tracing.machine_code.architecture import of_elf_header

_ELF_HEADER_PREFIX = b"ovpnlab-elf"

# The script prints the ELF header of /bin/sh, which shows the architecture of the userland. It then
# receives a supervisor built for that, and runs it from a file that it has already deleted. It
# tries several folders, because some may be read-only or mounted noexec.
_BOOTSTRAP = """
echo ovpnlab-elf $(od -An -tx1 -N20 /bin/sh)
read -r size || exit
for folder in /dev/shm /run /tmp /var/tmp; do
    file=$(mktemp -p $folder 2>/dev/null) && chmod 700 $file && [ -x $file ] && break
    rm -f $file
done
head -c $size >$file
exec 3<$file
rm $file
exec /proc/self/fd/3 serve "$@"
"""
_AS_ROOT = 'echo ovpnlab-at $SSH_CONNECTION; [ $(id -u) = 0 ] || set -- sudo -n "$@"; exec "$@"'

_FIXES = {
    "HAS CHANGED": "Its host key has changed. If you know why, forget the old one: ssh-keygen -R.",
    "Host key verification failed": "Its host key is not known. Check it once, with plain ssh.",
    "Permission denied": "The lab types no passwords. Install a key there, with ssh-copy-id.",
}

OPTIONS = ("BatchMode=yes", "ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no")


def options(*settings: str) -> list[str]:
    return ["-T", *(f"-o{setting}" for setting in (*OPTIONS, *settings))]


def as_root(script: str, *arguments: str) -> str:
    """Returns a command line that runs the script as root, quoted to suit any login shell."""
    one_line = "; ".join(map(str.strip, script.strip().splitlines())).replace(" do;", " do")
    return shlex.join(["sh", "-c", _AS_ROOT, "sh", "sh", "-c", one_line, "sh", *arguments])


@contextmanager
def supervised(
    name: str,
    connect: Callable[[str], Pipe],
    mode: Mode,
    silence_limit_seconds: int,
    timeout_scale: float = 1,
) -> Iterator[Machine]:
    """Starts a supervisor over SSH, and yields its Machine.

    `connect` runs ssh with the remote command that it is given. A `silence_limit_seconds` of 0
    turns the heartbeat off. That suits a guest, which ends with its host's supervisor anyway.
    """
    pipe = connect(
        as_root(_BOOTSTRAP, mode, str(silence_limit_seconds), SYSTEM_PATH, lock.owner_text())
    )
    try:
        address = _push_supervisor(name, pipe, 30 + 5 * timeout_scale)
    except BaseException:
        pipe.close(0)
        pipe.replies.close()
        raise
    with closing(Channel(name, pipe)) as channel:
        pid = channel.await_hello(30 + 5 * timeout_scale, heartbeat=bool(silence_limit_seconds))
        yield Machine(channel, pid, timeout_scale, ssh_address=address)


def _push_supervisor(name: str, pipe: Pipe, seconds: float) -> str:
    """Sends the supervisor's program, and returns the address at which SSH reached the machine.

    It answers _BOOTSTRAP: it reads the ELF header that the script prints, and sends the size and
    the bytes of a build for that architecture.
    """
    deadline, address = time.monotonic() + seconds, "unknown"
    while _ELF_HEADER_PREFIX not in (
        line := pipe.read_line(deadline)
    ):  # a login script may print first
        if found := re.search(rb"ovpnlab-at \S+ \d+ ([0-9a-f.:]+) ", line):
            address = found[1].decode()
        if not line:
            raise _refusal(name, pipe.error_output())
    try:
        architecture = of_elf_header(bytes.fromhex(line.partition(_ELF_HEADER_PREFIX)[2].decode()))
    except ValueError:
        architecture = None
    if not architecture:
        raise Unsupported(f"{name} does not run Linux on x86_64, aarch64 or armv7.")
    program = built_program("supervisor", architecture.name).read_bytes()
    rest = memoryview(b"%d\n%b" % (len(program), program))
    try:
        while rest:
            rest = pipe.write(rest, seconds)
    except OSError:
        raise MachineLost(f"Lost {name} at the start:{quote(pipe.error_output())}") from None
    return address


def _refusal(name: str, said: str) -> LabError:
    """Returns the error for a failed connection, with advice based on what ssh or sudo printed."""
    if "sudo" in said:
        return Unsupported(
            f"The user on {name} is not root, and sudo did not grant it:{quote(said, 2)}\n"
            "Let that user run sudo without a password."
        )
    fix = next((fix for sign, fix in _FIXES.items() if sign in said), "")
    return MachineLost(f"Cannot reach {name}:{quote(said, 14) or ' no answer.'}\n{fix}".strip())
