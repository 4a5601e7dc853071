"""From a user's client or server config, or both, to the scenario of their data path."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scenarios import ciphers, directives
from scenarios.config_names import LEFT_OUT, SIGNS_OF_A_CONFIG
from scenarios.config_text import Directive, read_directives
from scenarios.errors import InvalidInput
from scenarios.parse import parse_value
from scenarios.scenario import ROLES, Role, peer_of

_DEFAULT_CIPHERS = ["AES-256-GCM", "AES-128-GCM", "CHACHA20-POLY1305"]
_OLD_NAMES = {"ncp-ciphers": "data-ciphers", "udp-mtu": "link-mtu"}
_READ = (
    *("auth", "cipher", "client", "compat-mode", "data-ciphers", "data-ciphers-fallback", "dev"),
    *("dev-type", "disable-dco", "mode", "ncp-disable", "proto", "pull", "server", "server-bridge"),
    *("tls-client", "tls-server", "tun-mtu"),
)
_PUSHABLE = ("sndbuf", "rcvbuf", "compress", "comp-lzo", "socket-flags", "reneg-sec")
_CIPHER = r"NONE|(AES|ARIA|BF|CAMELLIA|CAST5|CHACHA20|DESX?|IDEA|RC2|SEED|SM4)-[A-Z0-9-]{2,20}"
_DIGEST = r"NONE|(RSA-)?(SHA|MD[45]|RIPEMD|BLAKE2|SM3|WHIRLPOOL)[A-Z0-9/-]{0,12}"


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.all = read_directives(path)
        self.own: dict[str, Directive] = {}
        self.pushed: dict[str, Directive] = {}
        # A later line overrides an earlier one, and the first <connection> overrides the rest.
        for found in sorted((d for d in self.all if d.connection < 2), key=lambda d: d.connection):
            name, into = (
                _OLD_NAMES.get(found.name, found.name),
                self.pushed if found.pushed else self.own,
            )
            if name != "remote" or name not in into or found.connection > into[name].connection:
                into[name] = found
        strange = [d for d in self.all if not _is_known(d.name)]
        if not self.own.keys() & SIGNS_OF_A_CONFIG or 2 * len(strange) > len(self.all):
            where = f":{strange[0].line}" if strange else ""
            raise InvalidInput(
                f"{path}{where}: this is not an OpenVPN config, which has lines such as `dev tun` "
                "and `remote` or `server`. Give a client's .ovpn or a server's .conf."
            )

    def has(self, *names: str) -> bool:
        return any(name in self.own for name in names)

    def value(self, name: str) -> str | None:
        return self.own[name].arguments[0] if self.has(name) and self.own[name].arguments else None

    def wrong(self, found: Directive, expected: str) -> InvalidInput:
        return InvalidInput(f"{self.path}:{found.line}: {found.name} takes {expected}. Correct it.")

    def checked(self, name: str, pattern: str, expected: str) -> str | None:
        """In upper case. Only a value of the expected shape is ever repeated."""
        if self.has(name) and not re.fullmatch(pattern, (self.value(name) or "").upper(), re.ASCII):
            raise self.wrong(self.own[name], expected)
        return (self.value(name) or "").upper() or None

    @property
    def role(self) -> Role:
        if self.has("server", "server-bridge", "tls-server") or self.value("mode") == "server":
            return "server"
        return "client" if self.has("client", "tls-client", "remote") else "server"

    @property
    def cipher(self) -> str | None:
        return self.checked("cipher", _CIPHER, "a cipher's name, such as AES-256-GCM")

    @property
    def obeys_cipher(self) -> bool:
        """Under TLS it does so only when told to behave as OpenVPN 2.5 or older."""
        return self.has("ncp-disable") or (self.value("compat-mode") or "9") < "2.6"

    def cipher_list(self) -> list[str]:
        if self.has("ncp-disable"):
            return [self.cipher or "BF-CBC"]
        item = rf"\??(DEFAULT|{_CIPHER})"
        listed = self.checked(
            "data-ciphers", f"{item}(:{item})*:?", "cipher names, parted by colons"
        )
        names = (
            (listed or "DEFAULT").replace("?", "").replace("DEFAULT", ":".join(_DEFAULT_CIPHERS))
        )
        return [*filter(None, [*names.split(":"), self.cipher if self.obeys_cipher else None])]

    def transport(self) -> tuple[str, int]:
        found, remote = self.own.get("proto"), self.own.get("remote")
        if remote and remote.arguments[2:]:
            found = Directive(remote.line, "remote", remote.arguments[2:])
        text = "".join(found.arguments[:1]).lower() if found else "udp"
        if not (spelt := re.fullmatch(r"(udp|tcp)([46]?)(-client|-server)?", text)):
            assert found
            raise self.wrong(found, "udp or tcp as its protocol")
        return spelt[1], int(spelt[2] or 4)

    def tuning(self, found: dict[str, Directive]) -> dict[str, str]:
        lines = {}
        for name in (name for name in found if name in directives.TUNING):
            try:
                lines[name] = directives.clean(" ".join([name, *found[name].arguments]))
            except InvalidInput:
                raise self.wrong(found[name], directives.TUNING[name][1]) from None
        return lines


def _is_known(name: str) -> bool:
    return name in LEFT_OUT or name in _READ or name in directives.TUNING or name in _OLD_NAMES


@dataclass
class ConfigReading:
    """`values` are scenario keys. Nothing here holds a key, a password or an address."""

    values: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    offload_blockers: list[str] = field(default_factory=list)


Files = dict[Role, ConfigFile]


def _agreed(files: Files, what: str, values: list[Any]) -> Any:
    if len(set(values)) > 1:
        paths = " and ".join(str(file.path) for file in files.values())
        raise InvalidInput(f"{paths} differ in {what}, so they would not connect. Make them agree.")
    return values[0]


def _negotiated(files: Files, reading: ConfigReading) -> str:
    lists = {role: file.cipher_list() for role, file in files.items()}
    for role in (role for role in ROLES if role not in lists):
        own = lists[peer_of(role)]
        lists[role] = _DEFAULT_CIPHERS if set(own) & set(_DEFAULT_CIPHERS) else own
        reading.notes.append(f"The {role} is taken to offer {':'.join(lists[role])}.")
    if not (chosen := next((name for name in lists["server"] if name in lists["client"]), None)):
        raise InvalidInput(
            f"The server offers {':'.join(lists['server'])} and the client "
            f"{':'.join(lists['client'])}, so they would not connect. Correct data-ciphers."
        )
    for role, file in files.items():
        if file.cipher and not file.obeys_cipher:
            reading.notes.append(
                f"{file.path}:{file.own['cipher'].line}: `cipher {file.cipher}` has no effect "
                f"under TLS from OpenVPN 2.6 on. data-ciphers decides, and gives {chosen}."
            )
        if not all(map(ciphers.is_aead, lists[role])):
            reading.offload_blockers.append(f"the {role}'s list has a cipher that is not AEAD")
    return chosen


def _tuning(files: Files, reading: ConfigReading) -> None:
    lines = {role: files[role].tuning(files[role].own) if role in files else {} for role in ROLES}
    if server := files.get("server"):
        lines["client"] |= server.tuning({n: d for n, d in server.pushed.items() if n in _PUSHABLE})
    if lines["server"].pop("tcp-nodelay", None) or lines["client"].pop("tcp-nodelay", None):
        for own in lines.values():
            own["socket-flags"] = "socket-flags TCP_NODELAY"
    if lines["server"].get("compress") == "compress migrate":
        for own in lines.values():
            own.pop("compress", None)
            own.pop("comp-lzo", None)
    for role in ROLES:
        own, peer = lines[role], lines[peer_of(role)]
        for group in (("compress", "comp-lzo"), ("fragment",)):
            if own.keys() & group and not peer.keys() & group:
                peer |= {name: own[name] for name in group if name in own}
                reading.notes.append(f"{group[0]} changes the packet format, so both ends get it.")
    for role in ROLES:
        reading.values[f"{role}_openvpn_option"] = tuple(lines[role].values())


def _left_out(files: Files) -> dict[str, list[str]]:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for file in files.values():
        for found in file.all:
            if found.name in LEFT_OUT:
                groups[LEFT_OUT[found.name]].append(found.name)
            elif not _is_known(found.name):
                groups["not known to the lab"].append(f"{file.path.name}:{found.line}")
    return {why: list(dict.fromkeys(names))[:60] for why, names in groups.items()}


def read_configs(paths: Sequence[Path]) -> ConfigReading:
    given = [ConfigFile(path) for path in paths]
    files = {file.role: file for file in given}
    if len(given) == 2 and all(file.has("secret") for file in given) and len(files) == 1:
        files = dict(zip(ROLES, given, strict=True))  # with a static key, either may dial
    if len(files) != len(given):
        raise InvalidInput("Give one config, or one client's and one server's.")
    reading, both = ConfigReading(left_out=_left_out(files)), files.values()
    values = reading.values
    static = _agreed(files, "keying", [file.has("secret") for file in both])
    values["keying"] = "static" if static else "tls"
    served = any(
        f.has("client", "pull", "server", "server-bridge") or f.value("mode") == "server"
        for f in both
    )
    values["mode"] = "server" if served and not static else "p2p"
    values["proto"] = _agreed(files, "proto", [file.transport()[0] for file in both])
    values["ip"] = min(file.transport()[1] for file in both)
    if static:
        values["cipher"] = _agreed(files, "cipher", [file.cipher or "BF-CBC" for file in both])
    else:
        values["cipher"] = _negotiated(files, reading)
    if not ciphers.is_aead(values["cipher"]):
        digests = [
            file.checked("auth", _DIGEST, "a digest's name, such as SHA256") for file in both
        ]
        named = [
            (digest or "SHA1").removeprefix("RSA-").replace("SHA-", "SHA") for digest in digests
        ]
        values["auth"] = parse_value("auth", _agreed(files, "auth", named))
    if sizes := [
        int(n) for f in both if (n := f.checked("tun-mtu", r"[0-9]{3,5}", "a size in bytes"))
    ]:
        values["tun_mtu"] = parse_value("tun_mtu", min(sizes))
    _tuning(files, reading)
    for file in both:
        if (file.value("dev-type") or file.value("dev") or "").lower().startswith("tap"):
            reading.notes.append("The lab runs a tun device; a tap adds 14 bytes to each packet.")
            reading.offload_blockers.append("dev tap")
        reading.offload_blockers += [name for name in ("disable-dco",) if file.has(name)]
    return reading
