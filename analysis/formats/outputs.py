"""Lists the files that each command writes in its `--out` folder.

With this list, a command can refuse a folder before it measures anything.
"""

from dataclasses import dataclass

_PAGE_AND_TEXTS = ("report.html", "report.md", "report.txt")
_REPORTS = (*_PAGE_AND_TEXTS, "report.csv")
_COLLECTION_FILES = (*_REPORTS, "report.json", "report-parts/*.js")
_PROFILE_FILES = tuple(
    f"{end}.{kind}"
    for end in ("client", "server")
    for kind in ("svg", "folded", "steps", "pprof", "speedscope.json")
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
        (*_PAGE_AND_TEXTS, "step-*.patch", "plan-*.patch"),
        (
            *("as-it-is", "as-it-is-upload", "plan", "plan-upload"),
            *("changes", "bases", "proofs", "advise.draft.json"),
        ),
    ),
    "capacity": Outputs(_REPORTS, ("steps", "capacity.draft.json")),
    "speed": Outputs(_PAGE_AND_TEXTS, ("tunnel-*/raw", "tunnel-*/result.json", "speed.draft.json")),
    "negotiate": Outputs(
        _PAGE_AND_TEXTS,
        ("best-ciphers.sh", "client-connect.sh", "client-host", "client-noaes"),
    ),
    "profile": Outputs(
        (*_PAGE_AND_TEXTS, "profile.svg", "profile.pprof", "profile.speedscope.json"),
        ("profile.folded", "profile.steps", "pid-*"),
    ),
    "watch": Outputs(()),  # It makes a new folder for each profile.
    "probe": Outputs(("report.md", "report.txt")),
}
