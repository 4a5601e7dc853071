"""Records what a machine and an endpoint are, before anything is measured on them."""

from dataclasses import dataclass
from functools import cache

from analysis.formats.result import End
from lab.errors import Unsupported, quote
from lab.machines.facts import machine_facts
from lab.machines.machine import Machine
from lab.programs import iperf3, openssl, openvpn
from lab.topology.nodes import Endpoint
from scenarios.scenario import Role, Scenario


@dataclass(frozen=True)
class Survey:
    end: End
    build: openvpn.Build
    env: dict[str, str]  # for OpenVPN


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
            "EndCounters the tun module; in a container, pass /dev/net/tun in."
        )


@cache
def check_offload(machine: Machine, build: openvpn.Build) -> None:
    kind = "ovpn" if build.series >= (2, 7) else "ovpn-dco"
    with machine.netns() as netns:
        done = machine.attempt(["ip", "link", "add", "probe", "type", kind], netns=netns)
    if done.code:
        raise Unsupported(
            f"The kernel of {machine.name} has no {kind} module, which DCO needs with OpenVPN "
            f"{build.version}. EndCounters it, or use --runner qemu, whose guests have DCO."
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
