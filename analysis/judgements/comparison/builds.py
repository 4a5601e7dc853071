"""What the builds that really ran say about a comparison."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from analysis.formats.cautions import Caution, caution
from analysis.formats.result import Result
from scenarios.scenario import ROLES, Role

_NOTABLY_FEWER_NAMES = 0.05


def _digests(result: Result, role: Role) -> tuple[str, str | None] | None:
    if not (end := result.ends[role]) or not end.build:
        return None
    return end.build.sha256, end.crypto_build.sha256 if end.crypto_build else None


def _named_share(result: Result) -> float | None:
    shares = [profile.named_share for profile in result.profiles.values()]
    return min((share for share in shares if share is not None), default=None)


def about_builds(names: Sequence[str], results: Sequence[Result]) -> Iterator[Caution]:
    for (one, first), (other, second) in combinations(zip(names, results, strict=True), 2):
        programs = [[each.scenario.end(role).build for each in (first, second)] for role in ROLES]
        meant = [role for role, (a, b) in zip(ROLES, programs, strict=True) if a != b]
        digests = [(_digests(first, role), _digests(second, role)) for role in meant]
        if digests and all(a and a == b for a, b in digests):
            build = str(first.known_ends[meant[0]].build)
            yield caution("same-build", one=one, other=other, build=build)
    for name, result in zip(names[1:], results[1:], strict=True):
        shares = _named_share(results[0]), _named_share(result)
        rebuilt = any(_digests(result, role) != _digests(results[0], role) for role in ROLES)
        if (
            rebuilt
            and shares[0]
            and shares[1]
            and abs(shares[0] - shares[1]) > _NOTABLY_FEWER_NAMES
        ):
            yield caution(
                "fewer-names",
                baseline=names[0],
                baseline_share=shares[0],
                variant=name,
                share=shares[1],
            )
