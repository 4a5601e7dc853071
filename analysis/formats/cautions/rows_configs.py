"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row

_OMITTED = {
    "log": "the {role} logs every packet, and the lab's does not. Yours is slower",
    "offload": "the {role} uses DCO on Linux 6.16 or later, and the lab's does not. Yours may be "
    "faster. For an older kernel, give --dco off",
    "scramble": "yours scrambles every packet, and the lab's does not. Yours is slower",
    "tap": "yours has a tap device, and the lab's has a tun device. Yours may be slower",
    "wrapper": "the {role}'s packets pass through a wrapper or a proxy, which the lab does not "
    "run. Yours may be much slower",
}


def _stand_in(role: str, kind: str) -> str:
    why = _OMITTED[kind].format(role=role)
    return f"The figures are those of a stand-in, not of your tunnel: {why}."


ROWS: dict[str, Row] = {
    "stand-in": Row(_stand_in, ("throughput", "cpu", "call", "bottleneck")),
}
