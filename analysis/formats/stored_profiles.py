"""Corrects the errors in profiles of format 1 as they are loaded. The files stay as they are.

A profile splits one end's sampled CPU time into categories, such as `crypto`, and gives each a
share. Format 1 had two errors. It gave shares even if the cipher's code had not been recognised,
and had been counted as the category `openvpn`. And it misplaced late samples: a sample that is due
while interrupts are off is taken late, in the function that turns them on again.
"""

from typing import Any

from analysis.formats.cautions import caution
from scenarios import ciphers
from tracing.classification import unseen_crypto
from tracing.classification.late_samples import stacks_without_irq_enable_frames
from tracing.classification.rules import CATEGORIES
from tracing.functions import list_functions
from tracing.profile import Profile
from tracing.stacks import Stacks

Stored = dict[str, Any]


def withhold_unseen_crypto(document: Stored) -> None:
    """Removes the shares of any profile in which the cipher's code was not recognised.

    `document` is a result or a process's profile, as plain JSON. Only its top-level keys are
    assigned, so the nested profiles and trials are replaced by copies.
    """
    if "pid" in document:
        if withheld := _fields_to_withhold(document):
            document.update(withheld | _without_shares(document, "process"))
            _add_doubt(document, "process")
    elif document["observed"]["cipher"] != ciphers.NONE:
        for role, end in document["ends"].items():
            if end and end.get("profile") and (withheld := _fields_to_withhold(end["profile"])):
                end = end | {"profile": end["profile"] | withheld}
                document["ends"] = document["ends"] | {role: end}
                document["trials"] = [t | _without_shares(t, role) for t in document["trials"]]
                _add_doubt(document, role)


def _add_doubt(document: Stored, role: str) -> None:
    """Adds the caution that an end's cipher was not recognised.

    `free_cipher_gain`, the speed-up if encryption took no time, is then unknown. Only if the link
    is the limit is it known to be 1.
    """
    document["cautions"].append(caution("unseen-crypto", role))
    document["free_cipher_gain"] = 1.0 if document.get("bottleneck") == "link" else None


def _fields_to_withhold(profile: Stored) -> Stored | None:
    """Returns the fields to overwrite if a profile's crypto share is impossibly low, or else
    None."""
    shares = profile["shares"]
    # This gives a reason if too few samples are in crypto code for a tunnel that encrypts.
    why = shares and unseen_crypto.why_unknown(shares, profile["samples"], profile["packets"])
    if not why:
        return None
    # On each core, all of the tunnel's time moves into the category `openvpn`.
    cores = {
        core: seconds
        | dict.fromkeys(CATEGORIES, 0)
        | {"openvpn": sum(seconds.get(name, 0) for name in CATEGORIES)}
        for core, seconds in profile["cores"].items()
    }
    unknown = {"unknown": why, "crypto_unseen": True, "cores": cores, "functions": []}
    # `WITHHELD` names the fields that depend on telling crypto from the rest.
    return dict.fromkeys(unseen_crypto.WITHHELD) | unknown


def _without_shares(record: Stored, role: str) -> Stored:
    """Returns the `timeline` and `changes` of a trial or a process, without one role's shares.

    `changes` lists the moments at which an end's shares shifted lastingly.
    """

    def without_role(step: Stored, key: str) -> Stored:
        return {key: {name: value for name, value in step[key].items() if name != role}}

    return {
        "timeline": [
            step | without_role(step, "shares") | without_role(step, "samples")
            for step in record.get("timeline", [])
        ],
        "changes": [change for change in record.get("changes", []) if change["role"] != role],
    }


def charge_late_samples(
    profile: Profile | None, found: Stacks, steps: list[Stacks]
) -> tuple[Stacks, list[Stacks]]:
    """Returns the stacks, in total and for each time step, with the late samples corrected.

    `stacks_without_irq_enable_frames` removes the frames at a stack's leaf that only turn
    interrupts on, so that the sample counts for the code that ran with them off. If that changes
    anything, the profile's list of functions is rebuilt too.
    """
    if (charged := stacks_without_irq_enable_frames(found)) == found:
        return found, steps
    if profile and profile.functions and profile.samples == charged.total():
        profile.functions = list_functions(charged, profile.total_per_packet)
    return charged, [stacks_without_irq_enable_frames(step) for step in steps]
