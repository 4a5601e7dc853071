"""Records what a machine and an endpoint are, before anything is measured on them."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache

from analysis.result import End, MachineFacts
from lab.errors import Unsupported, quote
from lab.machines import cores
from lab.machines.endpoint import Endpoint
from lab.machines.machine import Machine
from lab.programs import iperf3, openssl, openvpn
from scenarios.scenario import Role, Scenario

# Arm's /proc/cpuinfo has no model name, only a part number.
_ARM_PARTS = {
    "0xc07": "Cortex-A7",
    "0xc0f": "Cortex-A15",
    "0xd03": "Cortex-A53",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
}


@dataclass(frozen=True)
class Survey:
    end: End
    build: openvpn.Build
    env: dict[str, str]  # for OpenVPN


def parse_cpuinfo(text: str) -> tuple[str, list[str]]:
    """The model and the flags."""
    fields = dict(reversed(re.findall(r"(?m)^([^\t:\n]+?)\s*: ?(.*)$", text)))
    part = fields.get("CPU part", "")
    model = _ARM_PARTS.get(part) or fields.get("model name") or f"part {part or 'unknown'}"
    return model, (fields.get("flags") or fields.get("Features", "")).split()


def _printable(text: str) -> str:
    return quote(text, 1).strip()


@cache
def machine_facts(machine: Machine) -> MachineFacts:
    model, flags = parse_cpuinfo(machine.text("/proc/cpuinfo"))
    hostname = _printable(machine.text("/proc/sys/kernel/hostname"))
    usable = cores.usable_cores(machine)
    cpu = f"/sys/devices/system/cpu/cpu{usable[0]}"
    system = re.search(r'(?m)^PRETTY_NAME="?([^"\n]*)', machine.text("/etc/os-release"))
    board = _printable(machine.text("/sys/firmware/devicetree/base/model"))
    # The machine id is not to be published, so only a digest of it is kept.
    identity = f"ovpnlab {machine.text('/etc/machine-id')} {hostname}"
    return MachineFacts(
        id=hashlib.sha256(identity.encode()).hexdigest()[:12],
        hostname=hostname,
        board=board if board and "dummy-virt" not in board else None,
        cpu_model=_printable(model),
        cpu_flags=[_printable(flag) for flag in flags],
        core_count=len(usable),
        threads_per_core=len(cores.parse_list(machine.text(f"{cpu}/topology/thread_siblings_list")))
        or None,
        governor=_printable(machine.text(f"{cpu}/cpufreq/scaling_governor")) or None,
        kernel=_printable(machine.text("/proc/sys/kernel/osrelease")),
        congestion_control=_printable(machine.text("/proc/sys/net/ipv4/tcp_congestion_control"))
        or None,
        system=_printable(system[1]) if system else None,
    )


iperf3_version = cache(iperf3.version)


@cache
def openvpn_build(machine: Machine, program: str) -> openvpn.Build:
    return openvpn.inspect(machine.attempt, program)


@cache
def checked_mask(machine: Machine, bare: bool) -> dict[str, str]:
    flags = machine_facts(machine).cpu_flags
    env = openssl.mask(machine.architecture.name, flags, bare)
    openssl.check_mask(machine, env, "aes" in flags)
    return env


@cache
def check_tun(machine: Machine) -> None:
    with machine.netns() as netns:
        done = machine.attempt(["ip", "tuntap", "add", "probe", "mode", "tun"], netns=netns)
    if done.code:
        raise Unsupported(
            f"{machine.name} cannot make a tun device:{quote(done.stderr)}\n"
            "Load the tun module; in a container, pass /dev/net/tun in."
        )


@cache
def check_offload(machine: Machine, build: openvpn.Build) -> None:
    kind = "ovpn" if build.series >= (2, 7) else "ovpn-dco"
    with machine.netns() as netns:
        done = machine.attempt(["ip", "link", "add", "probe", "type", kind], netns=netns)
    if done.code:
        raise Unsupported(
            f"The kernel of {machine.name} has no {kind} module, which DCO needs with OpenVPN "
            f"{build.version}. Load it, or use --runner qemu, whose guests have DCO."
        )


def survey(endpoint: Endpoint, scenario: Scenario, role: Role) -> Survey:
    machine = endpoint.machine
    facts, build = machine_facts(machine), openvpn_build(machine, endpoint.openvpn)
    openvpn.check_offer(build, scenario)
    check_tun(machine)
    if scenario.dco == "on":
        check_offload(machine, build)
    env, cpu = {}, scenario.end(role).cpu
    if endpoint.mask_openssl:
        if not build.crypto_library.startswith("OpenSSL"):
            raise Unsupported(
                f"cpu={cpu} masks OpenSSL, but this OpenVPN uses {build.crypto_library}. "
                "Hide AES in the CPU instead, with --runner qemu."
            )
        env = checked_mask(machine, cpu != "noaes")
    hidden_in_cpu = endpoint.guest and endpoint.guest.hidden_flags
    end = End(
        arch=machine.architecture.name,
        emulated=bool(endpoint.guest and endpoint.guest.accelerator == "tcg"),
        aes_hardware="aes" in facts.cpu_flags and not env,
        cpu_mask="openssl" if env else "cpu" if hidden_in_cpu else None,
        openvpn_core=endpoint.cores.openvpn,
        iperf3_core=endpoint.cores.iperf3,
        openvpn_version=build.version,
        crypto_library=build.crypto_library,
        iperf3_version=iperf3_version(machine),
        machine=facts,
        guest=endpoint.guest,
        bare_link_mbps=endpoint.bare_link_mbps,
    )
    return Survey(end, build, env)
