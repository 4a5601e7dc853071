"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row

ROWS: dict[str, Row] = {
    "other-version": Row(
        "The lines are for a {role} on OpenVPN {series}, but {software} was measured. Give your "
        "version with --{role}-version, and a build with --{role}-openvpn."
    ),
}
