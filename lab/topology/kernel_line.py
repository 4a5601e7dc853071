"""Emulates a line with the kernel's netem and tbf qdiscs, on the egress of each end."""

import re
from collections.abc import Mapping
from functools import cache

from analysis.formats.line import LineCounts, LineRecord
from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines.machine import Machine, Netns
from lab.programs.ip import run_ip
from lab.topology.line import Line
from lab.topology.link import DEVICE, Link
from scenarios.scenario import Role

Place = tuple[Machine, Netns]

_MOST_SEGMENTS = 65535  # the largest gso_max_segs that the kernel accepts

_STATISTICS = re.compile(
    r"qdisc (?P<kind>\w+) .*\n"
    r" Sent \d+ bytes (?P<sent>\d{1,15}) pkt \(dropped (?P<dropped>\d{1,15}),"
)


def kinds_for(link: Link) -> list[str]:
    """Returns the qdiscs that this link needs, starting with the root."""
    # A rate limit needs netem too. With tbf alone, a queued packet stays charged to its sender's
    # socket buffer. That buffer fills first, so packets would wait in the tun device's far longer
    # queue. netem detaches them from the socket.
    limited = link.up_mbps or link.down_mbps
    wanted = {"netem": link.delay_ms or link.loss_percent or limited, "tbf": limited}
    return [kind for kind, needed in wanted.items() if needed]


@cache
def refusal(machine: Machine, kind: str) -> str | None:
    """Tries out a qdisc, and returns tc's error message, or None if the kernel has it."""
    settings = "delay 1ms" if kind == "netem" else "rate 1mbit burst 10000 limit 10000"
    command = f"tc qdisc add dev lo root {kind} {settings}".split()
    with machine.netns() as netns:
        done = machine.attempt(command, netns=netns)
    return (done.stderr or "(it said nothing)") if done.code else None


def _disciplines(link: Link, sender: Role) -> list[str]:
    """Returns the arguments of `tc qdisc add` for each qdisc at this sender."""
    settings = f"delay {max(link.delay_ms, 0.001):f}ms loss {link.loss_percent:f}%"
    if link.reorder_percent:
        settings += f" reorder {link.reorder_percent:f}%"
    # netem's limit also counts the delayed packets, so its default of 1000 would cap the rate.
    qdiscs = [f"root handle 1: netem {settings} limit 1000000"]
    if rate := link.bytes_per_second(sender):
        burst, limit = max(3 * link.frame_bytes, rate / 250), rate * link.queue_seconds_of(sender)
        qdiscs.append(f"parent 1:1 tbf rate {rate * 8:.0f}bit burst {burst:.0f} limit {limit:.0f}")
    return qdiscs


def most_segments(link: Link, sender: Role) -> int | None:
    """Returns the gso_max_segs for the sender's device, or None if the line needs no limit."""
    if link.delay_ms or link.loss_percent or link.queue_ms:
        return 1  # netem treats a whole GSO packet as one, which would be too easy on TCP
    if rate := link.bytes_per_second(sender):
        # One millisecond of traffic fits into tbf's burst, and is a small part of its queue.
        return min(max(int(rate / 1000 / link.frame_bytes), 1), _MOST_SEGMENTS)
    return None


def shape(machine: Machine, netns: Netns, link: Link, sender: Role) -> None:
    """Adds the qdiscs for one direction of the link to the sender's device."""
    for kind in kinds_for(link):
        if why := refusal(machine, kind):
            raise Unsupported(
                f"The kernel of {machine.name} has no {kind}:{quote(why)}\n"
                f"Load the sch_{kind} module, or use --link-engine relay."
            )
    if segments := most_segments(link, sender):
        run_ip(machine, netns, "limit segmentation", f"link set {DEVICE} gso_max_segs {segments}")
    for settings in _disciplines(link, sender):
        machine.require(
            "shape the link", ["tc", "qdisc", "add", "dev", DEVICE, *settings.split()], netns
        )


def parse_counts(listing: str, link: Link) -> LineCounts:
    """Parses the text of `tc -statistics qdisc show`. Older versions garble the JSON for tbf."""
    rows = {found["kind"]: found for found in _STATISTICS.finditer(listing)}
    if not (root := rows.get("netem") or rows.get("tbf")):
        return LineCounts(
            offered=0, delivered=0, delayed=0, dropped_by_queue=0, dropped_by_chance=0
        )
    sent, dropped = int(root["sent"]), int(root["dropped"])
    # netem's count of drops includes those of its child qdisc.
    by_queue = int(rows["tbf"]["dropped"]) if "tbf" in rows else 0
    return LineCounts(
        offered=sent + dropped,
        delivered=sent,
        delayed=sent if link.delay_ms else 0,
        dropped_by_queue=by_queue,
        dropped_by_chance=max(dropped - by_queue, 0) if link.loss_percent else 0,
    )


class KernelLine(Line):
    def __init__(self, link: Link, places: Mapping[Role, Place]) -> None:
        """Adds the qdiscs at both ends. `places` has each end's machine and namespace."""
        self._link, self._places = link, places
        for role, (machine, netns) in places.items():
            shape(machine, netns, link, role)

    def _counts(self, sender: Role) -> LineCounts:
        machine, netns = self._places[sender]
        command = ["tc", "-statistics", "qdisc", "show", "dev", DEVICE]
        listing = machine.require("read the link's counters", command, netns)
        counts = parse_counts(listing, self._link)
        if not _STATISTICS.search(listing):
            raise MeasurementFailed(f"tc on {machine.name} is not understood:{quote(listing)}")
        return counts

    def record(self) -> LineRecord:
        return LineRecord(
            engine="netem",
            seeds=[],
            up=self._counts("client"),
            down=self._counts("server"),
        )
