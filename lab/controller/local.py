"""Runs programs on the controller as the user, such as compilers, apt and quick checks."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.controller import debug
from lab.errors import Unsupported, quote

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

CONTROLLER = "controller"
TIMED_OUT = 124  # `timeout` gives this exit code too.

Command = Sequence[str | int | Path]


@dataclass(frozen=True)
class Completed:
    code: int
    stdout: str
    stderr: str


def search_path() -> str:
    """Returns the absolute folders of the user's PATH, and the sbin folders that it often lacks."""
    folders = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}".split(":")
    return ":".join(dict.fromkeys(folder for folder in folders if folder.startswith("/")))


def which(program: str) -> str | None:
    return shutil.which(program, path=search_path())


def attempt(
    command: Command,
    seconds: float = 20,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> Completed:
    """Runs a program, and returns its exit code and output even if it fails.

    The code is 127 if the program cannot be started, and TIMED_OUT if it exceeds `seconds`.
    """
    debug.started(CONTROLLER, command)
    done = _run(command, seconds, cwd, env, stdin)
    debug.ended(CONTROLLER, command[0], done.code)
    return done


def interactive(
    command: Command, seconds: float | None, own_session: bool = False, quiet: bool = False
) -> int:
    """Runs a program on the user's terminal, where sudo can ask for a password.

    Returns its exit code, or 127 if it cannot be started or exceeds `seconds`.
    """
    debug.started(CONTROLLER, command)
    streams = subprocess.DEVNULL if quiet else None
    try:
        code = subprocess.call(
            [str(word) for word in command],
            stdin=streams,
            stdout=streams,
            stderr=streams,
            timeout=seconds,
            start_new_session=own_session,
        )
    except (OSError, subprocess.TimeoutExpired):
        code = 127
    debug.ended(CONTROLLER, command[0], code)
    return code


def _run(
    command: Command, seconds: float, cwd: Path | None, env: Mapping[str, str] | None, stdin: str
) -> Completed:
    try:
        done = subprocess.run(
            [str(word) for word in command],
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            cwd=cwd,
            env={**os.environ, "PATH": search_path(), "LC_ALL": "C", **(env or {})},
        )
    except OSError as error:
        return Completed(127, "", f"cannot run {command[0]}: {error.strerror}")
    except subprocess.TimeoutExpired:
        return Completed(TIMED_OUT, "", f"{command[0]} did not end within {seconds:g} s")
    return Completed(done.returncode, done.stdout, done.stderr)


def require(
    purpose: str,
    command: Command,
    seconds: float = 120,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> str:
    """Runs a program and returns its standard output. Raises Unsupported if it fails.

    `purpose` completes the error message "Could not ...".
    """
    done = attempt(command, seconds, cwd, env, stdin)
    if done.code:
        raise Unsupported(f"Could not {purpose}:{quote(done.stderr or done.stdout, 12)}")
    return done.stdout
