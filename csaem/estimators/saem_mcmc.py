"""SAEM with Metropolis-Hastings on the effects and a Kalman filter for the path."""

import math
from dataclasses import dataclass

import numpy as np

from ..binding import Problem
from ..core.layout import Floats, Mask
from ..options import whole_number
from ..seeds import Seed
from .chains import EffectChains
from .estimator import Estimator
from .history import Progress, Step
from .saem import Schedule, saem
from .space import Space
from .update import NewtonUpdate

DRAWS_WANTED = 96  # with fewer, the effects' variances can collapse by chance
ROWS_WANTED = 30_000  # long series hold their effects in place without more chains
MOST_CHAINS = 16
AVERAGING = 3


@dataclass(frozen=True)
class SaemMcmc(Estimator):
    """The estimator for linear equations with normal, log-normal or exact measurements.

    `chains` is the number for each subject; by default, short series get about 100 in all.
    `max_iterations` limits SAEM's burn-in, and again the steps of the finish.
    """

    chains: int | None = None
    max_iterations: int = 200

    def __post_init__(self) -> None:
        whole_number(self.max_iterations, "max_iterations", least=0)
        if self.chains is not None:
            whole_number(self.chains, "chains", least=1)

    def _approach(
        self,
        problem: Problem,
        space: Space,
        u: Floats,
        seed: Seed,
        trace: list[Step],
        progress: Progress,
    ) -> tuple[Floats, Floats]:
        engine, theta = problem.engine, space.theta(u)
        direct = space.direct(problem.population.direct_with(_without_spread(problem, theta)))
        wanted = min(DRAWS_WANTED / engine.n_subjects, ROWS_WANTED / engine.n_rows, MOST_CHAINS)
        enough = math.ceil(wanted) if engine.n_effects else 1
        steps = 4 + 3 * engine.n_effects
        chains = EffectChains(
            problem, theta, space.mask(direct), self.chains or enough, steps, seed
        )
        update = NewtonUpdate(problem, space, u, direct)
        theta = update.widen(chains.at(theta))
        schedule = Schedule(self.max_iterations, min(AVERAGING, self.max_iterations))
        theta = saem(theta, chains, update, schedule, trace, progress)
        return update.u, chains.at(theta)


def _without_spread(problem: Problem, theta: Floats) -> Mask:
    """The effects whose SD is zero for some subject, which therefore cannot be held still."""
    engine = problem.engine
    eta = np.zeros((engine.n_subjects, engine.n_effects))
    return (engine.effects(theta, eta) == engine.effects(theta, eta + 1)).any(axis=0)
