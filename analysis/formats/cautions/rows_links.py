"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row

ROWS: dict[str, Row] = {
    "not-steered": Row(
        "Each end's core also received its peer's packets, so the ends' costs are mixed, and "
        "neither is called the limit. The lab could not prevent that: {why}.",
        ("cpu",),
    ),
    "speeding-up": Row(
        "The {role}'s TCP was still speeding up after the longest warm-up, so the throughput is "
        "only a lower bound. A longer --duration would include the rest of its rise.",
        ("throughput",),
    ),
}
