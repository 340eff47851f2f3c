"""Goes from near a maximum to the maximum, and gathers the evidence that it is one.

A vanishing score is not enough. The likelihood may have errors that it has not seen, and boundaries
and flat directions can both look like maxima. Each is tested, and the ascent goes on from whatever
turns up.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Generic

import numpy as np

from ..likelihood.protocol import Order, P
from ..likelihood.tolerances import TOLERANCES
from ..runtime.arrays import Floats
from .boundary import Boundary, Idle, aimed_at, headed_for, pinned, way_in
from .identifiability import FlatDirection, along_profile, is_flat
from .trust_region import Iterate, Optimiser, Status

MOST_RELEASES = 2  # of one coordinate from a boundary, after which it stays free
MOST_MISSES = 2  # by unchecked steps, after which all are checked
MOST_AUDITS, MOST_SHARP_STEPS = 25, 2
STEPS_PER_INFORMATION, STALE_RISE = 10, 3.0
SHARP_SCORE = 0.25  # an error ratio that fixes even large standard errors
SHARP_INFORMATION = 0.5  # since the usual aim allows those a larger relative error
STEERING_INFORMATION = 5.0  # an error ratio that will do for choosing steps


@dataclass(frozen=True)
class Findings:
    """What is known of a maximum's shape. Those of an approximation spare the exact likelihood most
    of the search, but it confirms each boundary and flat direction for itself."""

    boundaries: Mapping[int, Boundary] = field(default_factory=dict)
    flat_directions: tuple[FlatDirection, ...] = ()
    determined: frozenset[int] = frozenset()  # doubtful coordinates whose profiles fall


@dataclass(frozen=True)
class Outcome(Generic[P]):
    status: Status
    iterate: Iterate[P]
    findings: Findings
    is_informed: bool  # whether the iterate's curvature is the information there

    @property
    def is_near_maximum(self) -> bool:
        """Whether the information is accurate, concave beyond doubt, and gives a tiny Newton
        decrement. This is the evidence that can be had without taking a step."""
        here, model = self.iterate, self.iterate.model
        worst = max(map(here.error_ratio, (Order.SCORE, Order.INFORMATION)))
        return (
            self.is_informed
            and worst <= TOLERANCES.failing_ratio
            and model.is_concave
            and model.decrement < TOLERANCES.last_decrement
            and self.findings.determined.issuperset(model.doubtful(1, here.slopes))
        )


class _Stop(Exception):
    pass


def maximise(optimiser: Optimiser[P], start: Iterate[P], hints: Findings) -> Outcome[P]:
    """The coordinates at the hints' boundaries must not be `among` the start's."""
    search = _Search(optimiser, start, hints)
    try:
        status = search.run()
    except _Stop as stop:
        status = stop.args[0]
    findings = Findings(
        search.boundaries, tuple(search.flat_directions), frozenset(search.determined)
    )
    return Outcome(status, search.here, findings, search.is_informed())


def _is_below(iterate: Iterate[P], other: Iterate[P]) -> bool:
    """Whether `iterate` is lower than `other` by more than their noise explains."""
    noise = 3 * (iterate.estimate.jitter + other.estimate.jitter)
    return iterate.value < other.value - noise - TOLERANCES.surprise


def _with_score_of(before: Iterate[P], here: Iterate[P]) -> Iterate[P]:
    """Takes the score from a nearby point, where it was measured more precisely, and moves it here
    by the curvature."""
    old, (value, _, information) = before.estimate, here.estimate.error_ratios
    estimate = replace(
        here.estimate,
        score=(old.score - here.curvature @ (here.u - before.u)) * before.among,
        score_covariance=old.score_covariance,
        error_ratios=(value, old.error_ratios[1], information),
    )
    return replace(here, estimate=estimate)


class _Search(Generic[P]):
    def __init__(self, optimiser: Optimiser[P], start: Iterate[P], hints: Findings) -> None:
        self.optimiser, self.here = optimiser, start
        self.boundaries = dict(hints.boundaries)
        # An SD or a fraction may only be near its boundary, which a short step cannot tell. But
        # one that trades against a rate stays held, or it drifts to its boundary and hides that.
        saturates = start.domain.saturates
        self.flat_directions = [
            flat for flat in hints.flat_directions if not saturates[list(flat.members)].all()
        ]
        self.determined = set(hints.determined)
        self.confirmed: set[int] = set()  # boundaries and profiles, near the present value
        self.confirmed_at, self.releases = -np.inf, Counter[int]()
        self.informed_at: Iterate[P] | None = None
        self.curved_at = np.inf if start.estimate.information is None else start.value
        self.curved_near: Floats | None = None
        self.n_misses, self.n_sharp_steps = 0, 0
        self._hold_flat_directions()

    def run(self) -> Status:
        if self.here.value == -np.inf:
            return Status.UNDEFINED
        n_audits = 0
        while True:
            self._ascend()
            if self.here.value > self.confirmed_at + 1 + 3 * self.here.estimate.jitter:
                if self.confirmed_at > -np.inf:
                    self.determined.clear()
                self.confirmed, self.confirmed_at = set(), self.here.value
            # An audit may make each probe of a boundary cost far more.
            if self.here.estimate.is_stochastic and self._review_boundaries():
                continue
            if audited := self.optimiser.likelihood.audit(self.here.estimate, self.here.among):
                if (n_audits := n_audits + 1) > MOST_AUDITS:
                    return Status.INACCURATE
                before = self.here
                self._go_to(before.having(audited))
                has_changed = _is_below(self.here, before) or self.here.has_much_left
                if before.estimate.is_stochastic and has_changed:
                    self.confirmed -= self.boundaries.keys()
            elif not self._review_boundaries():
                has_more = self._last_step()
                while self._sharpen():
                    has_more = self.here.has_much_left
                if not (self._review_doubts() or has_more):
                    break
        self._polish()
        worst = max(map(self.here.error_ratio, (Order.SCORE, Order.INFORMATION)))
        if worst > TOLERANCES.failing_ratio:
            return Status.INACCURATE
        if self.here.has_much_left:
            return Status.NO_ASCENT
        return Status.CONVERGED if self.here.model.is_concave else Status.NOT_CONCAVE

    def is_informed(self) -> bool:
        """Whether the information was measured near enough to here. It changes by a few times the
        move on the log scale, however small that is against the standard error."""
        here, there = self.here, self.informed_at
        if there is None or (here.among & ~there.among).any():
            return False
        step = (here.u - there.u) * here.model.free
        loss = 0.5 * abs(step @ there.curvature @ step)
        widths = np.sqrt(here.model.variances()) / here.model.reach
        allowed = (self.optimiser.informed_shift * widths.clip(TOLERANCES.firm_se)).clip(max=0.1)
        return bool(loss <= 10 * self._settled() and here.model.length(step / allowed) <= 1)

    def _settled(self) -> float:
        """The decrement below which no checked step can be told from standing still."""
        return max(self.optimiser.settled, 1e-10 * abs(self.here.value), min(self.here.noise, 1))

    def _is_near(self) -> bool:
        """Whether one unchecked step will reach the maximum."""
        model = self.here.model
        if model.decrement < self._settled():
            return True
        if self.n_misses >= MOST_MISSES:
            return False
        small = np.clip(10 * self.here.noise, TOLERANCES.near, TOLERANCES.last_decrement)
        is_small = model.decrement < small
        return is_small and model.length(model.step(np.inf)) < TOLERANCES.last_length

    def _ascend(self) -> None:
        optimiser, radius, n_stalls, best = self.optimiser, 1.0, 0, self.here
        for count in itertools.count(1):
            # Stale curvature slows the steps, and biases the scores.
            has_risen = self.here.value > self.curved_at + STALE_RISE
            if count % STEPS_PER_INFORMATION == 0 or (has_risen and self.here.model.decrement < 1):
                self._inform(STEERING_INFORMATION)
            self.here = optimiser.accurate(self.here, Order.SCORE)
            if self.here.estimate.is_information_cheap and self._has_moved():
                self._inform(STEERING_INFORMATION)
            before = self.here
            optimiser.observe(before)
            if self._is_near():
                return
            self._spend()
            taken = optimiser.step(before, radius)
            if before.value > best.value or not np.array_equal(before.among, best.among):
                best = before
            if taken and before.estimate.is_stochastic and _is_below(taken[0], best):
                # Steps that each seemed no worse have added up to a fall, so the scores mislead.
                self._go_to(optimiser.at(before, best.u))
                self._mend_stall(n_stalls := n_stalls + 1)
                radius, best = 1.0, self.here
            elif taken:
                self.here, radius = taken
                for k, side in headed_for(before, self.here):
                    self._pin(k, side)
            elif before.model.decrement < TOLERANCES.negligible + 3 * before.noise:
                return
            else:
                self._mend_stall(n_stalls := n_stalls + 1)
                # An audit may have found that all the values so far were too high.
                radius, best = 1.0, self.here if _is_below(self.here, before) else best

    def _has_moved(self) -> bool:
        """Whether the information has never been measured, or only far from here."""
        if self.curved_near is None:
            return True
        step = (self.here.u - self.curved_near) * self.here.model.free
        return self.here.model.length(step) > TOLERANCES.last_length

    def _mend_stall(self, count: int) -> None:
        """Either the curvature or the score is wrong, or else the function is not smooth. A score
        that came with the information is from other rules than the steps' are, so it is renewed."""
        optimiser = self.optimiser
        if count == 1:
            if self.informed_at and self.is_informed():
                self.here = replace(self.here, curvature=self.informed_at.curvature, secants=())
            else:
                self._inform(STEERING_INFORMATION)
            return
        if self.here.estimate.information is not None and self.here.estimate.is_stochastic:
            self._go_to(optimiser.at(self.here, self.here.u))
        here = self.here
        if audited := optimiser.likelihood.audit(here.estimate, here.among):
            self._go_to(here.having(audited))
        elif count < 5 and (ratio := here.estimate.error_ratios[1]) > 0.01:
            self.here = optimiser.accurate(here, Order.SCORE, ratio / 3, is_needed=True)
        else:
            raise _Stop(Status.NO_ASCENT)

    def _spend(self, steps: int = 1) -> None:
        if self.here.estimate.is_exhausted:
            raise _Stop(Status.OUT_OF_WORK)
        if self.optimiser.steps_left < steps:
            raise _Stop(Status.STEP_LIMIT)
        self.optimiser.steps_left -= steps

    def _go_to(self, there: Iterate[P]) -> None:
        if there.value == -np.inf:
            raise _Stop(Status.UNDEFINED)
        self.here = there

    def _inform(self, aim: float, preliminary: Iterate[P] | None = None) -> None:
        self._go_to(self.optimiser.informed(self.here, aim, preliminary))
        self.curved_at, self.curved_near = self.here.value, self.here.u
        self.informed_at = self.here if aim <= 1 else None

    def _last_step(self) -> bool:
        """Takes the last Newton step without checking its value, and measures the information
        there. Returns whether that shows that the ascent must go on."""
        if self.informed_at and self.is_informed():
            self.here = replace(self.here, curvature=self.informed_at.curvature, secants=())
            if self.here.has_much_left:
                self._spend()
                return True
            if self.here.model.decrement < 3 * self._settled() or not self._is_near():
                return False
        before = self.here
        step = before.model.step(TOLERANCES.last_length) * self._is_near()
        self.here = predicted = before.predicted(step)
        if self.informed_at and self.is_informed():
            self.here = replace(predicted, curvature=self.informed_at.curvature, secants=())
        elif not self._inform_unless_far():
            self._spend()
            return True
        if self.here.estimate.score is predicted.estimate.score:  # on better curvature, now
            self.here = _with_score_of(before, self.here)
        self.optimiser.observe(self.here)
        if self.here.model.decrement < 3 * self._settled():
            return False
        self.n_misses += 1
        self._spend()
        return True

    def _inform_unless_far(self) -> bool:
        """Measures the information precisely, and returns whether it did. Under noise that is
        costly, so it is skipped if a preliminary one shows that the ascent must go on."""
        optimiser, here = self.optimiser, self.here
        if not here.estimate.is_stochastic or self.n_misses >= MOST_MISSES:
            self._inform(1)
            return True
        preliminary = replace(optimiser.at(here, here.u, Order.INFORMATION), secants=())
        if (
            preliminary.value > -np.inf
            and preliminary.error_ratio(Order.INFORMATION) > TOLERANCES.slack
        ):
            self.here = preliminary
            if preliminary.has_much_left or any(self._pin(*end) for end in aimed_at(preliminary)):
                self.n_misses += 1
                return False
        self.here = here
        self._inform(1, preliminary)
        return True

    def _sharpen(self) -> bool:
        """Takes a step on a more precise score, if that costs little, and returns whether it did. A
        large standard error changes fast with the estimate, so it needs a more precise score than
        the estimate does."""
        optimiser, here = self.optimiser, self.here
        is_weak = here.domain.is_bounded & (here.model.variances() > TOLERANCES.firm_se**2)
        if self.n_sharp_steps >= MOST_SHARP_STEPS or here.estimate.spare < 2 or not is_weak.any():
            return False
        before = optimiser.at(here, here.u)
        ratio = before.estimate.error_ratios[Order.SCORE]
        aim = max(SHARP_SCORE, ratio / max(before.estimate.spare, 1) ** 0.5)
        if not TOLERANCES.slack * aim < ratio:
            self.n_sharp_steps = MOST_SHARP_STEPS
            return False
        sharp = optimiser.accurate(before, Order.SCORE, aim)
        step = sharp.unchecked_step(TOLERANCES.last_length)
        is_last = here.model.length(step) < TOLERANCES.last_length / 2
        self.n_sharp_steps = MOST_SHARP_STEPS if is_last else self.n_sharp_steps + 1
        # Whatever follows needs no such precision, so it goes on with the earlier plan.
        kept = replace(sharp.predicted(step).estimate, plan=before.estimate.plan)
        last = sharp.having(replace(kept, spare=here.estimate.spare))
        can_afford = here.estimate.spare > SHARP_INFORMATION**-2
        there = optimiser.informed(last, SHARP_INFORMATION if is_last and can_afford else 1)
        if there.value == -np.inf:
            return False
        self.here = self.informed_at = _with_score_of(sharp, there)
        return True

    def _polish(self) -> None:
        """Takes the remaining Newton step, which needs no new score now that the curvature is
        known. If it is long enough to change the standard errors, they are measured again."""
        before = self.here
        if before.model.decrement >= 3 * self._settled():
            return
        self.here = before.predicted(before.unchecked_step(TOLERANCES.last_length / 2))
        if self.informed_at and not self.is_informed():
            there = _with_score_of(before, self.optimiser.informed(self.here, 1))
            self.here = self.informed_at = there if there.value > -np.inf else before
        self.optimiser.observe(self.here)

    def _pin(self, k: int, side: int) -> bool:
        there = self.releases[k] < MOST_RELEASES and pinned(self.optimiser, self.here, k, side)
        if there:
            self._stay_pinned(k, side, there)
        return bool(there)

    def _stay_pinned(self, k: int, side: int, there: Iterate[P]) -> None:
        self.boundaries[k] = Boundary(side, float(self.here.u[k]))
        self.here = there
        self.confirmed.discard(k)

    def _review_boundaries(self) -> bool:
        """Checks each boundary that is not yet confirmed. Returns whether a coordinate was
        released."""
        for k in self.boundaries.keys() - self.confirmed:
            found = way_in(self.optimiser, self.here, k, self.boundaries[k])
            if isinstance(found, Boundary):
                self.boundaries[k] = found
                self.confirmed.add(k)
                continue
            del self.boundaries[k]
            self.releases[k] += 1
            self._spend()
            if isinstance(found, Idle):
                self._go_to(found.inside)
                along = np.eye(len(self.here.u))[k]
                self.flat_directions.append(FlatDirection(k, frozenset([k]), along))
                self.confirmed.add(k)
                self._hold_flat_directions()
            else:
                self._go_to(found)
                self._inform(STEERING_INFORMATION)
            return True
        return False

    def _review_doubts(self) -> bool:
        """Checks the flat directions, and the profiles of doubtful coordinates. Returns whether the
        ascent must go on."""
        for flat in [flat for flat in self.flat_directions if flat.held not in self.confirmed]:
            self.confirmed.add(flat.held)
            if not (self.here.among[flat.held] and is_flat(self.optimiser, self.here, flat)):
                self.flat_directions = [
                    other for other in self.flat_directions if other is not flat
                ]
                self.determined.clear()
                self._hold_flat_directions()
                return True
        cleared = self.determined if self.here.model.is_concave else self.confirmed
        doubtful = self.here.model.doubtful(self.optimiser.caution, self.here.slopes)
        for k in [k for k in doubtful if k not in cleared]:
            self._spend(0)
            if self._try_boundaries(k):
                return True
            found = along_profile(self.optimiser, self.here, k)
            if isinstance(found, Iterate):
                self._spend()
                self.here = found
                return True
            self.confirmed.add(k)
            if found:
                self.flat_directions.append(found)
                self._hold_flat_directions()
                return True
            self.determined.add(k)
        return False

    def _try_boundaries(self, k: int) -> bool:
        """Tries both boundaries of a coordinate that may already be at one in effect, and returns
        whether it moved. If both are as high as the present value, the coordinate is just not
        determined."""
        if not self.here.domain.is_bounded[k] or self.releases[k]:
            return False
        here = self.here
        ends = {side: end for side in (-1, 1) if (end := pinned(self.optimiser, here, k, side))}
        if len(ends) == 1:
            self._spend()
            self._stay_pinned(k, *ends.popitem())
            return True
        best = max(ends.values(), key=lambda end: end.value, default=here)
        if is_higher := best.value > here.value + here.resolution + 3 * here.estimate.jitter:
            self._spend()
            self._go_to(self.optimiser.at(here, best.u))
            self._inform(STEERING_INFORMATION)
        return is_higher

    def _hold_flat_directions(self) -> None:
        held = np.isin(np.arange(len(self.here.u)), [flat.held for flat in self.flat_directions])
        self.here = replace(self.here, held=held)
