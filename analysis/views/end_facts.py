"""What is recorded of an end, as rows for a reader."""

from collections.abc import Mapping

from analysis import wording
from analysis.formats.result import End, Health, MachineFacts, Result
from analysis.judgements import bottleneck
from tracing.profile import Profile

CoreRows = list[tuple[str, Mapping[str, float]]]


def of_machine(machine: MachineFacts) -> dict[str, str]:
    return {
        "Machine": ", ".join(filter(None, [machine.hostname, machine.board, machine.system])),
        "Processor": f"{machine.cpu_model}, {machine.core_count} cores",
        "Governor": machine.governor or "none",
        "Kernel": machine.kernel,
        "TCP congestion control": machine.congestion_control or "unknown",
    }


def of_end(end: End) -> dict[str, str]:
    cores = ", ".join(map(str, end.tunnel_cores))
    rows = {
        "Software": f"{wording.software(end)}, iperf {end.iperf3_version}",
        "Hardware": f"{end.arch}, {wording.hardware(end)}",
        **of_machine(end.machine),
        "Cores": f"The tunnel on {cores}; iperf3 on {end.iperf3_core}",
    }
    if guest := end.guest:
        rows["Guest"] = f"QEMU {guest.cpu_model} under {guest.accelerator}"
        rows["Guest"] += f", on {guest.host.hostname} ({guest.host.cpu_model})"
    if end.bare_link_mbps:
        rows["Bare link"] = f"{wording.number(end.bare_link_mbps)} Mbit/s from here"
    if end.joules_per_gigabyte:
        rows["Energy"] = f"{wording.number(end.joules_per_gigabyte)} J per gigabyte"
    if load := end.load:
        rows["Retransmits"] = f"{load.retransmits:,} inside, {load.outer_retransmits:,} outside"
        rows["Drops"] = f"{load.tun_drops:,} at the tun device, {load.socket_drops:,} at the "
        rows["Drops"] += f"socket, {load.link_drops:,} at the link"
        rows["IP fragments"] = f"{load.ip_fragments:,}"
        rows["Stolen by a hypervisor"] = wording.percent(load.steal_seconds / load.seconds)
    rows["Samples"] = wording.sampling(end.profile) if end.profile else f"none: {end.no_profile}"
    return rows


def of_result(result: Result) -> dict[str, dict[str, str]]:
    return {
        role: of_end(end) | _sensors([t.slice.health.get(role, Health()) for t in result.trials])
        for role, end in result.known_ends.items()
    }


def _sensors(readings: list[Health]) -> dict[str, str]:
    spans = {
        ("Temperature", "°C"): [t for r in readings for t in r.temperature_celsius or ()],
        ("Clock rate", "MHz"): [f for r in readings for f in r.frequency_mhz or ()],
    }
    return {name: f"{min(v):.0f} to {max(v):.0f} {unit}" for (name, unit), v in spans.items() if v}


def _with_all_idle_time(profile: Profile) -> dict[str, dict[str, float]]:
    """A core that sleeps, or that a hypervisor holds, misses ticks."""
    return {
        core: seconds
        | {"idle": max(profile.window_seconds - sum(seconds.values()) + seconds["idle"], 0)}
        for core, seconds in profile.cores.items()
    }


def own_cores(result: Result) -> CoreRows:
    """Each end's cores, by category; without a profile, from the kernel's counters."""
    rows: CoreRows = []
    for role, end in result.known_ends.items():
        if end.profile:
            cores = dict.fromkeys(map(str, (*end.tunnel_cores, end.iperf3_core)))
            known = _with_all_idle_time(end.profile)
            rows += [(f"{role} core {core}", known[core]) for core in cores if core in known]
        elif load := end.load:
            busy = bottleneck.busy_share(end) * load.seconds
            ran = (bottleneck.own_share(end) or 0) / len(end.tunnel_cores) * load.seconds
            seconds = {"openvpn": ran, "other": max(busy - ran, 0), "idle": load.seconds - busy}
            core = f"core {end.openvpn_core}" if len(end.tunnel_cores) == 1 else "busiest core"
            rows.append((f"{role} {core}", seconds))
    return rows


def every_core(profile: Profile) -> CoreRows:
    """Those that did most of the tunnel's work come first."""
    rows: CoreRows = [
        (f"core {core}", seconds) for core, seconds in _with_all_idle_time(profile).items()
    ]
    return sorted(rows, key=lambda row: row[1]["idle"] + row[1]["other"])
