"""Decides whether each user was served, and summarises the users and requests of all trials."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from analysis.formats.result import Trial
from analysis.formats.users import KindOfUser, Need, Requests, UserRecord
from analysis.statistics.percentiles import median_and_p99_of_counts
from scenarios.user_kinds import UserKind

SERVED_SHARE = 0.95  # A kind of user counts as served if this share of its users is.
_LEAST_SENT_SHARE = 0.95


@dataclass
class UserCounts:
    """What both sides counted of one user's datagrams, or else of its requests."""

    sent: int = 0
    times_ms: Counter[float] = field(default_factory=Counter)  # of those that arrived


def _unmet(kind: UserKind, mbps: float, loss: float | None, p99_ms: float | None) -> Need | None:
    is_late = kind.most_delay_ms is not None and (p99_ms or 0) > kind.most_delay_ms
    is_lossy = kind.most_loss_percent is not None and (loss or 0) > kind.most_loss_percent
    if kind.exchanges_per_second:
        return "response time" if is_late or is_lossy else None
    if is_late or is_lossy:
        return "loss" if is_lossy else "latency"
    is_slow = kind.least_share_of_rate and mbps < kind.least_share_of_rate * kind.mbps
    return "rate" if is_slow else None


def record_of(
    client: str, kind: UserKind, counts: UserCounts, mbps: float, seconds: float
) -> UserRecord:
    lost = max(counts.sent - counts.times_ms.total(), 0)
    loss = 100 * lost / counts.sent if counts.sent else None
    p50_ms, p99_ms = median_and_p99_of_counts(counts.times_ms)
    asked = (kind.up.per_second + kind.down.per_second) * seconds
    return UserRecord(
        client=client,
        kind=kind.name,
        mbps=mbps,
        loss_percent=loss,
        p50_ms=p50_ms,
        p99_ms=p99_ms,
        sent_share=counts.sent / asked if 0 < asked < math.inf else None,
        unmet=_unmet(kind, mbps, loss, p99_ms),
    )


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def kinds_of(trials: Sequence[Trial]) -> list[KindOfUser]:
    """The share that was served is the median trial's, so that one hiccup decides nothing."""
    found = []
    for name in dict.fromkeys(user.kind for trial in trials for user in trial.users):
        by_trial = [[user for user in trial.users if user.kind == name] for trial in trials]
        users = [user for own in by_trial for user in own]
        served = (statistics.fmean(not user.unmet for user in own) for own in by_trial if own)
        unmet = Counter(user.unmet for user in users if user.unmet).most_common(1)
        losses, times = _known(u.loss_percent for u in users), _known(u.p99_ms for u in users)
        found.append(
            KindOfUser(
                kind=name,
                users=max(map(len, by_trial)),
                served_share=statistics.median(served),
                unmet=unmet[0][0] if unmet else None,
                mbps=statistics.fmean(user.mbps for user in users),
                loss_percent=statistics.fmean(losses) if losses else None,
                p99_ms=statistics.median(times) if times else None,
            )
        )
    return found


def worst_served(kinds: Sequence[KindOfUser]) -> KindOfUser | None:
    """Returns the kind with the fewest served users, or None if all kinds count as served."""
    failing = (kind for kind in kinds if kind.served_share < SERVED_SHARE)
    return min(failing, key=lambda kind: kind.served_share, default=None)


def sent_too_little(trials: Sequence[Trial]) -> float | None:
    """Returns the share of the datagrams that the generator sent, if it fell behind."""
    shares = _known(user.sent_share for trial in trials for user in trial.users)
    return share if shares and (share := statistics.fmean(shares)) < _LEAST_SENT_SHARE else None


def requests_of(trials: Sequence[Trial]) -> Requests | None:
    if not (records := [trial.requests for trial in trials if trial.requests]):
        return None
    times = sum((Counter(dict(each.times_ms)) for each in records), Counter[float]())
    p50_ms, p99_ms = median_and_p99_of_counts(times)
    return Requests(
        per_second=times.total() / sum(each.seconds for each in records),
        p50_ms=p50_ms,
        p99_ms=p99_ms,
        failed=max(sum(each.attempted for each in records) - times.total(), 0),
    )
