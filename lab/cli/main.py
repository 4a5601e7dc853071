"""The `ovpnlab` command: its subcommands, and how failures become exit codes."""

import os
import signal
import sys
from typing import Annotated

import typer

from lab.cli import advise, compare, matrix, report, run
from lab.cli import doctor as upkeep
from lab.cli import image as guests
from lab.cli import nightly as nights
from lab.cli import profile as observe
from lab.cli import speed as ciphers
from lab.cli.help import Command, bare_help
from lab.errors import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_INTERRUPTED, LabError
from scenarios.errors import InvalidInput

app = typer.Typer(
    name="ovpnlab",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for command in (
    run.run,
    compare.compare,
    matrix.matrix,
    report.report,
    advise.advise,
    ciphers.speed,
    ciphers.negotiate,
    observe.profile,
    observe.probe,
    nights.nightly,
    nights.history,
    upkeep.doctor,
    upkeep.provision,
    guests.image,
    guests.vagrant,
    upkeep.clean,
):
    app.command(cls=Command)(command)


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
    from analysis.formats.store import Damaged, StoreError

    if isinstance(error, InvalidInput | Damaged):
        return EXIT_BAD_INPUT
    if isinstance(error, LabError):
        return error.exit_code
    return EXIT_FAILED if isinstance(error, StoreError | OSError) else None


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    if text := bare_help(app, words):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as `| head` expects
        print(text)
        return
    # NumPy's idle threads would spin on the cores that are being measured.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        signal.signal(signal.SIGHUP, _interrupt)
    try:
        app(arguments, prog_name="ovpnlab")
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except Exception as error:
        if (code := _exit_code(error)) is None:
            raise
        print(f"ovpnlab: {error}", file=sys.stderr)
        sys.exit(code)
