"""Models cipher negotiation. Each end picks its cipher by itself, so the two may disagree.

A side is one end's config, with the OpenVPN version that reads it. It `pulls` if it has `client` or
`pull`, and so accepts pushes. `side.last` finds the last directive that it obeys with one of the
given names.
"""

from dataclasses import dataclass

from scenarios import ciphers
from scenarios.configs import openvpn3
from scenarios.configs.shapes import UNKNOWN_CIPHER
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.versions import Version

OLD_DEFAULT = "BF-CBC"
_BOTH_GCM = ("AES-256-GCM", "AES-128-GCM")
_LONGEST_LIST_CHARACTERS = 124


@dataclass(frozen=True)
class CipherOptions:
    """Holds the settings of one end that decide which cipher it uses."""

    version: Version
    in_server_mode: bool
    pulls: bool
    negotiates: bool
    own: str  # `cipher` and `data-ciphers-fallback` both set this one option.
    may_fall_back: bool  # The end may use `own` if negotiation gives no cipher.
    # These are the ciphers of `data-ciphers` or `ncp-ciphers`, or the default ones.
    listed: tuple[str, ...]

    @property
    def is_peer(self) -> bool:
        """Returns whether the end is point to point: neither a server nor a client that pulls."""
        return not self.in_server_mode and not self.pulls

    @property
    def announced_cipher(self) -> str | None:
        """Returns the cipher that this end announces in its options string, if any."""
        always = self.version < (2, 5) or self.is_peer or not self.negotiates
        return self.own if always or self.own in self.listed else None

    @property
    def announced_list(self) -> tuple[str, ...]:
        """Returns the ciphers that this end announces in IV_CIPHERS."""
        if not self.negotiates or self.in_server_mode or self.version < (2, 4, 10):
            return ()
        return (*self.listed, self.own) if self.version < (2, 5) else self.listed

    @property
    def announces_gcm(self) -> bool:
        """Returns whether this end sends IV_NCP=2, which stands for AES-256-GCM and AES-128-GCM."""
        has_both = self.version < (2, 5) or set(_BOTH_GCM) <= set(self.listed)
        return self.negotiates and self.pulls and has_both

    @property
    def offer(self) -> str:
        """Returns the ciphers that this end accepts, separated by colons."""
        return ":".join(self.listed) if self.negotiates else self.own


def default_list(version: Version) -> tuple[str, ...]:
    return (*_BOTH_GCM, "CHACHA20-POLY1305") if version >= (2, 6) else _BOTH_GCM


def _listed(side: Side) -> list[str]:
    """Returns the end's cipher list, with `DEFAULT` expanded.

    A `?` marks a cipher as optional, and one of those that OpenVPN lacks is dropped.
    """
    found = side.last("data-ciphers", "ncp-ciphers")
    text = (found.first if found else "DEFAULT").upper()
    items = text.replace("DEFAULT", ":".join(default_list(side.version))).split(":")
    return [item.removeprefix("?") for item in items if item != UNKNOWN_CIPHER]


def cipher_options(side: Side) -> CipherOptions:
    """Returns the end's cipher settings. Raises WouldNotStart if OpenVPN would refuse them.

    The versions differ in what `cipher` does. In 2.5 it is added to the list and serves as the
    fallback. From 2.6 on it joins the list only under `compat-mode`, and is the fallback only for a
    point-to-point end or under `compat-mode`. Before 2.6, a point-to-point end does not negotiate.
    """
    version, found = side.version, side.last("cipher", "data-ciphers-fallback")
    own, listed = found.first.upper() if found else OLD_DEFAULT, _listed(side)
    if side.is_openvpn3:
        # OpenVPN 3's own settings decide whether it accepts a CBC cipher. The model assumes that it
        # accepts an AES cipher that its profile names.
        named = (own,) if own.startswith("AES-") and own not in openvpn3.CIPHERS else ()
        return CipherOptions(version, False, True, True, own, bool(named), openvpn3.CIPHERS + named)
    is_peer = not side.in_server_mode and not side.pulls
    may_fall_back = bool(side.last("data-ciphers-fallback"))
    negotiates = side.keying == "tls" and version >= (2, 4)
    if version >= (2, 6):
        may_fall_back |= side.compat_mode_is_before(2, 4, 0) or (is_peer and bool(found))
        is_named = bool(found) or side.compat_mode_is_before(2, 4, 0)
        if is_named and side.compat_mode_is_before(2, 5, 0) and own not in listed:
            listed.append(own)
    elif is_peer or (disabled := side.last("ncp-disable")):
        negotiates = False
        if not is_peer and not found and version >= (2, 5):
            raise WouldNotStart(disabled, "ncp-disable needs a `cipher`")
    elif version >= (2, 5) and found and not may_fall_back and own not in listed:
        may_fall_back = True
        listed.append(own)
    if (negotiates or version >= (2, 6)) and version >= (2, 5):
        line = side.last("data-ciphers", "ncp-ciphers")
        if not listed:
            raise WouldNotStart(line, "data-ciphers names no cipher that OpenVPN has")
        if len(":".join(listed)) > _LONGEST_LIST_CHARACTERS:
            raise WouldNotStart(line, "data-ciphers is too long")
    if side.keying == "static" and not ciphers.works_with_static_key(own):
        raise WouldNotStart(found, f"a static key cannot be used with {own}")
    return CipherOptions(
        version, side.in_server_mode, side.pulls, negotiates, own, may_fall_back, tuple(listed)
    )


def _first_shared(preferred: tuple[str, ...], offered: tuple[str | None, ...]) -> str | None:
    return next((name for name in preferred if name in offered), None)


def servers_cipher(server: CipherOptions, client: CipherOptions) -> str | None:
    """Returns the cipher that the server picks, or None if it finds none in common."""
    if not server.negotiates:
        return server.own
    if server.version < (2, 5):
        if client.announces_gcm:
            return server.listed[0]
        return _first_shared(server.listed, (client.announced_cipher,)) or server.own
    if server.is_peer:
        shared = _first_shared(server.listed, client.announced_list)
        return shared or (server.own if server.may_fall_back else None)
    announced = (client.announced_cipher,) if client.announced_cipher else ()
    offered = client.announced_list or (*(_BOTH_GCM if client.announces_gcm else ()), *announced)
    if not offered and server.may_fall_back:
        return server.own
    return _first_shared(server.listed, offered)


def pushes_cipher(server: CipherOptions, client: CipherOptions) -> bool:
    """Returns whether the server pushes its choice, which it does only to a client that announces
    that it can negotiate."""
    if server.version < (2, 5):
        return server.negotiates and client.announces_gcm
    return client.announces_gcm or bool(client.announced_list)


def clients_cipher(server: CipherOptions, client: CipherOptions, pushed: str | None) -> str | None:
    """Returns the cipher that the client uses, or None if it accepts none.

    `pushed` is the cipher that the server pushed, if that passed the client's filters.
    """
    if not client.negotiates:
        return client.own
    is_old = client.version < (2, 5)
    fallback = client.own if client.may_fall_back or is_old else None
    if client.is_peer:
        return _first_shared(server.announced_list, client.listed) or fallback
    if pushed:
        return pushed if pushed in (*client.listed, fallback) else None
    if server.announced_cipher in client.listed:
        return server.announced_cipher
    return fallback if is_old or not server.announced_cipher else None
