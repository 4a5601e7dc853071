"""Parses the flags of `ovpnlab capacity`, and builds the scenario with which it begins.

`store.claim` reserves the output folder: the one given, or else a new one under results/.
`deferred` holds any failure of the measurement. It is raised last, after what was measured has been
saved and shown.
"""

from pathlib import Path
from typing import Annotated

import typer

from lab.cli.command import given_keys
from lab.cli.config_options import ClientVersion, Instance, ServerVersion, cautions_of, choices_of
from lab.cli.options import Json, Out, check_time_limit, command_line
from scenarios.errors import InvalidInput

# A server's users mostly download.
_DEFAULTS = {"direction": "down", "repeats": 3, "duration": 2.0}
_MOST_USERS = 10_000_000


def capacity(
    context: typer.Context,
    config: Annotated[
        list[Path] | None,
        typer.Argument(metavar="CONFIG", help="A server config, a client config, or both."),
    ] = None,
    users: Annotated[
        int | None, typer.Option(metavar="N", help="How many users are connected at once.")
    ] = None,
    user_mbps: Annotated[float, typer.Option(metavar="MBPS", help="Each user's rate.")] = 5,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit.")] = 180,
    server_version: ServerVersion = None,
    client_version: ClientVersion = None,
    instance: Instance = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Measure how many users one server process carries.

    It raises the number of real clients in steps. They download unless --direction says otherwise.
    It runs no script from a config, and a scenario key overrides the config.

    Example: ovpnlab capacity server.conf --users 500 --user-mbps 4
    """
    from analysis.formats import store
    from analysis.formats.base import now
    from analysis.judgements.capacity import first_clients
    from scenarios.config import ConfigReading, read_configs
    from scenarios.parse import complete, parse_value, parse_values

    keys, config = given_keys(context), config or []
    check_time_limit(budget)
    if users is not None and not 1 <= users <= _MOST_USERS:
        raise InvalidInput(f"users should be 1 to {_MOST_USERS:,}, not {users}.")
    try:
        rate = parse_value("client_mbps", user_mbps)
    except InvalidInput as error:
        raise InvalidInput(str(error).replace("client_mbps", "user_mbps")) from None
    given, choices = (
        parse_values(keys.items()),
        choices_of(server_version, client_version, instance),
    )
    reading = read_configs(config, choices, given) if config else ConfigReading()
    values = {**_DEFAULTS, **reading.values, **given}
    directions = 2 if values["direction"] == "both" else 1
    machines = str(values.get("client_hosts")).count(",") + 1
    # The search begins with a number that suits the rate, and at least one client per machine.
    clients = max(first_clients(rate * directions), machines)
    scenario = complete({**values, "clients": clients, "client_mbps": rate, "storm": "on"})
    if out:
        store.check_free(out)

    from analysis.formats.capacity import Capacity
    from lab.cli.answer import print_answer
    from lab.commands.assumed_offload import check_assumed_offload
    from lab.commands.capacity import measure_capacity
    from lab.controller.progress import Progress
    from lab.runners.session import Session

    document = Capacity(
        started_at=now(),
        status="ok",
        error=None,
        command=command_line(
            "capacity",
            keys,
            *config,
            users=users,
            user_mbps=rate,
            budget=budget,
            server_version=server_version,
            client_version=client_version,
            instance=instance,
        ),
        scenario=scenario,
        wanted_users=users,
        user_mbps=rate,
        steps=[],
        cautions=cautions_of(reading),
        notes=reading.notes,
        left_out=reading.left_out,
    )
    with Session(Progress(), budget) as session:
        # DCO was not asked for, but the configs' versions would use it, so check that it works.
        if reading.assumes_dco:
            check_assumed_offload(session, scenario)
        session.refuse_bad_input([scenario])
        folder = store.claim(out, "capacity")
        report, deferred = measure_capacity(session, document, folder)
    print_answer(document, report, json, folder)
    deferred.raise_failure()
