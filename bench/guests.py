"""Guests: how soon one answers, and how exact the instruction clock is."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from analysis.formats.trials import load_trials
from bench.figure import Figure, ratio_of
from bench.rig import ovpnlab, quiet_session
from lab.controller import local
from lab.errors import MeasurementFailed, Unsupported
from lab.guests import qemu
from lab.guests.image import Image
from lab.guests.spec import GuestSpec, guests_for
from lab.runners.qemu import QemuRunner
from lab.setup import debian
from lab.setup.cache import cached
from lab.setup.platforms import PLATFORMS
from scenarios.parse import parse_scenario
from scenarios.scenario import ROLES, Arch
from tracing.profile import Profile, build_profile

_BOOTS = 3
_STOCK = (
    "systemd-sysv",
    "udev",
    "dbus",
    "openssh-server",
    "initramfs-tools",
    "ifupdown",
    "dhcpcd-base",
)
# Its network comes up as Debian's installer leaves it, and sshd takes this run's key.
_FINISH_STOCK = r"""
printf 'allow-hotplug eth0\niface eth0 inet dhcp\n' >root/etc/network/interfaces.d/eth0
printf '#!/bin/sh\nsed "s/.*OVPNLAB_KEY=/ssh-ed25519 /" /proc/cmdline\n' >root/usr/local/bin/key
chmod 755 root/usr/local/bin/key
printf 'AuthorizedKeysCommand /usr/local/bin/key\nAuthorizedKeysCommandUser root\n' \
    >root/etc/ssh/sshd_config.d/key.conf
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d root disk.img 2G
"""


def _stock_image(arch: Arch) -> Image:
    def make(folder: Path) -> None:
        if os.geteuid():
            raise Unsupported("Installing a stock Debian needs root. Run this benchmark as root.")
        wanted = [*_STOCK, f"linux-image-{PLATFORMS[arch].kernel}"]
        debian.unpack(folder / "root", arch, wanted, variant="minbase")
        local.require("finish the stock guest", ["sh", "-ec", _FINISH_STOCK], 600, folder)
        shutil.rmtree(folder / "root")

    return Image(arch, cached("images", f"stock-{debian.SUITE}-{arch}", make))


def _seconds_to_ssh(runner: QemuRunner, spec: GuestSpec, image: Image, arguments: str) -> float:
    network = runner.network
    port = 2200 + next(network.numbers)
    command = qemu.command(spec, image, network.public_key, 1, port)
    place = command.index("-append") + 1
    command[place] = arguments + command[place]
    start = time.monotonic()
    with network.host.spawn(command, network.netns, network.cores_of(spec)[:1]):
        while time.monotonic() < start + 2 * qemu.BOOT_SECONDS:
            ssh = network.ssh_command("127.0.0.1", port, "/dev/null")
            if not network.host.attempt(
                [ssh[0], "-oConnectTimeout=2", *ssh[1:], "true"], 60, network.netns
            ).code:
                return time.monotonic() - start
            time.sleep(0.1)
    raise MeasurementFailed(f"The guest from {image.folder} never answered.")


def launch_to_ssh() -> Iterator[Figure]:
    scenario = parse_scenario({"runner": "qemu"})
    with quiet_session() as session:
        runner = QemuRunner(session)
        runner.check(scenario)
        spec = guests_for(scenario, runner.has_kvm)["client"]
        ours, stock = runner.image(spec.arch), _stock_image(spec.arch)
        pairs = [
            (
                _seconds_to_ssh(runner, spec, ours, ""),
                _seconds_to_ssh(runner, spec, stock, "root=/dev/vda rw net.ifnames=0 "),
            )
            for _ in range(_BOOTS)
        ]
    found = ratio_of("", pairs)
    seconds = " and ".join(f"{sum(column) / _BOOTS:.1f}" for column in zip(*pairs, strict=True))
    yield Figure(
        f"launch to SSH / a stock guest's ({seconds} s)", found.value, found.interval, at_most=0.4
    )


def instruction_clock() -> Iterator[Figure]:
    for arch, cpu, aes_wins, whole in (
        ("x86_64", "host", True, 0.99),
        ("aarch64", "rockpro64", True, 0.95),
        ("aarch64", "pi4", False, 0.95),
        ("armv7", "pi4", False, 0.8),
    ):
        costs, case = [], f"{arch} {cpu}"
        for cipher in ("AES-256-GCM", "CHACHA20-POLY1305"):
            flags = f"--arch {arch} --cpu {cpu} --cipher {cipher} --repeats 4 --duration 2"
            result = ovpnlab(f"run --runner qemu --clock instructions --traffic tcp {flags}")
            trials = result["instructions_per_byte"]["trials"]
            costs.append(result["instructions_per_byte"]["median"])
            spread = 100 * (max(trials) / min(trials) - 1)
            yield Figure(
                f"{case} {cipher} ({costs[-1]:.1f} per byte): spread, %", spread, at_most=4
            )
            least = min(end["profile"]["whole_stack_share"] for end in result["ends"].values())
            yield Figure(f"{case} {cipher}: whole stacks", least, at_least=whole)
        bounds = (1, None) if aes_wins else (None, 1)
        yield Figure(f"{case}: AES's speed / ChaCha20's", costs[1] / costs[0], None, *bounds)


def in_lockstep() -> Iterator[Figure]:
    """Each case is run twice, so that the spread includes two boots."""
    for arch, cpu in (("x86_64", "host"), ("aarch64", "pi4"), ("armv7", "pi4")):
        flags = f"--arch {arch} --cpu {cpu} --repeats 4 --duration 0.5 --trace off"
        results = [ovpnlab(f"run --runner qemu --clock instructions {flags}") for _ in range(2)]
        trials = [count for each in results for count in each["instructions_per_byte"]["trials"]]
        name = f"{arch} {cpu} ({min(trials):.1f} per byte): the spread of {len(trials)} trials, %"
        yield Figure(name, 100 * (max(trials) / min(trials) - 1), at_most=0.5)


def sampled_instructions() -> Iterator[Figure]:
    """Two ciphers differ only in crypto, so their exact counts give a truth for the samples."""
    exact, sampled = [], []
    for cipher, repeats in (("AES-256-GCM", 4), ("CHACHA20-POLY1305", 10)):
        with tempfile.TemporaryDirectory() as name:
            flags = f"--cpu pi4 --cipher {cipher} --repeats {repeats} --duration 2"
            result = ovpnlab(f"run --runner qemu --clock instructions {flags}", out=name)
            trials = load_trials(Path(name))
        costs = [end["profile"]["per_packet"] for end in result["ends"].values()]
        exact.append(sum(sum(each.values()) for each in costs))
        sampled.append(sum(each["crypto"] for each in costs))
        ends = [[build_profile(trial.tallies[role], None) for trial in trials] for role in ROLES]
        scatter = statistics.fmean(map(_variance_over_stated, ends))
        yield Figure(f"{cipher}: variance of the trials' shares / the stated", scatter, at_most=2)
    ratio = (sampled[0] - sampled[1]) / (exact[0] - exact[1])
    yield Figure("AES's extra crypto, by samples / by the exact counts", ratio, None, 0.95, 1.05)


def _variance_over_stated(profiles: Sequence[Profile]) -> float:
    shares = [profile.crypto_share or 0 for profile in profiles]
    mean, samples = statistics.fmean(shares), statistics.fmean(each.samples for each in profiles)
    return statistics.variance(shares) / (mean * (1 - mean) / samples)
