"""Hides AES instructions from OpenSSL, and checks that they are hidden.

A mask is the environment variable that tells OpenSSL to ignore some of the CPU's features.
"""

import re
from collections.abc import Mapping

from lab.errors import MeasurementFailed, quote
from lab.machines.machine import Machine
from lab.programs.cipher_benchmarks import parse_openssl

_AES_NI, _PCLMULQDQ = 1 << 57, 1 << 33
_VAES, _VPCLMULQDQ = 1 << 41, 1 << 42

# OpenSSL clears every word of its capability vector that the variable leaves out, which would also
# take AVX2 away from ChaCha20. So all five words are given. Versions with fewer ignore the rest.
_X86_MASK = f"~{_AES_NI | _PCLMULQDQ:#x}:~{_VAES | _VPCLMULQDQ:#x}:~0:~0:~0"
_KVM64_MASK = "~0xfffffffe00000000:0"  # hides every extension later than SSE3

# On Arm the variable replaces the whole capability vector. These bits are from OpenSSL's
# arm_arch.h.
_ARM_NEON, _ARM_AES, _ARM_PMULL = 1, 1 << 2, 1 << 5
# The bit for each flag in /proc/cpuinfo, for an OpenSSL that is too old to print its own vector.
# Such versions do not support SVE.
_ARM_BITS = {"neon": 1, "asimd": 1, "sha1": 1 << 3, "sha2": 1 << 4, "sha512": 1 << 6}
_VECTOR = re.compile(r"OPENSSL_(ia32cap|armcap)=(0x[0-9a-fA-F]{1,16})")


def mask(arch: str, cpu_flags: list[str], bare: bool = False, settings: str = "") -> dict[str, str]:
    """Returns the environment that hides AES and carry-less multiply instructions from OpenSSL.

    All other features stay. With `bare`, only the features of kvm64 or of a Pi 4 stay. `settings`
    is the output of `cpu_settings` without a mask.
    """
    if arch == "x86_64":
        return {"OPENSSL_ia32cap": _KVM64_MASK if bare else _X86_MASK}
    if found := _VECTOR.search(settings):
        bits = int(found[2], 16) & ~(_ARM_AES | _ARM_PMULL)
    else:
        bits = sum({bit for flag, bit in _ARM_BITS.items() if flag in cpu_flags})
    return {"OPENSSL_armcap": f"{bits & _ARM_NEON if bare else bits:#x}"}


def cpu_settings(machine: Machine, env: Mapping[str, str]) -> str:
    return machine.attempt(["openssl", "info", "-cpusettings"], env=env).stdout


def parse_sees_aes(settings: str) -> bool | None:
    """Tells from `cpu_settings` whether OpenSSL sees AES instructions. None if it is too old."""
    if not (found := _VECTOR.search(settings)):
        return None
    return bool(int(found[2], 16) & (_AES_NI if found[1] == "ia32cap" else _ARM_AES))


def sees_aes(machine: Machine, env: Mapping[str, str]) -> bool | None:
    return parse_sees_aes(cpu_settings(machine, env))


def check_mask(machine: Machine, env: Mapping[str, str], cpu_has_aes: bool) -> None:
    """Raises MeasurementFailed if OpenSSL still uses AES instructions under the mask.

    If OpenSSL is too old to say so, its AES speed with and without the mask decides.
    """
    seen = sees_aes(machine, env)
    if seen is None and cpu_has_aes:
        seen = _aes_speed(machine, env) > 0.6 * _aes_speed(machine, {})
    if seen:
        raise MeasurementFailed(
            f"OpenSSL on {machine.name} still uses AES instructions under {dict(env)}. "
            "Hide them in the CPU instead, with --runner qemu."
        )


def _aes_speed(machine: Machine, env: Mapping[str, str]) -> float:
    command = "openssl speed -mr -elapsed -seconds 1 -bytes 1400 -evp aes-256-gcm"
    done = machine.attempt(command.split(), env=env)
    if not (found := parse_openssl(done.stdout)):
        raise MeasurementFailed(f"Cannot check the CPU mask; openssl said:{quote(done.stderr)}")
    return max(found.values())
