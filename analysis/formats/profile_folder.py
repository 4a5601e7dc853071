"""Holds a running OpenVPN's profile together with its samples, as its folder stores them."""

from dataclasses import dataclass
from pathlib import Path

from analysis.formats import store
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.stack_files import load_stacks, load_steps
from analysis.formats.stored_profiles import charge_late_samples
from tracing.stacks import Stacks


@dataclass(frozen=True)
class SampledProcess:
    profile: ProcessProfile
    stacks: Stacks
    steps: list[Stacks]  # the same samples, for each step of the timeline


def load_process(path: Path) -> SampledProcess:
    """Loads a profile.json and the samples beside it."""
    profile = store.load(path, ProcessProfile)
    stacks = load_stacks(folded := path.with_suffix(".folded"))
    steps = load_steps(folded, stacks, len(profile.timeline))
    return SampledProcess(profile, *charge_late_samples(profile, stacks, steps))
