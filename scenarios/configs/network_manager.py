"""Turns a NetworkManager keyfile into directives, as NetworkManager's OpenVPN plug-in does."""

import ipaddress
import re
from collections.abc import Iterator
from pathlib import Path

from scenarios.configs.lines import Directive, directive_of

# A text that matches this is a keyfile for OpenVPN.
SIGN = re.compile(r"(?im)^[ \t]*service-type[ \t]*=.*openvpn")

# These keys have another name as OpenVPN directives.
_RENAMED = {
    "crl-verify-dir": "crl-verify",
    "crl-verify-file": "crl-verify",
    "fragment-size": "fragment",
    "local-ip": "ifconfig",
    "remote-ip": "ifconfig",
    "ta": "tls-auth",
    "ta-dir": "key-direction",
    "static-key-direction": "key-direction",
    "tls-remote": "verify-x509-name",
    "tunnel-mtu": "tun-mtu",
}
_SWITCHES = ("float", "ncp-disable", "push-peer-info", "remote-random")
_ONLY_WITH_TLS = ("ca", "cert", "key")
# These keys are not copied as they are. Either a function below translates them, or they never
# reach OpenVPN.
_HANDLED = re.compile(
    r"allow-compression|comp-lzo|compress|connection-type|dev|mssfix|port|proto-tcp|proxy-\w+"
    r"|remote|reneg-seconds|static-key|tap-dev|tls-version-min-or-highest"
    r"|.*-flags|cert-pass|http-proxy-\w+|password|persistent|service-type|timeout|user-?name"
)
_COMPRESS = {"lzo": "compress lzo", "lz4": "compress lz4", "lz4-v2": "compress lz4-v2"}
# The value `no` gives no directive at all, because old front ends wrote it to mean that.
_COMP_LZO = {"yes": "compress lzo", "no-by-default": "comp-lzo no", "adaptive": "comp-lzo adaptive"}

_Keys = dict[str, tuple[int, str]]
# Each item is a key of the keyfile, and the directive that it causes.
_KeysWithDirectives = Iterator[tuple[str, str]]


def _vpn_section(lines: list[str]) -> _Keys:
    """Returns the line number and the value of each key in the [vpn] section."""
    keys, section = _Keys(), ""
    for line, text in enumerate(map(str.strip, lines), 1):
        key, _, value = map(str.strip, text.partition("="))
        if text.startswith("["):
            section = text.lower()
        elif section == "[vpn]" and value and not key.startswith("#"):
            keys[key.lower()] = line, value.replace(r"\s", " ").lower()
    return keys


def _is_ipv6(text: str) -> bool:
    try:
        return bool(ipaddress.IPv6Address(text.removeprefix("[").removesuffix("]")))
    except ValueError:
        return False


def _remotes(values: dict[str, str]) -> _KeysWithDirectives:
    """Yields the directives for the remotes and the proxy. A remote is host[:port[:proto]]."""
    default = "tcp" if values.get("proto-tcp") == "yes" else "udp"
    for item in values.get("remote", "").replace(",", " ").split():
        host, rest = item, list[str]()
        while len(rest) < 2 and ":" in host and not _is_ipv6(host):
            host, _, last = host.rpartition(":")
            rest.insert(0, last)
        port, proto = (*rest, "", "")[:2]
        proto = re.sub(r"^tcp[46]?$", r"\g<0>-client", proto or default)
        yield "remote", f"remote {host or '-'} {port or values.get('port', '1194')} {proto}"
    if "remote" not in values and "proto-tcp" in values and default == "tcp":
        yield "proto-tcp", "proto tcp-client"
    if values.get("proxy-type") in ("http", "socks") and "proxy-server" in values:
        yield "proxy-type", f"{values['proxy-type']}-proxy"


def _compression(values: dict[str, str]) -> _KeysWithDirectives:
    """Yields the compression directives. The key `compress` wins over `comp-lzo`, and
    `allow-compression=no` drops both."""
    if allowed := values.get("allow-compression"):
        yield "allow-compression", f"allow-compression {allowed}"
    if allowed == "no":
        return
    if line := {**_COMPRESS, "yes": "compress"}.get(values.get("compress", "")):
        yield "compress", line
    elif line := _COMP_LZO.get(values.get("comp-lzo", "")):
        yield "comp-lzo", line


def _directives(values: dict[str, str]) -> _KeysWithDirectives:
    """Yields each directive that the plug-in passes to OpenVPN, with the key that causes it."""
    is_static = values.get("connection-type") == "static-key"
    if "connection-type" in values:
        yield "connection-type", "secret" if is_static else "client"
    if "connection-type" in values and not is_static:
        key = "reneg-seconds" if "reneg-seconds" in values else "connection-type"
        yield key, f"reneg-sec {values.get('reneg-seconds', 0)}"
    yield from _remotes(values)
    yield from _compression(values)
    if "dev" in values:
        yield "dev", f"dev {values['dev']}"
    elif values.get("tap-dev") == "yes":
        yield "tap-dev", "dev tap"
    if re.fullmatch(r"yes|[0-9]+", mssfix := values.get("mssfix", "")):
        yield "mssfix", f"mssfix {mssfix.removeprefix('yes')}"
    # Sorting puts data-ciphers-fallback after cipher, as on the plug-in's command line.
    for key, value in sorted(values.items()):
        if key in _SWITCHES:
            if value == "yes":
                yield key, key
        elif not _HANDLED.fullmatch(key) and not (is_static and key in _ONLY_WITH_TLS):
            yield key, f"{_RENAMED.get(key, key) or '-'} {value}"


def read(lines: list[str], path: Path) -> tuple[list[Directive], list[str]]:
    """Returns the keyfile's directives, and notes on what was assumed about the plug-in."""
    keys = _vpn_section(lines)
    values = {key: value for key, (_, value) in keys.items()}
    found = [
        directive_of(text.split()[:16], path, keys[key][0]) for key, text in _directives(values)
    ]
    # A keyfile with data-ciphers-fallback comes from a plug-in that is newer than 1.10.2.
    has_only_cipher = (
        "cipher" in values and not {"data-ciphers", "data-ciphers-fallback"} & values.keys()
    )
    if not has_only_cipher or values.get("connection-type") == "static-key":
        return found, []
    line = keys["cipher"][0]
    # The plug-in passes data-ciphers only to an OpenVPN that knows it, hence `setenv opt`.
    listing = directive_of(["setenv", "opt", "data-ciphers", values["cipher"]], path, line)
    note = (
        f"{path}:{line}: version 1.10.2 of NetworkManager's OpenVPN plug-in is assumed, as in "
        "Debian 12. It also passes a lone `cipher` as `data-ciphers`, so the client offers that "
        "cipher alone. 1.12 does not; for that, give --cipher AES-256-GCM."
    )
    return [*found, listing], [note]
