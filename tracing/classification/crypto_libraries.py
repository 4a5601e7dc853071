"""Lists the crypto libraries that the lab recognises in a stack, with one row for each.

To add a library, add a row to LIBRARIES. The rules in rules.py, the search for the library that a
process has loaded, and `--symbols download` all derive from these rows.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class CryptoLibrary:
    """Each field but `name` is a regular expression that must match a whole file or function name.

    Leave out the fields that a library does not need. Function names count in any file, because a
    library may be linked into the program. List the inner routines as well as the public ones: a
    function that ends in a tail call leaves no frame on the stack. Where two fields match the same
    function, the earlier field wins.
    """

    name: str
    # These shared libraries hold only TLS code, so every call into them is control-channel work.
    tls_files: str = ""
    # These functions do TLS, certificates and key exchange. They count as `control-channel`.
    tls: str = ""
    # These four fields name the functions that belong to one part of crypto (see CRYPTO_PARTS).
    encrypt: str = ""
    decrypt: str = ""
    hmac: str = ""
    setup: str = ""
    # These names are too general to trust in any file, so they count only in a crypto library's.
    hmac_inside_library: str = ""
    setup_inside_library: str = ""
    # These functions both encrypt and decrypt. The OpenVPN function that calls them tells which.
    # A block cipher's own routines belong here, because GCM and CTR encrypt blocks to decrypt.
    encrypt_or_decrypt: str = ""
    # These functions count as crypto, and a function that they call may still tell which part.
    other_crypto: str = ""
    # A function that matches this, and none of the fields above, counts as `control-channel`.
    other_tls: str = ""
    # These shared libraries hold the ciphers. A call into them that matches no field is crypto.
    # A result records the first of them that the process has mapped as its crypto library.
    crypto_files: str = ""


# wolfSSL offers these parts of OpenSSL's API too, with the prefix `wolfSSL_`.
_OPENSSL_TLS_API = r"(SSL|BIO|ERR|X509|PEM|ASN1|BN|EC|EVP_PKEY)_.*"
_OPENSSL_DIGEST_API = r"EVP_(MAC_|MD_|Digest).*|HMAC(?!-DRBG).*|(SHA\d+|MD5)_.*|CRYPTO_memcmp"
_OPENSSL_SETUP_API = r"EVP_(Cipher|Encrypt|Decrypt)Init.*|EVP_(CIPHER|RAND)_.*|RAND_.*"

_WOLFSSL_MODE = r"wc_(Aes(Gcm|Cbc|Cfb\d?|Ofb)|Des3?_Cbc|CamelliaCbc|ChaCha20Poly1305_)"
_GO_PACKAGE = r"(vendor/)?(golang\.org/x/)?crypto/"

LIBRARIES = (
    CryptoLibrary(
        "OpenSSL",
        tls_files=r"libssl\b.*",
        tls=_OPENSSL_TLS_API,
        encrypt=r"EVP_Encrypt(Update|Final.*)",
        decrypt=r"EVP_Decrypt(Update|Final.*)",
        hmac=_OPENSSL_DIGEST_API
        + r"|evp_(mac|md)_.*|hmac_(init|update|final)|(sha\d+|md5)_block_.*",
        setup=_OPENSSL_SETUP_API + r"|OSSL_PARAM_.*|evp_(cipher_init|rand)_.*|evp_do_ciph_.*params",
        # These two match both real symbols and the names that naming/crypto_routines.py infers.
        hmac_inside_library=r"(?i:_*(ossl_)?"
        r"(evp_(mac|md)_|hmac_|digest |sha-?\d|keccak|blake2|sm3|ripemd|md[45]).*)",
        setup_inside_library=r"evp_(cipher_init|rand)_.*"
        r"|.*[ _]((en|de)crypt_init|[ed]init|[gs]et_ctx_params)",
        other_crypto=r"EVP_Cipher.*|ossl_(gcm|cipher|aes)_.*|CRYPTO_(gcm|cbc|cfb|ofb)128_.*"
        r"|_?(aesni|vpaes|aes_v8)_.*|(?i:chacha20|poly1305)_.*",
        crypto_files=r"libcrypto\b.*|(legacy|fips)\.so",
    ),
    # From mbed TLS 3 on, OpenVPN may call the PSA functions.
    CryptoLibrary(
        "mbed TLS",
        tls_files=r"lib(mbedtls|mbedx509)\b.*",
        tls=r"mbedtls_(ssl|x509|pk|pem|asn1|mpi|rsa|dhm|ecp|ecdh|ecdsa)_.*",
        hmac=r"mbedtls_(internal_)?(md[245]?|sha\d+|ripemd160)_.*|mbedtls_ct_memcmp"
        r"|psa_(mac|hash)_.*",
        setup=r"mbedtls_(cipher_(set_iv|reset)|(ctr|hmac)_drbg_.*)"
        r"|psa_(generate_random|(aead|cipher)_(set_.*|\w+_setup|abort))",
        encrypt_or_decrypt=r"mbedtls_(internal_)?(cipher|gcm|aes(ni|ce)?|chacha(20|poly)|poly1305"
        r"|des3?|blowfish|camellia|aria)_.*|psa_(aead|cipher)_.*",
        crypto_files=r"lib(mbedcrypto|tfpsacrypto)\b.*",
    ),
    # wolfSSL has TLS and the ciphers in one file, so only the functions' names tell them apart.
    CryptoLibrary(
        "wolfSSL",
        tls=rf"wolfSSL_({_OPENSSL_TLS_API})|wc_(ecc_|curve\d|ed\d|Rsa|Dh|\w+ErrorNode).*",
        encrypt=_WOLFSSL_MODE + "Encrypt.*",
        decrypt=_WOLFSSL_MODE + "Decrypt.*",
        hmac=rf"wolfSSL_({_OPENSSL_DIGEST_API})"
        r"|(wc_|_?Transform_)(Init)?(Hmac|Hash|Sha|Md[245]|RipeMd|Blake2).*",
        setup=rf"wolfSSL_({_OPENSSL_SETUP_API})|wc_RNG_.*",
        encrypt_or_decrypt=r"wolfSSL_EVP_Cipher.*|wc_(Aes|Des|Camellia|Cha[Cc]ha|Poly1305).*"
        r"|GHASH.*",
        other_crypto=r"wolfSSL_EVP_.*",
        other_tls=r"wolfSSL_.*",
        crypto_files=r"libwolfssl\b.*",
    ),
    # wireguard-go uses Go's packages. They are always linked in, so they have no file.
    CryptoLibrary(
        "Go",
        encrypt=_GO_PACKAGE + r".*\.Seal",
        decrypt=_GO_PACKAGE + r".*\.Open",
        other_crypto=_GO_PACKAGE + ".*",
    ),
)


def in_any_library(field: Callable[[CryptoLibrary], str]) -> str:
    """Returns one regular expression that matches what this field matches in any row."""
    matches_nothing = "(?!)"
    return "|".join(filter(None, map(field, LIBRARIES))) or matches_nothing
