"""Finds directives that OpenVPN knows, but refuses in this role or beside another directive.

A missing directive is never an error here, because people remove keys and addresses before they
share a config, and a file included with `config` may supply the rest.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself and does not push, and `last` finds the last of them with one of the given
names. A directive is `optional` if an OpenVPN that does not know it skips it, as after
`setenv opt`. A directive's `connection` is the number of its <connection> block, or 0 outside any.
"""

from collections.abc import Iterator

from scenarios.configs import openvpn3
from scenarios.configs.lines import Directive
from scenarios.configs.names import arguments_may_be_redacted
from scenarios.configs.platforms import platform_evidence, required_platform
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.transport import ConnectionProfile
from scenarios.released_directives import ARGUMENT_COUNTS

_ONLY_IN_CLIENT_CONFIG_DIR = (
    *("disable", "ifconfig-ipv6-push", "ifconfig-push", "iroute", "iroute-ipv6", "push-remove"),
    "push-reset",
)
_ONLY_IN_A_SERVER = (
    *("auth-gen-token", "auth-user-pass-optional", "auth-user-pass-verify", "ccd-exclusive"),
    *("client-cert-not-required", "client-config-dir", "client-connect", "client-crresponse"),
    *("client-disconnect", "client-to-client", "connect-freq", "duplicate-cn", "ifconfig-pool"),
    *("ifconfig-ipv6-pool", "ifconfig-pool-persist", "learn-address", "port-share"),
    *("stale-routes-check", "username-as-common-name", "vlan-tagging"),
)
_NEVER_IN_A_SERVER = (
    *("allow-recursive-routing", "auth-user-pass", "client", "http-proxy", "ipchange", "nobind"),
    *("pull", "redirect-gateway", "remote", "route-delay", "socks-proxy", "tls-client"),
    "up-delay",
)
_TIED_TO_A_ROLE = {*_ONLY_IN_CLIENT_CONFIG_DIR, *_ONLY_IN_A_SERVER, *_NEVER_IN_A_SERVER}
_EXCLUSIVE = (
    *(("bind", "nobind"), ("local", "nobind"), ("lport", "nobind")),
    *(("pkcs12", "cert"), ("pkcs12", "key"), ("http-proxy", "socks-proxy")),
    *(("server", "server-bridge"), ("tls-auth", "tls-crypt")),
    *(("tls-server", "client"), ("tls-server", "tls-client")),
)
_CHECK_PASSWORDS = ("auth-user-pass-verify", "management-client-auth", "plugin")
# Each of these directives needs at least one of the directives listed for it.
_NEEDS = {
    "ccd-exclusive": ("client-config-dir",),
    **dict.fromkeys(
        ("auth-user-pass-optional", "client-cert-not-required", "username-as-common-name"),
        _CHECK_PASSWORDS,
    ),
}


def _argument_count_errors(side: Side) -> Iterator[WouldNotStart]:
    """Yields an error for each directive with too many or too few arguments.

    Directives of the data path, which affect how data packets are handled, are skipped: their
    arguments were checked when the file was read.
    """
    for found in side.own:
        if found.optional or found.is_of_data_path or found.name not in ARGUMENT_COUNTS:
            continue
        fewest, most = ARGUMENT_COUNTS[found.name]
        if len(found.arguments) > most and side.version >= (2, 4):
            yield WouldNotStart(found, f"{found.name} has too many arguments")
        if len(found.arguments) < fewest and not arguments_may_be_redacted(found.name):
            yield WouldNotStart(found, f"{found.name} lacks an argument")


def _sets_nothing(found: Directive) -> bool:
    """Returns whether OpenVPN skips the directive, or its arguments leave the option unset."""
    fewest, most = ARGUMENT_COUNTS.get(found.name, (0, 0))
    if found.optional and not fewest <= len(found.arguments) <= most:
        return True
    if found.name == "connect-freq":
        return found.arguments == ("0", "0")
    return found.name == "redirect-gateway" and "!ipv4" in found.arguments


