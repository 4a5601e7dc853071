"""Reads a network namespace's firewall rules, to find its longest chain. It changes nothing.

The fix accepts established connections at the top of that chain, and so skips later rules. That is
safe only in a table that does nothing but filter, and helps only in a chain that all packets pass.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from analysis.judgements.causes.installation import Chain
from lab.errors import MeasurementFailed
from lab.machines.machine import Machine, Netns

# nft joins its arguments and parses them again, so only a plain name can go into a command.
_PLAIN_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_FEWEST_RULES = 20  # A shorter chain cannot be what costs the time.
# These are the targets of iptables, and the statements of nft, that change or divert a packet.
_CHANGING_TARGET = re.compile(
    r"MARK|CONNMARK|TCPMSS|NFQUEUE|DSCP|TOS|TTL|HL|CLASSIFY|TEE|FLOWOFFLOAD"
)
_CHANGING_STATEMENTS = {"mangle", "queue", "tproxy", "dup", "fwd", "flow", "notrack"}
_NAT_STATEMENTS = {"snat", "dnat", "masquerade", "redirect"}

_Table = tuple[str, str]  # the family and the name


@dataclass(frozen=True)
class _Rule:
    table: _Table
    chain: str
    changes_packets: bool
    translates: bool
    jumps_to: str | None
    matches_a_port: bool


class _NftRule(BaseModel):
    family: str
    table: str
    chain: str
    expr: list[dict[str, Any]] = []


class _Item(BaseModel):
    rule: _NftRule | None = None


class _Ruleset(BaseModel):
    nftables: list[_Item]


def _suitable_chains(rules: Sequence[_Rule], tool: str) -> Iterator[Chain]:
    """Yields the chains in which established connections may be accepted first."""
    changing = {rule.table for rule in rules if rule.changes_packets}
    translating = {(rule.table, rule.chain) for rule in rules if rule.translates}
    for_some_ports = {(rule.table, rule.jumps_to) for rule in rules if rule.matches_a_port}
    for_some_ports -= {(rule.table, rule.jumps_to) for rule in rules if not rule.matches_a_port}
    for place, count in Counter((rule.table, rule.chain) for rule in rules).items():
        (family, table), name = place
        only_filters = place[0] not in changing and place not in translating
        is_passed = place not in for_some_ports
        if only_filters and is_passed and table not in ("nat", "mangle", "raw", "security"):
            yield Chain(tool, family, table, name, count)


def _of_nft(rule: _NftRule) -> _Rule:
    statements = {name: value for each in rule.expr for name, value in each.items()}
    jump = statements.get("jump") or statements.get("goto")
    return _Rule(
        (rule.family, rule.table),
        rule.chain,
        changes_packets=bool(statements.keys() & _CHANGING_STATEMENTS),
        translates=bool(statements.keys() & _NAT_STATEMENTS),
        jumps_to=jump.get("target") if isinstance(jump, dict) else None,
        matches_a_port="dport" in str(rule.expr),
    )


def parse_nft(listing: str) -> Iterator[Chain]:
    """Reads `nft --json list ruleset`. It leaves the tables that iptables made to iptables."""
    with suppress(ValidationError):
        found = [item.rule for item in _Ruleset.model_validate_json(listing).nftables if item.rule]
        of_iptables = {(r.family, r.table) for r in found if any("xt" in each for each in r.expr)}
        rules = [rule for rule in map(_of_nft, found) if rule.table not in of_iptables]
        yield from _suitable_chains(rules, "nft")


def _of_iptables(table: str, chain: str, text: str) -> _Rule:
    target = next(iter(re.findall(r" -[jg] (\S+)", text)), "")
    changes = bool(_CHANGING_TARGET.fullmatch(target))
    return _Rule(("ip", table), chain, changes, False, target, "--dport" in text)


def parse_iptables(listing: str, tool: str) -> Iterator[Chain]:
    """Reads the output of iptables-save."""
    for table, lines in re.findall(r"(?ms)^\*(\w+)$(.*?)^COMMIT$", listing):
        found = re.findall(r"(?m)^-A (\S+)(.*)", lines)
        yield from _suitable_chains([_of_iptables(table, *rule) for rule in found], tool)


def longest_chain(machine: Machine, netns: Netns) -> Chain | None:
    """Returns the longest chain that suits the fix, or None."""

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
        if each.rules >= _FEWEST_RULES and all(map(_PLAIN_NAME.fullmatch, (each.table, each.name)))
    )
    return max(usable, key=lambda chain: chain.rules, default=None)
