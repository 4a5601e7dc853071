"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row

ROWS: dict[str, Row] = {
    "left-out": Row("Left out: {why}."),
    "cut-short": Row("The command did not end. This is what it had measured by then."),
    "several-setups": Row(
        "These cells were not all measured with the same machine and software: {difference}. "
        "Each set-up has a table of its own, and no ratio is given between them. For one table, "
        "measure the whole matrix with a new --out."
    ),
    "runner-idle": Row("{name} measured nothing: {why}"),
    "runner-waited": Row("{name} waited {seconds:.0f} s for another run, outside the time limit."),
}
