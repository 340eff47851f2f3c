"""SAEM's default update: a Newton step on the complete-data log-likelihood.

Locations and scales step apart, as their expected information is block diagonal. For the mean and
SD of an effect, and for an error's SD, the step is then the closed-form M step; for any other
expression it is a preconditioned score step.

While the rest are still far out, a rate or a volume can gain a little by running off to where it no
longer matters, and would never find its way back. So where a finish follows, each that has no
effect of its own is tethered lightly to its start.
"""

from dataclasses import replace

import numpy as np

from ..runtime.arrays import Floats, Mask
from .chains import EffectChains, ParticleChains
from .quadratic import Quadratic
from .space import Space
from .stencil import Stencil, anchored

# Candidate lengths for the locations' and the scales' steps; the first is to stay.
LENGTHS = np.array([[0, 0], [1, 1], [0.3, 1], [0.05, 1], [0.6, 0.3], [0.01, 0.05]])
LARGEST_FACTOR = 10.0
LEFT_TO_EFFECTS = 10.0  # misfit at the start, in SDs, that the effects may well explain
DAMPING = 0.1  # keeps parameters from wandering where the data say nothing
TETHER, TAUT = 3.0, 2.0  # its stiffness, and the distance past which its pull stays the same
FEWEST_ITERATIONS, WINDOW = 8, 3


class NewtonUpdate:
    def __init__(
        self,
        chains: EffectChains,
        space: Space,
        u: Floats,
        direct: Mask,
        *,
        is_near: bool,
        is_tethered: bool,
    ) -> None:
        self._chains, self._space, self._direct = chains, space, direct
        self._is_scale = chains.problem.population.is_scale[space.index]
        # With many effects a step of the finish costs as much as dozens of these.
        d, n_direct = chains.engine.n_effects, int((direct & ~self._is_scale).sum())
        extra = 2 * max(d - 3, 0) + (d > 2) * min(n_direct, 3)
        self._fewest = WINDOW if is_near else FEWEST_ITERATIONS * min(1 + extra, 10)
        self._home = u
        self._stiffness = TETHER * is_tethered * (space.is_bounded & ~self._is_scale)
        is_rough = isinstance(chains, ParticleChains)
        self._stencil = Stencil(chains.problem, space, u, is_rough=is_rough)
        self._drifts: list[float] = []
        self.u = u

    @property
    def is_settled(self) -> bool:
        return len(self._drifts) >= self._fewest and sum(self._drifts[-WINDOW:]) < WINDOW

    def widen(self, eta: Floats) -> Floats:
        """Raises SDs that are far too small for the data, before the effects contort to make up."""
        start = self.u
        for _ in range(30):
            quadratic = self._expand(eta, self._is_scale & self._direct)
            step = _scale_step(quadratic, quadratic.moved) if quadratic else np.zeros(1)
            if not (step > 0.9 * np.log(LARGEST_FACTOR)).any():
                break
            self.u = self.u + np.maximum(step, 0)
        self.u = np.maximum(self.u - np.log(LEFT_TO_EFFECTS), start)
        return self._space.theta(self.u)

    def _expand(self, eta: Floats, moved: Mask) -> Quadratic | None:
        return self._stencil.expand(
            lambda points, _: self._chains.engine.complete(points, eta), self.u, moved, self._direct
        )

    def _tethered(self, quadratic: Quadratic) -> Quadratic:
        away = self.u - self._home
        return replace(
            quadratic,
            gradient=quadratic.gradient - self._stiffness * away.clip(-TAUT, TAUT),
            information=quadratic.information + np.diag(self._stiffness * (np.abs(away) < TAUT)),
        )

    def __call__(self, eta: Floats, iteration: int, gain: float) -> Floats:
        engine, space, is_scale = self._chains.engine, self._space, self._is_scale
        quadratic = self._expand(eta, np.ones(len(self.u), dtype=bool))
        if quadratic is None:
            self._drifts.append(0)
            return space.theta(self.u)

        location = self._tethered(quadratic).step(1.0, DAMPING, ~is_scale)
        scale = _scale_step(quadratic, is_scale)
        # Scales shrink slowly, so that a poor start is explored before the chains are tied down.
        scale = np.maximum(scale, -0.1 - 0.01 * iteration)

        steps = LENGTHS @ np.array([location, scale])
        each = np.arange(len(steps))
        points = anchored(space.theta(self.u + steps), space.mask(self._direct), each, each)
        values = np.fmax(engine.complete(points, eta), -np.inf)  # in place of NaN
        away = np.abs(self.u + steps - self._home)
        values -= np.minimum(away, TAUT) * (away - np.minimum(away, TAUT) / 2) @ self._stiffness
        best = values.argmax()
        self.u = self.u + gain * steps[best]

        # Fresh draws alone raise the function by about one over the chains for each parameter.
        n_subjects, n_chains, _ = eta.shape
        ordinary = (len(self.u) + 1) * (0.1 + 1 / n_chains) + 0.005 * n_subjects
        self._drifts.append((values[best] - values[0]) / ordinary)
        return space.theta(self.u)


def _scale_step(quadratic: Quadratic, is_scale: Mask) -> Floats:
    """The step in log SD that is exact for normal residuals: Newton's in the precision where an SD
    must grow, and Fisher's in the variance where it must shrink."""
    expected = quadratic.information + np.diag(np.maximum(-2 * quadratic.gradient, 0))
    step = replace(quadratic, information=expected).step(1.0, 1e-3, is_scale)
    return -0.5 * np.sign(step) * np.log(np.maximum(1 - 2 * np.abs(step), LARGEST_FACTOR**-2))
