"""Builds the report of the profile of a running OpenVPN process."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from analysis.formats.process_profile import ProcessProfile
from analysis.views.charts import core_bars, graphs
from analysis.views.model import Chart, Report, Section
from analysis.views.render.files import save_flame_graph, save_report
from analysis.views.render.profile_files import save_profile_files
from analysis.views.reports.profile import profile_rows
from analysis.views.sections import end_facts, profile_sections
from analysis.views.sections.what_ran import build_text, machine_text
from tracing.stacks import Stacks


def _what_ran(profile: ProcessProfile) -> Iterator[str]:
    yield build_text(f"OpenVPN {profile.openvpn_version}", profile.build)
    if profile.crypto_build:
        yield build_text(Path(profile.crypto_build.path).name, profile.crypto_build)
    yield machine_text(profile.machine)


def write_profile(
    folder: Path, profile: ProcessProfile, stacks: Stacks, steps: Sequence[Stacks]
) -> Report:
    """Writes the report and the flame graph. `stacks` has all samples, and `steps` has those of
    each step of the timeline.
    """
    drawn = graphs.of_process(profile, stacks)
    # The SVG file has no timeline, so it is written before the time steps are added.
    for flame in drawn.flames.values():
        flame.link = "profile.svg"
        save_flame_graph(folder / flame.link, flame)
    if stacks:
        save_profile_files(folder / "profile", profile.title, stacks, profile)
    drawn.add_steps({graphs.PROCESS: steps})
    profiles = {graphs.PROCESS: profile}
    cores = list(core_bars.bars(core_bars.every_core(profile), profile))
    machine = Chart("sections.facts", columns={"": end_facts.of_machine(profile.machine)})
    seconds = round(profile.window_seconds, 1)
    report = Report(
        f"OpenVPN {profile.openvpn_version}, PID {profile.pid}, for {seconds:g} s",
        profile.started_at,
        facts=[*profile_rows.rows_of(profile).items(), *profile_sections.hottest(profiles)],
        cautions=profile.warnings,
        sections=[
            *profile_sections.all_of(profiles, cores, drawn),
            Section("The machine", [machine]),
        ],
        what_ran=list(_what_ran(profile)),
        commands=[f"ovpnlab profile --pid {profile.pid} --duration {seconds:g}"],
    )
    return save_report(folder, report)
