"""Provides a throwaway certificate authority for the ends of one tunnel."""

from datetime import UTC, datetime
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from scenarios.scenario import Certificate, Role

_PEM = serialization.Encoding.PEM
_AUTHORITY = "ovpnlab-ca"

_Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


@cache
def _key(kind: Certificate, _owner: str) -> _Key:
    """Returns a private key, which is generated once for each kind and owner.

    An RSA key can take seconds to generate, so all nodes of a role share one. Nothing that a server
    does depends on whether its clients' keys differ.
    """
    if kind == "p256":
        return ec.generate_private_key(ec.SECP256R1())
    if kind == "ed25519":
        return ed25519.Ed25519PrivateKey.generate()
    return rsa.generate_private_key(65537, int(kind.removeprefix("rsa")))


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


class Authority:
    def __init__(self, kind: Certificate) -> None:
        self._kind = kind
        self.certificate = self._sign(_AUTHORITY, _AUTHORITY)

    def _sign(self, name: str, owner: str) -> bytes:
        """Returns a certificate valid from 1970 to 2200, since a board may have no clock."""
        public = _key(self._kind, owner).public_key()
        return (
            x509.CertificateBuilder(
                _name(_AUTHORITY), _name(name), public, x509.random_serial_number()
            )
            .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
            .not_valid_after(datetime(2200, 1, 1, tzinfo=UTC))
            .add_extension(x509.BasicConstraints(owner == _AUTHORITY, None), critical=True)
            .sign(
                _key(self._kind, _AUTHORITY), None if self._kind == "ed25519" else hashes.SHA256()
            )
            .public_bytes(_PEM)
        )

    def files_for(self, name: str, role: Role) -> dict[str, bytes]:
        """Returns a peer's certificate, key and CA file, by the OpenVPN directive for each."""
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        key = _key(self._kind, role).private_bytes(_PEM, *plain)
        return {"cert": self._sign(name, role), "key": key, "ca": self.certificate}
