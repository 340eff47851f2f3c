"""Takes a fit from near the maximum to the maximum, and gathers the evidence that it is one.

A vanishing gradient is not enough: the sub-steps may be too long, a subject's posterior may have a
peak that was missed, and edges and ridges both pass for maxima. Each is tested, and the climb goes
on from whatever turns up.

Far from the maximum, posteriors can be very awkward to integrate, to no purpose. So the first
ascent and round of tests have only the cheapest rules. If those are not enough, a second has all.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..runtime.arrays import Floats
from ..runtime.progress import Progress
from .edges import Edges
from .history import Step
from .newton import advance, is_last_step_enough, last_step
from .ridges import Ridges
from .rules import CHEAPEST
from .steps import StepCheck
from .surface import INACCURATE, Place, Stopped, Surface, Survey

# Log-likelihood left to gain: the aims, and what will do if the steps no longer deliver.
SETTLED, SETTLED_IF_LARGE, SETTLED_UNDER_NOISE = 1e-6, 1e-3, 4e-3
NEGLIGIBLE = 0.02
MOST_EXCESS = 3.0  # of the integration error over its tolerance
MOST_MISSES = 25  # times that a closer look at the integrals may turn up something new
HOPE = 20  # how many times the gain that is in sight a new climb may yet make
BEATEN = "another start got higher"


@dataclass(frozen=True)
class Outcome:
    """Where a fit ended. `survey` is None if the likelihood could not be differenced there."""

    place: Place
    survey: Survey | None
    edge_side: Floats
    ridges: list[set[int]]
    failure: str | None
    step_error: float = 0.0
    is_draft: bool = False  # untested, or on rules that are too coarse
    bias: float = 0.0  # of a value that only stands in for the likelihood


class Finish:
    def __init__(
        self,
        surface: Surface,
        steps: StepCheck,
        budget: int,
        trace: list[Step],
        progress: Progress,
        *,
        edge_side: Floats | None = None,
        phase: str = "finish",
    ) -> None:
        self._surface, self._trace, self._progress = surface, trace, progress
        self._edges, self._ridges = Edges(surface, edge_side), Ridges(surface)
        self._phase, self._has_rough_ridge = phase, False
        self._budget, self._n_steps, self._n_misses = budget, 0, 0
        # A step costs in proportion to the data, so a large study stops a little sooner.
        self._settled = np.clip(2e-9 * surface.problem.engine.n_rows, SETTLED, SETTLED_IF_LARGE)
        self._steps = steps
        self._latest: Survey | None = None

    def stages(self, place: Place, to_beat: float = -np.inf) -> Iterator[Outcome]:
        """The last is the result. It gives up if the first ascent stays below `to_beat`."""
        marginal = self._surface.marginal
        marginal.most_nodes = np.inf if marginal.is_rough else CHEAPEST
        outcome = self._attempt(place, lambda: self._ascend(place, to_beat).place)
        yield replace(outcome, is_draft=True)
        if not outcome.failure:
            yield (outcome := self._attempt(place, lambda: self._confirm(outcome.survey)))
        # Finer rules may also mend a climb that stalled.
        allowed = 0.01 if outcome.failure else 1
        if self._has_rough_ridge or (outcome.survey and self._is_cramped(outcome.survey, allowed)):
            marginal.most_nodes, self._ridges = np.inf, Ridges(self._surface)
            yield self._attempt(place, lambda: self._confirm(self._ascend(outcome.place)))

    def _attempt(self, place: Place, work: Callable[[], Place]) -> Outcome:
        try:
            failure, place = None, work()
        except Stopped as reason:
            failure, place = str(reason), self._latest.place if self._latest else place
        found = self._edges.side.copy(), self._ridges.groups
        is_draft = self._latest is not None and self._is_cramped(self._latest)
        return Outcome(place, self._latest, *found, failure, self._steps.error, is_draft)

    def _confirm(self, survey: Survey | None) -> Place:
        assert survey
        while onward := self._reconsider(survey):
            self._spend(survey)
            survey = self._ascend(onward)
        _check_evidence(survey, self._steps.failure)
        if self._surface.marginal.unreached > MOST_EXCESS * self._surface.marginal.tolerance:
            raise Stopped(INACCURATE)
        return self._summit(survey)

    def _is_cramped(self, survey: Survey, allowed: float = 1) -> bool:
        return self._surface.marginal.most_nodes < np.inf and survey.integral.excess > allowed

    def stop_short(self, place: Place) -> Outcome:
        """Takes no step, and says how far short of the maximum that leaves the fit."""
        failure = "these settings stop without the finish"
        with suppress(Stopped):
            gain = self._survey(place, is_rising=True).gain
            failure += f", with about {gain:.2g} of log-likelihood still to gain"
        return Outcome(place, self._latest, self._edges.side, [], failure)

    def _summit(self, survey: Survey) -> Place:
        surface = self._surface
        if not (place := last_step(surface, survey)) and not survey.gain < NEGLIGIBLE:
            raise Stopped(f"about {survey.gain:.2g} of log-likelihood is still to gain")
        if place and not surface.conclude(place).excess <= MOST_EXCESS:
            raise Stopped(INACCURATE)
        return place or survey.place

    def _ascend(self, place: Place, to_beat: float = -np.inf) -> Survey:
        radius, n_idle, last_gain = 1.0, 0, np.inf
        while True:
            # The survey after one idle step was thorough, so another there adds nothing.
            if n_idle < 2 or not (self._latest and place is self._latest.place):
                survey = self._survey(place, is_rising=not n_idle)
            if survey.place.value + HOPE * (survey.gain + 1) / (1 + self._n_steps / 4) < to_beat:
                raise Stopped(BEATEN)
            if self._surface.marginal.is_rough and survey.gain < 0.8 * last_gain:
                # Short steps go unchecked, but this shows that they pay.
                n_idle, last_gain = 0, survey.gain
            if survey.gain < max(self._settled, SETTLED_UNDER_NOISE * survey.integral.is_random):
                return survey
            if self._is_cramped(survey) and (survey.gain < NEGLIGIBLE or n_idle >= 2):
                self._latest = replace(survey, noise=survey.noise + min(survey.gain, NEGLIGIBLE))
                return self._latest
            if is_last_step_enough(self._surface, survey):
                return survey
            if n_idle >= 2 and survey.gain < NEGLIGIBLE:
                return survey
            if n_idle >= 2 and self._steps.is_open:
                return survey  # sub-steps that are too long make paths unstable
            self._spend(survey)
            if n_idle < 2:
                place, radius, has_risen = advance(self._surface, survey, radius)
                place, n_idle = self._edges.try_ahead(survey, place), 0 if has_risen else n_idle + 1
            elif onward := self._missed_mass(survey):
                place, radius, n_idle = onward, 1.0, 0
            elif self._surface.sharpen(survey):
                radius, n_idle = 1.0, 0
            else:
                raise Stopped(
                    f"no step raises the log-likelihood, though its slope promises "
                    f"{survey.gain:.2g} more; it may have a jump or a corner here"
                )

    def _survey(self, place: Place, *, is_rising: bool) -> Survey:
        self._ridges.forget_if_left(place)
        moved = (self._edges.side == 0) & ~self._ridges.held
        survey = self._surface.survey(
            place, moved, is_rising=is_rising, is_provisional=self._steps.is_open
        )
        if survey is None:
            raise Stopped("the likelihood cannot be computed on both sides of the estimates")
        self._latest, value = survey, survey.place.value
        self._trace.append(Step(self._phase, value, place.theta))
        nearness = np.log(1e3 / max(survey.gain, SETTLED)) / np.log(1e3 / SETTLED)
        self._progress.show(self._phase, nearness, f"log-likelihood {value:.2f}")
        return survey

    def _spend(self, survey: Survey) -> None:
        self._surface.require_budget()
        if self._n_steps == self._budget:
            left = f"about {survey.gain:.2g} of log-likelihood still to gain"
            left = left if survey.gain > NEGLIGIBLE else "the maximum not yet confirmed"
            raise Stopped(
                f"it reached its limit of {self._budget} steps (max_iterations), with {left}"
            )
        self._n_steps += 1

    def _reconsider(self, survey: Survey) -> Place | None:
        is_cramped = self._is_cramped(survey)
        onward = None if is_cramped else self._steps.review(survey)
        onward = onward or self._missed_mass(survey) or self._edges.review(survey)
        if onward or (is_cramped and survey.integral.is_random):  # any slope would pass for level
            return onward
        onward = self._ridges.review(survey, self._edges.confined)
        self._has_rough_ridge |= is_cramped and bool(self._ridges.groups)
        return onward

    def _missed_mass(self, survey: Survey) -> Place | None:
        place = self._surface.scout(survey.place)
        if not abs(place.value - survey.place.value) > 2 * self._surface.level + survey.noise:
            if self._is_cramped(survey) or not (audited := self._surface.audit(place)):
                return None
            place = audited
        self._n_misses += 1
        if self._n_misses > MOST_MISSES:
            raise Stopped(INACCURATE)
        return place


def _check_evidence(survey: Survey, step_failure: str | None) -> None:
    if step_failure:
        raise Stopped(step_failure)
    if survey.integral.excess > MOST_EXCESS:
        raise Stopped(INACCURATE)
    if not (survey.quadratic.principal()[0] > 0).all():
        raise Stopped("the likelihood is level here, but does not curve down in every direction")
