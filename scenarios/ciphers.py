"""Works out a cipher's properties from its name."""

NONE = "NONE"
# DCO on Linux supports these ciphers.
OFFLOADED = ("AES-128-GCM", "AES-192-GCM", "AES-256-GCM", "CHACHA20-POLY1305")

_SMALL_BLOCKS = ("BF-", "CAST5-", "DES", "RC2-", "IDEA-")


def is_aead(cipher: str) -> bool:
    return cipher.endswith(("-GCM", "-POLY1305"))


def works_with_static_key(cipher: str) -> bool:
    return cipher == NONE or "-CBC" in cipher


def has_small_blocks(cipher: str) -> bool:
    """Returns whether the cipher has 64-bit blocks, which the Sweet32 attack can break."""
    return cipher.startswith(_SMALL_BLOCKS)


def needs_legacy_provider(cipher: str) -> bool:
    """Returns whether OpenSSL 3 offers the cipher only through its legacy provider."""
    return cipher.startswith(("SEED-", *_SMALL_BLOCKS)) and not cipher.startswith("DES-EDE")


def default_auth(cipher: str) -> str | None:
    """Returns the default HMAC digest for the cipher, or None if it is an AEAD cipher."""
    if is_aead(cipher):
        return None
    return "none" if cipher == NONE else "SHA256"
