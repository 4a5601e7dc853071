"""Assigns cores to each end, from a list of a machine's cores that has the best first.

The relay is the lab's process that emulates a line. It runs on an end's spare core.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from scenarios.scenario import Role


@dataclass(frozen=True)
class Cores:
    tunnel: int  # runs the tunnel's process, if that has one thread
    traffic: int  # runs the traffic generator, such as iperf3
    every: tuple[int, ...]  # all cores of this end, starting with the tunnel's

    @property
    def spare(self) -> int:
        """Returns the best core that runs neither tunnel nor traffic, or else the traffic's."""
        free = (core for core in self.every if core not in (self.tunnel, self.traffic))
        return next(free, self.traffic)


def for_both_ends(cores: Sequence[int]) -> dict[Role, Cores]:
    """Divides one machine's cores between the client and the server.

    The first two cores run the two tunnel processes, and the next two run the traffic. The rest go
    to the two ends alternately.
    """
    client, server = cores[0], cores[1 % len(cores)]
    spare = cores[2:4] or [client, server]
    return {
        "client": _cores(client, spare[0], cores[4::2]),
        "server": _cores(server, spare[-1], cores[5::2]),
    }


def for_one_end(cores: Sequence[int]) -> Cores:
    return _cores(cores[0], cores[1 % len(cores)], cores[2:])


def without_traffic_core(own: Cores) -> Cores:
    """Moves the traffic to the tunnel's core.

    The spare core stays the same, because a relay may already run on it.
    """
    return _cores(own.tunnel, own.tunnel, [own.spare, *own.every])


def _cores(tunnel: int, traffic: int, further: Sequence[int]) -> Cores:
    return Cores(tunnel, traffic, tuple(dict.fromkeys([tunnel, traffic, *further])))
