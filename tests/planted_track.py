"""A track for `advise` whose figures are planted, so that no noise of the machine decides."""

import random
from collections import defaultdict
from functools import cache
from types import SimpleNamespace

from analysis.formats import store
from analysis.formats.advice import Advised
from analysis.formats.result import Disturbance, Result
from analysis.judgements.advice.scope import Scope
from analysis.judgements.advice.search import Search
from analysis.judgements.advice.verdict import Verdict, before_measuring
from analysis.judgements.advice.weighing import Figures
from analysis.statistics.intervals import estimate
from bench.rig import DATA
from scenarios.advice.setup import Setup
from scenarios.config import Choices, read_configs
from scenarios.configs.versions import parse_version
from scenarios.parse import complete, parse_values

NEIGHBOUR = Disturbance(kind="other-tasks", at_seconds=0, seconds=1, evidence="a neighbour ran.")


def setup_of(*paths, versions=(None, None), users=None, **keys):
    given = parse_values(keys.items())
    choices = Choices(*(version and parse_version(version) for version in versions))
    reading = read_configs(paths, choices, given)
    return Setup(complete({**reading.values, **given}), reading.sides, users)


def noisy(chance, noise, speed=100, efficiency=100, p99_ms=40, **flaws):
    figures = (x * chance.lognormvariate(0, noise) for x in (speed, efficiency, p99_ms))
    return Figures(*figures, **flaws)


@cache
def recorded():
    """Returns a real result without its profiles, which would rule changes out."""
    result = store.load(DATA / "format-1/result.json", Result)
    ends = {role: end.model_copy(update={"profile": None}) for role, end in result.ends.items()}
    unknown = {"bottleneck": "unknown", "bottleneck_evidence": None, "cause": None}
    return result.model_copy(update={"ends": ends, "cautions": [], "flows": [], **unknown})


class PlantedTrack:
    """`truth` gives an entry's figures, and each trial takes `each_seconds`."""

    def __init__(self, truth, seed=0, seconds=200, noise=0.04, each_seconds=1, cause=None):
        self.truth, self.seconds, self.noise = truth, seconds, noise
        self.chance, self.trials, self.each_seconds = random.Random(seed), [], each_seconds
        self.figures, self.cause = defaultdict(list), cause

    def seconds_left(self):
        return self.seconds - len(self.trials) * self.each_seconds

    def trial_seconds(self, entry):
        return self.each_seconds

    def refusal(self, scenario):
        return "It has no module." if scenario.dco == "on" else None

    def take_turns(self, entries):
        self.trials += [entry.scenario for entry in entries]
        for entry in entries:
            self.figures[entry].append(noisy(self.chance, self.noise, **self.truth(entry)))
        return [self.figures[entry][-1] for entry in entries]

    def _result(self, entry, figures):
        if not figures:
            return None
        speed = estimate([each.speed for each in figures])
        own = {"scenario": entry.scenario, "throughput_mbps": speed, "cause": self.cause}
        return recorded().model_copy(update=own)

    def evidence(self, entry):
        return self._result(entry, [each for each in self.figures[entry] if not each.disturbance])

    def result(self, entry):
        return self.evidence(entry) or self._result(entry, self.figures[entry])

    def note(self, text):
        pass


def search_of(setup, track, change=None, given=("direction",)):
    """`given` are the keys that the user gave."""
    setup, scope = Scope.choose(setup, change, given)
    return Search(setup, track, scope)


def searched(*arguments, **options):
    (search := search_of(*arguments, **options)).run()
    return search


def titles(search):
    return [step.candidate.title for step in search.steps]


def advised(search, status="ok"):
    """Returns the document, as it reads after being stored."""
    reading = SimpleNamespace(notes=[], left_out={}, offload_blockers=[], cautions=[])
    rebuilt = before_measuring(search.today, search.scope, reading)
    found = Verdict(search, search.turns.track.result).fields(status)
    document = Advised(**{**dict(rebuilt), **found}, status=status, error=None, command="ovpnlab")
    return Advised.model_validate_json(store.to_json(document))
