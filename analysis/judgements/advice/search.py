"""Searches for the changes to recommend.

It runs one race after another, each on top of the winners so far. Then it measures the whole plan
again, because the races' own figures favour the changes that were lucky in them.

The plan is the list of changes that the user is advised to make in order, and each of them is a
step. A contender wins if it proves better than its baseline. Its score combines all its ratios into
one, and above 1 is better. Its outcome is `mixed` if it helps one direction of the traffic and
hurts the other.

Three fields of a candidate give it special treatment. `only_if` is a condition that the
user must check, so the change is advised beside the plan and not in it. `under` has the scenario
keys of a special load, such as logins, without which it shows no effect. `unmeasured` says why the
lab cannot measure it.

The track runs the trials. `turns` does so through the track, and drops the disturbed ones.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from analysis.formats.result import Result
from analysis.judgements.advice import prospects, shown
from analysis.judgements.advice.contender import Contender, OneDirection
from analysis.judgements.advice.race import Race
from analysis.judgements.advice.scope import Scope
from analysis.judgements.advice.track import CannotRun, TooDisturbed, Track, Turns, Variant
from analysis.statistics import ratios
from scenarios.advice.old_clients import locked_out
from scenarios.advice.setup import Candidate, Setup
from scenarios.errors import ImpossibleScenario

_PLAN_ERROR_RATE = 0.05
# The whole plan usually gets the first number of starts. It stops at the second, unless some change
# is still undecided.
_USUAL_PLAN_STARTS, _ENOUGH_PLAN_STARTS = 6, 10
# At most this share of the time limit is kept for measuring the whole plan, unless an interval
# needs more.
_MAX_RESERVE_SHARE = 0.3
# A change that needs a load of its own usually gets this share of the time limit.
_OWN_LOAD_RACE_SHARE = 0.15
# To reach an interval it may go on, until only this share of the time limit is left.
_SHARE_LEFT_AFTER_OWN_LOAD_RACES = 0.6
# An unfinished search gives no advice if disturbed trials took this share of the time limit.
_MAX_LOST_SHARE = 0.2
# A first trial of up to this length is taken whatever the time limit.
_FIRST_TRIAL_SECONDS = 5
# If a race multiplies the throughput by more than this, the changes that were decided before are
# tried again. The cost that it removed may have hidden their gain.
_RETRY_AFTER_SPEEDUP = 1.25
# An undecided change with a score above this might have entered the plan with more starts.
_PROMISING_SCORE = 1.10


class Search:
    """One search for the best changes to a set-up.

    However `run` ends, the attributes hold what it had found until then.
    """

    def __init__(self, setup: Setup, track: Track, scope: Scope | None = None) -> None:
        self._track, self.turns, self.scope = track, Turns(track), scope or Scope()
        # `today` stays the user's set-up as it is. `planned` gets each step of the plan applied.
        self.today = self.planned = setup
        self.unchanged = Variant("as-it-is", setup.scenario, "As it is")
        self.stall: str | None = None  # If the unchanged set-up passes no traffic, this says why.
        self.steps: list[Contender] = []
        # This is the measurement of all steps together against the unchanged set-up.
        self.whole_plan: Contender | None = None
        self._advised_beside_plan: list[Contender] = []
        # These were steps, until the measurement of the whole plan showed no gain.
        self.withdrawn: list[Contender] = []
        # For each change that was ruled out or could not run, by title, this says why.
        self.not_tried: dict[str, str] = {}
        # For each winner that did not enter the plan, by title, this says why.
        self.passed_over: dict[str, str] = {}
        self.races: list[Race] = []
        # This is True if so many trials were disturbed that a quiet machine might give another
        # answer.
        self.is_disturbed = False
        # These results, one for each direction, guide the choice of what to try next.
        self._guiding_results: list[Result] = []
        self._guiding_scenario = setup.scenario
        self._decided_titles: set[str] = set()
        self.time_limit_seconds = track.seconds_left()
        self._folders = count(1)

    def in_each_direction(self, variant: Variant) -> list[Variant]:
        """Returns the variant once for each direction that is judged."""
        return [variant, variant.uploading] if self.scope.uploads_too else [variant]

    @property
    def tried(self) -> list[Contender]:
        """Returns each measured or advised change once.

        It comes from the last race that gave it an interval, or else from the first that measured
        it.
        """
        found: dict[str, Contender] = {}
        for each in (c for race in self.races for c in race.contenders if c.was_measured):
            if each.candidate.title not in found or each.has_interval:
                found[each.candidate.title] = each
        found |= {c.candidate.title: c for c in (*self.steps, *self._advised_beside_plan)}
        return list(found.values())

    @property
    def left_open(self) -> list[str]:
        """Returns the titles of the changes that more time might have added to the plan."""
        tried = {contender.candidate.title: contender for contender in self.tried}

        def is_open(candidate: Candidate) -> bool:
            """Tells whether a change is untried, is undecided but promising, or won but must be
            tried again on top of the plan.
            """
            if candidate.unmeasured or candidate.title in self.not_tried:
                return False
            if not (known := tried.get(candidate.title)):
                return True
            if candidate.title not in self._decided_titles and known.wins:
                return not candidate.only_if
            is_promising = (
                known.awaits_other_direction
                or not known.has_interval
                or known.score > _PROMISING_SCORE
            )
            return known.outcome == "undecided" and is_promising

        return [each.title for each in self.scope.candidates(self.planned) if is_open(each)]

    @property
    def is_confirmed(self) -> bool:
        """Tells whether the measurement of the whole plan showed a gain."""
        return bool(self.whole_plan and self.whole_plan.outcome in ("better", "mixed"))

    def run(self) -> None:
        """Runs the whole search: first trials, the races, and then the measurement of the whole
        plan.

        The search counts as disturbed if it had to give up, or if disturbed trials cost much of its
        time and it left work undone.
        """
        try:
            self._measure_first_trials()
            # Timing an emulated CPU in real time ranks changes wrongly, so nothing is tried.
            if any(result.timed_an_emulated_cpu for result in self._guiding_results):
                return
            for candidate in self.scope.candidates(self.planned):
                if candidate.under and not candidate.unmeasured:
                    self._race_with_own_load(candidate)
            while self._race():
                pass
            self._add_changes_needing_no_gain()
            had_time = self._confirm()
            self._complete_the_baseline()
        except TooDisturbed:
            self.is_disturbed = True
        else:
            lost_much = self.turns.lost_seconds >= _MAX_LOST_SHARE * self.time_limit_seconds
            self.is_disturbed = lost_much and (bool(self.left_open) or not had_time)

    def _take_a_clean_trial(self, variant: Variant) -> None:
        """Measures until one trial is undisturbed or the time runs out.

        Raises TooDisturbed if it runs out after disturbances.
        """
        seconds = self.turns.seconds([variant])
        # The very first trial is taken even if it exceeds the time limit, provided that it is
        # short.
        is_exempt_from_limit = not self.turns.trials and seconds <= _FIRST_TRIAL_SECONDS
        while is_exempt_from_limit or self.turns.fits(self.turns.seconds([variant])):
            if any(self.turns.take([variant])):
                return
            is_exempt_from_limit = False
        if self.turns.disturbances:
            raise TooDisturbed

    def _take_as_guide(self, variant: Variant) -> None:
        """Takes a variant's results as the basis for choosing what to try next, if it has them
        all."""
        found = [self._track.evidence(each) for each in self.in_each_direction(variant)]
        if all(found):
            self._guiding_results, self._guiding_scenario = (
                list(filter(None, found)),
                variant.scenario,
            )

    def _measure_first_trials(self) -> None:
        """Measures one trial of the unchanged set-up in each direction, to see what to try first.

        If the tunnel stalls because the link drops IP fragments, a cure for that is tried instead.
        What the trials show about the machines is stored in both set-ups, as `seen`, since it
        decides which candidates apply.
        """
        self._track.note("Measuring the set-up as it is")
        try:
            for variant in self.in_each_direction(self.unchanged):
                self._take_a_clean_trial(variant)
        except CannotRun as error:
            if not error.stalled:
                raise
            self._cure_the_stall(error)
        else:
            self._take_as_guide(self.unchanged)
        if self._guiding_results:
            seen = prospects.first_trial_facts(self._guiding_results)
            self.today = replace(self.today, seen=seen)
            self.planned = replace(self.planned, seen=seen)

    def _cure_the_stall(self, error: CannotRun) -> None:
        """Makes a change that avoids IP fragments the first step, or raises `error` if none
        helps."""
        # Changes that avoid fragments are offered for a set-up that was seen to make them.
        stalling = replace(self.today, seen=replace(self.today.seen, fragments=True))
        cure = next((c for c in self.scope.candidates(stalling) if "fragments" in c.cures), None)
        if not cure or not (step := self._contender(self.today, cure)):
            raise error
        self._track.note(f"It stalls. Trying: {cure.title}")
        try:
            self.turns.take([step.variant])  # Even a disturbed trial shows that traffic passes.
            for direction in step.directions[1:]:
                self._take_a_clean_trial(direction.variant)
        except CannotRun:
            raise error from None
        self.stall = str(error)
        self._adopt(step)

    def _make_contender(
        self, candidate: Candidate, variant: Variant, on_top_of: list[str]
    ) -> Contender:
        """Makes a contender, and chooses the directions in which it seeks a gain.

        If uploads already fill the link, they are measured only to check a change that is better
        for downloads.
        """
        directions = [OneDirection(each) for each in self.in_each_direction(variant)]
        is_full = any(map(prospects.fills_the_link, self._guiding_results[1:]))
        return Contender(
            candidate, directions, on_top_of, raced_count=1 if is_full else len(directions)
        )

    def _contender(self, base: Setup, candidate: Candidate) -> Contender | None:
        """Returns a contender for a change to `base`, or records why it cannot be tried."""
        try:
            scenario = base.changed(candidate).scenario
        except ImpossibleScenario as error:
            self.not_tried[candidate.title] = str(error)
            return None
        if why := ratios.why_incomparable(scenario, base.scenario):
            self.not_tried[candidate.title] = str(why)
            return None
        variant = Variant(f"changes/{next(self._folders)}", scenario, candidate.title)
        return self._make_contender(candidate, variant, [change.title for change in base.made])

    def _new_race(self, base: Setup, contenders: Sequence[Contender]) -> Race:
        """Creates and records a race of these contenders against the set-up `base`."""
        variant = self.unchanged
        if base.scenario != variant.scenario:
            variant = Variant(f"bases/{len(self.races) + 1}", base.scenario, "A race's baseline")
        bases = self.in_each_direction(variant)[: len(contenders[0].directions)]
        self.races.append(Race(self.turns, bases, contenders))
        return self.races[-1]

    def _record_outcomes(self, race: Race) -> None:
        """Notes which changes failed or were decided, so that the next race leaves them out."""
        for each in race.contenders:
            title = each.candidate.title
            if each.failure:
                self.not_tried[title] = each.failure
            if each.failure or each.outcome != "undecided":
                self._decided_titles.add(title)
            if each.has_interval:
                self.passed_over.pop(title, None)

    def _race_with_own_load(self, candidate: Candidate) -> None:
        """Races a change that shows its effect only under a special load, such as logins.

        It gets a race of its own, since that load would blur the other changes' figures.
        """
        try:
            base = self.planned.under(candidate.under)
        except ImpossibleScenario as error:
            self.not_tried[candidate.title] = str(error)
            return
        if contender := self._contender(base, candidate):
            # Such a load affects the whole server, so one direction is enough.
            contender.directions, contender.raced_count = contender.directions[:1], 1
            self._track.note(f"Trying, with a load of its own: {candidate.title}")
            race = self._new_race(base, [contender])
            # The argument of `run` is the time that the race must leave unused.
            race.run(self._track.seconds_left() - _OWN_LOAD_RACE_SHARE * self.time_limit_seconds)
            race.run(
                _SHARE_LEFT_AFTER_OWN_LOAD_RACES * self.time_limit_seconds, only_the_fewest=True
            )
            self._record_outcomes(race)

    def _next_contenders(self) -> list[Contender]:
        """Returns the changes for the next race, the most promising first."""
        # Trials of a different set-up may decide the order, but must not rule a change out.
        is_current = self._guiding_scenario == self.planned.scenario
        found = []
        for candidate in self.scope.candidates(self.planned):
            if candidate.under or candidate.unmeasured or candidate.title in self._decided_titles:
                continue
            self.not_tried.pop(candidate.title, None)
            if is_current and (why := prospects.why_futile(candidate, self._guiding_results)):
                self.not_tried[candidate.title] = why
            elif contender := self._contender(self.planned, candidate):
                found.append(contender)
        return sorted(found, key=lambda c: -prospects.priority(c.candidate, self._guiding_results))

    def start_seconds(self) -> float:
        """Returns the time for one start of the set-up and of one change, in every direction."""
        return 2 * self.turns.seconds(self.in_each_direction(self.unchanged))

    def _reserve_seconds(self) -> float:
        """Returns the time to keep for measuring the whole plan.

        It is 0 if too little is left for an interval anyway.
        """
        least = ratios.FEWEST_STARTS * self.start_seconds()
        usual = _USUAL_PLAN_STARTS * self.start_seconds()
        seconds = max(min(usual, _MAX_RESERVE_SHARE * self.time_limit_seconds), least)
        return seconds if self.turns.fits(least) else 0

    def _race(self) -> bool:
        """Runs one race, adds its winners to the plan, and returns whether it added any."""
        if not (contenders_to_try := self._next_contenders()):
            return False
        on_top = " on top of the winners" if self.steps else ""
        self._track.note(
            f"To try{on_top}: {'; '.join(c.candidate.title for c in contenders_to_try)}"
        )
        race = self._new_race(self.planned, contenders_to_try)
        race.run(self._reserve_seconds())
        if not race.winners and not self.steps and all(c.only_if for c in self._security_fixes()):
            race.run(0)  # There is no plan to measure, so the reserve can be spent.
        self._record_outcomes(race)
        winners = self._in_order(race.winners)
        for place, winner in enumerate(winners):
            title = winner.candidate.title
            # Only the first winner may lock out clients that connect today. Any other such change
            # must win again, on top of the steps before it.
            if place and self._locks_out(winner):
                self.passed_over[title] = (
                    "It locks clients out, so it must show a gain on top of the plan, and the "
                    "time limit ran out first. A larger --budget would tell."
                )
            elif not self._adopt(winner):
                self.passed_over[title] = "It does not go together with an earlier step."
            if title in self.passed_over:
                self._decided_titles.discard(title)
        steps = [winner for winner in winners if winner in self.steps]
        # After a large speed-up, all changes that could run are open to be tried again.
        speeds = [w.ratios["throughput"].estimate for s in steps for w in s.weighings if w.starts]
        if math.prod(speeds) > _RETRY_AFTER_SPEEDUP:
            self._decided_titles &= self.not_tried.keys()
        return bool(steps)

    def _locks_out(self, contender: Contender) -> bool:
        """Tells whether a client that connects today would no longer connect if only the server
        were changed.
        """
        return locked_out(self.today, [contender.candidate]) is not None

    def _in_order(self, winners: Sequence[Contender]) -> list[Contender]:
        """Returns the winners in the order of the plan, without those that lost to an alternative.

        If the best one locks clients out, those that do not go first, provided that they give half
        of its gain.
        """
        kept: list[Contender] = []
        for winner in winners:
            if not any(map(winner.is_alternative_to, kept)):
                kept.append(self._preferred(winner, winners))
        if kept and self._locks_out(kept[0]):
            half = math.sqrt(kept[0].score)
            compatible = [c for c in kept if c.score > half and not self._locks_out(c)]
            return compatible + [c for c in kept if c not in compatible]
        return kept

    def _preferred(self, best: Contender, among: Sequence[Contender]) -> Contender:
        """Returns the first listed of `best` and the alternatives that are about as good."""
        titles = [candidate.title for candidate in self.scope.candidates(self.planned)]
        equals = [
            c for c in among if best.is_alternative_to(c) and not best.against(c).is_worthwhile
        ]
        return min([best, *equals], key=lambda c: titles.index(c.candidate.title))

    def _adopt(self, step: Contender) -> bool:
        """Adds a change to the plan, and returns whether that was possible.

        Its config lines are worked out again, since an earlier step may have changed them.
        """
        fresh = {candidate.title: candidate for candidate in self.scope.candidates(self.planned)}
        # The cure for a stall keeps its lines, since it may not be among the usual candidates.
        if self.steps or not self.stall:
            if step.candidate.title not in fresh:
                return False
            step.candidate = fresh[step.candidate.title]
        try:
            self.planned = self.planned.changed(step.candidate)
        except ImpossibleScenario:
            return False
        self.steps.append(step)
        self.passed_over.pop(step.candidate.title, None)
        self._take_as_guide(step.variant)
        return True

    def _security_fixes(self) -> list[Candidate]:
        found = self.scope.candidates(self.planned)
        return [each for each in found if each.fixes_weakness and each.title not in self.not_tried]

    def _add_changes_needing_no_gain(self) -> None:
        """Advises the changes that fix a security weakness, whatever they gain, and those that the
        lab cannot measure."""
        tried = {contender.candidate.title: contender for contender in self.tried}
        unmeasured = [c for c in self.scope.candidates(self.planned) if c.unmeasured]
        steps = [
            tried.get(candidate.title) or self._contender(self.planned, candidate)
            for candidate in (*self._security_fixes(), *unmeasured)
        ]
        for step in sorted(filter(None, steps), key=lambda step: -step.score):
            if step.candidate.only_if:
                self._advised_beside_plan.append(step)
            else:
                self._adopt(step)

    def _confirm(self) -> bool:
        """Measures the whole plan against the unchanged set-up, and withdraws its steps if it gains
        too little.

        Returns False if there was no time for an interval. If the unchanged set-up stalls, there
        can be no ratio, so the plan is measured alone.
        """
        is_measurable = not all(step.candidate.unmeasured for step in self.steps)
        if self.planned.scenario == self.today.scenario or not is_measurable:
            return True
        whole = Candidate("The whole plan", "", "plan")
        whole_plan = self._make_contender(
            whole, Variant("plan", self.planned.scenario, whole.title), []
        )
        whole_plan.raced_count = len(whole_plan.directions)
        bases = self.in_each_direction(self.unchanged)
        race = Race(self.turns, bases, [whole_plan], _PLAN_ERROR_RATE)
        if self.stall:
            self.whole_plan = whole_plan
            return self._measure_alone([direction.variant for direction in whole_plan.directions])
        if not self.turns.fits(race.seconds_needed([whole_plan])):
            return False
        self._track.note("Measuring the whole plan afresh")
        self.whole_plan = whole_plan
        is_unsettled = any(c.outcome == "undecided" for c in self.tried if c not in self.steps)
        # The number of starts must not depend on their figures, or the interval would be too
        # narrow.
        while True:
            fewest = min(len(direction.pairs) for direction in whole_plan.directions)
            due = [
                n
                for n, direction in enumerate(whole_plan.directions)
                if len(direction.pairs) == fewest
            ]
            seconds = self.turns.seconds(
                [e for n in due for e in (bases[n], whole_plan.directions[n].variant)]
            )
            if (fewest >= _ENOUGH_PLAN_STARTS and not is_unsettled) or not self.turns.fits(seconds):
                break
            race.start({whole_plan: [whole_plan.directions[n] for n in due]})
            if whole_plan.failure:
                raise CannotRun(whole_plan.variant, whole_plan.failure, stalled=False)
        if (
            whole_plan.has_interval
            and not whole_plan.is_worthwhile
            and whole_plan.outcome != "mixed"
        ):
            self._withdraw()
        return whole_plan.has_interval

    def _withdraw(self) -> None:
        """Removes the steps that were chosen for their gain, since it did not show again.

        Security fixes and unmeasured changes stay.
        """
        steps = self.steps
        self.withdrawn = [
            s for s in steps if not (s.candidate.fixes_weakness or s.candidate.unmeasured)
        ]
        if self.withdrawn:
            self.planned, self.steps, self.whole_plan = self.today, [], None
            for step in steps:
                if step not in self.withdrawn:
                    self._adopt(step)

    def _measure_alone(self, variants: Sequence[Variant]) -> bool:
        """Takes trials until each variant's throughput is precise enough to show.

        It gives up on a variant after `_USUAL_PLAN_STARTS` clean trials. Returns False if the time
        ran out first.
        """
        taken = Counter[Variant]()

        def lacks_figure(variant: Variant) -> bool:
            result = self._track.evidence(variant)
            # `shown.throughput` is None while the throughput's interval is too wide to show.
            has_figure = result and (not result.throughput_mbps or shown.throughput(result))
            return not has_figure and taken[variant] < _USUAL_PLAN_STARTS

        while lacking := list(filter(lacks_figure, variants)):
            variant = min(lacking, key=taken.__getitem__)
            if not self.turns.fits(self.turns.seconds([variant])):
                return False
            taken[variant] += any(self.turns.take([variant]))
        return True

    def _complete_the_baseline(self) -> None:
        """Takes more trials of the unchanged set-up, if the races left it too few for a figure."""
        if self._guiding_results and not self.stall:
            self._measure_alone(self.in_each_direction(self.unchanged))
