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
    further: tuple[int, ...] = ()  # the tunnel's other cores, for a build with threads

    @property
    def of_tunnel(self) -> tuple[int, ...]:
        return self.tunnel, *self.further

    @property
    def spare(self) -> int:
        """Returns the best core that runs neither tunnel nor traffic, or else the traffic's."""
        free = (core for core in self.every if core not in (*self.of_tunnel, self.traffic))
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


def with_more_cores(own: Cores, peer: Cores | None, count: int) -> Cores | None:
    """Gives an end's tunnel `count` cores, or returns None if its machine has too few.

    `peer` has the other end's cores, if that is on the same machine. They are taken only if the
    end's own do not suffice. The traffic keeps a core to itself if one is left.
    """
    offered = list(dict.fromkeys([*own.every, *reversed(peer.every if peer else ())]))
    if len(offered) < count:
        return None
    traffic = own.every[min(count, len(own.every) - 1)]
    return Cores(own.tunnel, traffic, own.every, further=tuple(offered[1:count]))


def without_traffic_core(own: Cores) -> Cores:
    """Moves the traffic to the tunnel's core.

    The spare core stays the same, because a relay may already run on it.
    """
    return _cores(own.tunnel, own.tunnel, [own.spare, *own.every])


def _cores(tunnel: int, traffic: int, further: Sequence[int]) -> Cores:
    return Cores(tunnel, traffic, tuple(dict.fromkeys([tunnel, traffic, *further])))
