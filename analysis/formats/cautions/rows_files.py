"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row

ROWS: dict[str, Row] = {
    "process-ended": Row(
        "OpenVPN ended after {seconds:.1f} of {asked_seconds:g} s. The figures are those of the "
        "time until then."
    ),
    "device-replaced": Row(
        "OpenVPN made its device anew during the window, so packets are unknown."
    ),
    "several-dco-tunnels": Row(
        "The samples and the packets are those of all {count} DCO tunnels on this machine, since "
        "the kernel's work for them cannot be told apart."
    ),
}
