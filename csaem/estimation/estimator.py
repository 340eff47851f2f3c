"""What every estimator shares: the arguments of `fit`, and the way from a start to a result."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from ..data.binding.roles import Binding
from ..engine.impossible import impossibility
from ..engine.problem import Problem
from ..likelihood.modes import possible_effects
from ..likelihood.space import Space
from ..likelihood.tolerances import TOLERANCES
from ..model.parameters import Values, checked_values, with_values
from ..model.structure import System
from ..runtime.arrays import Floats
from ..runtime.errors import DataError
from ..runtime.files import FilePath
from ..runtime.options import whole_number
from ..runtime.progress import Progress
from ..storage.journal import Journal
from .estimates import Estimates, best_of
from .stages import Stages
from .starts import Candidate, Multistart
from .trace import Trace, as_start

MOST_RIVALS = 4
BEYOND_DOUBT = 30.0  # a lead in Laplace's approximation that its bias does not explain


@dataclass(frozen=True, kw_only=True)
class Estimator(ABC):
    """An estimator's constructor only holds settings; `fit` does the work."""

    max_iterations: int = 200

    def __post_init__(self) -> None:
        whole_number(self.max_iterations, "max_iterations", least=0)

    @abstractmethod
    def _from_candidate(self, stages: Stages, candidate: Candidate | None) -> Estimates:
        """Without a candidate, from the start as it was given."""

    def _stages(self, stages: Stages) -> Stages:
        """With this estimator's own settings."""
        return stages

    def _system(self, binding: Binding, fixed: Values | None) -> System:
        """How this estimator reads the model."""
        return binding.system(fixed)

    def _value_of(self, stages: Stages, candidate: Candidate) -> tuple[float, float]:
        """By the likelihood that decides, roughly, and with its error."""
        return stages.rough_value(candidate.u, candidate.plan.eta[0])

    @property
    def _is_published(self) -> bool:
        """Whether it is one of the thesis's recipes, which begin at the start itself."""
        return False

    @property
    def claims_a_maximum(self) -> bool:
        return True

    def estimate(
        self,
        binding: Binding,
        seed: int | None,
        start: Values | None,
        fixed: Values | None,
        starts: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        checkpoint: FilePath | None = None,
    ) -> Estimates:
        parameters = binding.model.equations.parameters
        starts = starts if starts is None else whole_number(starts, "starts", least=1, most=1000)
        settings = {
            "estimator": {
                k: list(x) if isinstance(x, tuple) else x for k, x in asdict(self).items()
            },
            "start": checked_values(parameters, start, "start", edges=False),
            "fixed": checked_values(parameters, fixed, "fixed", edges=True),
            "starts": starts,
        }

        def work() -> object:
            return [binding.model.text, binding.data.identity(), type(self).__name__, settings]

        journal = Journal(checkpoint, work, seed)
        system = self._system(binding, fixed)
        problem = Problem(binding, threads, system, engine_type=journal.engine_type())
        with np.errstate(all="ignore"), Progress(progress) as bar:
            space = _space(problem, start, fixed)
            trace = Trace(space, bar)
            problem = problem.with_tolerance(TOLERANCES.ode)
            stages = self._stages(Stages(problem, space, journal.seed, trace, self.max_iterations))
            with trace.noting_interrupts():
                fit = self._search(stages.suited_to(space.start, None), starts)
        others = [replace(other, settings=settings, threads=threads) for other in fit.others]
        return replace(fit, settings=settings, threads=threads, others=others)

    def _search(self, stages: Stages, starts: int | None) -> Estimates:
        problem, space, is_many = stages.problem, stages.space, (starts or 1) > 1
        if self._is_published and not is_many:
            return self._from_candidate(stages, None)
        theta = space.theta(space.start)
        eta, possible = possible_effects(problem.engine, theta, stages.seed)
        multistart = Multistart(
            problem,
            lambda u: stages.suited_to(u, None).problem,
            space,
            stages.seed,
            stages.trace,
            self.max_iterations,
        )
        found = multistart.search(eta[:, 0], starts)
        if found[0].value == -np.inf:
            if not (possible.all() or problem.system.needs_particles):
                raise impossibility(problem, theta, int(possible.argmin()))
            return self._from_candidate(stages, None)
        if starts and is_many:
            return best_of(self._from_each(stages, found), starts)
        chosen = self._chosen(stages, multistart, found)
        fit = self._from_candidate(stages, chosen if chosen.value > -np.inf else None)
        notes = [
            f"Another start led to a maximum that seems {x.value - chosen.value:.1f} higher, which "
            f"is too little to prefer it. To see it, give "
            f"start={as_start(space, space.theta(x.u), 3)}."
            for x in found[:1]
            if chosen.value + TOLERANCES.higher < x.value < chosen.value + TOLERANCES.much_higher
            and x.is_settled
        ]
        return replace(fit, was_restarted=not chosen.is_own, notes=[*notes, *fit.notes])

    def _chosen(self, stages: Stages, multistart: Multistart, found: list[Candidate]) -> Candidate:
        """The approximation proposes rivals to the user's start, but it does not decide."""
        own = next(x for x in found if x.is_own)
        rivals = [x for x in found[:MOST_RIVALS] if x.value > own.value + multistart.margin(own, x)]
        rivals = [x for x in rivals if x.value > found[0].value - BEYOND_DOUBT]
        if not rivals:
            return own
        is_beaten = own.value < rivals[0].value - BEYOND_DOUBT
        if is_beaten and stages.is_nearly_gaussian(rivals[0].u, rivals[0].plan.eta[0]):
            own, *rivals = rivals
            if not rivals:
                return own
        chosen, (best, error) = own, self._value_of(stages, own)
        for rival in rivals:
            value, noise = self._value_of(stages, rival)
            # Within the noise, the approximation's order stands.
            doubt = 2 * float(np.hypot(noise, error))
            if value > best + (multistart.margin(own, rival) - doubt if chosen.is_own else doubt):
                chosen, best, error = rival, value, noise
        return chosen

    def _from_each(self, stages: Stages, found: list[Candidate]) -> list[Estimates]:
        """A fit for each start. Those that came to one maximum share it."""
        fits, bar = list[Estimates](), stages.trace.bar
        for number, candidate in enumerate(x for x in found if x.value > -np.inf):
            bar.prefix = f"maximum {number + 1}: "
            own = replace(stages, trace=stages.trace.restarted(), seed=stages.seed.branch(number))
            with suppress(*[DataError] * bool(fits)):  # the highest is not let fail in silence
                fits += [self._from_candidate(own, candidate)] * candidate.count
        return fits


def _space(problem: Problem, start: Values | None, fixed: Values | None) -> Space:
    parameters = problem.parameters
    theta: Floats = with_values(parameters, problem.theta(None), start, "start", edges=False)
    theta = with_values(parameters, theta, fixed, "fixed", edges=True)
    held = set(() if fixed is None else fixed.keys())
    is_held = np.array([p.name in held for p in parameters], dtype=bool)
    return Space(problem, theta, problem.population.used & ~is_held, is_held)
