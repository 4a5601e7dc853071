"""Checks that a tunnel that encrypts its packets has samples in its cipher.

If it has almost none, the rules did not recognise the cipher's code and counted it as the tunnel's
own. Then none of the shares by category is right.

Shares are fractions of an end's samples. The category `openvpn` is the tunnel's own code.
"""

from collections.abc import Mapping

# The cipher counts as unseen only if its share is below both limits. A costly firewall alone can
# push the share below the first, and compression can push it below the second.
_MIN_SHARE_OF_ALL_SAMPLES = 0.02
_MIN_SHARE_OF_TUNNEL_CODE = 0.05

# These fields of a profile depend on telling crypto from the rest, so they are withheld then.
WITHHELD = (
    *("shares", "share_error", "crypto_share", "crypto_parts", "implementation"),
    *("per_packet", "per_packet_error", "crypto_per_packet"),
)


def why_unknown(shares: Mapping[str, float], samples: int, packets: int | None) -> str | None:
    """Returns why these shares are impossible for a tunnel that encrypts, or None if they are
    possible."""
    if packets is not None and packets < samples and shares["openvpn"] < 0.5:
        return None  # a server that only handles logins has nothing to encrypt
    crypto = shares["crypto"]
    if crypto >= _MIN_SHARE_OF_ALL_SAMPLES or crypto > _MIN_SHARE_OF_TUNNEL_CODE * (
        crypto + shares["openvpn"]
    ):
        return None
    return (
        f"only {round(crypto * samples):,} of {samples:,} samples are in crypto code that the lab "
        "recognises, which is too few for a tunnel that encrypts; if its crypto library is linked "
        "in, use a build that keeps its symbols"
    )
