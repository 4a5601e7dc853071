"""Turns the load of a running server's profile into datagrams for the lab's clients."""

from analysis.formats.capacity import LoadOfProfile
from analysis.formats.process_profile import ProcessProfile
from scenarios.errors import InvalidInput
from scenarios.user_kinds import SMALLEST_DATAGRAM_BYTES

_PACKETS_PER_CLIENT = 400  # in a second, both ways together
_FEWEST_PACKETS = 200
_HEADER_BYTES = 28


def load_to_imitate(
    folder: str, profile: ProcessProfile, inner_mtu: int
) -> tuple[LoadOfProfile, str]:
    """Returns the load, and the key `datagrams` that gives one client its share of it.

    The cost of a packet rises in a straight line with its size, so each direction's mean size
    costs what its real sizes do.
    """
    if not (load := profile.load) or load.packets_in is None:
        raise InvalidInput(
            f"The profile in {folder} does not say how many packets the server carried. Take a new "
            "one with `ovpnlab profile`."
        )
    if load.packets < _FEWEST_PACKETS:
        raise InvalidInput(
            f"The server in {folder} was nearly idle, with {load.packets} packets. Take a profile "
            "in its busiest hour."
        )
    clients, ways = load.packets_per_second / _PACKETS_PER_CLIENT, []
    for packets, moved in ((load.packets_in, load.bytes_in), (load.packets_out, load.bytes_out)):
        size = min(round((moved or 0) / (packets or 1)), inner_mtu) - _HEADER_BYTES
        rate = (packets or 0) / load.seconds / clients
        ways.append(f"{rate:.1f}x{max(size, SMALLEST_DATAGRAM_BYTES)}")
    like = LoadOfProfile(
        folder=folder, packets_per_second=load.packets_per_second, mbps=load.mbps, clients=clients
    )
    return like, "/".join(ways)
