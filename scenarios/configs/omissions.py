"""Finds per-packet work that the user's set-up does, and the lab's tunnel does not reproduce.

A side is one end's config, with the OpenVPN version that reads it. A side is `given` if it is the
user's file, and not a stand-in that the lab made up for a missing one. A wrapper is a proxy or a
program such as stunnel that carries the packets. `scramble` is an unofficial patch that obfuscates
them.
"""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from scenarios.configs.connection import Connection
from scenarios.configs.offload import uses_dco_by_default
from scenarios.configs.side import Side
from scenarios.configs.wrappers import wrapper_directive
from scenarios.scenario import Role


class Omission(NamedTuple):
    kind: Literal["log", "offload", "scramble", "tap", "wrapper"]
    role: Role


def omissions(
    sides: Mapping[Role, Side], found: Connection, is_dco_settled: bool
) -> Iterator[Omission]:
    """Yields each reason why the lab's figures are not quite those of the user's files.

    `is_dco_settled` says that the key `dco` has been set, so DCO is not reported as left out.
    """
    given = [side for side in sides.values() if side.given]
    yield from [Omission("tap", side.role) for side in given if side.device == "tap"][:1]
    yield from [Omission("scramble", side.role) for side in given if side.last("scramble")][:1]
    for side in given:
        if wrapper_directive(found.ends[side.role].entry):
            yield Omission("wrapper", side.role)
        if side.logs_each_packet and not side.is_openvpn3:
            yield Omission("log", side.role)
        if not is_dco_settled and uses_dco_by_default(side):
            yield Omission("offload", side.role)
