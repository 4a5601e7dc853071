"""Parses the flags of `ovpnlab negotiate`.

A policy is a way to configure a server's choice of cipher. `store.claim` reserves the output
folder: the one given, or else a new one under results/. `deferred` holds any failure of the
measurement. It is raised last, after what was measured has been saved and shown.
"""

from pathlib import Path
from typing import Annotated

import typer

from lab.cli.options import (
    Json,
    Out,
    check_time_limit,
    command_line,
    repeatable_option,
    split_values,
)

_SERVERS = ("nginx-boringssl", "nginx-openssl", "openvpn")


def negotiate(
    server: Annotated[
        list[str] | None,
        repeatable_option("|".join(_SERVERS), "The server to test; all by default"),
    ] = None,
    ciphers: Annotated[
        str | None, typer.Option(metavar="STRING", help="Try your own ssl_ciphers string too.")
    ] = None,
    nginx: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your own nginx, in place of the lab's.")
    ] = None,
    budget: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            help="The time limit for measuring OpenVPN's throughput; 0 skips that.",
        ),
    ] = 30,
    out: Out = None,
    json: Json = False,
) -> None:
    """Show which client gets which cipher, under each policy.

    Example: ovpnlab negotiate --server openvpn
    """
    from analysis.formats import store
    from lab.cli import next_steps
    from lab.cli.answer import print_answer
    from lab.commands.negotiate import Negotiator, check_cipher_string
    from lab.controller.progress import Progress
    from lab.runners.session import Session

    servers = split_values("server", server, _SERVERS)
    own = None if ciphers is None else check_cipher_string(ciphers)
    if budget:
        check_time_limit(budget)
    if out:
        store.check_free(out)
    command = command_line("negotiate", {}, server=server, ciphers=own, nginx=nginx, budget=budget)
    with Session(Progress()) as session:
        negotiator = Negotiator(session, servers, nginx and nginx.absolute(), own)
        folder = store.claim(out, "negotiate")
        document, report, deferred = negotiator.run(folder, budget, command)
    print_answer(document, report, json, folder, next_steps.BENCHMARK_CIPHERS)
    deferred.raise_failure()
