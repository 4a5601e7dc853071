"""Describes a node, and checks what its kernel supports, before anything is measured on it.

A node is the place where one client or server runs: a machine, a network namespace and cores. A CPU
mask hides AES instructions: either a guest's CPU lacks them, or an environment variable tells
OpenSSL to ignore them. Offload means DCO.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from analysis.formats.result import End
from lab.errors import Unsupported, quote
from lab.machines import core_choice, cpus
from lab.machines.facts import machine_facts
from lab.machines.machine import Machine
from lab.programs import ip, iperf3, openssl, openvpn
from lab.topology.nodes import Node
from scenarios.scenario import Scenario


def describe(node: Node, software: str, cores: Sequence[int]) -> End:
    """Returns what a result stores about the node, for any kind of tunnel. `cores` do the tunnel's
    work. The OpenVPN versions are left for the caller to fill in."""
    facts = machine_facts(node.machine, tuple(cores))
    return End(
        arch=node.machine.architecture.name,
        emulated=bool(node.guest and node.guest.accelerator == "tcg"),
        aes_hardware="aes" in facts.cpu_flags,
        cpu_mask="cpu" if node.guest and node.guest.hidden_flags else None,
        openvpn_core=cores[0],
        iperf3_core=node.cores.traffic,
        relay_core=node.cores.spare if node.relay else None,
        tunnel_cores=list(cores),
        core_choice=core_choice.explain(cpus.layout_of(node.machine), cores[0]),
        software=software,
        openvpn_version=None,
        crypto_library=None,
        iperf3_version=iperf3.version(node.machine),
        machine=facts,
        guest=node.guest,
        bare_link_mbps=node.bare_link_mbps,
    )


@cache
def checked_mask(machine: Machine, bare: bool) -> dict[str, str]:
    """Returns the environment that hides AES from OpenSSL, after checking that it works.

    With `bare`, it also hides the other features that QEMU's kvm64 or a Pi 4 lacks.
    """
    flags = machine_facts(machine).cpu_flags
    env = openssl.mask(machine.architecture.name, flags, bare, openssl.cpu_settings(machine, {}))
    openssl.check_mask(machine, env, "aes" in flags)
    return env


@cache
def check_tun(machine: Machine) -> None:
    if why := ip.refusal(machine, "tuntap", "add", "probe", "mode", "tun"):
        raise Unsupported(
            f"{machine.name} cannot make a tun device:{quote(why)}\n"
            "Load the tun module; in a container, pass /dev/net/tun in."
        )


@cache
def check_offload(machine: Machine, build: openvpn.Build) -> None:
    kind = "ovpn" if build.series >= (2, 7) else "ovpn-dco"
    if ip.refusal(machine, "link", "add", "probe", "type", kind):
        raise Unsupported(
            f"The kernel of {machine.name} has no {kind} module, which DCO needs with OpenVPN "
            f"{build.version}. Load it, or use --runner qemu, whose guests have DCO."
        )


@dataclass(frozen=True)
class OpenVpnSurvey:
    end: End
    build: openvpn.Build
    env: dict[str, str]  # the environment variables for OpenVPN that apply the CPU mask


def cores_of_openvpn(node: Node, scenario: Scenario) -> tuple[int, ...]:
    """Returns the cores that do OpenVPN's work at this node.

    With DCO the process is idle, and the kernel does the work on the core that sends the traffic.
    """
    if scenario.dco == "on" and node.cores.traffic != node.cores.tunnel:
        return node.cores.tunnel, node.cores.traffic
    return node.cores.of_tunnel


def for_openvpn(node: Node, scenario: Scenario) -> OpenVpnSurvey:
    """Checks that the node can run the scenario's OpenVPN, and describes that build."""
    build = openvpn.build_on(node.machine, node.openvpn_program)
    openvpn.check_offer(build, scenario)
    check_tun(node.machine)
    if scenario.dco == "on":
        check_offload(node.machine, build)
    end = describe(node, f"OpenVPN {build.version}", cores_of_openvpn(node, scenario))
    end.openvpn_version, end.crypto_library = build.version, build.crypto_library
    end.source = node.source
    if not node.hides_aes_from_openssl:
        return OpenVpnSurvey(end, build, {})
    cpu = scenario.end(node.role).cpu
    if not build.crypto_library.startswith("OpenSSL"):
        raise Unsupported(
            f"cpu={cpu} masks OpenSSL, but this OpenVPN uses {build.crypto_library}. "
            "Hide AES in the CPU instead, with --runner qemu."
        )
    end.aes_hardware, end.cpu_mask = False, "openssl"
    return OpenVpnSurvey(end, build, checked_mask(node.machine, cpu != "noaes"))
