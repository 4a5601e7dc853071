"""ovpnlab vagrant"""

import typer

from lab.cli.command import given_keys


def vagrant(context: typer.Context) -> None:
    """Open a shell for `vagrant up`, `ssh` and `destroy`.

    It has a libvirtd of its own and no network. Leaving it ends the guests.

    Example: ovpnlab vagrant --cpu noaes
    """
    from lab.controller.progress import Progress
    from lab.guests.spec import guests_for
    from lab.machines.privilege import open_shell
    from lab.runners.session import Session
    from lab.runners.vagrant import VagrantRunner
    from scenarios.parse import parse_scenario

    keys = given_keys(context)
    scenario = parse_scenario({"clock": "real", **keys, "runner": "vagrant"})
    with Session(Progress()) as session:
        runner = VagrantRunner(session)
        runner.check(scenario)
        # A spec describes one guest. Both ends may share one, so duplicates are dropped.
        specs = list(dict.fromkeys(guests_for(scenario, runner.has_kvm).values()))
        project = runner.project(specs)
        session.progress.note(
            f"Try `vagrant up`, `vagrant ssh {specs[0].name}`, `vagrant destroy -f`, and `exit`."
        )
        code = open_shell(runner.network.host, runner.network.netns, project.env)
    raise typer.Exit(bool(code))
