"""Reads a network namespace's firewall rules, to find its longest chain. It changes nothing."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from analysis.judgements.causes.installation import Chain
from lab.errors import MeasurementFailed
from lab.machines.machine import Machine, Netns

# nft joins its arguments and parses them again, so only a plain name can go into a command.
_PLAIN_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


class _Rule(BaseModel):
    family: str
    table: str
    chain: str


class _Item(BaseModel):
    rule: _Rule | None = None


class _Ruleset(BaseModel):
    nftables: list[_Item]


def parse_nft(listing: str) -> Iterator[Chain]:
    """Reads `nft --json list ruleset`."""
    with suppress(ValidationError):
        rules = (item.rule for item in _Ruleset.model_validate_json(listing).nftables if item.rule)
        for place, count in Counter((r.family, r.table, r.chain) for r in rules).items():
            yield Chain("nft", *place, count)


def parse_iptables(listing: str, tool: str) -> Iterator[Chain]:
    """Reads the output of iptables-save."""
    for table, rules in re.findall(r"(?ms)^\*(\w+)$(.*?)^COMMIT$", listing):
        for name, count in Counter(re.findall(r"(?m)^-A (\S+)", rules)).items():
            yield Chain(tool, "ip", table, name, count)


def longest_chain(machine: Machine, netns: Netns) -> Chain | None:
    """Returns the longest chain that every packet passes. NAT sees only a connection's first."""

    def listing(*command: str) -> str:
        with suppress(MeasurementFailed):  # The program is not installed.
            return machine.attempt(command, netns=netns).stdout
        return ""

    # iptables keeps its rules in nftables too. It comes first, so that it changes its own chains.
    tools = ("iptables", "ip6tables", "iptables-legacy", "ip6tables-legacy")
    chains = [each for tool in tools for each in parse_iptables(listing(f"{tool}-save"), tool)]
    chains += parse_nft(listing("nft", "--json", "--terse", "list", "ruleset"))
    usable = (
        each
        for each in chains
        if each.table != "nat" and all(map(_PLAIN_NAME.fullmatch, (each.table, each.name)))
    )
    return max(usable, key=lambda chain: chain.rules, default=None)
