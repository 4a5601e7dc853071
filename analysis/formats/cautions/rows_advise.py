"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row


def _other_version(role: str, series: str, software: str, is_assumed: bool = True) -> str:
    text = (
        f"The lines are for a {role} on OpenVPN {series}, and the figures are of {software} with "
        f"those lines. To measure {series} itself, give a build of it with --{role}-openvpn."
    )
    return f"{text} If it runs another version, give --{role}-version." if is_assumed else text


def _search_disturbed(role: None, count: int, evidence: str) -> str:
    trials = "1 trial was" if count == 1 else f"{count} trials were"
    return (
        f"{trials} disturbed, which left too few clean starts to compare the changes. The longest "
        f"disturbance: {evidence}"
    )


ROWS: dict[str, Row] = {
    "other-version": Row(_other_version),
    "search-disturbed": Row(_search_disturbed, ("ratio", "bottleneck")),
    "speeding-up": Row(
        "TCP was still speeding up while it was measured, so the throughput is only a lower bound.",
        ("throughput", "cpu", "call", "bottleneck"),
    ),
    "over-time": Row(
        "This took {seconds:.0f} s, though the time limit was {limit_seconds:g} s. A trial that "
        "has begun is always finished."
    ),
}
