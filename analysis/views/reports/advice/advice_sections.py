"""Words the parts of the advice, in the same way for the terminal, the page and Markdown.

The plan is the list of changes that the user is advised to make in order, and `step` is a change's
number in it. An `Advice` describes one change. Its `fault` is the problem that it fixes, and its
`only_if` is a condition that the user must check, which keeps it out of the plan. `change` is the
end that the user can change, or `both`.

A `RebuiltSetup` is the user's set-up as the lab rebuilt it from the configs. An `Advised` adds the
measurements. Its `promise` is the measured gain of the whole plan, and its `proofs` are tests in
which a real client connected with the planned configs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from analysis import wording
from analysis.formats.advice import (
    Advice,
    Advised,
    ConnectionTest,
    FileDiff,
    GainOverAlternative,
    OutOfReach,
    RebuiltSetup,
)
from analysis.formats.result import Estimate
from analysis.judgements.advice import shown
from analysis.judgements.advice.gains import (
    METRICS,
    clear_changes_text,
    gain_text,
    named_directions,
    ratio_text,
)
from analysis.views.model import Block, Caption, Code, Fact, Paragraph
from analysis.views.reports.advice import patch_files
from scenarios.candidates import ChangedEnd
from scenarios.text import shell_line

HEADINGS = ("Change", "Outcome", *map(wording.sentence, METRICS.values()))
LEGEND = (
    "Each is a ratio with its interval, and above 1 is better. Voice-call responsiveness is the "
    "old latency under load (99th percentile) over the new. “Not measured yet” means that the "
    "interval is still too wide to show."
)


@dataclass(frozen=True)
class ChangeText:
    heading: str
    edits: list[Block]
    facts: list[Fact]
    result: str


def _patching(diff: FileDiff, stem: str) -> list[Block]:
    if not diff.file:
        return []
    if not diff.patch:
        why = "A patch could reveal a private line, or does not suit its format"
        return [Caption(f"Edit {diff.file} by hand. {why}.")]
    name = patch_files.file_name(stem, diff)
    command = shell_line(["patch", "--backup", Path(diff.file), name])
    return [Caption(f"The same edit as a patch file: {name}", name), Code([command], is_shell=True)]


def edits(diffs: Sequence[FileDiff], patch_stem: str = "") -> list[Block]:
    """Says what to remove from and add to each config, in lines that can be pasted as they are.

    With `patch_stem`, it also offers each config's patch file.
    """
    blocks: list[Block] = []
    for diff in diffs:
        config = f"the {diff.role}'s config" + (f", {diff.file}" if diff.file else "")
        if diff.remove:
            blocks += [Paragraph(f"Remove from {config}:"), Code(diff.remove, "removed")]
        if diff.add:
            place = ", above the first <connection>" if diff.above_blocks else ""
            blocks += [Paragraph(f"Add to {config}{place}:"), Code(diff.add, "added")]
        blocks += _patching(diff, patch_stem) if patch_stem else []
    return blocks


def _place(advice: Advice, change: ChangedEnd) -> str:
    """Says where a change must be made, such as "on the server only"."""
    if advice.end == "hypervisor":
        return "outside OpenVPN"
    if change != "both":
        return f"on the {change} only"
    if advice.server_alone is not None:
        return "on the server only" if advice.server_alone else "every client needs a new file"
    return "at both ends" if advice.end == "both" else f"at the {advice.end}"


def _against_alternative(gain: GainOverAlternative) -> str:
    """Says how a change did when it was measured directly against another."""
    found = {"better": "better", "worse": "worse"}.get(gain.outcome or "", "not clearly better")
    return f"{wording.sentence(found)} than “{gain.title}”: {gain_text(gain)}."


def _gain(advice: Advice) -> str:
    if not (text := gain_text(advice)):
        return ""
    on_top = f", on top of {' and '.join(advice.on_top_of)}" if advice.on_top_of else ""
    return f"{wording.sentence(text)}{on_top}."


def _locked_out(advice: Advice) -> str:
    """The lab knows only the clients that the configs describe. A step's notes name others."""
    if advice.locks_out:
        return f"{advice.locks_out}."
    has_notes = advice.by_hand and advice.end != "hypervisor"
    return (
        "No standard client, but read this step's notes for exceptions." if has_notes else "Nobody."
    )


