"""Implements `ovpnlab doctor`, which tests what a machine can do. It installs nothing.

Each test returns a detail to show, or raises an error that names the cause and the fix. `attempt`
turns either into a `Check`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from analysis.formats.base import Document, Model
from analysis.wording import number
from lab.errors import LabError, Unsupported
from lab.guests import qemu
from lab.machines import cpus
from lab.machines.facts import machine_facts
from lab.machines.machine import Machine
from lab.measuring import sampling
from lab.measuring.trial import launched
from lab.programs import bpftrace, iperf3, openvpn
from lab.programs.echo import Echoes
from lab.runners.session import Session
from lab.runners.ssh import SshRunner
from lab.setup import packages
from lab.setup.platforms import PLATFORMS
from lab.topology.namespaces import on_one_machine
from lab.tunnels import survey, wireguard
from lab.tunnels.openvpn import OpenVpnTunnel
from lab.workloads.workload import Testbed
from scenarios.errors import InvalidInput
from scenarios.parse import parse_scenario
from scenarios.scenario import ROLES, Role, Scenario
from tracing.attribution import SampledEnd
from tracing.probes import SCRIPTS

Status = Literal["yes", "no", "unknown"]

# The second, longer duration is tried only if the first gives no sample.
_SAMPLING_SECONDS = (0.3, 3)
_ECHO_EVERY_SECONDS = 0.0005


class Check(Model):
    name: str
    status: Status
    essential: bool = Field(description="Without it, nothing can be measured")
    detail: str = Field(description="What was found, or the cause and the fix")
    subject: str = Field(exclude=True, description="The name, without that of an SSH host")


class Diagnosis(Document):
    checks: list[Check]

    @property
    def usable(self) -> bool:
        return all(check.status == "yes" for check in self.checks if check.essential)


def _check(name: str, status: Status, detail: str, essential: bool = False) -> Check:
    return Check(name=name, subject=name, status=status, essential=essential, detail=detail)


def attempt(name: str, test: Callable[[], str | None], essential: bool = False) -> Check:
    """Runs one test, and returns its check with the detail that it gave or its error."""
    try:
        return _check(name, "yes", test() or "", essential)
    except (LabError, InvalidInput) as error:
        return _check(name, "no", str(error), essential)


def _openvpn(machine: Machine) -> str:
    build = openvpn.build_on(machine, "openvpn")
    return f"{build.version} with {build.crypto_library}, {len(build.ciphers)} ciphers"


def _link(machine: Machine, **keys: object) -> str | None:
    """Builds a link with these scenario keys, and says what shapes it, if anything does."""
    with on_one_machine(machine, parse_scenario(keys), cpus.usable_cores(machine)) as topology:
        if not topology.line:
            return None
        engine = topology.line.record().engine
        return "imitated by the lab's own relay" if engine == "relay" else f"imitated by {engine}"


def _sampler(testbed: Testbed) -> str:
    """Checks that the eBPF sampler captures stacks of a working OpenVPN.

    Echo packets give OpenVPN some work. That load is too light to disturb another run.
    """
    client = testbed.topology.clients[0]
    machine, work = client.machine, testbed.tunnel.work_at(client)
    end = SampledEnd(client.role, work.pids, cores=frozenset(work.cores))
    for seconds in _SAMPLING_SECONDS:
        with sampling.Capture(machine, [end]) as capture:
            capture.await_ready()
            echoes = Echoes(machine.now_ns(), seconds + 1, _ECHO_EVERY_SECONDS)
            with testbed.tunnel.start_echoes(client, echoes):
                capture.start(seconds)
                tally = capture.finish()[client.role]
        if sampling.kernel_symbols(machine).hidden:
            raise Unsupported("The kernel hides its symbols. Set kernel.kptr_restrict to 1 or 0.")
        # Borrowed ticks are the kernel's work for the tunnel while another task ran. They do not
        # show that OpenVPN itself can be sampled.
        if samples := tally.stacks.total() - tally.borrowed_ticks:
            return f"{samples} of OpenVPN's stacks were sampled, so flame graphs will work"
    raise Unsupported(
        f"The sampler ran for {seconds:g} s and caught no sample of a working OpenVPN. The kernel "
        "may not deliver perf's timer events. Throughput can still be measured."
    )


def check_tunnel(machine: Machine) -> Iterator[Check]:
    """Yields the checks that a tunnel carries a packet, and that it can be sampled."""
    scenario, testbeds = parse_scenario({}), []
    with ExitStack() as stack:

        def pass_a_packet() -> str:
            cores = cpus.usable_cores(machine)
            topology = stack.enter_context(on_one_machine(machine, scenario, cores))
            tunnel = stack.enter_context(OpenVpnTunnel(scenario, topology))
            tunnel.start()
            tunnel.await_ready()
            testbeds.append(Testbed(scenario, topology, tunnel))
            return f"a packet came back through {tunnel.verify().cipher}"

        yield attempt("a tunnel", pass_a_packet, essential=True)
        if testbeds:
            yield attempt("eBPF sampling", partial(_sampler, testbeds[0]))
        else:
            detail = "There is no tunnel to sample."
            yield _check("eBPF sampling", "unknown", detail)


def _aes_masking(machine: Machine) -> str:
    """Checks that the CPU has AES instructions, and that they can be hidden from OpenSSL."""
    if "aes" not in machine_facts(machine).cpu_flags:
        raise Unsupported(
            "This CPU shows no AES instructions, so cpu=noaes changes nothing. "
            "In a virtual machine, choose the CPU type `host`."
        )
    # This raises if OpenSSL still sees AES when its environment hides it.
    survey.checked_mask(machine, False)
    return "and cpu=noaes hides them from OpenSSL"


def _cores(machine: Machine) -> str:
    if (count := machine_facts(machine).core_count) < 4:
        raise Unsupported(
            f"With {count} cores, iperf3 shares OpenVPN's and lowers throughput. Use 4 or more."
        )
    return f"{count} cores"


def _governor(machine: Machine) -> str:
    governor = machine_facts(machine).governor
    if governor not in (None, "performance"):
        raise Unsupported(
            f"The {governor} governor changes the clock rate, which adds noise. "
            "Run `sudo cpupower frequency-set -g performance`."
        )
    return f"governor: {governor or 'none'}"


def _probe(machine: Machine, name: str) -> str:
    """Checks that the bpftrace script called `name` can run: the kernel has what it attaches to,
    and PIDs are not a container's."""
    if missing := bpftrace.lacking(machine, SCRIPTS[name]):
        raise Unsupported(f"The kernel has no {missing}. `ovpnlab profile` works without.")
    bpftrace.check_pids_are_global(machine)
    return f"bpftrace {bpftrace.version(machine)}"


