"""Gives the guests a network namespace with no route out, and connects to them over SSH."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from lab.errors import MachineLost, MeasurementFailed, quote
from lab.guests.spec import ICOUNT_SHIFT, GuestSpec
from lab.guests.supervised_pipe import SupervisedPipe
from lab.machines import cpus, ssh
from lab.machines.channel import poll_until
from lab.machines.facts import machine_facts
from lab.machines.machine import Machine
from lab.machines.pipes import Pipe
from lab.programs import keys
from lab.programs.ip import run_ip
from lab.topology import cores

_MODULE_SECONDS = 20


class GuestNetwork(ExitStack):
    """The guests' network namespace and this run's SSH key. Closing it removes both."""

    def __init__(self, host: Machine) -> None:
        super().__init__()
        self.host = host
        self.netns = self.enter_context(host.netns())
        self.public_key, private_key = keys.for_ssh()
        self.key_file = self.enter_context(host.scratch_file("ssh-key", private_key))
        self.numbers = itertools.count(1)
        run_ip(host, self.netns, "prepare the guests' network", "link set lo up")

    def cores_of(self, spec: GuestSpec) -> list[int]:
        """Returns the host cores that a guest runs on. The guest gets one virtual core for each.

        Those are the cores that its end would have for the tunnel and for the traffic. A guest that
        counts instructions has only the first.
        """
        by_role = cores.for_both_ends(cpus.usable_cores(self.host))
        own = by_role["server" if spec.name == "server" else "client"]
        return [own.tunnel] if spec.counts_instructions else sorted({own.tunnel, own.traffic})

    def ssh_command(self, address: str, port: int, known_hosts: str) -> list[str]:
        # A guest makes its host key as it boots, so ssh accepts the first key that it sees.
        trust = ("StrictHostKeyChecking=accept-new", f"UserKnownHostsFile={known_hosts}")
        # This key exchange is quickest on an emulated CPU. ssh notices a dead guest in a minute.
        timing = ("KexAlgorithms=curve25519-sha256", "ServerAliveInterval=15", "LogLevel=ERROR")
        options = ssh.options(*trust, *timing, "IdentitiesOnly=yes", "ConnectTimeout=60")
        return ["ssh", "-F", "none", *options, "-i", self.key_file, f"-p{port}", f"root@{address}"]

    @contextmanager
    def connected(
        self, spec: GuestSpec, address: str, port: int, console: Callable[[], str]
    ) -> Iterator[Machine]:
        """Yields a booted guest as a Machine, once its kernel modules are loaded. `console` returns
        the guest's console log, for error messages."""
        with self.host.scratch_file("known-hosts") as known_hosts:

            def connect(remote: str) -> Pipe:
                command = [*self.ssh_command(address, port, known_hosts), remote]
                return SupervisedPipe(
                    self.host, self.netns, command, lambda: f"Its console ends:\n{console()}"
                )

            # The supervisor gets its own PID namespace, and needs no heartbeat in a guest.
            with ssh.supervised(name_of(spec), connect, "own", 0, spec.timeout_scale) as machine:
                machine.is_emulated = spec.is_emulated
                machine.ns_per_instruction = 2**ICOUNT_SHIFT if spec.counts_instructions else None
                seconds = _MODULE_SECONDS * spec.timeout_scale
                if not poll_until(
                    lambda: machine.get("/run/modules-loaded") is not None, seconds, 0.1
                ):
                    raise MachineLost(f"{machine.name} hangs as it starts:{quote(console())}")
                # The guest must not see the CPU flags that QEMU was told to hide.
                if shown := set(spec.hidden_flags) & set(machine_facts(machine).cpu_flags):
                    raise MeasurementFailed(
                        f"The CPU of {machine.name} still shows {', '.join(sorted(shown))}."
                    )
                yield machine


def name_of(spec: GuestSpec) -> str:
    return (
        f"the {spec.arch} guest"
        if spec.counts_instructions
        else f"the {spec.name}'s {spec.arch} guest"
    )


def trunk_mac(number: int) -> str:
    """Returns a MAC address for the trunk, the interface that carries the tunnels between two
    guests. init.sh finds that interface by the address's prefix."""
    return f"52:54:01:00:{number >> 8 & 0xFF:02x}:{number & 0xFF:02x}"
