"""The `ovpnlab` command. It registers the subcommands, and turns failures into exit codes."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from lab.cli import (
    advise,
    capacity,
    clean,
    compare,
    doctor,
    history,
    image,
    matrix,
    negotiate,
    nightly,
    probe,
    profile,
    provision,
    report,
    run,
    speed,
    vagrant,
    watch,
)
from lab.cli.command import Command, CommandWithOwnDefaults
from lab.cli.gates import as_bisect_step
from lab.cli.help import bare_help
from lab.cli.output import say
from lab.errors import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_INTERRUPTED, LabError
from scenarios.credentials import without_credentials
from scenarios.errors import InvalidInput

app = typer.Typer(
    name="ovpnlab",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for function, kind in (
    (run.run, Command),
    (compare.compare, Command),
    (matrix.matrix, CommandWithOwnDefaults),
    (report.report, Command),
    (advise.advise, CommandWithOwnDefaults),
    (capacity.capacity, CommandWithOwnDefaults),
    (speed.speed, CommandWithOwnDefaults),
    (negotiate.negotiate, Command),
    (profile.profile, Command),
    (watch.watch, Command),
    (probe.probe, Command),
    (nightly.nightly, CommandWithOwnDefaults),
    (history.history, Command),
    (doctor.doctor, Command),
    (provision.provision, Command),
    (image.image, Command),
    (vagrant.vagrant, Command),
    (clean.clean, Command),
):
    app.command(cls=kind)(function)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ovpnlab {version('ovpnlab')}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """How fast is this OpenVPN set-up, where does its CPU time go, and what should change?

    Exit codes: 0 done, 1 a measurement failed, 2 bad input, 3 this machine cannot do that,
    4 a regression was found, 130 interrupted.
    """


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _exit_code(error: Exception) -> int | None:
    """Returns the exit code for an expected failure, or None for a bug."""
    from analysis.formats.store import Damaged, StoreError

    if isinstance(error, InvalidInput | Damaged):
        return EXIT_BAD_INPUT
    if isinstance(error, LabError):
        return error.exit_code
    return EXIT_FAILED if isinstance(error, StoreError | OSError) else None


def _reopen_closed_streams() -> None:
    """Opens /dev/null for each standard stream that is closed. Otherwise the next file to be opened
    would get that stream's descriptor."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))


def main(arguments: list[str] | None = None) -> None:
    """Runs the command line. SIGTERM and SIGHUP act as Ctrl-C does, so that finished trials are
    saved."""
    _reopen_closed_streams()
    words = sys.argv[1:] if arguments is None else arguments
    if text := bare_help(app, words):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` must end it quietly.
        print(text)
        return
    # NumPy's idle threads would spin on the cores that are being measured.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        signal.signal(signal.SIGHUP, _interrupt)
    # This skips Python's garbage collection at exit, which would take a fifth of a second.
    atexit.register(gc.freeze)
    # With the default threshold, loading results and unwinding stacks take a sixth longer.
    gc.set_threshold(100_000)
    # Even a flag that cannot be parsed must not look like a bad commit.
    if "--bisect" in words:
        as_bisect_step(lambda: _run(arguments))
    else:
        _run(arguments)


def _run(arguments: list[str] | None) -> None:
    """Runs the command. An expected failure becomes a message and an exit code; a bug keeps its
    traceback."""
    try:
        app(arguments, prog_name="ovpnlab")
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except Exception as error:
        if (code := _exit_code(error)) is None:
            raise
        with suppress(OSError):
            say(f"ovpnlab: {without_credentials(str(error))}\n", sys.stderr)
        sys.exit(code)
