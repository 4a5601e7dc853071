"""How a comparison is put together and explained."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from analysis.formats.comparison import ComparedArm, Comparison
from analysis.formats.ratio import Ratio
from analysis.formats.result import Result
from analysis.formats.underway import Underway
from analysis.statistics import ratios
from analysis.wording import category_names, number, value_text
from scenarios.scenario import ROLES, Role

_NOTABLE_CHANGE = 0.03


def explain(result: Result, baseline: Result) -> str | None:
    """What changed in the packet budget, at the end that limits the slower of the two."""
    if not (result.trials and baseline.trials) or ratios.why_no_ratio(result, baseline):
        return None
    if result.bottleneck == baseline.bottleneck == "link":
        return "The link limits both."
    slower = min(result, baseline, key=lambda each: sum(each.speeds) / len(each.speeds))
    role: Role = "server" if slower.bottleneck == "server-cpu" else "client"
    after, before = result.profiles.get(role), baseline.profiles.get(role)
    if not (after and after.per_packet and after.per_packet_error):
        return None
    if not (before and before.per_packet and before.per_packet_error):
        return None
    if (after.per_packet_unit, *after.per_packet) != (before.per_packet_unit, *before.per_packet):
        return None
    totals = sum(before.per_packet.values()), sum(after.per_packet.values())
    text = f"At the {role} a packet costs {number(totals[1])} {after.per_packet_unit}"
    text += f", against {number(totals[0])}"
    changes = {
        name: change
        for name, cost in after.per_packet.items()
        if abs(change := cost - before.per_packet[name])
        > max(
            after.per_packet_error[name] + before.per_packet_error[name],
            _NOTABLE_CHANGE * totals[0],
        )
    }
    largest = sorted(changes, key=lambda name: -abs(changes[name]))[:3]
    if largest:
        names = category_names([result.scenario, baseline.scenario])
        text += ": " + ", ".join(f"{names.get(n, n)} {changes[n]:+,.0f}" for n in largest)
    sizes = baseline.bytes_per_packet(role), result.bytes_per_packet(role)
    if sizes[0] and sizes[1] and abs(sizes[1] / sizes[0] - 1) > 0.1:
        text += f"; and it carries {number(sizes[1])} bytes, against {number(sizes[0])}"
    return f"{text}."


def arms_of(
    values: Sequence[str],
    results: Sequence[Result],
    folders: Sequence[str],
    found: Sequence[Ratio | None],
    margin: float,
) -> list[ComparedArm]:
    """`found` holds the ratios of all arms but the first."""
    return [
        ComparedArm(
            value=value,
            ratio=ratio,
            verdict=ratios.verdict_of(ratio, margin) if place else "baseline",
            explanation=explain(result, results[0]) if place else None,
            scenario=result.scenario,
            throughput_mbps=result.throughput_mbps,
            instructions_per_byte=result.instructions_per_byte,
            result=folder,
        )
        for place, (value, result, folder, ratio) in enumerate(
            zip(values, results, folders, [ratios.ONE, *found], strict=True)
        )
    ]


def _of_ends(fact: str) -> Callable[[Result], list[str]]:
    return lambda result: list(filter(None, (getattr(e, fact) for e in result.known_ends.values())))


_SHOULD_MATCH: dict[str, Callable[[Result], list[str]]] = {
    "machines": lambda r: [
        f"{e.machine.hostname} ({e.machine.cpu_model}, {identity})"
        for e, identity in zip(r.known_ends.values(), r.machine_ids, strict=True)
    ],
    "kernels": lambda r: [end.machine.kernel for end in r.known_ends.values()],
    "OpenVPN versions": _of_ends("openvpn_version"),
    "crypto library versions": _of_ends("crypto_library"),
    "iperf3 versions": _of_ends("iperf3_version"),
    "clocks": lambda r: [r.scenario.clock],
    "data paths": lambda r: (
        [r.observed.data_path] if r.observed and r.scenario.tunnel_row.uses("dco") else []
    ),
}


def mismatches(results: Sequence[Result]) -> Iterator[str]:
    measured = [result for result in results if len(result.known_ends) == 2]
    for name, fact in _SHOULD_MATCH.items():
        seen = dict.fromkeys(value_text(list(dict.fromkeys(fact(r)))) for r in measured if fact(r))
        if len(seen) > 1:
            yield f"The {name} differ: {' against '.join(list(seen)[:4])}."
    allowed = {tuple(len(r.known_ends[role].tunnel_cores) for role in ROLES) for r in measured}
    if len(allowed) > 1:
        counts = " against ".join(f"{client} and {server}" for client, server in sorted(allowed))
        yield f"The client and the server were allowed different numbers of cores: {counts}."
    yield from dict.fromkeys(filter(None, (ratios.why_no_ratio(r, measured[0]) for r in measured)))


def of_interleaved(
    underway: Underway,
    results: Sequence[Result],
    found: Sequence[Ratio] | None,
    seconds: float | None,
) -> Comparison:
    """`found` holds the ratios of an early look, if one was clear."""
    starts = list(zip(*(result.speeds for result in results), strict=False))
    found = found or (ratios.last_answer(starts) if starts else None)
    honest = [
        found[place] if found and not ratios.why_no_ratio(result, results[0]) else None
        for place, result in enumerate(results[1:])
    ]
    worst = next((result for result in results if result.status != "ok"), results[0])
    values = [arm.value for arm in underway.arms]
    folders = [str(path) for path in underway.folders(Path())]
    return Comparison(
        started_at=underway.started_at,
        status=worst.status,
        error=worst.error,
        command=underway.command,
        key=underway.key,
        margin=underway.margin,
        interleaved=True,
        starts=len(starts),
        seconds=seconds,
        incomplete=worst.incomplete,
        lock_wait_seconds=results[0].lock_wait_seconds,
        arms=arms_of(values, results, folders, honest, underway.margin),
        warnings=list(
            dict.fromkeys([*underway.warnings, *mismatches(results), *_cautions(values, results)])
        ),
    )


def _cautions(values: Sequence[str], results: Sequence[Result]) -> Iterator[str]:
    for value, result in zip(values, results, strict=True):
        for warning in result.warnings:
            shared = all(warning in other.warnings for other in results)
            yield warning if shared else f"{value}: {warning}"


def of_stored(
    started_at: datetime,
    names: Sequence[str],
    results: Sequence[Result],
    folders: Sequence[str],
    margin: float,
    command: str,
) -> Comparison:
    means = [ratios.between(result, results[0]) for result in results[1:]]
    found = [mean.ratio(0.05 / len(means)) if mean else None for mean in means]
    warnings = list(mismatches(results))
    warnings += [
        f"{name} failed, and only its finished trials count."
        for name, result in zip(names, results, strict=True)
        if result.status != "ok"
    ]
    if any(mean and len(mean.parts) > 2 for mean in means):
        warnings.append(
            f"These did not alternate, so the intervals allow for a drift of {ratios.DRIFT:.0%}"
            " in the machine's speed. `ovpnlab compare --vary` gives narrower ones."
        )
    return Comparison(
        started_at=started_at,
        status="ok",
        error=None,
        command=command,
        key=None,
        margin=margin,
        interleaved=False,
        starts=min(len(result.trials) for result in results),
        seconds=None,
        arms=arms_of(names, results, folders, found, margin),
        warnings=warnings,
    )
