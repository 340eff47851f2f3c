"""SAEM's default update: a Newton step on the complete-data log-likelihood.

Locations and scales take separate steps, as their expected information is block diagonal. For the
mean and SD of an effect, and for an error's SD, the step is then the closed-form M step; for any
other expression it is a preconditioned score step.
"""

from dataclasses import replace

import numpy as np

from ..engine.engine import Engine
from ..likelihood.differences import LONG, Stencil, anchored, first_metric, replay_spacing
from ..likelihood.protocol import Order
from ..likelihood.quadratic import Quadratic, variance_step
from ..likelihood.space import Space
from ..runtime.arrays import Floats, Mask
from .chains import EffectChains, ParticleChains

# Candidate lengths for the locations' and the scales' steps; the first pair takes no step.
LENGTHS = np.array([[0, 0], [1, 1], [0.3, 1], [0.05, 1], [0.6, 0.3], [0.01, 0.05]])
LARGEST_FACTOR = 10.0
LEFT_TO_EFFECTS = 10.0  # misfit at the start, in SDs, that the effects may well explain
DAMPING = 0.1  # keeps parameters from wandering where the data say nothing
FEWEST_ITERATIONS, WINDOW = 8, 3


class CompleteData:
    """Quadratic models of the complete-data log-likelihood, each on the last one's axes."""

    def __init__(self, stencil: Stencil, metric: Floats | None = None) -> None:
        self._stencil = stencil
        self._metric = first_metric(stencil.space) if metric is None else metric

    def at(self, engine: Engine, u: Floats, eta: Floats, among: Mask) -> Quadratic | None:
        found = self._stencil.derivatives(
            lambda points: engine.complete(points, eta),
            u,
            among,
            self._metric,
            Order.INFORMATION,
        )
        if found is None or found.information is None:
            return None
        self._metric = found.metric
        reach = self._stencil.space.domain.reach(u, found.metric)
        return Quadratic(found.score, found.information, reach, among, DAMPING)


class NewtonUpdate:
    """It moves only the coordinates that are `among` those wanted."""

    def __init__(
        self, chains: EffectChains, space: Space, u: Floats, among: Mask, metric: Floats | None
    ) -> None:
        self._chains, self._space, self._among, self.u = chains, space, among, u
        population, self._non_mu = chains.problem.population, chains.non_mu[space.index]
        self._is_scale = population.is_scale[space.index]
        is_replayed = isinstance(chains, ParticleChains)
        spacing = replay_spacing(chains.engine.n_subjects) if is_replayed else LONG
        self._complete = CompleteData(Stencil(space, spacing, self._non_mu, ~among), metric)
        self._drifts: list[float] = []

    @property
    def is_settled(self) -> bool:
        return len(self._drifts) >= FEWEST_ITERATIONS and sum(self._drifts[-WINDOW:]) < WINDOW

    def widen(self, eta: Floats) -> Floats:
        """Raises SDs that are far too small for the data, before the effects take extreme values to
        make up for them."""
        start = self.u
        for _ in range(30):
            quadratic = self._complete.at(
                self._chains.engine, self.u, eta, self._is_scale & self._non_mu
            )
            step = _scale_step(quadratic, quadratic.free) if quadratic else np.zeros(1)
            if not (step > 0.9 * np.log(LARGEST_FACTOR)).any():
                break
            self.u = self.u + np.maximum(step, 0)
        self.u = np.maximum(self.u - np.log(LEFT_TO_EFFECTS), start)
        return self._space.theta(self.u)

    def __call__(self, eta: Floats, iteration: int, step_size: float) -> Floats:
        engine, space, is_scale = self._chains.engine, self._space, self._is_scale
        quadratic = self._complete.at(engine, self.u, eta, self._among)
        if quadratic is None:
            self._drifts.append(0)
            return space.theta(self.u)

        location = replace(quadratic, free=self._among & ~is_scale).step(1.0)
        scale = _scale_step(quadratic, self._among & is_scale)
        # Scales shrink slowly, so that a poor start is explored before they confine the chains.
        scale = np.maximum(scale, -0.1 - 0.01 * iteration)

        steps = LENGTHS @ np.array([location, scale])
        each = np.arange(len(steps))
        points = anchored(space.theta(self.u + steps), self._chains.non_mu, each, each)
        values = np.fmax(engine.complete(points, eta), -np.inf)  # in place of NaN
        best = values.argmax()
        self.u = self.u + step_size * steps[best]

        # Fresh draws alone raise the function by about one over the chains for each parameter.
        n_subjects, n_chains, _ = eta.shape
        ordinary = (len(self.u) + 1) * (0.1 + 1 / n_chains) + 0.005 * n_subjects
        self._drifts.append((values[best] - values[0]) / ordinary)
        return space.theta(self.u)


def _scale_step(quadratic: Quadratic, is_scale: Mask) -> Floats:
    """The step in log SD that is exact for normal residuals: Newton's in the precision where an SD
    must grow, and Fisher's in the variance where it must shrink."""
    expected = quadratic.information + np.diag(np.maximum(-2 * quadratic.score, 0))
    step = replace(quadratic, information=expected, free=is_scale, floor=1e-3).step(1.0)
    return -np.sign(step) * variance_step(-np.abs(step), LARGEST_FACTOR)