def _role_conflicts(side: Side) -> Iterator[WouldNotStart]:
    """Yields an error for each directive that does not suit the end's role or lacks a companion."""
    if ineffective := [x for x in side.own if x.name in _TIED_TO_A_ROLE and _sets_nothing(x)]:
        side = side.edited(remove=ineffective)
    if found := side.last(*_ONLY_IN_CLIENT_CONFIG_DIR):
        yield WouldNotStart(found, f"{found.name} belongs in a client's file of client-config-dir")
    if side.in_server_mode:
        if found := side.last(*_NEVER_IN_A_SERVER):
            yield WouldNotStart(found, f"a server cannot use {found.name}")
        if found := side.last("shaper"):
            yield WouldNotStart(found, "a server cannot use shaper, though it can push it")
        if (found := side.last("explicit-exit-notify")) and side.version < (2, 4):
            yield WouldNotStart(found, "a server cannot use explicit-exit-notify before 2.4")
    # The included file is never read, and may supply the role or the companion.
    if side.last("config"):
        return
    if side.is_openvpn3:
        side = side.edited(remove=openvpn3.OWN)
    if not side.in_server_mode and (found := side.last(*_ONLY_IN_A_SERVER)):
        yield WouldNotStart(found, f"only a server of many clients can use {found.name}")
    for name, needed in _NEEDS.items():
        if (found := side.last(name)) and not side.last(*needed):
            yield WouldNotStart(found, f"{name} needs {' or '.join(needed)}")


def _pair_conflicts(side: Side) -> Iterator[WouldNotStart]:
    """Yields an error for directives that exclude each other or need different systems."""
    shared = {found.name: found for found in side.own if not found.connection}
    if side.version >= (2, 7) and side.value("lport") == "0":
        shared.pop("lport", None)  # `lport 0` asks for no particular port.
    for first, second in _EXCLUSIVE:
        if first in shared and second in shared:
            yield WouldNotStart(shared[first], f"{first} and {second} cannot both be given")
    # A device name or a path only hints at an operating system, so neither causes an error.
    if (sign := platform_evidence(side)) and required_platform(sign[1]):
        for found in side.own:
            if (needed := required_platform(found)) not in (None, sign[0]):
                why = f"{found.name} works only on {needed}, and {sign[1].place} is for {sign[0]}"
                yield WouldNotStart(found, why)


def _protocol_conflicts(side: Side, entries: list[ConnectionProfile]) -> Iterator[WouldNotStart]:
    """Yields an error for a directive that needs UDP or TCP, if the end never uses that."""
    protocols = {entry.proto for entry in entries}
    only_udp = ["connect-freq", "mtu-test"] + ["explicit-exit-notify"] * (side.version < (2, 6))
    found = side.last(*only_udp)
    last_block = max((each.line for each in side.own if each.connection), default=None)
    if found and found.name == "explicit-exit-notify" and found.line > (last_block or found.line):
        found = None  # It comes after all <connection> blocks, so none inherits it.
    if found and protocols == {"tcp"} and not found.connection and found.first != "0":
        yield WouldNotStart(found, f"{found.name} works only over UDP")
    if (found := side.last("port-share")) and "tcp" not in protocols:
        yield WouldNotStart(found, "port-share works only over TCP")


def conflicts(side: Side, entries: list[ConnectionProfile]) -> Iterator[WouldNotStart]:
    """Yields an error for each conflict that keeps OpenVPN from starting with this config.

    `entries` are all of the end's remotes or listening sockets.
    """
    yield from _role_conflicts(side)
    if side.is_openvpn3:
        return  # OpenVPN 3 does not make the other checks.
    # OpenWrt's and NetworkManager's files do not hold the arguments as OpenVPN gets them.
    if side.form == "openvpn":
        yield from _argument_count_errors(side)
    yield from _pair_conflicts(side)
    yield from _protocol_conflicts(side, entries)
