"""Finds the directives that block OpenVPN's only thread, and so stall every client's traffic.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself and does not push, and `last` finds the last of them with one of the given
names. A directive's `first` is its first argument.
"""

from collections.abc import Iterator

from scenarios.configs.lines import Directive
from scenarios.configs.side import Side
from scenarios.configs.versions import Version

# Each script has the first OpenVPN series in which it can defer its answer (None if no series
# allows that), and a phrase that says when it runs.
_SCRIPTS: dict[str, tuple[tuple[int, int] | None, str]] = {
    "auth-user-pass-verify": ((2, 6), "at each login and renegotiation"),
    "client-connect": ((2, 5), "at each login"),
    "client-crresponse": ((2, 6), "for each answer to a challenge"),
    "client-disconnect": (None, "whenever a client leaves"),
    "learn-address": (None, "whenever a client's address comes or goes"),
    "tls-crypt-v2-verify": (None, "at the start of each handshake"),
    "tls-verify": (None, "for each certificate of the chain, at each login and renegotiation"),
}


def can_defer(script: str, version: Version) -> bool:
    """Returns whether this version lets the script return at once and give its answer later."""
    since = _SCRIPTS[script][0]
    return since is not None and version >= since


def _describe_script_stall(name: str, side: Side) -> str:
    """Returns a sentence on when the script stalls traffic, and whether this version can avoid that
    by deferring it."""
    since, when = _SCRIPTS[name]
    whose = "every client's" if side.in_server_mode else "the tunnel's"
    text = f"while the {name} script runs, {whose} traffic stalls"
    if can_defer(name, side.version):
        return f"{text}, unless it defers its answer. It runs {when}."
    if since:
        return (
            f"{text}. OpenVPN {side.version.series} cannot defer it; {since[0]}.{since[1]} can. "
            f"It runs {when}."
        )
    return f"{text}. It cannot defer its answer, and it runs {when}."


def _describe_plugin_stall(found: Directive, side: Side) -> str | None:
    """Returns a sentence on how the plug-in stalls traffic, or None if it does not.

    Only OpenVPN's own two plug-ins are recognised by name. The sentence never quotes the path.
    """
    if "down-root" in found.first:
        return None  # This plug-in runs only once, when the tunnel closes.
    text = "while this plug-in works, every client's traffic stalls"
    if "auth-pam" not in found.first:
        hooks = "a password check" + " or client-connect" * (side.version >= (2, 5))
        return f"{text}, unless it defers its answer. A plug-in can defer only {hooks}."
    if side.version < (2, 5):
        return f"{text}. The PAM plug-in can defer its answer only from OpenVPN 2.5 on."
    if any(x.name == "setenv" and x.first == "deferred_auth_pam" for x in side.own):
        return None
    return f"{text}. The PAM plug-in defers its answer only with `setenv deferred_auth_pam 1`."


def _server_stalls(side: Side) -> Iterator[tuple[Directive, str]]:
    """Yields a server's stalls that are not scripts: plug-ins, external signing and CRL reads."""
    for found in side.own:
        if found.name == "plugin" and (text := _describe_plugin_stall(found, side)):
            yield found, text
    if signer := side.last("pkcs11-id", "management-external-key", "cryptoapicert"):
        yield (
            signer,
            f"with {signer.name}, every client's traffic stalls while another device or program "
            "signs each handshake.",
        )
    if (crl := side.last("crl-verify")) and side.version < (2, 4) and not crl.arguments[1:]:
        yield (
            crl,
            "OpenVPN 2.3 reads the whole crl-verify file at each handshake, and every client's "
            "traffic stalls meanwhile. From 2.4 on it is read only when it has changed.",
        )


def stalls(side: Side) -> Iterator[tuple[Directive, str]]:
    """Yields each directive that blocks this end while its tunnel is up, with an explanation.

    `up`, `down`, `route-up` and similar scripts are left out, because they run only while the
    tunnel opens or closes.
    """
    if side.is_openvpn3:
        return  # OpenVPN 3 runs no scripts.
    for found in filter(None, map(side.last, _SCRIPTS)):
        yield found, _describe_script_stall(found.name, side)
    if side.in_server_mode:
        yield from _server_stalls(side)
