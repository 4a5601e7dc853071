"""Turns the raw counts of `syscalls.bt` into named calls, packets and the tun device's bytes.

`Findings` holds what that bpftrace script printed: lines of text, and counts, tables and histograms
by name. Its table `calls` counts the system calls by number, and a histogram such as
`read_bytes[5]` gives the sizes on one file descriptor.
"""

import ctypes
from collections import Counter
from collections.abc import Collection
from functools import cache

from tracing.probes.output import Findings, add_buckets

_ROWS = {
    "send": ("send", "sendto", "sendmsg"),
    "receive": ("recv", "recvfrom", "recvmsg"),
    "poll": ("poll", "ppoll", "ppoll_time64", "epoll_wait", "epoll_pwait", "epoll_pwait2"),
}
_ROW_OF = {name: row for row, names in _ROWS.items() for name in names}
# The script sees no byte count for these calls, so a process that uses them gets no histogram.
_CALLS_WITH_UNSEEN_BYTES = {
    "socket_send_bytes": {"send", "sendmmsg", "io_uring_enter"},
    "socket_receive_bytes": {"recv", "recvmmsg", "recvmmsg_time64", "io_uring_enter"},
}
# These could move the tun device's packets without the script seeing it.
_UNWATCHED_TRANSFERS = {"preadv2", "pwritev2", "splice", "io_submit", "io_uring_enter"}
_LIBSECCOMP_ARCHITECTURES = {"x86_64": b"x86_64", "aarch64": b"aarch64", "armv7": b"arm"}


@cache
def call_name(architecture: str | None, number: int) -> str:
    """Returns the name of a system call, or "number N" if that is unknown.

    libseccomp knows the numbers of every architecture. It is nearly always installed, because apt
    and systemd depend on it.
    """
    try:
        library = ctypes.CDLL("libseccomp.so.2")
        token = library.seccomp_arch_resolve_name(_LIBSECCOMP_ARCHITECTURES[architecture or ""])
    except (OSError, KeyError):
        return f"number {number}"
    library.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
    name = library.seccomp_syscall_resolve_num_arch(token, number) if number < 1 << 31 else None
    return str(name.decode()) if name else f"number {number}"


def explain(
    found: Findings,
    architecture: str | None,
    tun_descriptors: Collection[int],
    device_packets: int | None,
) -> None:
    """Rewrites `found` for a reader: it names the calls and adds the system calls per packet.

    Each read or write on a tun device moves one packet, and the script counts those over exactly
    the same time as the calls. If packets take another way, as with DCO, the device's own count
    `device_packets` is used instead.
    """
    rows, seen = Counter[str](), set()
    for number, count in found.tables.pop("calls", {}).items():
        name = call_name(architecture, int(number)) if number.isdecimal() else number
        seen.add(name)
        rows[_ROW_OF.get(name, name)] += count
    if rows:
        found.tables["calls"] = dict(rows.most_common())

    by_descriptor, found.histograms, moved = found.histograms, {}, 0
    for verb in ("read", "write"):
        own = [by_descriptor.get(f"{verb}_bytes[{each}]", []) for each in tun_descriptors]
        if buckets := add_buckets(own):
            found.histograms[f"tun_{verb}_bytes"] = buckets
            moved += sum(bucket.count for bucket in buckets)
    for name, unsized in _CALLS_WITH_UNSEEN_BYTES.items():
        if others := sorted(seen & unsized):
            found.lines.append(f"{name} is unknown: the probe sees no bytes of {', '.join(others)}")
        elif name in by_descriptor:
            found.histograms[name] = by_descriptor[name]

    found.counts["all_calls"] = calls = found.counts.get("all_calls", 0)
    packets = moved if moved and not seen & _UNWATCHED_TRANSFERS else device_packets
    if packets is None:
        headline = "The packets are unknown, and so are the system calls per packet"
    else:
        found.counts["packets"] = packets
        headline = "No packet crossed the tunnel's device"
        if packets:
            headline = f"{calls / packets:.2f} system calls per packet"
    found.lines.insert(0, headline)
