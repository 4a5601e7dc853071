"""The cipher and digest names that OpenVPN accepts, and the bytes that each adds to a packet."""

import re

from scenarios import ciphers

_MODES = "CBC|CFB|OFB"
_CIPHER = re.compile(
    rf"NONE|CHACHA20-POLY1305|(AES|ARIA)-(128|192|256)-GCM|DESX-CBC|RC2-(40|64)-CBC"
    rf"|((AES|ARIA|CAMELLIA)-(128|192|256)|DES|DES-EDE3)-({_MODES}|CFB1|CFB8)"
    rf"|(BF|CAST5|DES-EDE|IDEA|RC2|SEED|SM4)-({_MODES})"
)
# OpenSSL accepts these aliases. Each maps to the name that the lab uses.
_CIPHER_ALIASES = {
    "BLOWFISH": "BF-CBC",
    "CAST": "CAST5-CBC",
    "CAST-CBC": "CAST5-CBC",
    "DES3": "DES-EDE3-CBC",
    **{name: f"{name}-CBC" for name in ("BF", "DES", "DESX", "IDEA", "RC2", "SEED", "SM4")},
    **{f"ID-AES{bits}-GCM": f"AES-{bits}-GCM" for bits in (128, 192, 256)},
    **{
        f"{name}{bits}": f"{name}-{bits}-CBC"
        for name in ("AES", "ARIA", "CAMELLIA")
        for bits in (128, 192, 256)
    },
}
DIGEST_BYTES = {
    "none": 0,
    "MD4": 16,
    "MD5": 16,
    "SHA1": 20,
    "RIPEMD160": 20,
    "SM3": 32,
    "WHIRLPOOL": 64,
    "BLAKE2B512": 64,
    "BLAKE2S256": 32,
    "SHA512-224": 28,
    "SHA512-256": 32,
    **{f"{name}{bits}": bits // 8 for name in ("SHA", "SHA3-") for bits in (224, 256, 384, 512)},
}
_TAG_BYTES, _AEAD_IV_BYTES = 16, 12


def cipher_name(text: str) -> str | None:
    """Returns the cipher's name as the lab spells it, or None if OpenVPN has no such cipher."""
    name = _CIPHER_ALIASES.get(text.upper(), text.upper())
    return name if _CIPHER.fullmatch(name) else None


def digest_name(text: str) -> str | None:
    """Returns the digest's name as the lab spells it, or None if OpenVPN has no such digest."""
    # OpenSSL also accepts a signature algorithm, such as RSA-SHA256, as the name of its digest.
    name = re.sub(r"^(RSA-|DSA-|ECDSA-WITH-|SSL3-)|WITHRSA(ENCRYPTION)?$", "", text.upper())
    name = re.sub(r"^SHA2?-", "SHA", name).replace("/", "-")
    name = {"NONE": "none", "SHA1-2": "SHA1", "RMD160": "RIPEMD160"}.get(name, name)
    return name if name in DIGEST_BYTES else None


def is_cbc(cipher: str) -> bool:
    return cipher.endswith("-CBC")


def reserved_bytes(cipher: str, digest: str) -> int:
    """Returns the bytes that OpenVPN reserves for crypto when it computes an MTU.

    They cover the IV, the padding, and the tag or digest. That is more than an AEAD cipher really
    adds.
    """
    if cipher == ciphers.NONE:
        return DIGEST_BYTES[digest]
    block = 8 if ciphers.has_small_blocks(cipher) else 16
    if ciphers.is_aead(cipher):
        return _AEAD_IV_BYTES + _TAG_BYTES + (1 if cipher.startswith("CHACHA") else block)
    return 2 * block + DIGEST_BYTES[digest]