def check_machine(machine: Machine) -> Iterator[Check]:
    """Yields the checks that apply to any machine that runs an end of a tunnel."""
    yield attempt("OpenVPN", lambda: _openvpn(machine), essential=True)
    yield attempt("iperf3", lambda: iperf3.version(machine), essential=True)
    yield attempt("tun devices", lambda: survey.check_tun(machine), essential=True)
    yield attempt("network namespaces", lambda: _link(machine), essential=True)
    yield from check_tunnel(machine)
    yield attempt("AES instructions", lambda: _aes_masking(machine))
    yield attempt("IPv6 transport", lambda: _link(machine, ip=6))
    yield attempt("link rate", lambda: _link(machine, link_mbps=100))
    yield attempt("link delay and loss", lambda: _link(machine, link_delay_ms=1))
    yield attempt(
        "DCO", lambda: survey.check_offload(machine, openvpn.build_on(machine, "openvpn"))
    )
    yield attempt("WireGuard in the kernel", lambda: wireguard.check_module(machine))
    yield attempt("cores for iperf3", lambda: _cores(machine))
    yield attempt("steady clock rate", lambda: _governor(machine))
    for name in SCRIPTS:
        yield attempt(f"probe {name}", partial(_probe, machine, name))


def _installed(*groups: str) -> None:
    if lacking := packages.missing(*groups):
        raise Unsupported(f"Missing: {' '.join(lacking)}. The lab installs them on first use.")


def _supervisor(session: Session) -> str:
    return f"Linux {machine_facts(session.this_machine(locked=False)).kernel}"


def check_this_machine(session: Session) -> Iterator[Check]:
    """Yields the checks of the controller, including its packages and its support for guests."""
    yield attempt("system packages", lambda: _installed("run", "build"))
    root = attempt("root", lambda: _supervisor(session), essential=True)
    yield root
    if root.status == "yes":
        yield from check_machine(session.this_machine(locked=False))
    for arch in PLATFORMS:
        yield attempt(f"{arch} guests", partial(_installed, "debian", "image", f"qemu-{arch}"))
    yield attempt("Vagrant", lambda: _installed("vagrant"))
    status, detail = _kvm(session.this_machine(locked=False) if root.status == "yes" else None)
    yield _check("KVM", status, detail)


def _kvm(machine: Machine | None) -> tuple[Status, str]:
    """Returns whether guests can use KVM, from what an earlier run found. It boots no guest.
    `machine` is None if the lab could not become root."""
    fix = "so guests are emulated and give no true speed. Count with `--clock instructions`."
    if not Path("/dev/kvm").exists():
        return "no", f"There is no /dev/kvm, {fix}"
    if (worked := qemu.kvm_worked(machine) if machine else None) is None:
        return (
            "unknown",
            "/dev/kvm is there. The first guest on the real clock tries to boot with it.",
        )
    return ("yes", "a guest booted with it") if worked else ("no", f"No guest boots with it, {fix}")


def _tunnel_between(session: Session, scenario: Scenario) -> str:
    """Passes a packet through a tunnel between two hosts, and says where it led and what the link
    carries without it."""
    with launched(session, scenario, {}) as testbed:
        testbed.tunnel.await_ready()
        server, rate = testbed.topology.servers[0], testbed.topology.clients[0].bare_link_mbps
    return f"to {server.address} port {server.port}; the bare link carries {number(rate)} Mbit/s"


def check_hosts(session: Session, keys: Mapping[str, object]) -> Iterator[Check]:
    """Yields the checks of each SSH host, and then of a UDP and a TCP tunnel between two hosts."""
    scenario, runner = parse_scenario({**keys, "runner": "ssh"}), SshRunner(session)
    # This raises InvalidInput for a bad inventory, which would otherwise count as a failed check.
    runner.tunnels_at_once(scenario)
    roles = {scenario.end(role).host: role for role in ROLES if scenario.end(role).host}
    checks = []
    for name, role in roles.items():

        def login(role: Role = role) -> str:
            facts = machine_facts(machine := runner.machine(scenario, role))
            return f"{facts.board or facts.cpu_model}, {machine.architecture.name}, {facts.kernel}"

        own = [attempt("SSH and root", login, essential=True)]
        if own[0].status == "yes":
            own += check_machine(runner.machine(scenario, role))
        checks += [check.model_copy(update={"name": f"{name}: {check.name}"}) for check in own]
    yield from checks
    if len(roles) == 2 and all(check.status == "yes" for check in checks if check.essential):
        for each in (scenario, replace(scenario, proto="tcp")):
            test = partial(_tunnel_between, session, each)
            yield attempt(f"a {each.proto.upper()} tunnel", test, essential=each is scenario)
