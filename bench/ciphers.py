"""Every cipher and digest: are its stacks whole, its parts right, and its routines' names true?"""

import re
import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.figure import Figure
from bench.rig import ovpnlab
from lab.controller import local
from lab.setup import debian
from lab.setup.cache import cached
from lab.setup.platforms import PLATFORMS
from tracing import stacks
from tracing.machine_code.architecture import ARCHITECTURES
from tracing.machine_code.elf import Elf
from tracing.unwinding.binary import Binary

_SECONDS = 3
# OpenVPN lists these, but HMAC cannot be built on them.
_NO_HMAC = re.compile(r"SHAKE|KECCAK-KMAC|NULL")
_AEAD = re.compile(r".*-(GCM|POLY1305)")
_ON_OTHER_CPUS = (
    "--cipher AES-256-GCM",
    "--cipher CHACHA20-POLY1305",
    "--cipher AES-256-CBC --auth SHA1",
    "--cipher AES-256-CBC --auth SHA256",
    "--cipher AES-256-CBC --auth SHA512",
)
_OTHER_CPUS = (
    "--cpu noaes",
    "--cpu like-kvm64",
    "--runner qemu --arch x86_64",
    "--runner qemu --arch aarch64",
    "--runner qemu --arch aarch64 --cpu pi4",
    "--runner qemu --arch armv7",
)


def _listed(what: str) -> list[str]:
    text = local.require(f"list OpenVPN's {what}", ["openvpn", f"--show-{what}"], 30)
    return sorted(re.findall(r"(?m)^(\S+) +\(?\d+ bit", text))


def _cases() -> Iterator[str]:
    for cipher in _listed("ciphers"):
        yield f"--cipher {cipher}"
    for digest in _listed("digests"):
        if not _NO_HMAC.match(digest):
            yield f"--cipher AES-128-CBC --auth {digest}"
    yield from (f"{flags} {cpu}" for cpu in _OTHER_CPUS for flags in _ON_OTHER_CPUS)


def _mistakes(flags: str, profile: dict[str, Any]) -> Iterator[str]:
    cipher, parts, code = flags.split()[1], profile["crypto_parts"], profile["implementation"]
    if _AEAD.fullmatch(cipher) and parts["hmac"] > 0.01:
        yield "an HMAC under an AEAD cipher"
    # CFB1 and CFB8 encrypt a block for each bit or byte, so samples may miss all else.
    if not re.search(r"GCM|POLY1305|CFB\d", cipher) and not parts["hmac"]:
        yield "no HMAC"
    hidden = re.search(r"noaes|kvm64|pi4|armv7", flags)
    if code and code["aes_instructions"] != (cipher.startswith("AES") and not hidden):
        yield f"said to run as {code['summary']}"


def case_figures(flags: str) -> Iterator[Figure]:
    """Of the worse end. The host must have AES instructions."""
    name = re.sub(r"--(cipher|auth|cpu|arch|runner) ", "", flags)
    ends = ovpnlab(f"run --repeats 1 --duration {_SECONDS} {flags}")["ends"].values()
    profiles = [end["profile"] for end in ends]
    reasons = (end["profile"]["unknown"] if end["profile"] else end["no_profile"] for end in ends)
    if unknown := next(filter(None, reasons), None):
        yield Figure(f"{name}: {unknown}", 0, at_least=1)
        return
    whole = min(profile["whole_stack_share"] for profile in profiles)
    other = max(profile["crypto_parts"]["other"] for profile in profiles)
    mistakes = sorted({text for profile in profiles for text in _mistakes(flags, profile)})
    # At one end alone, a fast cipher beside a slow digest may get no sample.
    if not any(p["crypto_parts"][part] for p in profiles for part in ("encrypt", "decrypt")):
        mistakes.append("no time in the cipher")
    yield Figure(f"{name}: whole stacks", whole, at_least=0.98)
    yield Figure(f"{name}: crypto of no known part, % of all", 100 * other, at_most=3)
    yield Figure(f"{name}: mistakes {'; '.join(mistakes)}".rstrip(), len(mistakes), at_most=0)


def every_cipher() -> Iterator[Figure]:
    for flags in _cases():
        yield from case_figures(flags)


@dataclass(frozen=True)
class Routine:
    symbol: str
    source: str  # the object file's name, without its suffix
    inferred: str | None


