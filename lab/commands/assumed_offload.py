"""Explains the failure when the lab assumed DCO by itself and the machines do not support it."""

from dataclasses import replace

from lab.errors import LabError, Unsupported
from lab.runners.session import Session
from lab.tunnels import survey
from scenarios.errors import ImpossibleScenario
from scenarios.parse import with_defaults
from scenarios.scenario import Scenario


def _obstacle(session: Session, scenario: Scenario) -> LabError | ImpossibleScenario | None:
    """Returns the error that keeps the scenario from running on its machines, or None."""
    runner = session.runner(scenario)
    try:
        runner.check(scenario)
        # A guest's image lists what it supports, so `check` finds that out without booting it.
        if not scenario.runner_row.boots_guests:
            with runner.topology(scenario) as topology:
                for node in topology.nodes:
                    # This raises if the node's OpenVPN or kernel lacks something, such as DCO.
                    survey.for_openvpn(node, scenario)
    except (LabError, ImpossibleScenario) as error:
        return error
    return None


def check_assumed_offload(session: Session, scenario: Scenario) -> None:
    """Raises Unsupported if the scenario cannot run with DCO, but could without it.

    An error that has nothing to do with DCO is left to the measurement, which will meet it too.
    """
    obstacle = _obstacle(session, scenario)
    if obstacle and not _obstacle(session, with_defaults(replace(scenario, dco="off"))):
        raise Unsupported(
            f"{obstacle}\nDCO was assumed, since both ends run OpenVPN 2.7, which uses it unasked "
            "on Linux 6.16 or later. To measure without it, give --dco off."
        )
