"""Corrects, on loading, what format 1 got wrong in a profile. Stored files stay as they are."""

from typing import Any

from analysis.formats.cautions import caution
from scenarios import ciphers
from tracing.classification import unseen_crypto
from tracing.classification.late_samples import charged_to_callers
from tracing.classification.rules import CATEGORIES
from tracing.functions import list_functions
from tracing.profile import Profile
from tracing.stacks import Stacks

Stored = dict[str, Any]


def withhold_unseen_crypto(document: Stored) -> None:
    """Takes a result or a process's profile as plain JSON, and changes only its own keys."""
    if "pid" in document:
        if withheld := _withheld(document):
            document.update(withheld | _without_shares(document, "process"))
            _add_doubt(document, "process")
    elif document["observed"]["cipher"] != ciphers.NONE:
        for role, end in document["ends"].items():
            if end and end.get("profile") and (withheld := _withheld(end["profile"])):
                end = end | {"profile": end["profile"] | withheld}
                document["ends"] = document["ends"] | {role: end}
                document["trials"] = [t | _without_shares(t, role) for t in document["trials"]]
                _add_doubt(document, role)


def _add_doubt(document: Stored, role: str) -> None:
    document["cautions"].append(caution("unseen-crypto", role))
    document["free_cipher_gain"] = 1.0 if document.get("bottleneck") == "link" else None


def _withheld(profile: Stored) -> Stored | None:
    shares = profile["shares"]
    why = shares and unseen_crypto.why_unknown(shares, profile["samples"], profile["packets"])
    if not why:
        return None
    cores = {
        core: seconds
        | dict.fromkeys(CATEGORIES, 0)
        | {"openvpn": sum(seconds.get(name, 0) for name in CATEGORIES)}
        for core, seconds in profile["cores"].items()
    }
    unknown = {"unknown": why, "crypto_unseen": True, "cores": cores, "functions": []}
    return dict.fromkeys(unseen_crypto.WITHHELD) | unknown


def _without_shares(timed: Stored, role: str) -> Stored:
    def of_others(step: Stored, key: str) -> Stored:
        return {key: {name: value for name, value in step[key].items() if name != role}}

    return {
        "timeline": [
            step | of_others(step, "shares") | of_others(step, "samples")
            for step in timed.get("timeline", [])
        ],
        "changes": [change for change in timed.get("changes", []) if change["role"] != role],
    }


def charge_late_samples(
    profile: Profile | None, found: Stacks, steps: list[Stacks]
) -> tuple[Stacks, list[Stacks]]:
    """Returns the stacks and their steps as today's sampler gives them, and lists the profile's
    functions again from those."""
    if (charged := charged_to_callers(found)) == found:
        return found, steps
    if profile and profile.functions and profile.samples == charged.total():
        profile.functions = list_functions(charged, profile.total_per_packet)
    return charged, [charged_to_callers(step) for step in steps]
