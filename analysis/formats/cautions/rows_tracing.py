"""Further rows of the table of cautions."""

from analysis.formats.cautions.row import Row

ROWS: dict[str, Row] = {
    "unseen-crypto": Row(
        "Next to none of the {role}'s samples are in crypto code that the lab recognises. So its "
        "crypto share, its other shares and its cost per packet are unknown.",
        ("crypto",),
    ),
    "overstated-time": Row(
        "The {role}'s samples hold {sampled:.2f} s, but the kernel gave it only {counted:.2f} s, "
        "as happens when a hypervisor takes its core. So its cost per packet is unknown.",
        ("cpu",),
    ),
}
