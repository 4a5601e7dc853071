"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row

ROWS: dict[str, Row] = {}
