"""Proposes deferred login scripts, which let a server forward packets while a script runs.

The wrapper is the lab's shell script that runs the user's script in the background. A side is one
end's config, with the OpenVPN version that reads it. `side.last` finds the last directive that it
obeys with one of the given names. `first` is a directive's first argument, here the script's
command.
"""

from collections.abc import Iterator
from pathlib import Path

from scenarios.advice.setup import Candidate, Setup
from scenarios.configs.blocking import can_defer
from scenarios.configs.platforms import platform_of
from scenarios.configs.side import Side
from scenarios.text import shell_word

WRAPPER = Path(__file__).with_name("defer-login.sh")
INSTALLED_WRAPPER = f"/etc/openvpn/{WRAPPER.name}"

_PASSWORDS, _CONNECT = "auth-user-pass-verify", "client-connect"
# No config says how long or how frequent logins are. These assumed values stand for a look-up in a
# user directory, during the morning rush.
_LOGIN_DELAY_MS, _LOGINS_PER_SECOND = 300.0, 1.0


def _blocking_scripts(server: Side) -> list[str]:
    """Returns the names of the server's login directives that do not yet use the wrapper."""
    found = filter(None, map(server.last, (_PASSWORDS, _CONNECT)))
    return [script.name for script in found if WRAPPER.name not in script.first]


def _new_line(server: Side, name: str) -> str:
    """Returns the directive with the wrapper in front of the user's command.

    That command could hold a secret, so a placeholder stands for it.
    """
    line = f'{name} "{INSTALLED_WRAPPER} YOUR-COMMAND"'
    if name == _CONNECT:
        return line
    script = server.last(name)
    by_env = script and "via-env" in map(str.lower, script.arguments[1:])
    return f"{line} {'via-env' if by_env else 'via-file'}"


def _manual_steps(server: Side, names: list[str]) -> Iterator[str]:
    """Yields the instructions for installing the wrapper, and the warnings that go with it."""
    if _PASSWORDS in names:
        yield (
            "Skip this step for a script that writes `auth_pending_file`, as for a second factor. "
            "OpenVPN would read that file too early, and its clients would be locked out."
        )
    yield (
        f"Copy the lab's `{shell_word(WRAPPER)}` to the server as `{INSTALLED_WRAPPER}`, and make "
        "it executable."
    )
    for name in names:
        yield f"Put it before the command in the `{name}` line: `{_new_line(server, name)}`."
    how = "It runs your script unchanged in the background, and hands its answer to OpenVPN."
    if any(_new_line(server, name).endswith("via-file") for name in names):
        how += " It copies the file with the password first, since OpenVPN deletes that at once."
    yield how
    yield (
        "Several copies of your script can now run at once, so one that counts sessions or hands "
        "out addresses needs a lock. A login that takes longer than `hand-window`, 60 s by "
        "default, fails."
    )
    yield (
        "OpenVPN's systemd units allow as few as 10 processes, and a login that finds none free "
        "is refused. Raise `LimitNPROC` and `TasksMax` with `systemctl edit`."
    )
    if server.last("chroot"):
        yield "With `chroot`, the wrapper belongs inside it, with sh, cat, mktemp, rm and sleep."


def changes(setup: Setup) -> Iterator[Candidate]:
    """Yields the change that defers the login scripts, if the server can defer any of them.

    The lab never runs a user's script, so it measures with a simulated one that only takes time.
    """
    scenario, server = setup.scenario, setup.sides["server"]
    scripts = _blocking_scripts(server)
    # If no file names a script but the scenario simulates one, it is taken to check passwords.
    if not server.last(_PASSWORDS, _CONNECT) and scenario.login_delay_ms:
        scripts = [_PASSWORDS]
    names = [name for name in scripts if can_defer(name, server.version)]
    if not names or scenario.login_hook == "deferred" or platform_of(server) == "Windows":
        return
    # The change shows a gain only while clients log in. `under` holds the assumed values with which
    # it is measured, where the user gave none. `only_if` tells the user what was assumed.
    needed = {"login_delay_ms": _LOGIN_DELAY_MS, "logins_per_second": _LOGINS_PER_SECOND}
    under = {key: value for key, value in needed.items() if not getattr(scenario, key)}
    delay_ms, rate = (getattr(scenario, key) or value for key, value in needed.items())
    by_hand, conditions = list(_manual_steps(server, names)), []
    if under:
        by_hand.append("To measure your own, give `--login-delay-ms` and `--logins-per-second`.")
        comes = "comes" if rate == 1 else "come"
        conditions.append(f"a login takes {delay_ms:g} ms and {rate:g} {comes} each second")
    if names != scripts:
        series = server.version.series
        conditions.append(f"the `{_PASSWORDS}` script, which {series} cannot defer, is quick")
    listed = " and ".join(f"`{name}`" for name in names)
    yield Candidate(
        "A deferred login script",
        f"all traffic stops while the server waits for its {listed} script{'s' * len(names[1:])}",
        "logins",
        keys={"login_hook": "deferred"},
        by_hand=tuple(by_hand),
        security="No change: a client gets nothing until the script has accepted it.",
        only_if=" and ".join(conditions) or None,
        under=under,
    )
