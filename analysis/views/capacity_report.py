"""A server's capacity for a reader."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rich.console import Group, RenderableType

from analysis import wording
from analysis.formats import store
from analysis.formats.capacity import Capacity, ServerLimit, Step
from analysis.formats.result_folder import load_summary
from analysis.judgements.capacity import without_unsupported_answers
from analysis.views import exports, graphs, terminal
from analysis.views.links import link_to
from analysis.views.markdown_report import MarkdownReport, what_ran_in
from analysis.views.report import REPORT, write_page
from analysis.wording import counted, number
from scenarios.scenario import Scenario

HEADINGS = (
    *("Clients", "Mbit/s", "Slowest", "Server", "Clients' core"),
    *("Call p99, ms", "Storm, s", "Limit"),
)
_WAYS = {"up": "up", "down": "down", "both": "each way"}
_RUNS_OUT = {
    "server-cpu": "its core runs out first",
    "link": "the link runs out first",
    "unknown": "neither its core nor the link's rate runs out first, as the steps' pages tell",
}


def _limit_text(step: Step) -> str:
    if step.is_lower_bound:
        return "unknown: it was held back from outside"
    names = {"offered": "none: all were served", "clients": "the lab's clients"}
    return names.get(step.cause or "", wording.BOTTLENECKS[step.bottleneck])


def _throughput(step: Step) -> str:
    return f"{'at least ' if step.is_lower_bound else ''}{number(step.throughput_mbps)}"


def step_text(step: Step) -> str:
    return (
        f"{step.clients:,} clients: {_throughput(step)} Mbit/s, the server "
        f"{step.server_busy:.0%} busy; limit: {_limit_text(step)}"
    )


def _row(step: Step) -> list[str]:
    return [
        f"{step.clients:,}",
        _throughput(step),
        number(step.slowest_mbps),
        *(f"{share:.0%} busy" for share in (step.server_busy, step.clients_busy)),
        *map(number, (step.call_p99_ms, step.storm_seconds)),
        _limit_text(step),
    ]


def _between(low: float | None, high: float | None, divisor: float | None = None) -> str:
    def text(value: float) -> str:
        return f"{math.floor(value / divisor):,}" if divisor else number(value)

    if low is None:
        return "no interval"
    return f"{text(low)} or more" if high is None else f"{text(low)} to {text(high)}"


def _needs(capacity: Capacity) -> str:
    if not (wanted := capacity.wanted_users):
        return ""
    if not capacity.server_limit_mbps:
        return " The server's core had too little to do to tell how many processes you need."
    if not capacity.processes:
        return " One user needs more than one process carries, and cannot be split over several."
    parts = ["1 process" if capacity.processes == 1 else f"{capacity.processes:,} processes"]
    parts[0] += f" on {counted(capacity.processes, 'core')}"
    if capacity.runs_out_first == "link" and wanted > (capacity.users or 0):
        parts.append(f"a link for {number(wanted * capacity.user_mbps)} Mbit/s of payload")
    if capacity.bytes_per_client is not None:
        parts.append(f"{number(wanted * capacity.bytes_per_client / 1e6)} MB of memory")
    text = f" For {counted(wanted, 'user')}, it takes {' and '.join(parts)}"
    if capacity.relogin_seconds is None:
        return f"{text}."
    return f"{text}, and they need {number(capacity.relogin_seconds)} s or more to log in again."


def answer(capacity: Capacity) -> str:
    if capacity.users is None:
        why = "."
        if capacity.status != "ok":
            why = ", because the measurement did not finish."
        elif any(step.is_lower_bound for step in capacity.steps):
            why = ", because something outside the tunnel held a step back."
        return f"How many users this server carries is unknown{why}"
    how = ""
    if capacity.runs_out_first == "server-cpu" and (limit := capacity.server_limit_mbps):
        between = _between(limit.low, limit.high, capacity.mbps_per_user)
        how = f" ({between}; {'measured' if limit.saturated else 'estimated'})"
    return (
        f"One server process carries about {counted(capacity.users, 'user')}{how} at "
        f"{capacity.user_mbps:g} Mbit/s {_WAYS[capacity.scenario.direction]}, and "
        f"{_RUNS_OUT[capacity.runs_out_first]}.{_needs(capacity)}"
    )


def _server_text(capacity: Capacity, limit: ServerLimit) -> str:
    text = f"{number(limit.estimate)} Mbit/s ({_between(limit.low, limit.high)})"
    if limit.saturated:
        return f"{text}, measured with its core full."
    most = max((step.server_busy for step in capacity.steps), default=0)
    text += f", estimated from its cost per packet, since it was at most {most:.0%} busy."
    if any(step.cause == "clients" for step in capacity.steps):
        text += " The lab's own clients filled up first; --client-hosts gives them more machines."
    return text


def facts(capacity: Capacity) -> Iterator[tuple[str, str]]:
    alone = replace(capacity.scenario, mode=Scenario.mode, clients=1, client_mbps=None, storm="off")
    yield "Set-up", wording.describe(alone)
    if limit := capacity.server_limit_mbps:
        yield "Server's limit", _server_text(capacity, limit)
    if rate := capacity.logins_per_second:
        kind = capacity.scenario.certificate
        yield "Logins", f"{number(rate)} a second at most, with {kind} certificates"
    if capacity.bytes_per_client is not None:
        yield "Memory", f"{capacity.bytes_per_client / 1000:,.0f} kB for each client"
    yield from (("Note", note) for note in capacity.notes)
    for why, names in capacity.left_out.items():
        yield "Left out", f"{', '.join(names)} ({why})"


def show_capacity(capacity: Capacity) -> RenderableType:
    return Group(
        terminal.heading(answer(capacity)),
        "",
        terminal.table(HEADINGS, map(_row, capacity.steps)) if capacity.steps else "",
        "",
        terminal.facts(*facts(capacity), *terminal.cautions(capacity.warnings)),
    )


def write_capacity(folder: Path, capacity: Capacity, source: Path) -> None:
    """`source` holds the steps' own folders."""
    places = {f"{step.clients:,} clients": source / step.result for step in capacity.steps}
    summaries = {name: load_summary(place) for name, place in places.items()}
    results = {name: summary.result for name, summary in summaries.items()}
    capacity = without_unsupported_answers(capacity, list(results.values()))
    flames = {}
    for name, summary in summaries.items():
        if flame := graphs.flames_of(summary).get("server"):
            flame.title, flame.link = (
                f"The server, with {name}",
                link_to(places[name] / "server.svg", folder),
            )
            flames[name] = flame
    rows = [_row(step) for step in capacity.steps]
    write_page(
        folder,
        "capacity.html",
        capacity=capacity,
        answer=answer(capacity),
        facts=list(facts(capacity)),
        headings=HEADINGS,
        rows=rows,
        results=list(results.values()),
        profiles={name: p for name, each in results.items() if (p := each.profiles.get("server"))},
        pages={name: link_to(place / REPORT, folder) for name, place in places.items()},
        flames=flames,
    )
    cautions = (f"Caution: {warning}" for warning in capacity.warnings)
    named = (f"{name}: {text}" for name, text in facts(capacity))
    report = MarkdownReport("Capacity", [capacity.error, answer(capacity), *named, *cautions])
    report.add_table("The steps", HEADINGS, rows)
    report.save(folder, what_ran_in(results), [capacity.command])
    table = exports.to_csv(
        list(Step.model_fields), (list(s.model_dump().values()) for s in capacity.steps)
    )
    store.write(folder / "report.csv", table, replace=True)
