"""Describes the values of the key `cpu` that are not just the name of a QEMU model."""

import platform
import sys
from dataclasses import dataclass

from scenarios.scenario import ARCH_SPELLINGS, Arch

# Every runner accepts these values, on every architecture.
EVERYWHERE = ("host", "noaes")
# On a real x86 CPU it shows OpenSSL only the flags of QEMU's kvm64; in a guest it is that model.
LIKE_KVM64 = "like-kvm64"


@dataclass(frozen=True)
class Board:
    # This gives QEMU's nearest CPU model for each architecture that the board can run.
    models: dict[Arch, str]
    has_aes: bool


# A 32-bit system on a Pi 3 or 4 is built for Armv7, and sees NEON without AES as on a Cortex-A7.
BOARDS = {
    "pi3": Board({"aarch64": "cortex-a53", "armv7": "cortex-a7"}, has_aes=False),
    "pi4": Board({"aarch64": "cortex-a72", "armv7": "cortex-a15"}, has_aes=False),
    "pi5": Board({"aarch64": "cortex-a76"}, has_aes=True),
    "rockpro64": Board({"aarch64": "cortex-a72"}, has_aes=True),
}


def lacks_aes(cpu: str) -> bool:
    """Returns whether the name stands for a CPU without AES instructions. It is False for any QEMU
    model, whose flags are known only once it runs."""
    return cpu == "noaes" or (cpu in BOARDS and not BOARDS[cpu].has_aes)


def host_arch() -> Arch | None:
    """Returns this machine's userland architecture, which may be 32-bit on a 64-bit kernel."""
    arch = ARCH_SPELLINGS.get(platform.machine())
    return "armv7" if arch == "aarch64" and sys.maxsize < 2**32 else arch
