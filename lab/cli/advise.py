"""Parses the flags of `ovpnlab advise`, and rebuilds the user's set-up from the configs.

A set-up is a scenario together with the client's and the server's config. The scope says which end
may be changed, and whether uploads are measured too. `store.claim` reserves the output folder: the
one given, or else a new one under results/.
"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lab.cli.command import given_keys
from lab.cli.config_options import ClientVersion, Instance, ServerVersion, cautions_of, choices_of
from lab.cli.options import DryRun, Json, Out, check_time_limit, command_line
from scenarios.errors import InvalidInput

_MOST_USERS = 1_000_000


def advise(
    context: typer.Context,
    config: Annotated[
        list[Path],
        typer.Argument(metavar="CONFIG", help="A server config, a client config, or both."),
    ],
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit.")] = 270,
    users: Annotated[
        int | None, typer.Option(metavar="N", help="How many users are connected at once.")
    ] = None,
    change: Annotated[
        Literal["client", "server", "both"] | None,
        typer.Option(
            case_sensitive=False,
            help="The end that you can change: client for a lone client config, otherwise both.",
        ),
    ] = None,
    server_version: ServerVersion = None,
    client_version: ClientVersion = None,
    instance: Instance = None,
    dry_run: DryRun = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Find what makes your config faster, and give the lines to deploy.

    It contacts no remote, runs no script, opens no key and edits no file. A scenario key given
    here overrides the config: describe your users' line with --line, a board without AES with
    --cpu noaes, and a virtual machine that hides AES with --cpu like-kvm64.

    Example: ovpnlab advise server.conf client.ovpn --line cable
    """
    from analysis.formats import store
    from analysis.judgements.advice.scope import Scope
    from scenarios.advice.setup import Setup
    from scenarios.config import read_configs
    from scenarios.configs.routing import destination_of
    from scenarios.parse import complete, parse_values

    keys = given_keys(context)
    check_time_limit(budget)
    if users is not None and not 1 <= users <= _MOST_USERS:
        raise InvalidInput(f"users should be 1 to {_MOST_USERS:,}, not {users}.")
    given = parse_values(keys.items())
    # `reading.values` has the scenario keys that the configs imply. Typed keys override them.
    reading = read_configs(config, choices_of(server_version, client_version, instance), given)
    onward = {"destination": destination_of(reading.sides.values())}
    setup = Setup(complete({**onward, **reading.values, **given}), reading.sides, users)
    setup, scope = Scope.choose(setup, change, given)
    if out:
        store.check_free(out)

    from analysis.formats.advice import ADVISE
    from analysis.judgements.advice.verdict import before_measuring
    from analysis.views.reports.advice.advice_report import advice_report, write_advice
    from lab.cli import next_steps
    from lab.cli.answer import print_answer

    # This is the part of the answer that needs no measuring, and all that --dry-run gives.
    unmeasured = before_measuring(setup, scope, reading)
    unmeasured.cautions += cautions_of(reading)
    command = command_line(
        "advise",
        keys,
        *config,
        budget=budget,
        users=users,
        change=change,
        server_version=server_version,
        client_version=client_version,
        instance=instance,
    )
    if dry_run:
        if out:
            write_advice(store.claim(out, "advise"), unmeasured)
            store.finish(out / ADVISE, unmeasured)
        step = next_steps.after_advice(unmeasured, command, config, out)
        return print_answer(unmeasured, advice_report(unmeasured), json, out, step)

    from lab.commands import advise as advising
    from lab.commands.assumed_offload import check_assumed_offload
    from lab.controller.progress import Progress
    from lab.runners.session import Session

    settings = advising.AdviseSettings(scope, command, budget, "duration" in given)
    with Session(Progress()) as session:
        # DCO was not asked for, but these versions would use it, so check that it works here.
        if reading.assumes_dco:
            check_assumed_offload(session, setup.scenario)
        session.refuse_bad_input([setup.scenario])
        folder = store.claim(out, "advise")
        document, deferred = advising.advise(session, setup, unmeasured, folder, settings)
    step = next_steps.after_advice(document, command, config, folder)
    print_answer(document, advice_report(document), json, folder, step)
    # A failure of the measurement is raised only now, after the answer has been shown.
    return deferred.raise_failure()
