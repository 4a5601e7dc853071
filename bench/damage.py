"""The tests damage a few fields of each stored document. This damages every one, in every way."""

import sys
from collections.abc import Iterator

from bench.figure import Figure
from bench.rig import ROOT
from lab.controller import local


def every_field() -> Iterator[Figure]:
    done = local.attempt([sys.executable, "-m", "pytest", "-q", "-m", "sweep"], 7200, ROOT)
    yield Figure(f"{done.stdout.strip().splitlines()[-1]}; exit code", done.code, at_most=0)
