"""ovpnlab image and ovpnlab vagrant"""

from typing import Annotated

import typer

from lab.cli.options import Keys, with_scenario_keys

_GUEST_KEYS = ("arch", "cpu", "clock", "client_cpu", "server_cpu", "client_arch", "server_arch")


def image(
    arch: Annotated[
        list[str] | None,
        typer.Option(metavar="x86_64|aarch64|armv7", help="Repeatable; all three by default."),
    ] = None,
    box: Annotated[bool, typer.Option("--box", help="Package a Vagrant box too.")] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Build again, from today's packages.")
    ] = False,
) -> None:
    """Build guest images from Debian's packages. Runs do this themselves when they need one.

    Example: ovpnlab image --arch aarch64
    """
    from lab.guests.image import box_for, image_for
    from lab.progress import Progress
    from lab.setup import packages
    from lab.setup.platforms import PLATFORMS
    from scenarios.parse import parse_value

    names = [name for given in arch or PLATFORMS for name in given.split(",")]
    for name in dict.fromkeys([parse_value("arch", name) for name in names]):
        built = image_for(name, Progress(), rebuild)
        kernel = next(v for package, v in built.packages.items() if package.startswith("linux-im"))
        print(f"{name}: Linux {kernel}, OpenVPN {built.packages['openvpn']}\n  {built.folder}")
        if box:
            packages.ensure("vagrant")
            print(f"  {box_for(built)}")


@with_scenario_keys(_GUEST_KEYS)
def vagrant(keys: Keys) -> None:
    """Open a shell for `vagrant up`, `ssh` and `destroy`.

    It has a libvirtd of its own and no network. Leaving it ends the guests.

    Example: ovpnlab vagrant --cpu noaes
    """
    from lab.guests.spec import guests_for
    from lab.machines.privilege import open_shell
    from lab.progress import Progress
    from lab.runners.vagrant import VagrantRunner
    from lab.session import Session
    from scenarios.parse import parse_scenario

    scenario = parse_scenario({"clock": "real", **keys, "runner": "vagrant"})
    with Session(Progress()) as session:
        runner = VagrantRunner(session)
        runner.check(scenario)
        specs = list(dict.fromkeys(guests_for(scenario, runner.has_kvm).values()))
        project = runner.project(specs)
        session.progress.note(
            f"Try `vagrant up`, `vagrant ssh {specs[0].name}`, `vagrant destroy -f`, and `exit`."
        )
        code = open_shell(runner.network.host, runner.network.netns, project.env)
    raise typer.Exit(bool(code))
