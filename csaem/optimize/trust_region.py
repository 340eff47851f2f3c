"""Quasi-Newton ascent in a trust region, with scores that may be noisy.

Steps cost a score each. The curvature is the last information that the likelihood gave, corrected
by BFGS updates from the steps since (Nocedal and Wright 2006, chapters 4 and 6).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import count
from typing import Generic

import numpy as np

from ..likelihood.protocol import Domain, Estimate, Likelihood, Order, P
from ..likelihood.quadratic import Quadratic, variance_step
from ..likelihood.tolerances import TOLERANCES
from ..runtime.arrays import Floats, Mask

LARGEST_RADIUS, LARGEST_FACTOR = 2.0, 2.5
MOST_SECANTS = 8
MOST_REFINEMENTS = 12  # of the rules, at one point
SPARE_GROWTH = 4  # by which one of them may multiply the work


class Status(Enum):
    CONVERGED = auto()
    STEP_LIMIT = auto()
    NO_ASCENT = auto()  # no step raises the value, though the score predicts that one will
    UNDEFINED = auto()  # the likelihood cannot be differenced
    INACCURATE = auto()  # its errors cannot be brought near their tolerances
    OUT_OF_WORK = auto()
    NOT_CONCAVE = auto()
    NOT_ATTEMPTED = auto()


@dataclass(frozen=True)
class Iterate(Generic[P]):
    """Scores are taken `among` some coordinates, and steps in those of them that are not `held`."""

    estimate: Estimate[P]
    domain: Domain
    among: Mask
    held: Mask
    curvature: Floats  # the last information that was given
    secants: tuple[tuple[Floats, Floats], ...] = ()  # steps since, and the score's fall over each
    slopes: Floats | float = 0.0  # the score that came with that information

    @property
    def u(self) -> Floats:
        return self.estimate.u

    @property
    def value(self) -> float:
        return self.estimate.value

    @property
    def resolution(self) -> float:
        is_stochastic = self.estimate.is_stochastic
        usual = TOLERANCES.sampled_resolution if is_stochastic else TOLERANCES.resolution
        return max(usual, self.estimate.resolution)

    @cached_property
    def model(self) -> Quadratic:
        """The quadratic model here. Its curvature has a floor, since a change below the resolution
        over a whole step could not be seen."""
        information = self.curvature
        for step, fall in self.secants:
            expected = information @ step
            if (curvature := float(step @ expected)) > 0:
                # Powell's damping, which keeps the update definite.
                share = min(0.8 * curvature / max(curvature - float(step @ fall), 1e-300), 1)
                fall = share * fall + (1 - share) * expected
                information = information - np.outer(expected, expected / curvature)
                information += np.outer(fall, fall / (step @ fall))
        reach = self.domain.reach(self.u, information)
        free = self.among & ~self.held
        return Quadratic(self.estimate.score, information, reach, free, self.resolution)

    @property
    def noise(self) -> float:
        """The Newton decrement that the score's error alone would give."""
        return self.model.noise(self.estimate.score_covariance)

    @cached_property
    def _within_reach(self) -> Quadratic:
        return replace(self.model, floor=1.0)

    @cached_property
    def at_stake(self) -> tuple[float, float]:
        """The decrement and the noise, counting only what lies within a step's reach."""
        model = self._within_reach
        return model.decrement, model.noise(self.estimate.score_covariance)

    @property
    def has_much_left(self) -> bool:
        """Whether the Newton decrement is larger than the score's error explains."""
        decrement, noise = self.at_stake
        return decrement > TOLERANCES.last_decrement + 3 * noise

    def error_ratio(self, order: Order) -> float:
        """The error over its tolerance. A score's error is also judged by the log-likelihood that
        it would lose."""
        allowed = TOLERANCES.score_loss * max(self.among.sum(), 1) / self.estimate.precision**2
        covariance, cost = self.estimate.score_covariance, 0.0
        if order is Order.SCORE and covariance is not None:
            cost = self._within_reach.noise(covariance - self.estimate.step_covariance) / allowed
        return max(self.estimate.error_ratios[order], float(np.sqrt(max(cost, 0))))

    def error_along(self, step: Floats) -> float:
        """The standard error of the rise that the score predicts over this step."""
        covariance = self.estimate.score_covariance
        return (
            0.0 if covariance is None else float(np.sqrt(max(float(step @ covariance @ step), 0)))
        )

    def unchecked_step(self, radius: float) -> Floats:
        """Newton's step, shrunk in the directions where the score's noise would make up most of
        it."""
        model, covariance = self.model, self.estimate.score_covariance
        if not self.estimate.is_stochastic or covariance is None:
            return model.step(radius)
        inverse = model.inverse / model.reach[:, None] / TOLERANCES.last_length
        noise = np.eye(len(self.u)) + inverse @ covariance @ inverse.T
        step = model.reach * np.linalg.solve(noise, model.step(np.inf) / model.reach)
        return step if model.length(step) <= radius else model.step(radius)

    def having(self, estimate: Estimate[P]) -> "Iterate[P]":
        if estimate.information is None:
            return replace(self, estimate=estimate)
        information, slopes = estimate.information, estimate.score
        return replace(self, estimate=estimate, curvature=information, slopes=slopes)

    def predicted(self, step: Floats) -> "Iterate[P]":
        """The iterate after a short step, as the quadratic model predicts it, with no new
        evaluation."""
        old, fall = self.estimate, self.model.information @ step
        value = old.value + float((old.score - fall / 2) @ step)
        new = replace(old, u=old.u + step, value=value, score=(old.score - fall) * self.among)
        return replace(self, estimate=new)


