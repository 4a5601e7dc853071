"""An invariant: a tunnel that encrypts its packets has samples in its cipher.

If it has next to none, the rules did not recognise the cipher's code and counted it as the tunnel's
own. Then no share by category is right.
"""

from collections.abc import Mapping

# The crypto share must be below both: a firewall alone can take it below the first, and
# compression below the second.
_LEAST_OF_ALL = 0.02
_LEAST_OF_OWN_CODE = 0.05

# The fields of a profile that rest on telling crypto from the rest.
WITHHELD = (
    *("shares", "share_error", "crypto_share", "crypto_parts", "implementation"),
    *("per_packet", "per_packet_error", "crypto_per_packet"),
)


def why_unknown(shares: Mapping[str, float], samples: int, packets: int | None) -> str | None:
    """Returns None if these shares are possible for a tunnel that encrypts."""
    if packets is not None and packets < samples and shares["openvpn"] < 0.5:
        return None  # a server that only handles logins has nothing to encrypt
    crypto = shares["crypto"]
    if crypto >= _LEAST_OF_ALL or crypto > _LEAST_OF_OWN_CODE * (crypto + shares["openvpn"]):
        return None
    return (
        f"only {round(crypto * samples):,} of {samples:,} samples are in crypto code that the lab "
        "recognises, which is too few for a tunnel that encrypts; if its crypto library is linked "
        "in, use a build that keeps its symbols"
    )
