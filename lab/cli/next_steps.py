"""Chooses the command that a user would run next, after each command's answer.

A suggestion may name a local folder, so it is printed and never saved. Each can be pasted as it is.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from analysis import wording
from analysis.formats.advice import Advised, RebuiltSetup
from analysis.formats.capacity import Capacity
from analysis.formats.cautions.table import DISTURBED
from analysis.formats.collection import MatrixResult
from analysis.formats.comparison import Comparison
from analysis.formats.history import History
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.profile_comparison import ProfileComparison
from analysis.formats.result import Result
from analysis.formats.speed import Speed
from analysis.views.model import Report
from analysis.views.reports.advice.patch_files import whole_plans_patches
from analysis.views.reports.history.history_report import accept_command
from scenarios.errors import InvalidInput
from scenarios.parse import complete, differences, preferring_lockstep
from scenarios.scenario import Scenario
from scenarios.text import shell_line

_AES, _CHACHA20 = "AES-256-GCM", "CHACHA20-POLY1305"
_MOST_ACCEPTED = 8
_WHEN_QUIET = "To measure again, once the machine is quiet"


class NextStep(NamedTuple):
    purpose: str
    command: str


PROFILE_A_SERVER = NextStep(
    "To see what limits a running OpenVPN, run this on its machine", "ovpnlab profile"
)
BENCHMARK_CIPHERS = NextStep(
    "To see how fast each cipher is with and without AES instructions",
    "ovpnlab speed --cpu host,noaes",
)


def _trying(scenario: Scenario, key: str, value: str, purpose: str) -> NextStep | None:
    """Suggests a comparison with another value of one key, if the other keys allow that value."""
    given = {name: each for name, each in differences(scenario).items() if name != key}
    try:
        complete(*preferring_lockstep([{**given, key: value}]))
    except InvalidInput:
        return None
    vary = f"{key}={getattr(scenario, key)},{value}"
    return NextStep(
        purpose, shell_line(["ovpnlab", "compare", *wording.flags(given), "--vary", vary])
    )


def after_run(result: Result) -> NextStep | None:
    scenario = result.scenario
    if result.error:
        return None
    if result.is_disturbed:
        return NextStep(_WHEN_QUIET, wording.command(scenario))
    if result.bottleneck == "link" and scenario.sends_tcp and scenario.congestion == "cubic":
        purpose = "To see whether TCP does better on this link with BBR"
        return _trying(scenario, "congestion", "bbr", purpose)
    if not scenario.tunnel_uses("cipher") or result.bottleneck == "link":
        return None
    has_aes = all(end.aes_hardware for end in result.known_ends.values())
    cipher = next(
        c for c in ((_AES, _CHACHA20) if has_aes else (_CHACHA20, _AES)) if c != scenario.cipher
    )
    return _trying(scenario, "cipher", cipher, f"To see what {cipher} would change")


def _with_more_time(command: str, factor: int) -> str:
    return re.sub(r"(?<= --budget )[\d.]+", lambda m: f"{factor * float(m[0]):g}", command, count=1)


def after_compare(comparison: Comparison, folder: Path) -> NextStep | None:
    if comparison.error:
        return None
    judged = [arm.judged_on(comparison.metric) for arm in comparison.judged_arms]
    if comparison.interleaved and any(ratio and word == "undecided" for ratio, word in judged):
        purpose = "To narrow the intervals by about half, measure four times as long"
        return NextStep(purpose, _with_more_time(comparison.command, 4))
    purpose = "To get this as text for an email or a commit message"
    return NextStep(purpose, shell_line(["cat", folder / "report.txt"]))


def after_matrix(matrix: MatrixResult, folder: Path) -> NextStep | None:
    if any(cell.status == "failed" or cell.is_lower_bound for cell in matrix.cells):
        again = f"{matrix.command} {shell_line(['--out', folder])}"
        return NextStep("To measure the failed or disturbed scenarios again", again)
    if matrix.shard:
        return None
    nightly = matrix.command.replace("ovpnlab matrix", "ovpnlab nightly", 1)
    return NextStep("To learn when one of these becomes slower, run this every night", nightly)


def after_history(history: History, root: Path) -> NextStep | None:
    if not history.regressions:
        return None
    command = accept_command(history.regressions[:_MOST_ACCEPTED], root)
    return NextStep(
        "This clears itself when the speed returns. To accept the loss instead", command
    )


def after_nightly(history: History, root: Path) -> NextStep:
    trends = shell_line(["ovpnlab", "history", root])
    return after_history(history, root) or NextStep("To see the trend of all nights", trends)


def after_report(report: Report) -> NextStep | None:
    commands = list(filter(None, report.commands))
    return NextStep("To measure it again", commands[0]) if len(commands) == 1 else None


def after_speed(speed: Speed) -> NextStep | None:
    if speed.error or speed.predictions:
        return None
    purpose = "A tunnel gains far less than these figures suggest. To predict its throughput"
    return NextStep(purpose, f"{speed.command} --tunnel")


def after_advice(
    advice: RebuiltSetup, command: str, configs: Sequence[Path], folder: Path | None
) -> NextStep | None:
    """`command` is the one that measures these configs."""
    if not isinstance(advice, Advised):
        return NextStep("To measure what would help", command)
    if advice.error or not all(proof.connected for proof in advice.proofs):
        return None
    if any(each.code in (DISTURBED, "search-disturbed") for each in advice.cautions):
        return NextStep(_WHEN_QUIET, command)
    by_name = {path.name: path for path in configs}
    patches = whole_plans_patches(advice)
    if patches and folder and len(by_name) == len(configs):
        commands = (
            shell_line(["patch", "--backup", by_name[file], folder / name])
            for file, name in patches
        )
        purpose = "To edit your files as the plan says, and keep the old ones as .orig"
        if any(each.by_hand for each in advice.advice if each.step):
            purpose = f"First see to the notes for each step above. {purpose}"
        return NextStep(purpose, " && ".join(commands))
    if advice.left_open and not advice.diff:
        return NextStep("To give it more time", _with_more_time(command, 2))
    return PROFILE_A_SERVER


def after_capacity(capacity: Capacity) -> NextStep | None:
    if capacity.error:
        return None
    if capacity.users is None and any(step.is_lower_bound for step in capacity.steps):
        return NextStep(_WHEN_QUIET, capacity.command)
    if capacity.users is None and any(c.code == "steps-out-of-time" for c in capacity.cautions):
        return NextStep("To give it time for larger steps", _with_more_time(capacity.command, 3))
    if capacity.like:
        return None
    purpose = "To size it for your real load, record that on the server for `capacity --like`"
    return NextStep(purpose, "ovpnlab profile --duration 60 --out busy-hour")


def after_profile(
    profile: ProcessProfile, folder: Path, machine_flags: Sequence[str], pids: Sequence[int]
) -> NextStep:
    """`machine_flags` are those that named a remote machine, and `pids` are those that were given.
    A fix needs a restart, which changes them."""
    if not profile.causes:
        chosen = (word for pid in pids for word in ("--pid", str(pid)))
        command = shell_line(["ovpnlab", "watch", *chosen, *machine_flags])
        return NextStep("To catch a fault that comes and goes", command)
    seconds = f"{max(round(profile.window_seconds), 1)}"
    after = Path(f"{folder}-after") if folder.name not in ("", "..") else folder / "after"
    again: list[Path | str] = [
        "ovpnlab",
        "profile",
        *machine_flags,
        "--duration",
        seconds,
        "--out",
        after,
    ]
    command = f"{shell_line(again)} && {shell_line(['ovpnlab', 'compare', folder, after])}"
    return NextStep("After the fix, see whether it worked", command)


def after_profiles_compared(comparison: ProfileComparison) -> NextStep | None:
    if comparison.arms[1].causes:
        return None
    return NextStep("To learn when a fault comes back", "ovpnlab watch")


def after_probe(pid: int, machine_flags: Sequence[str]) -> NextStep:
    command = shell_line(["ovpnlab", "profile", "--pid", str(pid), *machine_flags])
    return NextStep("To see whether anything slows this OpenVPN down", command)
