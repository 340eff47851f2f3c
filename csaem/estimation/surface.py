"""The marginal log-likelihood as a function of a fit's coordinates."""

import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..engine.problem import Problem
from ..engine.structs import Peaks, Points
from ..runtime.arrays import Floats, Mask
from ..runtime.seeds import Seed
from . import peaks
from .marginal import ROUGH_EXCESS, Integral, Marginal
from .quadratic import Quadratic
from .space import Space
from .stencil import Stencil, across_axes, along_axes, anchored

LEVEL, ROUGH_LEVEL = 2e-3, 0.02
INFORMATION_TOLERANCE = 0.05  # relative; half as much in a standard error
LAST_GAIN = 0.1
STALE_AFTER = 2.0  # rise in log-likelihood, after which the rules are chosen afresh
SHORT_STEP = 0.2  # relative
INACCURATE = (
    "the effects or paths could not be integrated out accurately enough to be sure of the maximum "
    "and its standard errors"
)


class Stopped(Exception):
    """The search cannot go on; the message says why."""


@dataclass(frozen=True)
class Place:
    u: Floats
    theta: Floats
    peaks: Peaks
    value: float


@dataclass(frozen=True)
class Survey:
    """A place with its gradient and curvature, and the errors in all three."""

    place: Place
    quadratic: Quadratic
    integral: Integral
    gain: float
    noise: float  # how far apart values near here can be by integration error alone


