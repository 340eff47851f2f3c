"""SAEM's simulation step where the likelihood given the effects is exact."""

import numpy as np

from ..binding import Problem
from ..core.layout import Chains, Floats, Mask
from ..impossible import impossibility
from ..seeds import Seed
from .peaks import possible_effects

FIRST_SPREAD = 0.5
ADAPTATION = 0.8


class EffectChains:
    """Adaptive Metropolis-Hastings chains on each subject's effects."""

    def __init__(
        self, problem: Problem, theta: Floats, direct: Mask, count: int, steps: int, seed: Seed
    ) -> None:
        self._engine, self._theta, self._direct = problem.engine, theta, direct
        self._steps, self._seed = steps, seed
        n, d = self._engine.n_subjects, self._engine.n_effects
        eta, possible = possible_effects(problem, theta, seed)
        if not possible.all():
            raise impossibility(problem, theta, int(possible.argmin()))
        self._chains = Chains(
            eta=np.repeat(eta, count, axis=1),
            spread=np.tile(FIRST_SPREAD * np.eye(d), (n, count, 1, 1)),
            loglik=np.empty((n, count)),
        )

    def at(self, theta: Floats) -> Floats:
        """The chains' present effects, as deviates under `theta`."""
        old = np.where(self._direct, theta, self._theta)
        return self._engine.carry(old, theta, self._chains.eta)

    def draw(self, theta: Floats, iteration: int) -> Floats:
        self._chains, self._theta = self._chains._replace(eta=self.at(theta)), theta
        steps = self._steps * (1 if iteration else 3)
        key = self._seed.key("chains", iteration)
        self._engine.metropolis(theta, self._chains, steps, ADAPTATION, key)
        return self._chains.eta
