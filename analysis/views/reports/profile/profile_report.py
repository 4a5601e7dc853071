"""Builds the report of the profile of a running OpenVPN process."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from analysis.formats import store
from analysis.formats.process_profile import PROFILE, ProcessProfile
from analysis.formats.profile_folder import SampledProcess
from analysis.formats.stack_files import save_stacks
from analysis.views.charts import core_bars, graphs
from analysis.views.model import Chart, Facts, Medium, Report, Section
from analysis.views.render.files import save_flame_graph, save_report
from analysis.views.render.profile_files import save_profile_files
from analysis.views.reports.profile import diagnosis, profile_rows
from analysis.views.sections import end_facts, profile_sections
from analysis.views.sections.what_ran import build_text, machine_text


def _what_ran(profile: ProcessProfile) -> Iterator[str]:
    yield build_text(f"OpenVPN {profile.openvpn_version}", profile.build)
    if profile.crypto_build:
        yield build_text(Path(profile.crypto_build.path).name, profile.crypto_build)
    yield machine_text(profile.machine)


def write_profile(folder: Path, process: SampledProcess) -> Report:
    """Writes the report and the flame graph."""
    profile, stacks = process.profile, process.stacks
    drawn = graphs.of_process(profile, stacks)
    # The SVG file has no timeline, so it is written before the time steps are added.
    for flame in drawn.flames.values():
        flame.link = "profile.svg"
        save_flame_graph(folder / flame.link, flame)
    if stacks:
        save_profile_files(folder / "profile", profile.title, stacks, profile)
    drawn.add_steps({graphs.PROCESS: process.steps})
    profiles = {graphs.PROCESS: profile}
    cores = list(core_bars.bars(core_bars.every_core(profile), profile))
    machine = Chart("sections.facts", columns={"": end_facts.of_machine(profile.machine)})
    seconds = round(profile.window_seconds, 1)
    facts = [*profile_rows.rows_of(profile).items(), *profile_sections.hottest(profiles)]
    pids = "".join(f" --pid {pid}" for pid in [e.pid for e in profile.processes] or [profile.pid])
    codes = {cause.code for cause in profile.causes}
    # With causes to show, the terminal leaves the rest to the report.
    detail = Medium.FILES | Medium.TEXT if codes else Medium.ALL
    report = Report(
        f"OpenVPN {profile.openvpn_version}, PID {profile.pid}, for {seconds:g} s",
        profile.started_at,
        answer=diagnosis.answer(profile),
        cautions=[str(each) for each in profile.cautions if each.code not in codes],
        sections=[
            *diagnosis.sections(profile),
            Section("In figures", [Facts(facts)], detail),
            *(
                replace(section, media=detail)
                for section in profile_sections.all_of(profiles, cores, drawn)
            ),
            Section("The machine", [machine]),
        ],
        what_ran=list(_what_ran(profile)),
        commands=[f"ovpnlab profile{pids} --duration {seconds:g}"],
    )
    return save_report(folder, report)


def save_profiles(
    folder: Path, processes: Sequence[SampledProcess]
) -> tuple[ProcessProfile, Report]:
    """Saves the first process in a claimed folder, with the causes of all. Each further one gets a
    folder of its own in there."""
    first, *others = processes
    whole = first.profile.model_copy(deep=True)
    for process in others:
        own, name = process.profile, f"pid-{process.profile.pid}"
        save_profiles(folder / name, [process])
        whole.processes += [entry.model_copy(update={"folder": name}) for entry in own.processes]
        whole.causes += own.causes
        if own.users is not None:
            whole.users, whole.users_seconds, whole.users_pid = (
                own.users,
                own.users_seconds,
                own.pid,
            )
    whole.causes.sort(key=lambda cause: -cause.harm)
    save_stacks(folder / "profile.folded", first.stacks, first.steps)
    report = write_profile(folder, replace(first, profile=whole))
    store.finish(folder / PROFILE, whole)
    return whole, report
