"""Starts a guest under QEMU, as a child of the supervisor, and finds out whether KVM works."""

from contextlib import suppress
from pathlib import Path

from lab.controller import local
from lab.errors import MachineLost, quote
from lab.guests.image import Image
from lab.guests.spec import ICOUNT_SHIFT, MEMORY_MIB, TRUNK_MTU, GuestSpec
from lab.machines.channel import wait_until
from lab.machines.machine import Machine, Netns, Process
from lab.setup.cache import cache_root, cached, digest
from lab.setup.platforms import PLATFORMS

BOOT_SECONDS = 180

_READY = "ovpnlab: ready"
_KVM_SECONDS = 30
_FATAL = "KVM internal error"  # QEMU keeps running after this message.


def _escaped_path(path: Path) -> str:
    """Escapes a path for a QEMU option, in which a comma would end the value."""
    return str(path).replace(",", ",,")


def command(spec: GuestSpec, image: Image, public_key: str, cores: int, ssh_port: int) -> list[str]:
    """Returns the QEMU command that boots the image. The guest's writes to its disk are discarded,
    and its only network is a port on loopback that leads to its sshd."""
    platform = PLATFORMS[spec.arch]
    words = [platform.qemu, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]
    words += ["-machine", platform.machine, "-accel", "kvm" if spec.kvm else "tcg"]
    words += ["-cpu", spec.cpu_option, "-smp", str(cores)]
    words += ["-m", str(MEMORY_MIB), "-serial", "stdio"]
    if spec.counts_instructions:
        words += ["-icount", f"shift={ICOUNT_SHIFT}"]
    words += ["-kernel", str(image.folder / "kernel"), "-initrd", str(image.folder / "initrd")]
    words += ["-append", spec.kernel_arguments(public_key), "-device", "virtio-rng-pci"]
    words += [
        "-drive",
        f"file={_escaped_path(image.folder / 'disk.img')},format=raw,if=virtio,snapshot=on",
    ]
    words += ["-netdev", f"user,id=control,restrict=on,hostfwd=tcp:127.0.0.1:{ssh_port}-:22"]
    return [*words, "-device", "virtio-net-pci,netdev=control,romfile="]


def trunk(tap: str, mac: str, vhost: bool) -> list[str]:
    """Returns QEMU's arguments for the interface that carries the tunnels between two guests."""
    netdev = f"tap,id=trunk,ifname={tap},script=no,downscript=no,vhost={'on' if vhost else 'off'}"
    device = f"virtio-net-pci,netdev=trunk,romfile=,mac={mac},host_mtu={TRUNK_MTU}"
    return ["-netdev", netdev, "-device", device]


def up_to_panic(log: str) -> str:
    """Returns the end of a console log, up to the line of a kernel panic if there is one. The cause
    comes before that line, and only registers follow it."""
    before, panic, after = log.partition("Kernel panic")
    return before[-8192:] + panic + after.partition("\n")[0]


def console(process: Process) -> str:
    """Returns the guest's console and QEMU's errors, without the harmless warnings about CPU flags
    that QEMU does not emulate."""
    said = [line for line in process.stderr.splitlines() if "TCG doesn't support" not in line]
    return "\n".join([up_to_panic(process.stdout), *said])


def await_boot(process: Process, name: str, seconds: float = BOOT_SECONDS) -> None:
    """Waits until the guest reports that it is ready, and raises MachineLost if it does not."""
    wait_until(
        lambda: _READY in process.stdout or process.ended or _FATAL in process.stderr, seconds
    )
    process.machine.check_connected()
    if process.ended or _READY not in process.stdout:
        how_it_ended = (
            f": QEMU {process.how_it_ended()}" if process.ended else f" within {seconds:.0f} s"
        )
        raise MachineLost(
            f"{name[0].upper()}{name[1:]} did not boot{how_it_ended}. Its console ends:"
            f"{quote(console(process), 15) or ' (it is empty)'}\n"
            "`ovpnlab image --rebuild` builds the image again."
        )


def _kvm_cache_name(host: Machine, arch: str) -> str:
    """Returns the name of the cache entry for this boot of the host and this version of QEMU."""
    version = local.attempt([PLATFORMS[arch].qemu, "--version"]).stdout
    return f"kvm-{digest([host.boot_id, version])}"


def kvm_worked(host: Machine) -> bool | None:
    """Returns what `kvm_works` found since the host booted, or None if it has not run yet."""
    folder = cache_root() / "facts" / _kvm_cache_name(host, host.architecture.name)
    return (folder / "works").exists() if folder.is_dir() else None


def kvm_works(host: Machine, netns: Netns, image: Image) -> bool:
    """Returns whether a guest boots under KVM. The answer is cached until the host reboots.

    Only a real boot can tell, because with nested KVM /dev/kvm may open and the guest still fail.
    """

    def probe(folder: Path) -> None:
        spec = GuestSpec("probe", image.arch, "host", kvm=True)
        with host.spawn(command(spec, image, "", 1, 22), netns) as process, suppress(MachineLost):
            await_boot(process, "the probe", _KVM_SECONDS)
            (folder / "works").touch()
        host.check_connected()

    if not Path("/dev/kvm").exists():
        return False
    return (cached("facts", _kvm_cache_name(host, image.arch), probe) / "works").exists()
