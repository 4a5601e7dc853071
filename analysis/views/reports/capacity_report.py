"""Builds the report of `capacity`: how many users a server can carry.

A step is one measurement with a certain number of clients, each at a fixed rate. Its `cause` is
`offered` if all reached that rate, and `clients` if the lab's own clients ran out of CPU.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from analysis import wording
from analysis.formats import store
from analysis.formats.capacity import Capacity, LoadStep, PacketCost, ServerLimit
from analysis.formats.result_folder import Summary, load_summary
from analysis.judgements.capacity import without_unsupported_answers
from analysis.scenario_wording import in_words
from analysis.views.charts import graphs
from analysis.views.charts.flamegraph import Flame
from analysis.views.links import link_to
from analysis.views.model import (
    Caption,
    Chart,
    Facts,
    Medium,
    PacketCosts,
    Report,
    Section,
    Table,
    failure_of,
)
from analysis.views.render import exports
from analysis.views.render.files import PAGE, save_report
from analysis.views.reports.result.result_report import ends_section
from analysis.views.sections import profile_sections
from analysis.views.sections.what_ran import what_ran_in
from analysis.wording import counted, number
from scenarios.scenario import Scenario

_HEADINGS = (
    *("Users", "Mbit/s", "Packets/s", "Server's core", "Clients' core"),
    *("Call latency, ms", "Outcome"),
)
_WAYS = {"up": "up", "down": "down", "both": "each way"}
_RUNS_OUT = {
    "server-cpu": "and then its CPU core is full",
    "link": "and then the link is full",
    "unknown": "and then something other than its core or the link's rate holds it back",
}
_UNTRIED = "Unknown, since no other settings were tried. A longer --budget or `advise` tries some."
_FAILURES = {
    "loss": "lose over 1% of their packets",
    "latency": "wait over 150 ms for their packets",
    "rate": "fall short of their rate",
    "response time": "wait over 1 s for a response, or get none",
}
_WHO = {
    "call": "callers",
    "video": "video meetings",
    "browse": "web users",
    "download": "downloads",
    "datagrams": "users",
}


def _limit_text(step: LoadStep) -> str:
    if step.is_lower_bound:
        return "disturbed by other work"
    names = {"offered": "all were served", "clients": "the lab's clients gave out"}
    text = names.get(step.cause or "", f"limit: {wording.BOTTLENECKS[step.bottleneck]}")
    is_the_servers = step.failing_kind and step.bottleneck != "lab"
    return f"{text}; {step.failing_kind} failed" if is_the_servers else text


def _throughput(step: LoadStep) -> str:
    return f"{'at least ' if step.is_lower_bound else ''}{number(step.throughput_mbps)}"


def step_text(step: LoadStep) -> str:
    return (
        f"{step.clients:,} clients: {_throughput(step)} Mbit/s, the server "
        f"{step.server_busy:.0%} busy; {_limit_text(step)}"
    )


def _row(step: LoadStep) -> list[str]:
    return [
        f"{step.clients:,}",
        _throughput(step),
        number(step.packets_per_second),
        *(f"{share:.0%} busy" for share in (step.server_busy, step.clients_busy)),
        number(step.call_p99_ms),
        _limit_text(step),
    ]


def _interval_text(low: float | None, high: float | None, divisor: float | None = None) -> str:
    """Words an interval. With `divisor`, its ends are divided by that and rounded down."""

    def text(value: float) -> str:
        return f"{math.floor(value / divisor):,}" if divisor else number(value)

    if low is None:
        return "no interval"
    return f"{text(low)} or more" if high is None else f"{text(low)} to {text(high)}"


def _needs(capacity: Capacity) -> str:
    """Returns a sentence on what the wanted number of users needs, or "" if none was given."""
    if not (wanted := capacity.wanted_users):
        return ""
    if not capacity.server_limit_mbps:
        return " The server's core had too little to do to tell how many processes you need."
    if not capacity.processes:
        return " One user needs more than one process carries, and cannot be split over several."
    parts = ["one process" if capacity.processes == 1 else f"{capacity.processes:,} processes"]
    parts[0] += " on one core" if capacity.processes == 1 else " with a core each"
    fewest_users = math.floor((capacity.server_limit_mbps.low or 0) / capacity.mbps_per_user)
    if fewest_users and (most := math.ceil(wanted / fewest_users)) > capacity.processes:
        parts[0] += f" ({most:,} if each carries only {fewest_users:,})"
    if capacity.runs_out_first == "link" and wanted > (capacity.users or 0):
        parts.append(f"a link for {number(wanted * capacity.mbps_per_user)} Mbit/s of payload")
    if capacity.bytes_per_client is not None:
        parts.append(f"{number(wanted * capacity.bytes_per_client / 1e6)} MB of memory in all")
    return f" For {counted(wanted, 'user')} you need {wording.listed(parts)}."


def answer(capacity: Capacity) -> str:
    """Returns the report's opening sentences: how many users one server process carries, what runs
    out first, and what the wanted number of users needs.
    """
    if capacity.users is None:
        why = "."
        if capacity.status != "ok":
            why = ", because the measurement did not finish."
        elif any(step.is_lower_bound for step in capacity.steps):
            why = ", because something outside the tunnel held a step back."
        elif any(each.code == "too-few-steps" for each in capacity.cautions):
            why = ", because the steps loaded it too lightly to tell."
        return f"How many users this server carries is unknown{why}"
    like, scenario, how = capacity.like, capacity.scenario, ""
    if capacity.runs_out_first == "server-cpu" and (limit := capacity.server_limit_mbps):
        between = _interval_text(limit.low, limit.high, capacity.mbps_per_user)
        if like and limit.low and limit.high:
            unit = capacity.mbps_per_user * like.clients
            between = _interval_text(limit.low / unit, limit.high / unit)
        how = f" ({between}, {'measured' if limit.saturated else 'estimated'})"
    server = "One server process"
    # This caution says that the lab's server differs from the one in the user's config.
    if capacity.doubt_about("config"):
        server = "The lab cannot rebuild your server. One process of a stand-in"
    load = f"{counted(capacity.users, 'user')}{how} at {capacity.user_mbps:g} Mbit/s"
    load += f" {_WAYS[scenario.direction]}"
    if like:
        load = f"{number(like.times)} times today's load{how}"
    elif scenario.mix:
        load = f"{capacity.users:,} of these users{how}"
    return f"{server} carries about {load}, {_RUNS_OUT[capacity.runs_out_first]}.{_needs(capacity)}"


def _best_change(capacity: Capacity) -> str | None:
    if capacity.runs_out_first == "link":
        return "A faster link. No change to the server would help."
    if capacity.runs_out_first != "server-cpu":
        return None
    more = "A second process on another core would double the limit."
    if not (best := capacity.best_change):
        tried = "No setting that the lab tried would raise the limit by 3%. "
        return f"{tried}{more}" if capacity.cost else _UNTRIED
    gain = f"would raise the limit by about {best.factor - 1:.0%}"
    return f"{wording.sentence(best.change)} {gain}. {best.evidence} {more}"


def _cost_text(cost: PacketCost) -> str:
    share = cost.ns_per_packet / cost.ns
    return (
        f"{cost.ns_per_packet:,.0f} ns for each packet and about {cost.ns_per_byte:.1f} ns for "
        f"each byte. These users' packets average {cost.mean_bytes:,.0f} bytes, so the number of "
        f"packets makes {'over 99%' if share > 0.99 else f'{share:.0%}'} of the cost."
    )


def _server_text(capacity: Capacity, limit: ServerLimit) -> str:
    text = f"{number(limit.estimate)} Mbit/s ({_interval_text(limit.low, limit.high)})"
    if limit.saturated:
        return f"{text}, measured with its core full."
    most = max((step.server_busy for step in capacity.steps), default=0)
    text += f". This is extrapolated, since the steps filled at most {most:.0%} of its core."
    if any(step.cause == "clients" for step in capacity.steps):
        text += " The lab's own clients gave out first, which is not the server's limit."
        text += " --client-hosts gives them more machines."
    return text


def facts(capacity: Capacity) -> Iterator[tuple[str, str]]:
    # The title leaves out the keys that `capacity` itself sets for its steps.
    without_step_keys = replace(
        capacity.scenario, mode=Scenario.mode, clients=1, client_mbps=None, storm="off"
    )
    if capacity.users is not None and (first := capacity.fails_first) and first.kind in _WHO:
        verb = "are the first to" if first.measured else "should be the first to"
        yield "Fails first", wording.sentence(f"{_WHO[first.kind]} {verb} {_FAILURES[first.need]}.")
    if change := _best_change(capacity):
        yield "Best change", change
    if like := capacity.like:
        today = f"{number(like.mbps)} Mbit/s in {like.packets_per_second:,.0f} packets a second"
        yield (
            "Today's load",
            f"{today}, from {like.folder}. {number(like.clients)} users make that.",
        )
    yield "Set-up", in_words(without_step_keys)
    if limit := capacity.server_limit_mbps:
        yield "Server's limit", _server_text(capacity, limit)
    if rate := capacity.logins_per_second:
        kind = capacity.scenario.certificate
        text = f"{number(rate)} a second at most, with {kind} certificates."
        if seconds := capacity.relogin_seconds:
            text += (
                f" After a restart, the users of one process need {number(seconds)} s or more to "
                "log in again."
            )
            if not capacity.scenario.login_delay_ms:
                text += " A login script would add to that."
        yield "Logins", text


def _details(capacity: Capacity) -> Iterator[tuple[str, str]]:
    """Yields the rows that the terminal has no room for."""
    if capacity.cost:
        yield "Server's cost", _cost_text(capacity.cost)
    if capacity.bytes_per_client is not None:
        yield "Memory", f"{capacity.bytes_per_client / 1000:,.0f} kB for each client"
    yield from (("Note", note) for note in capacity.notes)
    # These are the directives of the user's config that the lab did not use, by reason.
    for why, names in capacity.left_out.items():
        yield "Left out", f"{', '.join(names)} ({why})"


def _server_flames(
    summaries: dict[str, Summary], places: dict[str, Path], folder: Path
) -> dict[str, Flame]:
    """Returns the server's flame graph of each step that has one, linked to its SVG file in the
    step's folder, `places`.
    """
    flames = {}
    for name, summary in summaries.items():
        if flame := graphs.flames_of(summary).get("server"):
            flame.title = f"The server, with {name}"
            flame.link = link_to(places[name] / "server.svg", folder)
            flames[name] = flame
    return flames


def _steps_section(capacity: Capacity, pages: list[str | None]) -> Section:
    blocks = (
        Chart("capacity.steps", capacity=capacity),
        Table(_HEADINGS, [_row(step) for step in capacity.steps], links=pages),
        Caption(
            "Latency is the 99th percentile of a voice call's round trips. Click a number of users "
            "for the report of that step."
        ),
    )
    return Section("The loads that were measured", blocks if capacity.steps else [], name="steps")


def write_capacity(folder: Path, capacity: Capacity, source: Path) -> Report:
    """Writes the report and its CSV file. `source` holds the folders of the load steps."""
    places = {f"{step.clients:,} clients": source / step.result for step in capacity.steps}
    summaries = {name: load_summary(place) for name, place in places.items()}
    results = {name: summary.result for name, summary in summaries.items()}
    # An older document may have drawn its answers from disturbed steps, so it is judged again.
    capacity = without_unsupported_answers(capacity, list(results.values()))
    rows = (list(step.model_dump().values()) for step in capacity.steps)
    store.write(
        folder / "report.csv", exports.to_csv(list(LoadStep.model_fields), rows), replace=True
    )
    profiles = {name: p for name, each in results.items() if (p := each.profiles.get("server"))}
    flames = _server_flames(summaries, places, folder)
    report = Report(
        "How many users can this server carry?",
        capacity.started_at,
        failure_of(capacity.status, capacity.error),
        answer=[answer(capacity)],
        facts=list(facts(capacity)),
        cautions=capacity.warnings,
        sections=[
            _steps_section(capacity, [link_to(place / PAGE, folder) for place in places.values()]),
            Section("Details", [Facts(list(_details(capacity)))], ~Medium.TERMINAL),
            Section("What one packet costs the server", [PacketCosts(profiles)], Medium.FILES),
            profile_sections.flame_graphs("The server's flame graph in each step", flames),
            *map(ends_section, list(results.values())[-1:]),
        ],
        what_ran=what_ran_in(results),
        commands=[capacity.command],
    )
    return save_report(folder, report)
