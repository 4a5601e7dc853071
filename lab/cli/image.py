"""ovpnlab image"""

from typing import Annotated

import typer


def image(
    arch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="x86_64|aarch64|armv7",
            help="The architecture; repeatable. All three by default.",
        ),
    ] = None,
    box: Annotated[bool, typer.Option("--box", help="Package a Vagrant box too.")] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Build again, from today's packages.")
    ] = False,
) -> None:
    """Build guest images from Debian's packages. Runs do this themselves when they need one.

    Example: ovpnlab image --arch aarch64
    """
    from lab.controller.progress import Progress
    from lab.guests.image import box_for, image_for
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