def rise_between(here: Iterate[P], there: Iterate[P]) -> tuple[float, float]:
    """Returns the rise in the value, and its error. Over a short step the trapezoid rule on the
    scores tells it far better than two noisy values do, so that is taken as far as the values
    allow."""
    if there.value == -np.inf:
        return -np.inf, 0.0
    step, rise = there.u - here.u, there.value - here.value
    jitter = float(np.hypot(here.estimate.jitter, there.estimate.jitter)) + 1e-13 * abs(here.value)
    trapezoid = 0.5 * float((here.estimate.score + there.estimate.score) @ step)
    error = min(jitter, max(here.error_along(step), there.error_along(step)))
    return min(max(trapezoid, rise - 2 * jitter), rise + 2 * jitter), error


def _pooled(earlier: Iterate[P], fresh: Iterate[P]) -> Iterate[P]:
    """Averages two sampled informations at one point, by the inverses of their variances. Each
    error is relative to its own information, so it is understated where that is too large."""
    old, new = earlier.estimate, fresh.estimate
    before, now = old.error_ratios[2], new.error_ratios[2]
    is_usable = old.is_stochastic and now and before <= TOLERANCES.failing_ratio
    if old.information is None or new.information is None or not is_usable:
        return fresh
    free = fresh.model.free
    before *= (fresh.model.variances()[free] / earlier.model.variances()[free]).max(initial=1)
    weight = now**2 / (before**2 + now**2)
    errors = np.array([weight * before, (1 - weight) * now])
    shares = np.array([old.repeated_share, new.repeated_share])
    repeated = float(errors @ np.sqrt(shares)) ** 2
    if not (variance := repeated + float(errors**2 @ (1 - shares))) < now**2:
        return fresh
    pooled = replace(
        new,
        information=weight * old.information + (1 - weight) * new.information,
        error_ratios=(*new.error_ratios[:2], variance**0.5),
        repeated_share=repeated / variance,
    )
    return fresh.having(pooled)


