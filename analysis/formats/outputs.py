"""Lists the files that each command writes in its `--out` folder.

With this list, a command can refuse a folder before it measures anything.
"""

from dataclasses import dataclass

_REPORTS = ("report.html", "report.md", "report.csv")
_COLLECTION_FILES = (*_REPORTS, "report.json", "report-parts/*.js")
_PROFILE_FILES = tuple(
    f"{end}.{kind}" for end in ("client", "server") for kind in ("svg", "folded", "steps")
)


@dataclass(frozen=True)
class Outputs:
    """The names that one command writes, as glob patterns."""

    replaced: tuple[str, ...]  # These may already exist, if the lab wrote them.
    new: tuple[str, ...] = ()  # These must not exist yet.


OUTPUTS = {
    "run": Outputs((*_REPORTS, *_PROFILE_FILES)),
    "compare": Outputs(
        (*_REPORTS, "functions.csv", "client-arm-*.svg", "server-arm-*.svg"), ("arms",)
    ),
    "matrix": Outputs((*_COLLECTION_FILES, "matrix.json")),
    "nightly": Outputs(
        (
            *_COLLECTION_FILES,
            "nightly.json",
            "junit.xml",
            *(f"history/{name}" for name in (*_REPORTS, "history.json")),
        )
    ),
    "report": Outputs(_COLLECTION_FILES),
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
