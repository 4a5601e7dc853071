"""Lists the changes that `advise` can try on a set-up. None of them weakens its security.

A set-up is the user's two configs, with the changes `made` to them so far. Changes with the same
`topic` are alternatives.
"""

from typing import Literal

from scenarios.advice import crypto, logins, offloading, server, transport
from scenarios.advice.setup import Candidate, Setup
from scenarios.advice.suitability import keep_suitable

ChangedEnd = Literal["client", "server", "both"]


def candidates_for(setup: Setup) -> list[Candidate]:
    """Returns the changes that suit the set-up, apart from alternatives to a change that it has
    already. Where two gain the same, the earlier one is preferred."""
    settled = {change.topic for change in setup.made}
    kinds = crypto, offloading, transport, logins, server
    found = (candidate for kind in kinds for candidate in kind.changes(setup))
    return list(keep_suitable(setup, (each for each in found if each.topic not in settled)))
