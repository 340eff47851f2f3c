"""What the SAEM estimators share: SAEM follows Laplace's approximation, and the exact likelihood
decides."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ..runtime.errors import DataError
from ..runtime.options import checked_precision, whole_number
from ..saem.chains import EffectChains, ParticleChains
from ..saem.loop import SaemResult, Schedule, saem
from ..saem.update import NewtonUpdate
from ..thesis.recipe import PUBLISHED, Recipe, as_published
from ..thesis.statistics import Variant
from .estimates import Estimates
from .estimator import Estimator
from .record import concluded
from .stages import Candidate, Stages, WarmStart

DRAWS_WANTED = 96  # with fewer, the effects' variances can collapse by chance
ROWS_WANTED = 30_000  # long series hold their effects in place without more chains
MOST_CHAINS = 16
AVERAGING = 3


@dataclass(frozen=True, kw_only=True)
class Saem(Estimator):
    """max_iterations: limits SAEM's burn-in, and again the steps on each likelihood.
    precision: divides the Monte Carlo and integration errors that are aimed at.
    finish: whether the exact likelihood is maximised after SAEM. Without that, a fit never claims
        to have converged.
    recipe: the length of a run of one of the thesis's methods.
    """

    precision: float = 1.0
    finish: bool = True
    recipe: Recipe = PUBLISHED

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_precision(self.precision)
        object.__setattr__(self, "recipe", Recipe(*self.recipe))
        for name, value in self.recipe._asdict().items():
            whole_number(value, name, least=0, most=10**6)
        burn_in, averaging, sweeps = self.recipe
        whole_number((burn_in + averaging) * sweeps, "(burn_in + averaging) * sweeps", least=0)

    @abstractmethod
    def _saem(self, stages: Stages, warm: WarmStart) -> SaemResult:
        """Runs SAEM."""

    @property
    def claims_a_maximum(self) -> bool:
        return self.finish

    def _stages(self, stages: Stages) -> Stages:
        return replace(stages, precision=self.precision)

    def _from_candidate(self, stages: Stages, candidate: Candidate | None) -> Estimates:
        warm = WarmStart(candidate.u if candidate else stages.space.start)
        warm = stages.warm_start(candidate) if candidate and not self._is_published else warm
        stages = stages.suited_to(warm.u, warm.modes.eta[0]) if warm.modes else stages
        near = self._saem(stages, warm)
        if warm.curvature is None:
            stages = stages.suited_to(near.u, near.draws[:, 0])
        ending = stages.finish(warm, near, takes_steps=self.finish)
        return concluded(stages, *ending, type(self).__name__)

    def _adaptive(self, stages: Stages, warm: WarmStart, count: int | None) -> SaemResult:
        """Several chains a subject, on the exact likelihood given the effects."""
        return self._run(stages, warm, _chains(stages, warm, EffectChains, count))

    def _by_particles(self, stages: Stages, warm: WarmStart) -> SaemResult:
        """The same by PMMH. It follows a doubtful warm start only if particles prefer it to the
        start."""
        stages.problem.system.require_reach()
        is_doubtful = warm.modes and warm.curvature is None
        options = [warm, WarmStart(stages.space.start)] if is_doubtful else [warm]
        tried, refusals = [], []
        for each in options:
            try:
                own = stages if each is warm else stages.suited_to(each.u, None)
                chains = _chains(
                    own, each, partial(ParticleChains, particles=stages.particles), None
                )
                chains.draw(stages.space.theta(each.u), 0)
                tried.append((chains.loglik, each, chains))
            except DataError as error:
                refusals.append(error)
        if not tried:
            raise refusals[-1]
        return self._run(stages, *max(tried, key=lambda entry: entry[0])[1:])

    def _run(self, stages: Stages, warm: WarmStart, chains: EffectChains) -> SaemResult:
        """From the maximum of a close approximation, there is nothing to burn in."""
        space, is_near = stages.space, warm.curvature is not None and self.finish
        update = NewtonUpdate(chains, space, warm.u, warm.among, warm.metric)
        theta = space.theta(warm.u)
        theta = theta if warm.modes else update.widen(chains.at(theta))
        schedule = Schedule(
            self.max_iterations * (not is_near), min(AVERAGING, self.max_iterations)
        )
        return saem(theta, chains, update, schedule, partial(stages.trace.add, "saem"))

    def _published(
        self,
        stages: Stages,
        warm: WarmStart,
        sweeps: Callable[..., EffectChains],
        variant: Variant | None = None,
        substeps: int | None = None,
    ) -> SaemResult:
        run = stages.problem, stages.space, warm.u, stages.seed, partial(stages.trace.add, "saem")
        return as_published(*run, sweeps, self.recipe, variant, substeps)


def _chains(
    stages: Stages, warm: WarmStart, make: Callable[..., EffectChains], count: int | None
) -> EffectChains:
    problem, theta = stages.problem, stages.space.theta(warm.u)
    engine, direct = (
        problem.engine,
        stages.space.mask(stages.space.direct(problem.direct_at(theta))),
    )
    wanted = min(DRAWS_WANTED / engine.n_subjects, ROWS_WANTED / engine.n_rows, MOST_CHAINS)
    enough = math.ceil(wanted) if engine.n_effects or make is not EffectChains else 1
    chains = make(problem, theta, direct, count or enough, 4 + 3 * engine.n_effects, stages.seed)
    if warm.modes and warm.curvature is not None:
        chains.start_near(warm.modes.eta[0], warm.modes.root[0])
    return chains
