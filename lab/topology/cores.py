"""Chooses the cores for each end."""

from lab.topology.nodes import Placement
from scenarios.scenario import Role


def for_both_ends(cores: list[int]) -> dict[Role, Placement]:
    client, server = cores[0], cores[1 % len(cores)]
    spare = cores[2:4] or [client, server]
    return {"client": Placement(client, spare[0]), "server": Placement(server, spare[-1])}


def for_one_end(cores: list[int]) -> Placement:
    return Placement(cores[0], cores[1 % len(cores)])