# The address of an object file's code, if it has any, and the file's name.
_CODE_IN_A_MAP = r"(?m)^ *(\w+) +\w+ +[1-9a-f]\w* .*\((\S+)\.o\):\(\.text"
# What OpenSSL's symbols and file names say where a name says this.
_SPELLINGS = {
    "aes-gcm": "aes.*gcm|aes.*ghash",
    "ghash": "ghash|gcm",
    "chacha20": "chacha",
    "chacha20-poly1305": "chacha",
    "ripemd-160": "ripemd|rmd",
    "sha-3": "sha3|keccak",
    "camellia": "camellia|cmll",
    "encrypt_init": "einit|init",
    "decrypt_init": "dinit|init",
    "des": "des|fcrypt",
    "update": "update|wrap_cipher",
    "set_ctx_params": "set_(ctx_)?params",
    "newctx": "new",
    "freectx": "free",
    "dupctx": "dup",
}
# The instructions that the end of a symbol promises.
_VARIANTS = {
    r"_(avx512(vl)?|vpmadd52.*|16x|8xvl)$": "AVX-512|VAES|carry-less",
    r"_avx2$": "AVX2|VAES",
    r"_ssse3$|^_*vpaes|^_*bsaes": "SSSE3|SSE2|NEON",
    r"_neon$": "NEON",
    r"_shaext$|sha.*_armv8$": "SHA",
    r"_clmul$|^gcm.*_v8": "carry-less",
    r"^_*aesni_|^aes_v8": "AES|carry-less",
    r"(?<!hwsm3)_block_data_order$|_4bit$": "scalar",
}


def is_true(routine: Routine) -> bool:
    """Whether the symbol and its file bear the inferred name out."""
    name, symbol = routine.inferred or "", routine.symbol.partition(".")[0]
    known = f"{symbol} {routine.source}".lower()

    def said(word: str) -> bool:
        spelling = _SPELLINGS.get(word.lower(), word.lower().replace("-", "_?"))
        return bool(re.search(spelling, known))

    if name.startswith("code in "):
        return routine.source.endswith(name.removeprefix("code in ").removesuffix(".c"))
    subject, _, rest = name.partition(" ")
    if not rest:
        return name == symbol
    if rest.startswith("("):
        promised = (kind for end, kind in _VARIANTS.items() if re.search(end, symbol))
        return said(subject) and all(re.search(kind, rest) for kind in promised)
    if rest != "glue" and not said(rest.replace("cipher", "cipher|stream|oneshot")):
        return False
    parts = re.findall(r"[A-Za-z]{2,}", subject.removesuffix("MAC") or subject)
    return subject in ("cipher", "digest", "MAC", "random") or any(map(said, [subject, *parts]))


def linked_routines(libraries: Path, arch: str, wanted: str = ".*") -> Iterator[Routine]:
    """Links the static libcrypto in `libraries` as the shared one beside it is linked, with and
    without symbols. Gives the functions that are not exported and whose symbols match."""
    shared = Elf((libraries / "libcrypto.so.3").read_bytes())
    exports = "".join(f"{each.name};" for each in shared.functions(".dynsym", ".dynstr"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "exports").write_text(f"{{ global: {exports} local: *; }};")
        link = ["ld.lld", "-shared", "-Bsymbolic", "--eh-frame-hdr", "-znotext", "--Map=map"]
        link += ["--version-script=exports", "--whole-archive", str(libraries / "libcrypto.a")]
        local.require("link libcrypto", [*link, "-o", "whole"], 120, cwd=folder)
        local.require("link libcrypto", [*link, "-s", "-o", "stripped"], 120, cwd=folder)
        whole, stripped = (Elf((folder / file).read_bytes()) for file in ("whole", "stripped"))
        found = re.findall(_CODE_IN_A_MAP, (folder / "map").read_text())
    sources = sorted((int(address, 16), source) for address, source in found)
    binary = Binary("libcrypto", stripped, ARCHITECTURES[arch], lambda _: None)
    for symbol in {each.start: each for each in whole.functions(".symtab", ".strtab")}.values():
        middle = symbol.start + (symbol.size // 2 & ~3)
        if re.fullmatch(wanted, symbol.name) and not binary.names.at(middle):
            name, _ = stacks.split_frame(binary.frame_and_rule(middle)[0])
            source = sources[bisect_right(sources, middle, key=lambda row: row[0]) - 1][1]
            inferred = name[1:] if name.startswith(stacks.INFERRED) else None
            yield Routine(symbol.name, source, inferred)


def debian_libraries(suite: str, arch: str) -> Path:
    def make(folder: Path) -> None:
        debian.unpack(folder / "root", arch, ["libssl-dev"], suite=suite)

    root = cached("sysroots", f"{suite}-{arch}-libssl-dev", make) / "root"
    return root / "usr" / "lib" / PLATFORMS[arch].triplet


def routine_names() -> Iterator[Figure]:
    for suite in ("bookworm", "trixie"):
        for arch in ARCHITECTURES:
            routines = linked_routines(debian_libraries(suite, arch), arch)
            named = [routine for routine in routines if routine.inferred]
            glue = [routine for routine in named if (routine.inferred or "").endswith(" glue")]
            case = f"{suite}'s libcrypto, {arch}"
            doubted = [routine for routine in named if not is_true(routine)]
            wrong = [routine for routine in doubted if routine not in glue]
            yield Figure(f"{case}: functions named", len(named), at_least=1000)
            yield Figure(f"{case}: names that the symbols contradict", len(wrong), at_most=0)
            # A general function that only one algorithm happens to call is that algorithm's glue.
            share = 100 * (len(doubted) - len(wrong)) / len(glue)
            yield Figure(f"{case}: glue whose symbol does not name it, %", share, at_most=5)