class Surface:
    def __init__(self, marginal: Marginal, space: Space, start: Floats, seed: Seed) -> None:
        self.marginal, self.space, self.start = marginal, space, start
        self._seed, self._n_scouted = seed, 0
        self._value_at_reset, self._slope_excess = -np.inf, 1.0
        self._stencil = Stencil(self.problem, space, start, is_rough=marginal.is_rough)
        self._measured = self.problem.n_measurements > 0
        # A difference in log-likelihood so small that the data do not mind, or that it is not seen.
        self.level = ROUGH_LEVEL / marginal.precision if marginal.is_rough else LEVEL

    @property
    def problem(self) -> Problem:
        return self.marginal.problem

    def is_last_step(self, gain: float) -> bool:
        """On a rough surface, a step that gains so little is safer than any check of it."""
        return self.marginal.is_rough and gain < LAST_GAIN / self.marginal.precision

    def enter(self, u: Floats, guesses: Floats) -> Place:
        theta = self.space.theta(u)
        found = peaks.peaks_near(self.problem.engine, theta, guesses)
        self.marginal.tune(theta, found)
        return self._place(u, theta, found)

    def move(self, origin: Place, u: Floats, rise: float | None = None) -> Place:
        """A `rise` in the value that is given is taken on trust."""
        theta, direct = self.space.theta(u), self.space.mask(self._direct(origin))
        # The curvature at an awkward peak is erratic, and would upset the rules tuned to it.
        is_short = (
            np.abs(u - origin.u) <= SHORT_STEP * np.where(self.space.is_bounded, 1, np.abs(u))
        ).all()
        keep_shape = self.marginal.is_hard & is_short
        found = peaks.follow(
            self.problem.engine, origin.peaks, origin.theta, theta, direct, keep_shape
        )
        if rise is None:
            both = anchored(np.array([origin.theta, theta]), direct, np.arange(2), np.arange(2))
            rise = self.marginal.rise(both, origin.peaks)
        if rise is None:
            return self._place(u, theta, found)
        return Place(u, theta, self.marginal.adopt(found), origin.value + rise)

    def slide(self, origin: Place, k: int, value: float) -> Place:
        """Moves one coordinate."""
        return self.move(origin, np.where(np.arange(len(origin.u)) == k, value, origin.u))

    def sketch(self, place: Place) -> "Surface":
        """A surface with rougher values, which compare only with each other."""
        if (marginal := self.marginal.sketch(place.peaks)) is self.marginal:
            return self
        twin = copy.copy(self)
        twin.marginal = marginal
        return twin

    def revalue(self, place: Place) -> Place:
        return self._place(place.u, place.theta, place.peaks)

    def scout(self, place: Place) -> Place:
        """The same place, after a fresh search for peaks that the subjects' posteriors may have."""
        self._n_scouted += 1
        seed = self._seed.branch("scout", self._n_scouted)
        found = peaks.scout(self.problem.engine, place.theta, place.peaks, seed)
        if all(map(np.array_equal, self.marginal.adopt(found), place.peaks)):
            return place
        return self._place(place.u, place.theta, found)

    def audit(self, place: Place) -> Place | None:
        """The place to go on from, if the rules have missed something."""
        found, missed = self.marginal.audit(place.theta, place.peaks)
        return replace(place, peaks=found) if missed else None

    def conclude(self, place: Place) -> Integral:
        return self.marginal.conclude(place.theta, place.peaks)

    def use_steps(self, problem: Problem, place: Place) -> Place:
        """Changes to the same problem with other sub-steps."""
        self.marginal.problem = problem
        theta, keep_shape = place.theta, self.marginal.is_hard
        direct = np.ones(len(theta), dtype=bool)
        found = peaks.follow(problem.engine, place.peaks, theta, theta, direct, keep_shape)
        self.marginal.tune(place.theta, found)
        self._value_at_reset = np.nan
        return replace(place, peaks=self.marginal.adopt(found))

    def survey(
        self, place: Place, moved: Mask, *, is_rising: bool, is_provisional: bool
    ) -> Survey | None:
        """Refines the rules until their errors are small beside what is left to gain. While rough
        steps are still paying, it stops at the cheap ones. A provisional one makes do with a
        rougher curvature."""
        if is_stale := place.value > self._value_at_reset + STALE_AFTER:
            self.marginal.reset()
            place = replace(place, peaks=peaks.true_ones(place.peaks))
        if is_stale and self._value_at_reset > -np.inf:
            self.marginal.tune(place.theta, place.peaks)
            place = replace(place, peaks=self.marginal.adopt(place.peaks))
        is_stale |= bool(np.isnan(self._value_at_reset))
        while survey := self._expand(place, moved):
            integral, gain = survey.integral, survey.gain
            allowed = (
                ROUGH_EXCESS if self.is_last_step(gain) else max(1, 0.5 + 5 * gain**0.5 + gain)
            )
            if is_provisional:
                needed = integral.gauged / np.where(
                    np.arange(len(integral.gauged)) > moved.sum(), 4, 1
                )
                allowed *= integral.excess / max(needed.max(), 1e-9)
            if integral.gauged[: moved.sum() + 1].max() <= allowed:
                allowed = max(allowed, self.marginal.curvature_excess)
            frugal = is_provisional or (is_rising and gain > max(0.02, 5 * self.level))
            if integral.excess <= allowed:
                break
            found = self.marginal.improve(
                place.theta, place.peaks, integral, allowed, frugal=frugal
            )
            if not found:
                break
            place = replace(place, peaks=found)
        if survey:
            self._slope_excess = survey.integral.gauged[1 : moved.sum() + 1].max(initial=0)
            rise = survey.place.value - place.value  # by refinement alone
            # A value that was too high by chance must not bring on one reset after another.
            mark = place.value + max(rise, 0) if is_stale else self._value_at_reset + rise
            self._value_at_reset = mark
        return survey

    def glance(self, place: Place, moved: Mask) -> Survey | None:
        """A survey for its slopes, whose value compares with earlier ones."""
        self.require_budget()
        # What rougher slopes cost a climb is within the error of a value from nets.
        with self.marginal.coarsened(self._slope_excess / (1 if self.marginal.is_rough else 2)):
            survey = self._expand(place, moved)
        return replace(survey, place=place) if survey else None

    def require_budget(self) -> None:
        if self.marginal.is_exhausted:
            cause = f"{INACCURATE}, within its budget of work (a higher precision allows more)"
            raise Stopped(cause)

    def _expand(self, place: Place, moved: Mask) -> Survey | None:
        if place.value == -np.inf:
            return None
        integrals: list[Integral] = []

        def function(points: Points, bend: Floats) -> Floats:
            gauge = partial(_gauge, bend=bend, marginal=self.marginal)
            integrals[:] = [self.marginal.integrate(points, place.peaks, gauge)]
            return integrals[0].totals

        quadratic = self._stencil.expand(function, place.u, moved, self._direct(place))
        if quadratic is None:
            return None
        place = replace(place, value=quadratic.value)
        integral = integrals[0]
        # On a rough surface, nearby values come from replays, whose error is within its level.
        share = 0 if self.marginal.is_rough else 1 if integral.is_random else 0.1
        return Survey(place, quadratic, integral, quadratic.gain(), share * integral.error)

    def sharpen(self, survey: Survey) -> bool:
        """Refines the rules beyond the usual tolerance, if their error can matter at all."""
        integral = survey.integral
        return integral.excess > 0.01 and self.marginal.refine(integral, integral.excess / 3)

    def _place(self, u: Floats, theta: Floats, found: Peaks) -> Place:
        found = self.marginal.adopt(found)
        value = self.marginal.value(theta, found) if peaks.are_resolved(found) else -np.inf
        return Place(u, theta, found, value)

    def _direct(self, place: Place) -> Mask:
        """An effect that the data barely hold is better held by its deviate, at the price of
        running the filter for its parameters."""
        population = self.problem.population
        each = self.marginal.looseness(place.peaks.root[self._measured, 0])
        typical = np.where(population.has_own_sd, each.max(axis=0), each.mean(axis=0))
        return self.space.direct(population.direct_with(typical > 1))


def _gauge(errors: Floats, bend: Floats, marginal: Marginal) -> Floats:
    """The stencil's axes make the information about `bend` times the identity."""
    slopes, bends = along_axes(errors)
    slopes /= np.sqrt(bend) * marginal.gradient_aim
    shared = across_axes(errors, bends) / np.sqrt(
        np.outer(bend, bend)[np.tril_indices(len(bend), -1)]
    )
    bends = np.concatenate([bends / bend, shared / 2], axis=-1) / INFORMATION_TOLERANCE
    return marginal.precision * np.concatenate([slopes, bends], axis=-1)
