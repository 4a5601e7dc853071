"""What a set-up does for each packet and the lab's tunnel does not."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from scenarios.configs.connection import Connection
from scenarios.configs.offload import offloads_unasked
from scenarios.configs.side import Side
from scenarios.configs.wrappers import wrapper_of
from scenarios.scenario import Role


class Omission(NamedTuple):
    kind: Literal["log", "offload", "scramble", "tap", "wrapper"]
    role: Role


def omissions(
    sides: Mapping[Role, Side], found: Connection, is_dco_settled: bool
) -> Iterator[Omission]:
    """Yields each reason why the figures are those of a stand-in, and not of the user's files."""
    given = [side for side in sides.values() if side.given]
    yield from [Omission("tap", side.role) for side in given if side.device == "tap"][:1]
    yield from [Omission("scramble", side.role) for side in given if side.last("scramble")][:1]
    for side in given:
        if wrapper_of(found.ends[side.role].entry):
            yield Omission("wrapper", side.role)
        if side.logs_each_packet and not side.is_openvpn3:
            yield Omission("log", side.role)
        if not is_dco_settled and offloads_unasked(side):
            yield Omission("offload", side.role)
