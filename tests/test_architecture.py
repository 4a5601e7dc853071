"""The rules of docs/architecture.md that import-linter cannot hold."""

import ast
from typing import get_args

import pytest

from bench.rig import ROOT
from scenarios.meters import ClockName
from scenarios.runners import RUNNERS

CLOCKS = get_args(ClockName)

# The first release's names are frozen, with all that they depend on.
ALLOWED = {"scenarios/meters.py", "scenarios/runners.py", "analysis/formats/migration/names.py"}


def compared_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            parts = list(ast.walk(node))
            asks = any(
                getattr(p, "attr", getattr(p, "id", "")) in ("runner", "clock") for p in parts
            )
            if asks and any(getattr(part, "value", None) in (*RUNNERS, *CLOCKS) for part in parts):
                yield node.lineno


@pytest.mark.parametrize("line", ['s.runner in ("qemu", "vagrant")', 'clock != "real"'])
def test_the_search_finds_a_comparison(line):
    assert list(compared_names(line)) == [1]


def test_no_runner_or_clock_is_compared_by_name():
    packages = ("analysis", "lab", "scenarios", "tracing")
    paths = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    found = [
        f"{path}:{line}"
        for path in paths
        if str(path.relative_to(ROOT)) not in ALLOWED
        for line in compared_names(path.read_text())
    ]
    assert len(paths) > 100 and found == []
