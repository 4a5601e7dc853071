"""Finds the causes at one end of a tunnel that the lab ran, as for a running server."""

from contextlib import suppress

from analysis.formats.causes import Cause, Load
from analysis.formats.result import End, Result
from analysis.judgements.causes import diagnose
from analysis.judgements.causes.installation import Installation
from analysis.judgements.causes.sampled import sampled_shares
from scenarios.configs.lines import split_directives
from scenarios.configs.side import Side
from scenarios.configs.versions import running_version
from scenarios.errors import InvalidInput
from scenarios.scenario import Role
from tracing.stacks import Stacks


def _number(config: Side, name: str) -> int | None:
    text = config.value(name)
    return int(text) or None if text.isascii() and text.isdecimal() and len(text) < 10 else None


def causes_at(result: Result, role: Role, end: End, stacks: Stacks) -> list[Cause]:
    """Only OpenVPN in real time has causes. The lab's own processes share its cores, so waiting
    for a core is none here, and other tasks make a trial count as disturbed."""
    scenario, counters = result.scenario, end.load
    is_judged = result.is_throughput and not result.timed_an_emulated_cpu and scenario.dco == "off"
    if not (is_judged and counters and end.openvpn_version and end.processes == 1):
        return []
    lines = [f"tun-mtu {scenario.tun_mtu}", *scenario.end(role).directives]
    lines += ["secret"] * (scenario.keying == "static")
    lines += ["mode server"] * (scenario.mode == "server" and role == "server")
    config = Side(role, running_version(end.openvpn_version), ())
    with suppress(InvalidInput):
        config = Side(role, config.version, tuple(split_directives(lines, None)))
    buffer_bytes, packets_in = _number(config, "rcvbuf"), counters.tun_packets_in or 0
    load = Load(
        seconds=counters.seconds,
        cpu_share=(counters.openvpn_cpu_seconds or 0) / counters.seconds / len(end.tunnel_cores),
        packets_in=packets_in,
        packets_out=max(counters.tun_packets - packets_in, 0),
        bytes_in=max(counters.tun_bytes_in, 0),
        bytes_out=max(counters.tun_bytes_out, 0),
        # A flood offers more than any queue could hold.
        socket_drops=max(counters.socket_drops, 0) if scenario.sends_tcp else None,
        tun_drops=max(counters.tun_drops, 0) if scenario.sends_tcp else None,
        socket_buffer_bytes=buffer_bytes and 2 * buffer_bytes,  # Linux doubles it.
        tun_queue_packets=_number(config, "txqueuelen"),
        fragmented_out=max(counters.ip_fragments, 0) // 2,
    )
    server = Installation(
        config,
        largest_socket_buffer_bytes=end.machine.buffer_limits.get("net.core.rmem_max"),
        path_mtu=scenario.link_mtu,
    )
    return diagnose(load, sampled_shares(end.profile, stacks), server)
