"""Gives the names that Debian, the compiler, QEMU and libvirt use for each architecture."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    debian: str
    triplet: str
    kernel: str  # This is the flavour in the name of Debian's kernel package.
    qemu: str
    libvirt: str
    machine: str
    console: str
    emulated_host: str  # QEMU emulates this CPU for cpu=host where there is no KVM.


PLATFORMS = {
    "x86_64": Platform(
        debian="amd64",
        triplet="x86_64-linux-gnu",
        kernel="amd64",
        qemu="qemu-system-x86_64",
        libvirt="x86_64",
        machine="pc",
        console="ttyS0",
        emulated_host="Haswell-noTSX",
    ),
    "aarch64": Platform(
        debian="arm64",
        triplet="aarch64-linux-gnu",
        kernel="arm64",
        qemu="qemu-system-aarch64",
        libvirt="aarch64",
        machine="virt",
        console="ttyAMA0",
        emulated_host="cortex-a53",
    ),
    "armv7": Platform(
        debian="armhf",
        triplet="arm-linux-gnueabihf",
        kernel="armmp",
        qemu="qemu-system-arm",
        libvirt="armv7l",
        machine="virt,highmem=off",
        console="ttyAMA0",
        emulated_host="cortex-a15",
    ),
}