def _step(advice: Advice, number: str, change: ChangedEnd) -> ChangeText:
    """Words one change: a heading, its diff, and the labelled facts that are known. "Locks out"
    names the clients that could no longer connect.
    """
    known = advice.server_alone is not None  # results of the first releases lack this field
    facts = [
        ("Problem", advice.fault and f"{wording.sentence(advice.fault)}."),
        ("Only if", advice.only_if and f"{wording.sentence(advice.only_if)}."),
        *(("Note", text) for text in advice.by_hand),
        ("Gain", " ".join(filter(None, [_gain(advice), advice.remark]))),
        *(("Compared", _against_alternative(gain)) for gain in advice.against if advice.step),
        ("Why", advice.why),
        ("Locks out", _locked_out(advice) if known and change != "client" else None),
        ("Security", advice.security),
    ]
    stem = patch_files.stem_of(advice.step) if advice.step else ""
    lines: list[Block] = edits(advice.diff, stem) if known else [Code(advice.directives)]
    heading = f"{number}{advice.title} ({_place(advice, change)})"
    return ChangeText(heading, lines, [(name, text) for name, text in facts if text], advice.result)


def _planned(advised: Advised) -> list[Advice]:
    """A document of the first releases has no `diagnosis` and no step numbers, so there every
    recommended change is a step."""
    return [each for each in advised.recommended if each.step or not advised.diagnosis]


def steps(advised: Advised) -> list[ChangeText]:
    numbered = enumerate(_planned(advised), 1)
    return [_step(advice, f"Step {number}. ", advised.change) for number, advice in numbered]


def steps_in_brief(advised: Advised) -> list[Fact]:
    """Returns a row for each step: what it is, where to make it, its gain and who is locked out."""
    rows = []
    for number, advice in enumerate(_planned(advised), 1):
        sentences = [f"{advice.title} ({_place(advice, advised.change)})."]
        if gain := clear_changes_text(advice):
            verb = "seems to give" if advice.outcome == "undecided" else "gives"
            sentences.append(f"It {verb} {gain}.")
        sentences += filter(None, [advice.remark])
        if advice.server_alone is not None and advised.change != "client":
            sentences.append(f"Locked out: {_locked_out(advice)}")
        rows.append((f"Step {number}", " ".join(sentences)))
    return rows


def by_hand(advised: Advised) -> list[Fact]:
    numbered = enumerate(_planned(advised), 1)
    return [(f"Step {n}, note", text) for n, advice in numbered for text in advice.by_hand]


def _is_beside_the_plan(advice: Advice) -> bool:
    return bool(advice.only_if) and (advice.recommended or not advice.starts)


def beside_the_plan(advised: Advised) -> list[ChangeText]:
    """Returns the changes that are shown beside the plan, as they help only under a condition."""
    return [
        _step(advice, "", advised.change)
        for advice in advised.advice
        if _is_beside_the_plan(advice)
    ]


def conditional_in_brief(advised: Advised) -> list[Fact]:
    rows = []
    for number, advice in enumerate(filter(_is_beside_the_plan, advised.advice), 1):
        gain = clear_changes_text(advice)
        text = f"{advice.title}, if {advice.only_if}." + (
            gain and f" It then gives {gain} than you would get without it."
        )
        rows.append((f"Option {number}", text))
    return rows


def _others(advised: Advised) -> list[Advice]:
    return [each for each in advised.advice if not (each.recommended or _is_beside_the_plan(each))]


def _out_of_reach(change: OutOfReach) -> ChangeText:
    facts = [("Problem", f"{wording.sentence(change.fault)}.")]
    facts += [("Note", text) for text in change.by_hand]
    facts += [("Security", change.security)] if change.security else []
    return ChangeText(change.title, edits(change.diff), facts, "")


def in_one_sentence(change: OutOfReach) -> str:
    return " ".join(filter(None, [f"{change.title}: {change.fault}.", change.security]))


def other_end(rebuilt: RebuiltSetup) -> tuple[str, str, list[ChangeText]] | None:
    """Returns a heading, a sentence, and the changes that need the other end."""
    if not rebuilt.needs_other_end:
        return None
    role = rebuilt.needs_other_end[0].needs
    return (
        f"Changes that need the {role}",
        "These are not measured, and may gain nothing. `--change both` measures them.",
        [_out_of_reach(change) for change in rebuilt.needs_other_end],
    )


def whole_diff(advised: Advised) -> list[Block]:
    """Returns the diff of the whole plan, or nothing if one step's diff already shows it."""
    if sum(bool(advice.step and advice.diff) for advice in advised.advice) < 2:
        return []
    return edits(advised.diff, patch_files.WHOLE_PLAN)


def _connection_test(proof: ConnectionTest) -> str:
    if not proof.connected:
        return f"{proof.client} FAILED to connect to {proof.server}. {proof.error}"
    return (
        f"{proof.client} connected to {proof.server} with {proof.cipher}, and passed packets "
        f"({proof.software})."
    )


def _speed(figure: Estimate | None) -> str:
    if not (figure and shown.is_narrow(figure)):
        return f"{wording.sentence(shown.NOT_MEASURED_YET)}."
    return f"{wording.number(figure.median)} Mbit/s ({wording.interval(figure)})."