@dataclass
class Optimiser(Generic[P]):
    """A likelihood, and the count of steps that may still be taken on it."""

    likelihood: Likelihood[P]
    steps_left: int
    observe: Callable[[Iterate[P]], None] = field(default=lambda iterate: None)
    caution: float = 1.0  # above 1, curvatures that are nearly doubtful are looked into as well
    # Logs of SDs whose steps are taken in the variance, where a fixed total is a straight line.
    in_variances: Mask | bool = False
    settled: float = TOLERANCES.settled  # a Newton decrement that counts as zero
    informed_shift: float = TOLERANCES.informed_shift

    def at(self, origin: Iterate[P], u: Floats, order: Order = Order.SCORE) -> Iterate[P]:
        return origin.having(self.likelihood.evaluate(u, origin.estimate.plan, order, origin.among))

    def replanned(self, here: Iterate[P], plan: P, order: Order = Order.SCORE) -> Iterate[P]:
        return here.having(self.likelihood.evaluate(here.u, plan, order, here.among))

    def accurate(
        self, here: Iterate[P], order: Order, aim: float | None = None, *, is_needed: bool = False
    ) -> Iterate[P]:
        """Refines the plan until the error ratio meets `aim`. Without an aim, the score may be less
        precise the further it is from the maximum. An aim below the usual one is given up once
        it becomes costly, unless it `is_needed`."""
        for _ in range(MOST_REFINEMENTS):
            allowed = aim or max(1, 5 * max(here.model.decrement - here.noise, 0) ** 0.5)
            if here.estimate.spare < SPARE_GROWTH and not is_needed:
                allowed = max(allowed, 1)
            if (ratio := here.error_ratio(order)) <= TOLERANCES.slack * allowed:
                break
            plan = self.likelihood.refine(
                here.estimate, order, allowed * max(here.estimate.error_ratios[order], 1e-9) / ratio
            )
            if plan is None or here.estimate.is_exhausted:
                break
            if (better := self.replanned(here, plan, order)).value == -np.inf:
                break
            here = _pooled(here, better) if order is Order.INFORMATION else better
        return here

    def informed(
        self, here: Iterate[P], aim: float, preliminary: Iterate[P] | None = None
    ) -> Iterate[P]:
        """Returns the iterate with its information measured. It keeps its score, unless one as
        precise comes with the information. A `preliminary` measurement at the same point is
        refined, not repeated."""
        found = preliminary or replace(self.at(here, here.u, Order.INFORMATION), secants=())
        found = self.accurate(found, Order.INFORMATION, aim)
        own, new = here.estimate, found.estimate
        if new.value == -np.inf or new.error_ratios[1] <= max(own.error_ratios[1], 1):
            return found
        ratio = (*own.error_ratios[:2], new.error_ratios[2])
        return found.having(replace(own, plan=new.plan, information=None, error_ratios=ratio))

    def step(
        self, here: Iterate[P], radius: float, attempts: int | None = None
    ) -> tuple[Iterate[P], float] | None:
        """The next iterate and radius; None if no step that is worth taking goes uphill."""
        model = here.model
        for _ in range(attempts) if attempts else count():
            step = model.step(radius)
            predicted_rise, length = 0.5 * float(model.score @ step), model.length(step)
            if (
                not predicted_rise > min(1e-3 * model.decrement, here.resolution / 10)
                or length < 1e-9
            ):
                return None
            moved = np.where(self.in_variances, variance_step(step, LARGEST_FACTOR), step)
            there = self.at(here, here.u + moved)
            rise, error = rise_between(here, there)
            if rise > 0.1 * predicted_rise - error:
                break
            radius = length / 4
        else:
            return None
        growth = np.exp(2 * moved * self.in_variances)  # of the units that secants are in
        step = np.where(self.in_variances, (growth - 1) / 2, step) / growth
        fall = here.estimate.score * growth - there.estimate.score
        earlier = tuple((x / growth, y * growth) for x, y in here.secants)
        # A secant says little if it is long, or if its change in the score is mostly noise.
        is_telling = length < 1 and abs(step @ fall) > 3 * there.error_along(step)
        secants = (*earlier[1 - MOST_SECANTS :], (step, fall)) if is_telling else earlier
        radius = max(radius, 2 * length) if rise > predicted_rise / 2 else min(radius, 2 * length)
        return replace(there, secants=secants * (length < 1)), min(radius, LARGEST_RADIUS)
