"""Generates throwaway secret keys. They exist only in memory and on the supervisors' tmpfs."""

import base64
import secrets
import textwrap
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa, x25519

from lab.programs.certificates import Authority
from scenarios.scenario import ROLES, Role

_PEM = serialization.Encoding.PEM


def self_signed(name: str, with_rsa: bool = False) -> tuple[bytes, bytes]:
    """Returns a certificate and its key, valid from 1970 to 2200 as a board may have no clock."""
    key = (
        rsa.generate_private_key(65537, 2048)
        if with_rsa
        else ec.generate_private_key(ec.SECP256R1())
    )
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(2200, 1, 1, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return certificate.public_bytes(_PEM), key.private_bytes(_PEM, *plain)


def for_tunnel(keying: str) -> dict[Role, dict[str, bytes]]:
    """Returns each end's key files, by the OpenVPN directive that names each file.

    `keying` is "static" for one shared secret, or "tls" for certificates.
    """
    if keying == "static":
        rows = textwrap.wrap(secrets.token_hex(256), 32)
        begin, end = (f"-----{edge} OpenVPN Static key V1-----" for edge in ("BEGIN", "END"))
        return {role: {"secret": "\n".join([begin, *rows, end, ""]).encode()} for role in ROLES}
    authority = Authority("p256")
    return {role: authority.files_for(f"ovpnlab-{role}", role) for role in ROLES}


def for_wireguard() -> tuple[str, str]:
    """Returns a new public key and its private key, in base64 as `wg` writes them."""
    key = x25519.X25519PrivateKey.generate()
    public, private = key.public_key().public_bytes_raw(), key.private_bytes_raw()
    return base64.b64encode(public).decode(), base64.b64encode(private).decode()


def for_ssh() -> tuple[str, bytes]:
    """Returns a new Ed25519 public key in base64, and the contents of its private key file."""
    key = ed25519.Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    plain = serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    return public.decode().split()[1], key.private_bytes(_PEM, *plain)
