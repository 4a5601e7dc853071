"""The names that each command writes in its `--out`, so that it can refuse before it measures."""

from dataclasses import dataclass

_REPORTS = ("report.html", "report.md", "report.csv")
_OF_MANY = (*_REPORTS, "report.json", "report-parts/*.js")
_ENDS = tuple(
    f"{end}.{kind}" for end in ("client", "server") for kind in ("svg", "folded", "steps")
)


@dataclass(frozen=True)
class Outputs:
    """Each name is a glob pattern."""

    replaced: tuple[str, ...]  # may exist, if the lab wrote it
    new: tuple[str, ...] = ()  # must not exist


OUTPUTS = {
    "run": Outputs((*_REPORTS, *_ENDS)),
    "compare": Outputs(
        (*_REPORTS, "functions.csv", "client-arm-*.svg", "server-arm-*.svg"), ("arms",)
    ),
    "matrix": Outputs((*_OF_MANY, "matrix.json")),
    "nightly": Outputs(
        (
            *_OF_MANY,
            "nightly.json",
            "junit.xml",
            *(f"history/{name}" for name in (*_REPORTS, "history.json")),
        )
    ),
    "report": Outputs(_OF_MANY),
    "history": Outputs((*_REPORTS, "history.json")),
    "advise": Outputs(
        ("report.html", "report.md"),
        (
            *("as-it-is", "as-it-is-upload", "plan", "plan-upload"),
            *("changes", "bases", "proofs", "advise.draft.json"),
        ),
    ),
    "capacity": Outputs(_REPORTS, ("steps", "capacity.draft.json")),
    "speed": Outputs(
        ("report.html", "report.md"), ("tunnel-*/raw", "tunnel-*/result.json", "speed.draft.json")
    ),
    "negotiate": Outputs(
        ("report.html", "report.md"),
        ("best-ciphers.sh", "client-connect.sh", "client-host", "client-noaes"),
    ),
    "profile": Outputs(
        ("report.html", "report.md", "profile.svg"), ("profile.folded", "profile.steps")
    ),
    "probe": Outputs(("report.md",)),
}
