"""Checks the builds that really ran for anything that makes a comparison misleading."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from analysis.formats.cautions import Caution, caution
from analysis.formats.result import Result
from scenarios.scenario import ROLES, Role

_MAX_NAMED_SHARE_DIFFERENCE = 0.05


def _digests(result: Result, role: Role) -> tuple[str, str | None] | None:
    """Returns the SHA-256 of an end's OpenVPN binary and of its crypto library, if known."""
    if not (end := result.ends[role]) or not end.build:
        return None
    return end.build.sha256, end.crypto_build.sha256 if end.crypto_build else None


def _named_share(result: Result) -> float | None:
    """Returns the share of stack frames that have a function name, at the end where it is
    lowest."""
    shares = [profile.named_share for profile in result.profiles.values()]
    return min((share for share in shares if share is not None), default=None)


def about_builds(names: Sequence[str], results: Sequence[Result]) -> Iterator[Caution]:
    """Yields a caution if builds that should differ are identical, or if one has notably fewer
    function names than another."""
    for (one, first), (other, second) in combinations(zip(names, results, strict=True), 2):
        programs = [[each.scenario.end(role).build for each in (first, second)] for role in ROLES]
        roles_meant_to_differ = [
            role for role, (a, b) in zip(ROLES, programs, strict=True) if a != b
        ]
        digests = [
            (_digests(first, role), _digests(second, role)) for role in roles_meant_to_differ
        ]
        if digests and all(a and a == b for a, b in digests):
            build = str(first.known_ends[roles_meant_to_differ[0]].build)
            yield caution("same-build", one=one, other=other, build=build)
    for name, result in zip(names[1:], results[1:], strict=True):
        shares = _named_share(results[0]), _named_share(result)
        rebuilt = any(_digests(result, role) != _digests(results[0], role) for role in ROLES)
        if (
            rebuilt
            and shares[0]
            and shares[1]
            and abs(shares[0] - shares[1]) > _MAX_NAMED_SHARE_DIFFERENCE
        ):
            yield caution(
                "fewer-names",
                baseline=names[0],
                baseline_share=shares[0],
                variant=name,
                share=shares[1],
            )
