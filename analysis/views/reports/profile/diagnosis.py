"""Words a running server's diagnosis: the answer, each cause with its fix, and the users."""

import math
from collections.abc import Iterator

from analysis.formats.causes import Cause, Load
from analysis.formats.process_profile import ProcessProfile
from analysis.views.model import Block, Code, Paragraph, Section, Table
from analysis.views.reports.profile.profile_rows import load_text
from analysis.wording import number, percent, sentence

IDLE_PACKETS_PER_SECOND = 20
# Below this share of a core, waking up is most of the cost, so the room cannot be told.
_LEAST_SHARE_FOR_ROOM = 0.03
_FULL_SHARE = 0.9
_LEAST_ROOM = 1.2
_MOST_USERS = 10


def _healthy(load: Load, who: str) -> str:
    if load.packets_in is not None and load.packets_per_second < IDLE_PACKETS_PER_SECOND:
        return (
            f"{who} is idle, and shows no fault. Most faults show only under load, so run this "
            "again while users complain."
        )
    text = f"{who} is healthy: it carries {load_text(load)}."
    if load.busy_share < _LEAST_SHARE_FOR_ROOM:
        return f"{text} That is too little to tell how much more it could carry."
    # A packet gets cheaper as the load rises, since OpenVPN sleeps less often.
    # Waiting for a core counts as busy time, as it does for the cause `cpu`.
    room = math.floor(10 * _FULL_SHARE / (load.busy_share + (load.waiting_share or 0))) / 10
    if room < _LEAST_ROOM:
        return f"{text} Its core has little room for more."
    times = room if room < 10 else int(room)
    return f"{text} Its core has room for at least {times} times this load."


def answer(profile: ProcessProfile) -> list[str]:
    """A profile of release 0.1 has no load, and so no answer."""
    if not profile.load:
        return []
    count, causes = len(profile.processes), profile.causes
    if not causes and profile.process_ended:
        return [
            "Whether the server is healthy is unknown. It ended during the profile, before its "
            "drops could be counted."
        ]
    if not causes:
        who = (
            f"None of the {count} servers shows a fault. The busiest" if count > 1 else "The server"
        )
        return [_healthy(profile.load, who)]
    who = f"The server with PID {causes[0].pid}" if count > 1 else "The server"
    text = f"{who} is slow because {causes[0].title}."
    if others := [cause.title for cause in causes[1:] if cause.pid == causes[0].pid]:
        text += f" Also, {', and '.join(others)}."
    return [text]


def _fix(cause: Cause) -> Iterator[Block]:
    yield Paragraph(cause.evidence)
    yield Paragraph(f"Fix: {cause.advice}")
    if cause.commands:
        yield Paragraph("Run this as root:")
        yield Code(cause.commands, is_shell=True)
    if cause.config_lines:
        yield Paragraph("Add this at the end of its config, and restart it:")
        yield Code(cause.config_lines)


def _processes(profile: ProcessProfile) -> Table:
    rows = [
        [
            f"{each.name} (PID {each.pid})",
            number(each.load.mbps),
            f"{each.load.packets_per_second:,.0f}",
            percent(each.load.busy_share),
            percent(each.load.dropped_share),
            ", ".join(cause.code for cause in each.causes) or "none",
        ]
        for each in profile.processes
    ]
    links = [None if e.folder == "." else f"pid-{e.pid}/report.html" for e in profile.processes]
    return Table(["Server", "Mbit/s", "Packets/s", "Busy", "Dropped", "Causes"], rows, links=links)


def _users(profile: ProcessProfile) -> Iterator[Block]:
    users = profile.users or []
    rows = [[each.name, number(each.mbps), percent(each.share)] for each in users[:_MOST_USERS]]
    yield Table(["User", "Mbit/s", "Share"], rows)
    if not users:
        yield Paragraph("The status file lists no user.")
    elif not profile.users_seconds:
        yield Paragraph(
            "These are means since each user connected, because OpenVPN did not rewrite its status "
            "file meanwhile. For the rates of now, use `--duration 70`."
        )
    else:
        yield Paragraph(
            f"These come from OpenVPN's status file. They cover {profile.users_seconds:.0f} s, "
            "which need not be the time of the profile."
        )


def sections(profile: ProcessProfile) -> Iterator[Section]:
    for place, cause in enumerate(profile.causes, 1):
        whose = f", PID {cause.pid}" if len(profile.processes) > 1 else ""
        title = f"{place}. {sentence(cause.title)} ({cause.code}{whose})"
        yield Section(title, list(_fix(cause)), name="cause")
    if len(profile.processes) > 1:
        yield Section("The servers", [_processes(profile)])
    if profile.users is not None:
        whose = f" of PID {profile.users_pid}" if profile.users_pid else ""
        yield Section(f"Who carries the load{whose}", list(_users(profile)))
