"""Builds guest images from Debian's packages, and caches them by their inputs."""

import json
import shutil
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lab.controller import local
from lab.controller.progress import Progress
from lab.errors import Unsupported
from lab.setup import debian, packages
from lab.setup.cache import cached, digest, discard
from lab.setup.platforms import PLATFORMS
from scenarios.scenario import Arch
from scenarios.tunnels import TUNNELS

# An image has these versions of OpenVPN, under these names.
PROGRAM_OF_VERSION = {"2.7": "openvpn-2.7", "2.6": "openvpn-2.6"}

_HERE = Path(__file__).parent
_PACKAGES = ("base-files", "busybox-static", "dropbear-bin", "iproute2", "nftables", "openssl")
_PACKAGES_MEASURED = ("openvpn", "iperf3", "android-boringssl")


@dataclass(frozen=True)
class Image:
    arch: Arch
    folder: Path

    @cached_property
    def packages(self) -> dict[str, str]:
        """Returns each package's version. If a package is listed twice, as OpenVPN is, its second
        entry gets the suffix -2.6."""
        versions: dict[str, str] = {}
        for name, version in map(
            str.split, (self.folder / "packages.txt").read_text().splitlines()
        ):
            versions.setdefault(name if name not in versions else f"{name}-2.6", version)
        return dict(sorted(versions.items()))

    def check_offer(self, version: str | None, offload: bool) -> None:
        """Refuses a scenario that needs OpenVPN 2.7 if this image has only 2.6.

        `version` is the OpenVPN that was asked for, and `offload` says whether DCO was.
        """
        if (offload or version == "2.7") and self.packages["openvpn"].startswith("2.6"):
            raise Unsupported(
                f"The {self.arch} image has no OpenVPN 2.7, which DCO needs too: the mirror lacked "
                f"it. `ovpnlab image --arch {self.arch} --rebuild` tries again."
            )


def image_for(arch: Arch, progress: Progress, rebuild: bool = False) -> Image:
    """Returns the image for an architecture, and builds it first if it is not in the cache.

    Beside the usual packages it has the programs and kernel modules that each kind of tunnel needs.
    A change in those, in the mirror or in this folder's scripts gives a new image.
    """
    for_tunnels = {package for row in TUNNELS.values() for package in row.packages.values()}
    wanted = (*_PACKAGES, *_PACKAGES_MEASURED, *sorted(for_tunnels))
    modules = [module for row in TUNNELS.values() for module in row.modules]
    inputs: list[str | Path] = [
        debian.SUITE,
        debian.mirror() or "",
        *wanted,
        *modules,
        *sorted(_HERE.glob("*.sh")),
    ]

    def make(folder: Path) -> None:
        packages.ensure("debian", "image")
        assemble = ["sh", str(_HERE / "assemble.sh"), PLATFORMS[arch].kernel, debian.SUITE]
        with progress.step(f"Building the {arch} guest image from Debian's packages, once"):
            debian.unpack(folder / "root", arch, wanted, [*assemble, *modules])
        shutil.rmtree(folder / "root")

    name = f"{arch}-{digest(inputs)}"
    if rebuild:
        discard("images", name)
    return Image(arch, cached("images", name, make))


def box_for(image: Image) -> Path:
    """Returns a Vagrant box that holds the image's disk."""

    def make(folder: Path) -> None:
        disk, metadata = folder / "box.img", folder / "metadata.json"
        convert = ["qemu-img", "convert", "-f", "raw", "-O", "qcow2"]
        local.require("convert the guest's disk", [*convert, image.folder / "disk.img", disk])
        metadata.write_text(
            json.dumps({"provider": "libvirt", "format": "qcow2", "virtual_size": 1})
        )
        with tarfile.open(folder / "ovpnlab.box", "w") as box:
            for part in (metadata, disk):
                box.add(part, part.name)
                part.unlink()

    inputs_digest = digest([image.folder.name, image.folder / "packages.txt"])
    return cached("images", f"box-{image.arch}-{inputs_digest}", make) / "ovpnlab.box"
