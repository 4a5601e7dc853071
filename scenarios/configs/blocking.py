"""What OpenVPN waits for in its one thread, while no packet of any client moves."""

from collections.abc import Iterator

from scenarios.configs.lines import Directive
from scenarios.configs.side import Side
from scenarios.configs.versions import Version

# The series from which a script can hand its answer in later, and when the script runs.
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
    since = _SCRIPTS[script][0]
    return since is not None and version >= since


def _of_script(name: str, side: Side) -> str:
    since, when = _SCRIPTS[name]
    whose = "every client's" if side.serves_many else "the tunnel's"
    text = f"while the {name} script runs, {whose} traffic stalls"
    if can_defer(name, side.version):
        return f"{text}, unless it defers its answer. It runs {when}."
    if since:
        return (
            f"{text}. OpenVPN {side.version.series} cannot defer it; {since[0]}.{since[1]} can. "
            f"It runs {when}."
        )
    return f"{text}. It cannot defer its answer, and it runs {when}."


def _of_plugin(found: Directive, side: Side) -> str | None:
    """Only the names of OpenVPN's own two plug-ins are looked for, and no path is repeated."""
    if "down-root" in found.first:
        return None  # it runs once, when the tunnel closes
    text = "while this plug-in works, every client's traffic stalls"
    if "auth-pam" not in found.first:
        hooks = "a password check" + " or client-connect" * (side.version >= (2, 5))
        return f"{text}, unless it defers its answer. A plug-in can defer only {hooks}."
    if side.version < (2, 5):
        return f"{text}. The PAM plug-in can defer its answer only from OpenVPN 2.5 on."
    if any(x.name == "setenv" and x.first == "deferred_auth_pam" for x in side.own):
        return None
    return f"{text}. The PAM plug-in defers its answer only with `setenv deferred_auth_pam 1`."


def _of_server(side: Side) -> Iterator[tuple[Directive, str]]:
    for found in side.own:
        if found.name == "plugin" and (text := _of_plugin(found, side)):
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
    """Yields each line that makes this end wait while its tunnel is up, with a sentence on it.

    `up`, `down`, `route-up` and the like run only while the tunnel opens or closes."""
    if side.is_openvpn3:
        return  # it runs no script
    for found in filter(None, map(side.last, _SCRIPTS)):
        yield found, _of_script(found.name, side)
    if side.serves_many:
        yield from _of_server(side)
