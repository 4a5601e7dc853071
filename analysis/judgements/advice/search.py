"""Finds the changes to make: races, each on top of the winners so far, and then a fresh measurement
of the whole plan, since the races' own figures favour whatever was lucky in them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from analysis.formats.result import Result
from analysis.judgements.advice import prospects
from analysis.judgements.advice.race import CannotRun, Contender, Entry, Race, Track
from analysis.statistics import ratios
from scenarios.advice.old_clients import locked_out
from scenarios.advice.setup import Candidate, Setup
from scenarios.candidates import candidates_for
from scenarios.errors import ImpossibleScenario

_PROMISE_ERROR_RATE = 0.05
_FEWEST_PROMISE_STARTS, _ENOUGH_PROMISE_STARTS = 6, 10
_MOST_RESERVE, _MOST_FOR_AN_ASIDE = 0.3, 0.15  # of the budget
_UNMASKS = 1.25  # a gain in throughput that may have hidden what was dropped before it


class Search:
    """Whatever ends `run`, what it found until then is in these attributes."""

    def __init__(self, setup: Setup, track: Track) -> None:
        self._track = track
        self.today = self.planned = setup
        self.as_it_is = Entry("as-it-is", setup.scenario)
        self.stall: str | None = None  # why nothing passes today
        self.steps: list[Contender] = []
        self.promise: Contender | None = None  # all the steps, against the set-up as it is
        self._unmeasured_asides: list[Contender] = []
        self.withdrawn: list[Contender] = []
        self.not_tried: dict[str, str] = {}
        self.races: list[Race] = []
        self._evidence: Result | None = None
        self._closed: set[str] = set()
        self._budget_seconds = track.seconds_left()
        self._folders = count(1)

    @property
    def tried(self) -> list[Contender]:
        """Each change once, from the last race that says enough about it."""
        found: dict[str, Contender] = {}
        for each in (c for race in self.races for c in race.contenders if c.figures):
            if each.candidate.title not in found or len(each.figures) >= ratios.FEWEST_STARTS:
                found[each.candidate.title] = each
        found |= {each.candidate.title: each for each in (*self.steps, *self._unmeasured_asides)}
        return list(found.values())

    def run(self) -> None:
        self._look()
        if self._evidence and self._evidence.emulated_wall_clock:
            return
        for candidate in candidates_for(self.planned):
            if candidate.under:
                self._race_aside(candidate)
        while self._race():
            pass
        self._add_the_unconditional()
        self._confirm()

    def _look(self) -> None:
        """One trial tells what is worth trying first."""
        self._track.note("Measuring the set-up as it is")
        try:
            self._track.take_turns([self.as_it_is])
        except CannotRun as error:
            if not error.stalled:
                raise
            self._end_the_stall(error)
        else:
            self._evidence = self._track.result(self.as_it_is)
        if self._evidence:
            seen = prospects.seen_in(self._evidence)
            self.today = replace(self.today, seen=seen)
            self.planned = replace(self.planned, seen=seen)

    def _end_the_stall(self, error: CannotRun) -> None:
        stalling = replace(self.today, seen=replace(self.today.seen, fragments=True))
        cure = next((c for c in candidates_for(stalling) if "fragments" in c.cures), None)
        if not cure or not (step := self._contender(self.today, cure)):
            raise error
        self._track.note(f"It stalls. Trying: {cure.title}")
        try:
            self._track.take_turns([step.entry])
        except CannotRun:
            raise error from None
        self.stall = str(error)
        self._adopt(step)

    def _contender(self, base: Setup, candidate: Candidate) -> Contender | None:
        try:
            scenario = base.changed(candidate).scenario
        except ImpossibleScenario as error:
            self.not_tried[candidate.title] = str(error)
            return None
        if why := ratios.why_incomparable(scenario, base.scenario):
            self.not_tried[candidate.title] = str(why)
            return None
        entry = Entry(f"changes/{next(self._folders)}", scenario)
        return Contender(candidate, entry, [change.title for change in base.made])

    def _base(self, setup: Setup) -> Entry:
        if setup.scenario == self.as_it_is.scenario:
            return self.as_it_is
        return Entry(f"bases/{len(self.races) + 1}", setup.scenario)

    def _new_race(self, base: Setup, contenders: Sequence[Contender]) -> Race:
        self.races.append(Race(self._track, self._base(base), contenders))
        return self.races[-1]

    def _close(self, race: Race) -> None:
        for each in race.contenders:
            title = each.candidate.title
            if each.failure:
                self.not_tried[title] = each.failure
            if each.failure or each.weighing.outcome != "undecided":
                self._closed.add(title)

    def _race_aside(self, candidate: Candidate) -> None:
        """One that shows only under a load of its own, which would blur all the others."""
        try:
            base = self.planned.under(candidate.under)
        except ImpossibleScenario as error:
            self.not_tried[candidate.title] = str(error)
            return
        if contender := self._contender(base, candidate):
            self._track.note(f"Trying, with a load of its own: {candidate.title}")
            reserve = self._track.seconds_left() - _MOST_FOR_AN_ASIDE * self._budget_seconds
            (race := self._new_race(base, [contender])).run(reserve, insist=True)
            self._close(race)

    def _field(self) -> list[Contender]:
        found = []
        for candidate in candidates_for(self.planned):
            if candidate.under or candidate.unmeasured or candidate.title in self._closed:
                continue
            self.not_tried.pop(candidate.title, None)
            if why := prospects.why_futile(candidate, self._evidence):
                self.not_tried[candidate.title] = why
            elif contender := self._contender(self.planned, candidate):
                found.append(contender)
        return sorted(found, key=lambda c: -prospects.prospect(c.candidate, self._evidence))

    def _reserve_seconds(self) -> float:
        """For measuring the plan."""
        seconds = 2 * _FEWEST_PROMISE_STARTS * self._track.trial_seconds()
        return min(seconds, _MOST_RESERVE * self._budget_seconds)

    def _race(self) -> bool:
        """Whether it found a change to make."""
        if not (field := self._field()):
            return False
        on_top = " on top of the winners" if self.steps else ""
        self._track.note(f"To try{on_top}: {'; '.join(c.candidate.title for c in field)}")
        race = self._new_race(self.planned, field)
        race.run(self._reserve_seconds(), insist=not self.steps)
        if not race.winners and not self.steps and not self._safer():
            race.run(0, insist=False)  # with no plan to measure, the reserve is free
        self._close(race)
        winners = self._in_order(race.winners)
        for place, winner in enumerate(winners):
            # One that locks clients out must prove its gain on top of those that do not.
            if (place and self._locks_out(winner)) or not self._adopt(winner):
                self._closed.discard(winner.candidate.title)
        speeds = [w.weighing.ratios["throughput"].estimate for w in winners if w in self.steps]
        if math.prod(speeds) > _UNMASKS:
            self._closed &= self.not_tried.keys()
        return bool(speeds)

    def _locks_out(self, contender: Contender) -> bool:
        return locked_out(self.today, [contender.candidate]) is not None

    def _in_order(self, winners: Sequence[Contender]) -> list[Contender]:
        """Without those that lost to an alternative. One that locks nobody out goes first if it
        gives half of the best gain."""
        kept: list[Contender] = []
        for winner in winners:
            if not any(map(winner.rivals, kept)):
                kept.append(self._preferred(winner, winners))
        if kept and self._locks_out(kept[0]):
            half = math.sqrt(kept[0].weighing.worth)
            gentle = [c for c in kept if c.weighing.worth > half and not self._locks_out(c)]
            return gentle + [c for c in kept if c not in gentle]
        return kept

    def _preferred(self, best: Contender, among: Sequence[Contender]) -> Contender:
        """Of alternatives that are as good as it, the one that is listed first."""
        titles = [candidate.title for candidate in candidates_for(self.planned)]
        equals = [c for c in among if best.rivals(c) and not best.against(c).is_worthwhile]
        return min([best, *equals], key=lambda c: titles.index(c.candidate.title))

    def _adopt(self, step: Contender) -> bool:
        """Its lines are worked out anew, since another winner may have changed them."""
        fresh = {candidate.title: candidate for candidate in candidates_for(self.planned)}
        if self.steps or not self.stall:
            if step.candidate.title not in fresh:
                return False
            step.candidate = fresh[step.candidate.title]
        try:
            self.planned = self.planned.changed(step.candidate)
        except ImpossibleScenario:
            return False
        self.steps.append(step)
        self._evidence = self._track.result(step.entry) or self._evidence
        return True

    def _safer(self) -> list[Candidate]:
        return [
            c for c in candidates_for(self.planned) if c.safer and c.title not in self.not_tried
        ]

    def _add_the_unconditional(self) -> None:
        """What mends a weakness is advised whatever it gains, and so is what the lab cannot
        measure."""
        tried = {contender.candidate.title: contender for contender in self.tried}
        unmeasured = [c for c in candidates_for(self.planned) if c.unmeasured]
        steps = [
            tried.get(candidate.title) or self._contender(self.planned, candidate)
            for candidate in (*self._safer(), *unmeasured)
        ]
        for step in sorted(filter(None, steps), key=lambda step: -step.weighing.worth):
            if step.candidate.only_if:
                self._unmeasured_asides.append(step)
            else:
                self._adopt(step)

    def _confirm(self) -> None:
        if self.planned.scenario == self.today.scenario or all(
            step.candidate.unmeasured for step in self.steps
        ):
            return
        whole = Candidate("The whole plan", "", "plan")
        promise = Contender(whole, Entry("plan", self.planned.scenario), [])
        race = Race(self._track, self.as_it_is, [promise], _PROMISE_ERROR_RATE)
        self._track.note("Measuring the whole plan afresh")
        unsettled = any(
            c.weighing.outcome == "undecided" for c in self.tried if c not in self.steps
        )
        # The count of starts must not depend on their figures, or the interval would be too narrow.
        for done in count():
            enough = done >= _ENOUGH_PROMISE_STARTS and not unsettled
            if done >= ratios.FEWEST_STARTS and (enough or not race.fits(2, 0)):
                break
            if self.stall:
                self._track.take_turns([promise.entry])
            else:
                race.start([promise])
            if promise.failure:
                raise CannotRun(promise.entry, promise.failure, stalled=False)
            self.promise = promise
        if not self.stall and not promise.weighing.is_worthwhile:
            self._withdraw()

    def _withdraw(self) -> None:
        """The gain did not come again, so only the steps that need none stay."""
        steps = self.steps
        self.withdrawn = [s for s in steps if not (s.candidate.safer or s.candidate.unmeasured)]
        if self.withdrawn:
            self.planned, self.steps, self.promise = self.today, [], None
            for step in steps:
                if step not in self.withdrawn:
                    self._adopt(step)
