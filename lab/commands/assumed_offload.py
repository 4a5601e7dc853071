"""Refuses DCO that the user did not ask for and the machines lack, and says where it came from."""

from dataclasses import replace

from lab.errors import LabError, Unsupported
from lab.runners.session import Session
from lab.tunnels import survey
from scenarios.errors import ImpossibleScenario
from scenarios.parse import with_defaults
from scenarios.scenario import Scenario


def _obstacle(session: Session, scenario: Scenario) -> LabError | ImpossibleScenario | None:
    runner = session.runner(scenario)
    try:
        runner.check(scenario)
        # A guest's image says what it has, so `check` needs to boot none.
        if not scenario.runner_row.boots_guests:
            with runner.topology(scenario) as topology:
                for node in topology.nodes:
                    survey.for_openvpn(node, scenario)
    except (LabError, ImpossibleScenario) as error:
        return error
    return None


def check_assumed_offload(session: Session, scenario: Scenario) -> None:
    """Leaves an obstacle that has nothing to do with DCO to the measurement, which meets it too."""
    obstacle = _obstacle(session, scenario)
    if obstacle and not _obstacle(session, with_defaults(replace(scenario, dco="off"))):
        raise Unsupported(
            f"{obstacle}\nDCO was assumed, since both ends run OpenVPN 2.7, which uses it unasked "
            "on Linux 6.16 or later. To measure without it, give --dco off."
        )
