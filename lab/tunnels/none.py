"""Sends the traffic over the bare link, to show what the link and the network stack allow."""

from analysis.formats.result import End, Observed
from lab.topology.nodes import Node
from lab.tunnels import survey
from lab.tunnels.tunnel import Entrance, Tunnel, TunnelWork
from scenarios import ciphers


class BareLink(Tunnel):
    def start(self) -> None:
        """Does nothing, because the link already exists."""

    def verify(self) -> Observed:
        """Has nothing to check: each window compares the payload with the link's own counters."""
        return Observed(cipher=ciphers.NONE, data_path="none")

    def entrance(self, node: Node) -> Entrance:
        return Entrance(
            node.link_netns, node.device, node.address, node.port if node.on_real_link else None
        )

    def work_at(self, node: Node) -> TunnelWork:
        """Names the traffic's core, since that is where the network stack runs."""
        return TunnelWork((), (node.cores.traffic,))

    def describe(self, node: Node) -> End:
        return survey.describe(node, "No tunnel", self.work_at(node).cores)


TUNNEL = BareLink
