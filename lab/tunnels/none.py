"""No tunnel: the traffic takes the bare link. It shows what the wire and the stack allow."""

from analysis.formats.result import End, Observed
from lab.topology.nodes import Node
from lab.tunnels import survey
from lab.tunnels.tunnel import Entrance, Tunnel, TunnelWork
from scenarios import ciphers


class BareLink(Tunnel):
    def start(self) -> None:
        """The link is there already."""

    def verify(self) -> Observed:
        """Each window checks the payload against the counters of the link's own device."""
        return Observed(cipher=ciphers.NONE, data_path="none")

    def entrance(self, node: Node) -> Entrance:
        return Entrance(
            node.link_netns, node.device, node.address, node.port if node.outside else None
        )

    def work_at(self, node: Node) -> TunnelWork:
        """The network stack runs on the traffic's own core."""
        return TunnelWork((), (node.cores.traffic,))

    def describe(self, node: Node) -> End:
        return survey.describe(node, "No tunnel", self.work_at(node).cores)


TUNNEL = BareLink
