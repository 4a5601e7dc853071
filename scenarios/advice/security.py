"""Finds the security weaknesses of a set-up.

A set-up is the user's two configs (`sides`), with the scenario that reproduces them in the lab.
`setup.without_aes` lists the ends whose CPU shows no AES instructions.
"""

from collections.abc import Iterator

from scenarios import ciphers
from scenarios.advice.setup import Setup
from scenarios.scenario import ROLES, Scenario

_COMPRESSING = {
    *("comp-lzo", "comp-lzo yes", "comp-lzo adaptive"),
    *("compress lzo", "compress lz4", "compress lz4-v2"),
}


def compresses(scenario: Scenario) -> bool:
    """Returns whether either end has a real compression algorithm, and not just the framing."""
    return any(line in _COMPRESSING for role in ROLES for line in scenario.end(role).directives)


def security_flags(setup: Setup) -> Iterator[str]:
    """Yields a warning for each security weakness of the set-up."""
    scenario = setup.scenario
    if scenario.cipher == ciphers.NONE:
        yield "This tunnel is not encrypted. Use AES-256-GCM or CHACHA20-POLY1305."
    if scenario.auth == "none":
        yield "With auth none, anyone on the path can alter packets."
    if ciphers.has_small_blocks(scenario.cipher):
        yield f"{scenario.cipher} has 64-bit blocks, which the Sweet32 attack breaks. Replace it."
    elif weak := [n for n in setup.ciphers("server") if ciphers.has_small_blocks(n)]:
        yield (
            f"The server accepts {weak[0]}, which the Sweet32 attack breaks. Take it off the list "
            "once no client needs it."
        )
    if scenario.keying == "static":
        yield "A static key has no forward secrecy, and OpenVPN is removing it. Move to TLS."
    if compresses(scenario):
        yield "Compression can leak plaintext through packet sizes (the VORACLE attack). Remove it."
    if scenario.cipher.startswith("AES") and (roles := setup.without_aes):
        yield (
            f"Without AES instructions at the {' and the '.join(roles)}, AES may leak keys through "
            "its timing. CHACHA20-POLY1305 has no such leak."
        )
