"""From which starts a fit climbs, and which of the results it keeps.

A climb goes in stages, the cheapest first. It may stray onto a plateau, as when a rate grows so
large that it no longer matters. That looks like a parameter that the data leave undetermined, and
only another start can tell the two apart. So others are tried as soon as a parameter is adrift.
Likewise one effect may have taken over the spread of another, whose SD then sinks to zero.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from ..engine.problem import Problem
from ..runtime.arrays import Floats, Mask
from ..runtime.errors import DataError
from ..runtime.progress import Progress
from ..runtime.seeds import Seed
from .estimates import Estimates, best_of
from .finish import Outcome
from .space import Space

SCATTER = np.log(20)
# Where each retry starts a parameter that is adrift, in scatters from the user's start. Positive is
# the way that it strayed, negative is the other way, and 0 is either.
REACHES = (-1, 0, -2.5, 2.5, 0)
HIGHER, MUCH_HIGHER = 0.1, 2.0
WIDEST, SOME_WAY = 3.0, 1.0  # a standard error and a distance, on the log or logit scale
WIDEST_EFFECT = 2.5  # an SD on that scale; a wider one may be making up for a far-off mean


# Given the starting coordinates, a seed, and the log-likelihood below which to give up; it yields
# each stage's outcome, and returns the fit.
Stages = Generator[Outcome, None, Estimates]
Climb = Callable[[Floats, Seed, float], Stages]


class Search:
    def __init__(
        self, climb: Climb, problem: Problem, space: Space, first: Floats, seed: Seed, bar: Progress
    ) -> None:
        self._climb, self._space, self._first = climb, space, first
        self._problem, self._seed, self._bar = problem, seed, bar
        # For an SD or a correlation, an edge is an ordinary answer.
        self._can_stray = ~space.is_correlation & ~problem.population.is_scale[space.index]
        n_effects = problem.engine.n_effects
        of_effects = problem.population.of_effects(np.full(n_effects, n_effects > 1))
        self._has_rivals = (of_effects & problem.population.is_scale)[space.index]

    def from_many(self, count: int) -> Estimates:
        fits = [_completed(self._climb(self._first, self._seed.branch(1), -np.inf))]
        for number, u in enumerate(self._scattered(count - 1), 2):
            self._bar.prefix = f"start {number} of {count}: "
            with suppress(DataError):  # unlike the user's start, this may be impossible
                fits.append(_completed(self._climb(u, self._seed.branch(number), -np.inf)))
        return best_of(fits, count)

    def from_one(self) -> Estimates:
        stages, seen = self._climb(self._first, self._seed.branch(1), -np.inf), list[Outcome]()

        def is_adrift(outcome: Outcome) -> bool:
            seen.append(outcome)
            return bool(self._adrift(outcome).any())

        end = _run(stages, until=is_adrift)
        if isinstance(end, Estimates) and not (seen and self._has_sunk(seen[-1])):
            return end
        outcome, fits = seen[-1], []
        if rival := self._retry(outcome):
            with suppress(DataError):
                fits.append(replace(_completed(rival), was_restarted=True))
        if not (fits and fits[0].converged and fits[0].loglik > outcome.place.value - outcome.bias):
            fits.append(end if isinstance(end, Estimates) else _completed(stages))
        return max(fits, key=lambda fit: fit.loglik + HIGHER * fit.converged)

    def _retry(self, best: Outcome) -> Stages | None:
        rival, scattered = None, self._scattered(len(REACHES))
        for number, reach in enumerate([*REACHES, None], 2):
            adrift = self._adrift(best)
            if reach is not None and adrift.any():
                u = self._nearby(best, next(scattered), reach)
            elif reach is None and self._has_sunk(best):
                u = np.where((best.edge_side != 0) | self._has_rivals, self._first, best.place.u)
            else:
                continue
            self._bar.prefix, to_beat = "another try: ", best.place.value + HIGHER
            with suppress(DataError):
                other = next(stages := self._climb(u, self._seed.branch(number), to_beat))
                is_firmer = self._adrift(other).sum() < adrift.sum()
                margin = (HIGHER if is_firmer else MUCH_HIGHER) + abs(other.bias - best.bias)
                if other.place.value > best.place.value + margin:
                    best, rival = other, stages
        self._bar.prefix = ""
        return rival

    def _has_sunk(self, outcome: Outcome) -> bool:
        return bool((self._has_rivals & (outcome.edge_side < 0)).any())

    def _nearby(self, best: Outcome, scattered: Floats, reach: float) -> Floats:
        if not best.survey:
            return scattered
        u, adrift = scattered, self._adrift(best)
        if reach:
            offset = np.abs(scattered - self._first)
            offset = np.where(self._space.is_bounded, (offset + SCATTER) / 2, offset)
            offset *= np.where(best.place.u < self._first, -1, 1) * np.where(adrift, reach, -1)
            u = self._first + offset
        quadratic = best.survey.quadratic
        looseness = np.minimum(3 * np.sqrt(quadratic.variances()) / quadratic.reach, 1) ** 2
        looseness[~quadratic.moved | adrift] = 1
        u = best.place.u + looseness * (u - best.place.u)
        return np.where(self._of_wide_effects(best) & ~self._can_stray, self._first, u)

    def _of_wide_effects(self, outcome: Outcome) -> Mask:
        wide = self._problem.of_effects_wider_than(WIDEST_EFFECT, outcome.place.theta)
        return wide[self._space.index]

    def _adrift(self, outcome: Outcome) -> Mask:
        """The coordinates that are on ridges, or have strayed to an edge or might as well have, or
        place an effect that is very wide. A draft's word is taken only for the last, and for those
        that have come some way."""
        adrift, space = outcome.edge_side != 0, self._space
        if outcome.survey and outcome.survey.gain < 1:
            # Unlike in `variances`, noise that turns one curvature over does not condemn them all.
            values, directions = outcome.survey.quadratic.principal()
            adrift |= directions**2 @ (1 / (np.abs(values) + 1e-12)) > WIDEST**2
        else:  # it stalled, so its curvature says nothing
            adrift |= np.abs(outcome.place.u - self._first) > SCATTER
        adrift &= space.is_bounded
        adrift[[k for ridge in outcome.ridges for k in ridge]] = True
        if outcome.is_draft:
            adrift &= space.is_bounded & (np.abs(outcome.place.u - self._first) > SOME_WAY)
        return np.asarray((adrift | self._of_wide_effects(outcome)) & self._can_stray)

    def _scattered(self, count: int) -> Iterator[Floats]:
        """A Latin hypercube: up to 20 times off where bounded, and 3 sizes off elsewhere."""
        u, generator = self._first, self._seed.generator("starts")
        strata = generator.permuted(np.tile(np.arange(count), (len(u), 1)), axis=1).T
        offsets = 2 * (strata + generator.random(strata.shape)) / max(count, 1) - 1
        sizes = 3 * np.where(u, np.abs(u), 1)
        yield from u + offsets * np.where(self._space.is_bounded, SCATTER, sizes)


def _run(stages: Stages, until: Callable[[Outcome], object]) -> Outcome | Estimates:
    try:
        while not until(outcome := next(stages)):
            pass
    except StopIteration as end:
        return cast(Estimates, end.value)
    return outcome


def _completed(stages: Stages) -> Estimates:
    return cast(Estimates, _run(stages, until=lambda _: False))
