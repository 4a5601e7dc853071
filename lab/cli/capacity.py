"""Parses the flags of `ovpnlab capacity`, and builds the scenario with which it begins.

`store.claim` reserves the output folder: the one given, or else a new one under results/.
`deferred` holds any failure of the measurement. It is raised last, after what was measured has been
saved and shown.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lab.cli.command import given_keys
from lab.cli.config_options import ClientVersion, Instance, ServerVersion, cautions_of, choices_of
from lab.cli.options import Json, Out, check_time_limit, command_line
from scenarios.errors import InvalidInput
from scenarios.user_kinds import DOWNLOAD_MBPS

if TYPE_CHECKING:
    from scenarios.scenario import Scenario

# A server's users mostly download.
_DEFAULTS = {"direction": "down", "destination": "nat", "repeats": 3, "duration": 2.0}
_FEWEST_MIXED_CLIENTS = 10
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
    user_mbps: Annotated[
        float | None,
        typer.Option(metavar="MBPS", help="Each user's rate, or with --mix a download's: 5."),
    ] = None,
    like: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Imitate the load of a saved profile.")
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit.")] = 180,
    server_version: ServerVersion = None,
    client_version: ClientVersion = None,
    instance: Instance = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Measure how many users one server process carries.

    It puts more and more real clients on a gateway with NAT. Without --mix, they all download.
    It runs no script from a config, and a scenario key overrides the config.

    Example: ovpnlab capacity server.conf --users 300 --mix call=20,browse=70,download=10
    """
    from analysis.formats import store
    from analysis.formats.base import now
    from analysis.formats.process_profile import PROFILE, ProcessProfile
    from analysis.judgements.capacity.like import load_to_imitate
    from scenarios.config import ConfigReading, read_configs
    from scenarios.parse import parse_value, parse_values, resolve

    keys, config = given_keys(context), config or []
    check_time_limit(budget)
    if users is not None and not 1 <= users <= _MOST_USERS:
        raise InvalidInput(f"users should be 1 to {_MOST_USERS:,}, not {users}.")
    try:
        rate = parse_value("client_mbps", DOWNLOAD_MBPS if user_mbps is None else user_mbps)
    except InvalidInput as error:
        raise InvalidInput(str(error).replace("client_mbps", "user_mbps")) from None
    given, choices = (
        parse_values(keys.items()),
        choices_of(server_version, client_version, instance),
    )
    reading = read_configs(config, choices, given) if config else ConfigReading()
    values = {**_DEFAULTS, **reading.values, **given}
    imitated = None
    if like:
        if users or user_mbps is not None or "mix" in given:
            raise InvalidInput(
                "--like gives the whole load. Leave out --users, --user-mbps and --mix."
            )
        profile = store.load(like if like.name == PROFILE else like / PROFILE, ProcessProfile)
        mtu = resolve(values).inner_mtu
        imitated, values["datagrams"] = load_to_imitate(str(like), profile, mtu)
    scenario = _first_scenario(values, given, rate, user_mbps is not None)
    if out:
        store.check_free(out)

    from analysis.formats.capacity import Capacity
    from lab.cli import next_steps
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
            user_mbps=rate if scenario.client_mbps else None,
            like=like,
            budget=budget,
            server_version=server_version,
            client_version=client_version,
            instance=instance,
        ),
        scenario=scenario,
        wanted_users=users,
        user_mbps=rate,
        steps=[],
        like=imitated,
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
    print_answer(document, report, json, folder, next_steps.after_capacity(document))
    deferred.raise_failure()


def _first_scenario(
    values: dict[str, Any], given: dict[str, Any], mbps: float, is_rate_given: bool
) -> "Scenario":
    """The search begins with a number that suits the rate, and at least one client per machine."""
    from analysis.judgements.capacity import first_clients
    from scenarios.parse import complete, resolve
    from scenarios.users import mean_mbps

    values = {**values, "client_mbps": mbps, "storm": "on"}
    each_mbps, fewest = mbps * (2 if values["direction"] == "both" else 1), 1
    if values.get("mix") or values.get("datagrams"):
        values["direction"] = given.get("direction", "both")
        if not is_rate_given and "download" not in (values.get("mix") or ""):
            del values["client_mbps"]
        each_mbps, fewest = mean_mbps(resolve(values)), _FEWEST_MIXED_CLIENTS
    machines = str(values.get("client_hosts")).count(",") + 1
    return complete({**values, "clients": max(first_clients(each_mbps), machines, fewest)})
