"""Arranges the report of `advise` from the texts in advice_sections.py.

The plan is the list of changes that the user is advised to make in order, and each of them is a
step. A change that helps only under a condition is shown beside the plan. A `RebuiltSetup` is the
user's set-up as the lab rebuilt it from the configs, which is all that a dry run gives. An
`Advised` adds the measurements. `Medium.FILES` means the page and Markdown.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from analysis import wording
from analysis.formats.advice import Advised, RebuiltSetup
from analysis.scenario_wording import in_words
from analysis.views.model import (
    Block,
    Caption,
    Code,
    Fact,
    Facts,
    Medium,
    Paragraph,
    Report,
    Section,
    Table,
    failure_of,
)
from analysis.views.render.files import PAGE, save_report
from analysis.views.reports.advice import advice_sections as parts
from analysis.views.reports.advice.advice_sections import ChangeText
from analysis.views.reports.advice.patch_files import save_patches
from analysis.views.sections.what_ran import what_ran_under

_RESULT_FOLDERS = ("as-it-is*", "bases/*", "changes/*", "plan*", "*/arms/*")
_ITS_PAGE = "Its cost per packet and flame graphs"
_SAVED = Medium.FILES | Medium.TEXT  # The terminal has the plan in brief instead.

Pages = Mapping[str, str]  # the URL of each result's page, by its folder


def _link(pages: Pages, folder: str, text: str = _ITS_PAGE) -> list[Caption]:
    return [Caption(text, pages[folder])] if folder in pages else []


def _change(
    change: ChangeText, pages: Pages, prefix: str = "", media: Medium = _SAVED, name: str = ""
) -> Section:
    blocks: list[Block] = [*change.edits, Facts(change.facts)]
    blocks += _link(pages, change.result)
    return Section(prefix + change.heading, blocks, media, name or "step")


def _plan(advised: Advised, pages: Pages) -> Iterator[Section]:
    """Yields the plan in brief. Then come a section for each step, one for the whole plan, and one
    for each change that has a condition.
    """
    in_brief = parts.steps_in_brief(advised)
    title = "The plan, in this order" if in_brief[1:] else "The plan"
    yield Section(title, [Facts(in_brief)], name="brief")
    to_do = Facts([*parts.by_hand(advised), *parts.connection_tests_in_brief(advised)])
    yield Section("", [*parts.edits(advised.diff), to_do], Medium.TERMINAL)
    conditional = Facts(parts.conditional_in_brief(advised))
    title = "Worth doing under a condition"
    yield Section(f"{title}; the report says how", [conditional], Medium.TERMINAL)
    yield Section(title, [conditional], _SAVED, "brief")
    yield from (_change(step, pages) for step in parts.steps(advised))
    whole = ChangeText(
        "All steps together", parts.whole_diff(advised), parts.whole_plan(advised), "plan"
    )
    if whole.edits or whole.facts:
        yield _change(whole, pages, name="whole")
    yield from (
        _change(change, pages, "Under a condition: ") for change in parts.beside_the_plan(advised)
    )


def _measured(advised: Advised, pages: Pages) -> Iterator[Section]:
    """Yields the sections about all the changes that were measured.

    The terminal is too narrow for the table, so it only lists changes that were not chosen. Beside
    a plan, it has room only for those that may help.
    """
    left_out = parts.may_help(advised) + ([] if advised.recommended else parts.of_no_use(advised))
    yield Section("Not in the plan", [Facts(left_out)], Medium.TERMINAL)
    if rows := parts.measured(advised):
        notes = map(Paragraph, [parts.LEGEND, *parts.reasons(advised)])
        table = Table(parts.HEADINGS, rows)
        yield Section("All that was measured", [table, *notes], Medium.FILES, "measured")
    # A search that gave no advice still links to the changes that it measured. The folders
    # `as-it-is*` hold the unchanged set-up's results.
    if not advised.advice and any(not folder.startswith("as-it-is") for folder in pages):
        yield Section("The trials that finished", [Caption(*page) for page in pages.items()])


def _other_end(rebuilt: RebuiltSetup) -> Iterator[Section]:
    """Yields the sections about changes that would need the other end's config to change."""
    if not (found := parts.other_end(rebuilt)):
        return
    heading, sentence, changes = found
    briefly = Facts([("-", parts.in_one_sentence(each)) for each in rebuilt.needs_other_end])
    yield Section(heading, [Paragraph(sentence), briefly], Medium.TERMINAL)
    yield Section(heading, [Paragraph(sentence)], Medium.FILES, "other-end")
    for change in changes:
        yield _change(change, {}, "Not in the plan: ", Medium.FILES, "other-end")


def _as_it_is(rebuilt: RebuiltSetup, pages: Pages) -> Section:
    facts: list[Fact] = [("Set-up", in_words(rebuilt.scenario)), *parts.reading(rebuilt)]
    links = *_link(pages, "as-it-is"), *_link(pages, "as-it-is-upload", "The same for uploads")
    command = Code([wording.command(rebuilt.scenario)])
    blocks = Facts(facts), Paragraph("This command measures that set-up by itself:"), command
    media = _SAVED if isinstance(rebuilt, Advised) else Medium.ALL
    return Section("How the lab read your config", [*blocks, *links], media)


def advice_report(rebuilt: RebuiltSetup, folder: Path | None = None) -> Report:
    """Builds the report. `folder` holds the measured results, if there are any."""
    found = (p for name in _RESULT_FOLDERS if folder for p in sorted(folder.glob(f"{name}/{PAGE}")))
    places = [path.relative_to(folder or "") for path in found]
    pages = {str(place.parent): quote(str(place)) for place in places}
    report = Report(
        "What would make this VPN faster?",
        rebuilt.started_at,
        answer=[
            f"The lab has {wording.counted(len(rebuilt.to_try), 'change')} to try. "
            "This was a dry run, so nothing was measured."
        ],
        facts=[
            *(("Assumed", text) for text in rebuilt.assumptions),
            *(("Security", text) for text in parts.weaknesses(rebuilt)),
        ],
        cautions=rebuilt.warnings,
        what_ran=what_ran_under(folder) if folder else [],
    )
    if isinstance(rebuilt, Advised):
        report.failure = failure_of(rebuilt.status, rebuilt.error)
        report.answer, report.commands = [rebuilt.summary], [rebuilt.command]
        report.facts = [*rebuilt.details.items(), *report.facts]
        report.sections += [*_plan(rebuilt, pages), *_measured(rebuilt, pages)]
    report.sections += [*_other_end(rebuilt), _as_it_is(rebuilt, pages)]
    return report


def write_advice(folder: Path, rebuilt: RebuiltSetup) -> Report:
    if isinstance(rebuilt, Advised):
        save_patches(folder, rebuilt)
    return save_report(folder, advice_report(rebuilt, folder))
