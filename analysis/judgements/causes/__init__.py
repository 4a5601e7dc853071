"""Finds why an OpenVPN is slow, and what would fix it. docs/server.md gives the thresholds."""

from analysis.formats.causes import Cause, Load
from analysis.judgements.causes.evidence import findings
from analysis.judgements.causes.fixes import FIXES
from analysis.judgements.causes.installation import Installation
from analysis.judgements.causes.sampled import SampledShares


def diagnose(load: Load, sampled: SampledShares, installation: Installation) -> list[Cause]:
    """Returns the causes, the most harmful first. A healthy server has none."""
    causes = [
        Cause(
            **dict(FIXES[found.code](load, sampled, installation)),
            code=found.code,
            pid=installation.pid,
            harm=min(max(found.harm, 0), 1),
            evidence=found.evidence,
        )
        for found in findings(load, sampled)
    ]
    return sorted(causes, key=lambda cause: -cause.harm)
