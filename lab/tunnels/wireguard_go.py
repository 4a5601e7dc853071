"""Runs wireguard-go, which is WireGuard in userspace, over a tun device and on several threads.

The workspace is the supervisor's private tmpfs.
"""

import re
from dataclasses import replace
from functools import cache

from analysis.formats.result import End
from lab.controller.local import Command
from lab.errors import Unsupported, quote
from lab.machines import confinement
from lab.machines.machine import WORKSPACE, Machine
from lab.programs.ip import move_tun_device
from lab.topology.nodes import Node
from lab.tunnels import survey
from lab.tunnels.tunnel import Entrance, TunnelWork
from lab.tunnels.wireguard import WireGuardTunnel

# `wg` reaches wireguard-go through a socket under /var/run. Both run with the lab's workspace
# mounted there, so that nothing is left on the machine. Their working folder is still the
# workspace.
_PRIVATE_RUN = f'mkdir -p /var/run; mount --bind {WORKSPACE} /var/run; exec "$@"'
_ENVIRONMENT = {"WG_PROCESS_FOREGROUND": "1", "LOG_LEVEL": "verbose"}


def _with_private_var_run(*words: str) -> Command:
    """Returns a command that runs `words` with the lab's workspace mounted on /var/run."""
    return ["unshare", "-m", "sh", "-ec", _PRIVATE_RUN, "sh", *words]


@cache
def _version(machine: Machine) -> str:
    said = machine.attempt(["wireguard-go", "--version"])
    if not (found := re.match(r"wireguard-go v?([\w.+-]+)", said.stdout)):
        raise Unsupported(f"wireguard-go does not run on {machine.name}:{quote(said.stderr)}")
    return found[1]


@cache
def _place_sockets(machine: Machine) -> None:
    """Redirects the control sockets to a folder in which AppArmor lets `wg` open them."""
    if (folder := confinement.folder(machine, confinement.WIREGUARD)) != WORKSPACE:
        machine.require("link WireGuard's folder", ["ln", "-s", folder, f"{WORKSPACE}/wireguard"])


class WireGuardGo(WireGuardTunnel):
    device_kind = "tun"
    data_path = "userspace"

    def _wg_command(self, *words: str) -> Command:
        return _with_private_var_run("wg", *words)

    def _make_device(self, node: Node, name: str) -> None:
        """Starts wireguard-go on all of the node's cores, and waits until `wg` can reach it.

        On a real link it runs in the machine's own namespace, so its device is then moved into the
        node's.
        """
        survey.check_tun(node.machine)
        _version(node.machine)
        _place_sockets(node.machine)
        command = _with_private_var_run("wireguard-go", "--foreground", name)
        self.processes.add(
            node, node.machine.spawn(command, node.link_netns, node.cores.every, _ENVIRONMENT)
        )
        self.processes.wait_for(
            lambda: "UAPI listener started" in self.processes.log(node), "It did not start"
        )
        if node.on_real_link:
            move_tun_device(node.machine, name, node.netns)

    def entrance(self, node: Node) -> Entrance:
        """Notes that, since 2023, wireguard-go writes several datagrams to its device at once."""
        return replace(super().entrance(node), merges_datagrams=True)

    def work_at(self, node: Node) -> TunnelWork:
        return TunnelWork((self.processes.pid(node),), node.cores.every)

    def describe(self, node: Node) -> End:
        return survey.describe(node, f"wireguard-go {_version(node.machine)}", node.cores.every)


TUNNEL = WireGuardGo
