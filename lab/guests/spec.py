"""Works out which guests a scenario needs, and the CPU and kernel arguments of each.

A value of `cpu` is `host`, `noaes`, `like-kvm64`, the name of a board (BOARDS has each one's QEMU
model), or a QEMU model. The instruction clock is QEMU's -icount, under which a guest's time
advances with each instruction.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from lab.controller import local
from lab.setup.platforms import PLATFORMS
from scenarios.cpus import BOARDS, EVERYWHERE, LIKE_KVM64, host_arch, lacks_aes
from scenarios.errors import InvalidInput, nearest
from scenarios.scenario import ROLES, Arch, Role, Scenario

MEMORY_MIB = 640
TRUNK_MTU = 65000  # The trunk is the interface that carries the tunnels between two guests.
ICOUNT_SHIFT = 2  # Each instruction advances the guest's clock by 2**2 ns.

_AES_FLAGS = ("aes", "pclmulqdq", "vaes", "vpclmulqdq")


@dataclass(frozen=True)
class GuestSpec:
    name: str  # This is a role, or `both` if the two ends share the guest.
    arch: Arch
    model: str
    hidden_flags: tuple[str, ...] = ()
    kvm: bool = False
    counts_instructions: bool = False

    @property
    def is_emulated(self) -> bool:
        return not self.kvm

    @property
    def timeout_scale(self) -> float:
        """Returns the factor by which timeouts grow, because an emulated guest is slower."""
        return 1 if self.kvm else 12 if self.counts_instructions else 6

    @property
    def cpu_option(self) -> str:
        """Returns the value of QEMU's -cpu."""
        return ",".join([self.model, *(f"{flag}=off" for flag in self.hidden_flags)])

    def kernel_arguments(self, public_key: str) -> str:
        # These keep the kernel's addresses the same on every boot, and turn off background work.
        return (
            f"console={PLATFORMS[self.arch].console} quiet panic=-1 nokaslr cryptomgr.notests "
            "nowatchdog no_timer_check apparmor=0 ima_appraise=off "
            f"OVPNLAB_NAME={self.name} OVPNLAB_KEY={public_key}"
        )


@cache
def _models(arch: str) -> dict[str, str]:
    """Returns the CPU models that can boot the lab's guest, by their names in lower case."""
    listing = local.require("ask QEMU for its CPUs", [PLATFORMS[arch].qemu, "-cpu", "help"])
    models = re.findall(r"(?m)^(?:x86 |  )([\w.-]+)", listing.partition("\n\n")[0])
    # QEMU's virt board takes only application cores, and they must match the kernel's word size.
    if arch != "x86_64":
        wide = r"cortex-a([3-9]\d+)|neoverse-.*|a64fx|max"
        fits = wide if arch == "aarch64" else r"cortex-a(7|15)|max"
        models = [model for model in models if re.fullmatch(fits, model)]
    return {model.lower(): model for model in models if model not in ("host", "base")}


def _spec(
    name: str, arch: Arch, cpu: str, counts_instructions: bool, has_kvm: Callable[[], bool]
) -> GuestSpec:
    """Chooses the QEMU model for a value of `cpu`, the flags to hide, and whether to use KVM."""
    cpu = "kvm64" if cpu == LIKE_KVM64 else cpu
    if cpu in EVERYWHERE:  # `host` and `noaes` name no model.
        model = None
    elif not (model := _models(arch).get(BOARDS[cpu].models[arch] if cpu in BOARDS else cpu)):
        raise InvalidInput(
            f"QEMU has no {arch} CPU {cpu}.{nearest(cpu, [*EVERYWHERE, *BOARDS, *_models(arch)])} "
            f"`{PLATFORMS[arch].qemu} -cpu help` lists its models."
        )
    # KVM on Arm offers only the host's own CPU.
    kvm = (
        not counts_instructions
        and arch == host_arch()
        and (arch == "x86_64" or not model)
        and has_kvm()
    )
    hidden = _AES_FLAGS if (cpu, arch) == ("noaes", "x86_64") else ()
    model = model or ("host" if kvm else PLATFORMS[arch].emulated_host)
    return GuestSpec(name, arch, model, hidden, kvm, counts_instructions)


def guests_for(scenario: Scenario, has_kvm: Callable[[], bool]) -> dict[Role, GuestSpec]:
    """Returns each end's guest. Both ends get the same one if the meter needs them on one core."""
    specs, meter = {}, scenario.meter
    # If only one end is `noaes`, a shared guest gets the other end's CPU. AES is then hidden from
    # that end's OpenSSL alone.
    shared_cpu = min((scenario.end(role).cpu for role in ROLES), key="noaes".__eq__)
    for role in ROLES:
        end = scenario.end(role)
        assert end.arch
        name, cpu = ("both", shared_cpu) if meter.shares_one_core else (role, end.cpu)
        specs[role] = _spec(name, end.arch, cpu, meter.counts_instructions, has_kvm)
    return specs


def needs_openssl_mask(spec: GuestSpec, cpu: str, cpu_flags: list[str]) -> bool:
    """Returns whether AES must be hidden from OpenSSL because the guest's CPU still has it. QEMU
    cannot remove AES from an aarch64 CPU, nor for only one end in a shared guest."""
    return lacks_aes(cpu) and "aes" in cpu_flags and not spec.hidden_flags
