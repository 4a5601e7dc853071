"""Runs a shipped bpftrace script, after checking that the kernel has what it attaches to.

A script prints READY once its probes are attached. It prints DONE when its time is up, or EXITED if
OpenVPN ends first.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines.channel import wait_until
from lab.machines.machine import OUTER_PROC, WORKSPACE, Machine, Process
from lab.setup import packages
from tracing.probes import DONE, EXITED, READY, Script
from tracing.probes.output import (
    Findings,
    account_for_totals,
    join_times_below_overhead,
    parse_output,
    reason_names,
)

_TRACEFS = "/sys/kernel/tracing"
_START_SECONDS = 30


def version(machine: Machine) -> str:
    """Returns bpftrace's version. Raises Unsupported, with the command that installs it, if it does
    not run."""
    said = machine.attempt(["bpftrace", "--version"])
    if found := re.match(r"bpftrace v([\w.-]+)", said.stdout):
        return found[1]
    has_apt = bool(machine.text(packages.DEBIAN_SIGN))
    has_dnf = not machine.attempt(["sh", "-c", "command -v dnf"]).code
    raise Unsupported(
        f"bpftrace does not run on {machine.name}:{quote(said.stderr, 2)}\n"
        "These packages are needed there: bpftrace. This command installs nothing. "
        + packages.how_to_install(["bpftrace"], has_apt, has_dnf)
    )


def _format(machine: Machine, tracepoint: str) -> str:
    """Returns the description of a tracepoint's fields, or "" if the kernel lacks it."""
    if not machine.text(f"{_TRACEFS}/events/header_page"):
        # The mount shows only in the supervisor's own mount namespace.
        machine.attempt(["mount", "-t", "tracefs", "tracefs", _TRACEFS])
    return machine.text(f"{_TRACEFS}/events/{tracepoint}/format")


def lacking(machine: Machine, script: Script) -> str | None:
    """Returns the first kernel feature that the script needs and the machine lacks, or None."""
    if script.uses_uprobes and not machine.text("/sys/bus/event_source/devices/uprobe/type"):
        return "uprobes (CONFIG_UPROBE_EVENTS)"
    for tracepoint, fields in script.tracepoints.items():
        if not (described := _format(machine, tracepoint)):
            return f"tracepoint {tracepoint}"
        for field in fields:
            if not re.search(rf" {field}[;\[]", described):
                return f"field `{field}` in the tracepoint {tracepoint}"
    return None


def check_pids_are_global(machine: Machine) -> None:
    """Raises Unsupported in a container. Only the initial PID namespace shows kernel threads."""
    if machine.text(f"{OUTER_PROC}/2/comm") != "kthreadd":
        raise Unsupported(
            "Tracepoints give the host's PIDs, which differ from this container's. "
            "Run the probe on the host, with OpenVPN's PID there."
        )


@contextmanager
def attached(
    machine: Machine, script: Script, pid: int, seconds: int, libcrypto: str | None
) -> Iterator[Process]:
    """Starts the script for one process, and yields bpftrace once its probes are attached."""
    if missing := lacking(machine, script):
        raise Unsupported(
            f"The kernel of {machine.name} has no {missing}, which this probe needs. "
            "`ovpnlab profile` works without."
        )
    if script.uses_uprobes and not libcrypto:
        raise Unsupported("This probe needs an OpenVPN that loads OpenSSL's libcrypto.")
    library = [libcrypto] if libcrypto and script.uses_uprobes else []
    # With -p, the uprobes fire only in this process, and the path is resolved in its own root.
    scope = ["-p", str(pid)] if library and not library[0].startswith("/proc/") else []
    with (
        machine.scratch_file(script.path.name, script.text.encode()) as file,
        machine.spawn(
            ["bpftrace", "-f", "json", *scope, file, pid, seconds, *library],
            env={"TMPDIR": WORKSPACE},  # bpftrace may leave unpacked kernel headers there
        ) as process,
    ):
        wait_until(
            lambda: READY in process.stdout or process.ended, _START_SECONDS * machine.timeout_scale
        )
        if process.ended or READY not in process.stdout:
            raise _refusal(process)
        yield process


def _refusal(process: Process) -> Unsupported:
    said = [line for line in process.stderr.splitlines() if "RLIMIT_MEMLOCK" not in line]
    return Unsupported(
        f"bpftrace {process.how_it_ended()} on {process.machine.name}:{quote(chr(10).join(said))}\n"
        "`ovpnlab profile` needs less of the kernel."
    )


def _has_printed(process: Process, word: str) -> bool:
    return f'"{word}\\n"' in process.stdout


def await_window(process: Process, seconds: int) -> None:
    """Waits until the script stops counting. It does not wait for the slower detaching."""
    wait_until(
        lambda: process.ended or _has_printed(process, DONE) or _has_printed(process, EXITED),
        seconds + _START_SECONDS * process.machine.timeout_scale,
    )


def ran_to_its_end(process: Process) -> bool:
    return _has_printed(process, DONE)


def finish(process: Process) -> Findings:
    """Waits for bpftrace to exit, and returns its parsed output.

    The kernel's numbers for why it dropped a packet become names. Events that a full BPF map lost
    are noted, and times too short to tell from the probe's own overhead are merged.
    """
    if not process.wait(_START_SECONDS) or process.output.code:
        raise _refusal(process)
    try:
        found = parse_output(process.stdout)
    except ValueError:
        raise MeasurementFailed(f"bpftrace's output is malformed:{quote(process.stdout)}") from None
    if reasons := found.tables.get("by_reason"):
        names = reason_names(_format(process.machine, "skb/kfree_skb"))
        found.tables["by_reason"] = {names.get(key, key): n for key, n in reasons.items()}
    account_for_totals(found)
    join_times_below_overhead(found)
    return found