def whole_plan(advised: Advised) -> list[Fact]:
    """Returns the facts about all steps together: their gain if there are several, the throughput
    that they give, and the connection tests.
    """
    rows: list[Fact] = []
    promise = advised.promise
    if promise and sum(bool(a.step) for a in advised.advice) > 1:
        rows.append(("Gain", f"{wording.sentence(gain_text(promise))}."))
    if advised.planned_upload_mbps or (promise and promise.upload):
        rows.append(("Downloads", _speed(advised.planned_mbps)))
        rows.append(("Uploads", _speed(advised.planned_upload_mbps)))
    elif advised.planned_mbps or (promise and "throughput" in promise.not_measured_yet):
        rows.append(("Throughput", _speed(advised.planned_mbps)))
    return rows + connection_tests(advised)


def connection_tests(advised: Advised) -> list[Fact]:
    return [("Tested", _connection_test(proof)) for proof in advised.proofs]


def connection_tests_in_brief(advised: Advised) -> list[Fact]:
    if len(advised.proofs) < 2 or not all(proof.connected for proof in advised.proofs):
        return connection_tests(advised)
    software = wording.listed(sorted({str(proof.software) for proof in advised.proofs}))
    text = (
        f"All {len(advised.proofs)} connections with the new config worked. They ran {software} "
        "only, and imitated any older client by its ciphers."
    )
    return [("Tested", text)]


def _outcome(advice: Advice) -> str:
    """Words a change's outcome, and explains it where it seems to contradict the advice. Without an
    outcome, as in the first releases, it gives the verdict on throughput alone.
    """
    if advice.outcome is None:
        return advice.verdict
    if advice.outcome == "better" and not advice.recommended:
        return "better, but not chosen"
    if advice.outcome != "better" and advice.recommended and advice.mends_weakness:
        return f"{advice.outcome}; advised for security"
    return advice.outcome


def measured(advised: Advised) -> list[list[str]]:
    """Returns the rows under HEADINGS: one for each change and direction."""
    return [
        [
            f"{advice.label} ({name})" if name else advice.label,
            "as above" if name == "uploads" else _outcome(advice),
            *(ratio_text(ratios, metric) for metric in METRICS),
        ]
        for advice in advised.advice
        for name, ratios in named_directions(advice)
        if ratios.starts or ratios.ratio or not advice.fault
    ]


def _may_help(advice: Advice) -> bool:
    return bool(advice.remark) and advice.outcome not in ("worse", "no gain")


def may_help(advised: Advised) -> list[Fact]:
    """Returns a row for each change that is left out although it may help, with the reason."""
    return [
        (wording.sentence(advice.outcome or advice.verdict), f"{advice.title}. {advice.remark}")
        for advice in filter(_may_help, _others(advised))
    ]


def of_no_use(advised: Advised) -> list[Fact]:
    """Returns a row for each outcome, with the other changes that had it, and then a row for each
    change that was not tried."""
    titles: dict[str, dict[str, None]] = {}
    for advice in filterfalse(_may_help, _others(advised)):
        outcome = wording.sentence(advice.outcome or advice.verdict)
        titles.setdefault(outcome, {})[advice.title] = None
    rows = [(outcome, "; ".join(own)) for outcome, own in titles.items()]
    return rows + [("Not tried", why) for why in advised.not_tried]


def reasons(advised: Advised) -> list[str]:
    return [f"{a.label}: {a.remark}" for a in _others(advised) if a.remark]


def weaknesses(rebuilt: RebuiltSetup) -> list[str]:
    """Returns the set-up's security weaknesses, and marks those that the plan fixes."""
    if not (isinstance(rebuilt, Advised) and rebuilt.planned_scenario):
        return rebuilt.security
    after = rebuilt.security_after
    mended = [f"{flag} The plan fixes this." for flag in rebuilt.security if flag not in after]
    return [*mended, *after]


def reading(rebuilt: RebuiltSetup) -> Iterator[Fact]:
    """Yields facts about how the lab understood the configs, and what it left out."""
    if isinstance(rebuilt, Advised):
        if rebuilt.bottleneck_evidence and not any(each.why for each in rebuilt.recommended):
            yield "Limit", rebuilt.bottleneck_evidence
        yield from (("Not tried", why) for why in rebuilt.not_tried)
    else:
        yield "Would try", "; ".join(rebuilt.to_try) or "Nothing"
    if len(rebuilt.directions) > 1 and rebuilt.scenario.direction != "both":
        yield (
            "Traffic",
            "Downloads and uploads, each in trials of their own. A figure with no direction is "
            "for downloads.",
        )
    if rebuilt.dco_blockers:
        yield "Blocks DCO", "; ".join(rebuilt.dco_blockers)
    yield from (("Note", note) for note in rebuilt.notes)
    for why, names in rebuilt.left_out.items():
        yield "Left out", f"{', '.join(names)} ({why})"
