"""SAEM's default update: a Newton step on the complete-data log-likelihood.

Locations and scales step apart, as their expected information is block diagonal. For the mean and
SD of an effect, and for an error's SD, the step is then the closed-form M step; for any other
expression it is a preconditioned score step.
"""

import numpy as np

from ..binding import Problem
from ..core.layout import Floats, Mask
from .space import Space
from .stencil import Stencil, anchored

# Candidate lengths for the locations' and the scales' steps; the first is to stay.
LENGTHS = np.array([[0, 0], [1, 1], [0.3, 1], [0.05, 1], [0.005, 0.3]])
LARGEST_GROWTH = np.log(10)
FEWEST_ITERATIONS, WINDOW = 8, 3


class NewtonUpdate:
    def __init__(self, problem: Problem, space: Space, u: Floats, direct: Mask) -> None:
        self._engine, self._space, self._direct = problem.engine, space, direct
        self._is_scale = problem.population.is_scale[space.index]
        self._stencil = Stencil(space, u)
        self._drifts: list[float] = []
        self.u = u

    @property
    def is_settled(self) -> bool:
        return len(self._drifts) >= FEWEST_ITERATIONS and np.mean(self._drifts[-WINDOW:]) < 1

    def __call__(self, eta: Floats, iteration: int, gain: float) -> Floats:
        engine, space, is_scale = self._engine, self._space, self._is_scale
        everything = np.ones(len(self.u), dtype=bool)
        quadratic = self._stencil.expand(
            lambda points, _: engine.complete(points, eta), self.u, everything, self._direct
        )
        if quadratic is None:
            self._drifts.append(0)
            return space.theta(self.u)

        location = quadratic.step(1.0, ~is_scale)
        # Newton's step is exact for a precision. Scales shrink slowly, so that a poor start is
        # explored before the chains are tied down.
        scale = quadratic.step(np.inf, is_scale)
        scale = -0.5 * np.log(np.maximum(1 - 2 * scale, np.exp(-2 * LARGEST_GROWTH)))
        scale = np.maximum(scale, -0.1 - 0.01 * iteration)

        steps = LENGTHS @ np.array([location, scale])
        each = np.arange(len(steps), dtype=np.int32)
        points = anchored(space.theta(self.u + steps), space.mask(self._direct), each, each)
        values = np.nan_to_num(engine.complete(points, eta), nan=-np.inf)
        best = values.argmax()
        self.u = self.u + gain * steps[best]

        # Fresh draws alone raise the function by about one over the chains for each parameter.
        n_subjects, n_chains, _ = eta.shape
        ordinary = (len(self.u) + 1) * (0.1 + 1 / n_chains) + 0.005 * n_subjects
        self._drifts.append((values[best] - values[0]) / ordinary)
        return space.theta(self.u)
