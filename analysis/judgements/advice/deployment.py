"""Works out what a user must do to make changes: the lines to edit, and any manual steps.

A `Setup` holds the user's two configs, as `sides`, and the scenario that reproduces them in the
lab. A `Scope` says which end the user can change. A candidate's `fault` is the problem that it
fixes, and `by_hand` lists the manual steps that a diff cannot express.
"""

from collections.abc import Sequence
from typing import Any

from analysis.formats.advice import FileDiff, OutOfReach
from analysis.judgements.advice.scope import Scope
from scenarios.advice import old_clients
from scenarios.advice.patches import patch_for
from scenarios.advice.setup import Candidate, Setup, diff
from scenarios.configs.lines import Directive
from scenarios.scenario import ROLES, peer_of


def _text_without_secrets(directive: Directive) -> str:
    """Returns a directive's text, with "..." for arguments that could hold an address or a
    secret."""
    # Only directives about the handling of data packets, such as `mssfix`, are safe to show whole.
    has_more = directive.arguments and not directive.is_of_data_path
    return f"{directive.text} ..." if has_more else directive.text


def file_diffs(today: Setup, before: Setup, changes: Sequence[Candidate]) -> list[FileDiff]:
    """Returns the lines to remove from `before` and to add, for each end whose config the changes
    affect. The server comes first. `today` is the set-up without any change.
    """
    found = []
    for role in reversed(ROLES):
        side = before.sides[role]
        own = diff(side, changes)
        if own.added or own.removed:
            removed = list(dict.fromkeys(map(_text_without_secrets, own.removed)))
            file = side.path.name if side.path else None
            # If the config has <connection> blocks, the new lines must go above the first of them.
            blocks = any(directive.connection for directive in side.directives)
            patch = patch_for(today.sides[role], before.made, changes)
            found.append(
                FileDiff(
                    role=role,
                    file=file,
                    remove=removed,
                    add=own.added,
                    above_blocks=blocks,
                    patch=patch,
                )
            )
    return found


def deployment(today: Setup, before: Setup, changes: Sequence[Candidate]) -> dict[str, Any]:
    """Returns the fields of `Advice` that say how to make `changes` to the set-up `before`.

    `today` is the set-up without any change. `locks_out` describes the clients that connect to it,
    but no longer would if only the server were changed.
    """
    diffs = file_diffs(today, before, changes)
    by_hand = [text for change in changes for text in change.by_hand]
    lines = [f"# remove: {line}" for each in diffs for line in each.remove]
    lines += [line for each in diffs for line in each.add]
    roles = [each.role for each in diffs] or ["server"]
    end = "both" if roles[1:] else roles[0]
    return {
        "diff": diffs,
        "by_hand": by_hand,
        "directives": list(dict.fromkeys([*lines, *(f"# {text}" for text in by_hand)])),
        "end": "hypervisor" if changes[0].in_hypervisor else end,
        "server_alone": "client" not in roles,
        "locks_out": old_clients.locked_out(today, changes),
    }


def out_of_reach(setup: Setup, scope: Scope) -> list[OutOfReach]:
    """Returns the changes that need the end which the user cannot change.

    Those that fix a security weakness come first.
    """
    if scope.change == "both":
        return []
    return [
        OutOfReach(
            title=candidate.title,
            needs=peer_of(scope.change),
            fault=candidate.fault,
            diff=file_diffs(setup, setup, [candidate]),
            by_hand=list(candidate.by_hand),
            security=candidate.security if candidate.fixes_weakness else None,
        )
        for candidate in sorted(scope.out_of_reach(setup), key=lambda each: not each.fixes_weakness)
    ]
