"""Words the recorded facts about an end as labelled rows.

An end's `load` is its counters, summed over the trials. The relay is the lab's own program that
emulates a line, and the bare link is the link with no tunnel.
"""

from analysis import wording
from analysis.formats.result import End, Health, MachineFacts, Result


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
    if end.core_choice:
        rows["The tunnel's first core"] = "; ".join(end.core_choice.reasons)
    for name, build in (("OpenVPN's build", end.build), ("Crypto library", end.crypto_build)):
        if build:
            rows[name] = f"{build.path}, {build}"
    if end.source:
        rows["Built from"] = f"{end.source}; configure {' '.join(end.source.configure)}"
    if end.relay_core is not None and end.load:
        share = wording.percent((end.load.relay_cpu_seconds or 0) / end.load.seconds)
        rows["The lab's relay"] = f"{share} of core {end.relay_core}; not charged to the tunnel"
    if guest := end.guest:
        rows["Guest"] = f"QEMU {guest.cpu_model} under {guest.accelerator}"
        rows["Guest"] += f", on {guest.host.hostname} ({guest.host.cpu_model})"
    if end.bare_link_mbps:
        rows["Bare link"] = f"{wording.number(end.bare_link_mbps)} Mbit/s from here"
    if end.joules_per_gigabyte:
        rows["Energy"] = f"{wording.number(end.joules_per_gigabyte)} J per gigabyte"
    if load := end.load:
        rows["Retransmits"] = f"{load.retransmits:,} inside, {load.outer_retransmits:,} outside"
        rows["Dropped inside this end"] = (
            f"{load.tun_drops:,} packets by its tun device, {load.socket_drops:,} by its socket "
            f"and {load.link_drops:,} by its network device"
        )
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
    """Returns the lowest and highest temperature and clock rate over all trials, for the sensors
    that the machine has.
    """
    spans = {
        ("Temperature", "°C"): [t for r in readings for t in r.temperature_celsius or ()],
        ("Clock rate", "MHz"): [f for r in readings for f in r.frequency_mhz or ()],
    }
    return {name: f"{min(v):.0f} to {max(v):.0f} {unit}" for (name, unit), v in spans.items() if v}
