"""What a reader should know before quoting a result."""

from collections.abc import Iterator

from analysis.formats.result import End, Result
from scenarios.cpus import EVERYWHERE
from scenarios.scenario import Role
from tracing.profile import Profile

_NOTABLE_STEAL = 0.03
_NOTABLE_OTHERS = 0.1
_NOTABLE_LOST = 0.01
_NOTABLE_CONTROL = 0.03
_FEW_WHOLE_STACKS = 0.8


def cautions(result: Result) -> Iterator[str]:
    scenario, ends = result.scenario, result.known_ends
    if result.emulated_wall_clock:
        yield (
            "EMULATED: these wall-clock figures describe QEMU, not a real CPU, and rank ciphers "
            "wrongly. Use clock=instructions."
        )
    if scenario.clock == "instructions":
        yield "Instructions are not cycles: they rank set-ups on one CPU, not CPUs."
    one_kernel = scenario.runner in ("netns", "ssh")  # two real machines have no DCO
    if scenario.dco == "on" and one_kernel and scenario.clock == "real":
        yield "Both ends share a kernel, so the receiver's decryption counts in the sender's time."
    if throttled := [str(n) for n, t in enumerate(result.trials, 1) if t.slice.throttled]:
        yield (
            f"THROTTLED by heat or low voltage in trial {', '.join(throttled)}; history leaves "
            "those out. Check the cooling and the power supply."
        )
    stand_ins = {
        end.guest.cpu_model
        for role, end in ends.items()
        if end.guest and end.emulated and scenario.end(role).cpu in EVERYWHERE
    }
    if stand_ins and result.emulated_wall_clock:
        yield f"No real CPU is passed through: QEMU emulates {' and '.join(sorted(stand_ins))}."
    for role, end in ends.items():
        yield from _about_end(role, end)
        seconds = end.profile.cores.get(str(end.openvpn_core)) if end.profile else None
        share = seconds["other"] / (sum(seconds.values()) or 1) if seconds else 0
        if share >= _NOTABLE_OTHERS and end.machine.core_count > 1:
            yield f"Other tasks took {share:.0%} of the {role}'s core. Stop them, and run again."
    if fragments := result.ip_fragments:
        yield (
            f"Outer packets were cut into {fragments:,} IP fragments; many real paths drop those. "
            "Lower tun_mtu, or raise link_mtu."
        )
    mss = min((t.slice.mss_bytes for t in result.trials if t.slice.mss_bytes), default=None)
    if mss and mss < 0.8 * scenario.tun_mtu - 100:
        yield (
            f"TCP used segments of {mss} bytes on a tunnel MTU of {scenario.tun_mtu}, because of "
            "OpenVPN's mssfix."
        )


def _about_end(role: Role, end: End) -> Iterator[str]:
    if end.load and (stolen := end.load.steal_seconds / end.load.seconds) >= _NOTABLE_STEAL:
        yield f"A hypervisor took {stolen:.0%} of the {role}'s core."
    if end.profile:
        yield from about_profile(role, end.profile)


def about_profile(role: str, profile: Profile) -> Iterator[str]:
    if profile.lost_samples > _NOTABLE_LOST * profile.samples:
        yield f"The sampler lost {profile.lost_samples} samples at the {role}."
    if profile.whole_stack_share is not None and profile.whole_stack_share < _FEW_WHOLE_STACKS:
        yield f"Only {profile.whole_stack_share:.0%} of the {role}'s stacks are whole."
    if profile.shares and (polling := profile.shares["control-channel"]) >= _NOTABLE_CONTROL:
        yield (
            f"The {role} spent {polling:.0%} of its time polling TLS. A busy OpenVPN begins that "
            "by chance, and goes on until it has been idle for 2 s."
        )
