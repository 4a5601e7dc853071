"""The values of `cpu` that mean more than a QEMU model's name."""

import platform
import sys
from dataclasses import dataclass

from scenarios.scenario import ARCH_SPELLINGS, Arch

EVERYWHERE = ("host", "noaes")
# On a real x86 CPU it shows OpenSSL only the flags of QEMU's kvm64; in a guest it is that model.
LIKE_KVM64 = "like-kvm64"


@dataclass(frozen=True)
class Board:
    models: dict[Arch, str]  # the nearest core that QEMU has, by the system's architecture
    has_aes: bool


# A 32-bit system on a Pi 3 or 4 is built for Armv7, and sees NEON without AES as on a Cortex-A7.
BOARDS = {
    "pi3": Board({"aarch64": "cortex-a53", "armv7": "cortex-a7"}, has_aes=False),
    "pi4": Board({"aarch64": "cortex-a72", "armv7": "cortex-a15"}, has_aes=False),
    "pi5": Board({"aarch64": "cortex-a76"}, has_aes=True),
    "rockpro64": Board({"aarch64": "cortex-a72"}, has_aes=True),
}


def lacks_aes(cpu: str) -> bool:
    """By its name alone; a QEMU model shows its flags only when it runs."""
    return cpu == "noaes" or (cpu in BOARDS and not BOARDS[cpu].has_aes)


def host_arch() -> Arch | None:
    """This machine's userland, which may be 32-bit on a 64-bit kernel."""
    arch = ARCH_SPELLINGS.get(platform.machine())
    return "armv7" if arch == "aarch64" and sys.maxsize < 2**32 else arch
