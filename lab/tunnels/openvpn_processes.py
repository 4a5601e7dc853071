"""Adds the evidence from OpenVPN's logs to a tunnel's error messages."""

from analysis.formats.cautions import caution
from lab.errors import MeasurementFailed
from lab.machines import confinement
from lab.programs import openvpn_log
from lab.topology.line import FragmentsDropped
from lab.topology.nodes import Node
from lab.tunnels.processes import TunnelProcesses


class OpenVpnProcesses(TunnelProcesses):
    def log_excerpt(self, node: Node) -> str:
        return openvpn_log.explain(self.log(node)) + confinement.refusals(node.machine, "openvpn")

    def failure(self, problem: str) -> MeasurementFailed:
        """Returns the error, noting if OpenVPN rekeys every few megabytes, which can stall it.

        The note is left out if the tunnel never carried a packet, or if dropped IP fragments
        already explain the stall.
        """
        limits = (openvpn_log.renegotiates_every_mb(self.log(node)) for node in self.by_node)
        failure, limit = super().failure(problem), next(filter(None, limits), None)
        if self.is_ready and limit and not isinstance(failure, FragmentsDropped):
            return MeasurementFailed(f"{failure}\n{caution('renegotiation', megabytes=limit)}")
        return failure
