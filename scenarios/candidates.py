"""The changes that are worth trying on a set-up. None of them weakens its security."""

from typing import Literal

from scenarios.advice import crypto, server, transport
from scenarios.advice.setup import Candidate, Setup

ChangedEnd = Literal["client", "server", "both"]


def candidates_for(setup: Setup) -> list[Candidate]:
    """Without the alternatives to changes that were made. Of equals, the first is preferred."""
    settled = {change.topic for change in setup.made}
    found = (*crypto.changes(setup), *transport.changes(setup), *server.changes(setup))
    return [candidate for candidate in found if candidate.topic not in settled]
