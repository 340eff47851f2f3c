"""What every estimator shares: the arguments of `fit`, and the way from a start to a result."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from ..data.binding.roles import Binding
from ..engine.problem import Problem
from ..engine.substeps import COARSE, with_enough_steps, with_equal_steps
from ..model.parameters import Values, checked_values, with_values
from ..model.structure import System
from ..runtime.arrays import Floats
from ..runtime.files import FilePath
from ..runtime.options import positive_number, whole_number
from ..runtime.progress import Progress
from ..runtime.seeds import Seed
from ..storage.journal import Journal
from .approach import PUBLISHED, Approach, Recipe, Start, gaussian_lead
from .estimates import Estimates
from .finish import Finish, Outcome
from .history import Step
from .inference import conclude
from .particle_marginal import marginal_of
from .rehearsal import rehearse
from .search import Search, Stages
from .space import Space
from .steps import StepCheck
from .surface import Surface
from .tuning import require_room


@dataclass(frozen=True, kw_only=True)
class Estimator(ABC):
    """An estimator's constructor only holds settings; `fit` does the work.

    max_iterations: limits SAEM's burn-in, and again the steps of the finish.
    precision: divides the Monte Carlo and integration errors that are aimed at.
    finish: whether Newton steps follow SAEM. Without them, a fit never claims to have converged.
    recipe: the length of a run of one of the thesis's methods.
    """

    max_iterations: int = 200
    precision: float = 1.0
    finish: bool = True
    recipe: Recipe = PUBLISHED

    def __post_init__(self) -> None:
        whole_number(self.max_iterations, "max_iterations", least=0)
        positive_number(self.precision, "precision")
        object.__setattr__(self, "recipe", Recipe(*self.recipe))
        for name, value in self.recipe._asdict().items():
            whole_number(value, name, least=0, most=10**9)

    @abstractmethod
    def _approach(self, start: Start) -> Approach:
        """Runs SAEM."""

    def _system(self, binding: Binding, fixed: Values | None) -> System:
        """How this estimator reads the model."""
        return binding.system(fixed)

    def _is_led(self, system: System) -> bool:
        """Whether `_approach` wants the Gaussian filter to go first."""
        return False

    @property
    def _fixed_substeps(self) -> int | None:
        return None

    @property
    def _fixed_particles(self) -> int | None:
        return None

    def estimate(
        self,
        binding: Binding,
        seed: int | None,
        start: Values | None,
        fixed: Values | None,
        starts: int = 1,
        threads: int | None = None,
        progress: bool | None = None,
        checkpoint: FilePath | None = None,
    ) -> Estimates:
        parameters = binding.model.equations.parameters
        settings = {
            "estimator": asdict(self) | {"recipe": list(self.recipe)},
            "start": checked_values(parameters, start, "start", edges=False),
            "fixed": checked_values(parameters, fixed, "fixed", edges=True),
            "starts": (starts := whole_number(starts, "starts", least=1)),
        }
        system, name = self._system(binding, fixed), type(self).__name__

        def work() -> object:
            return [binding.model.text, binding.data.identity(), name, settings]

        journal = Journal(checkpoint, work, seed)
        problem = Problem(binding, threads, system, engine_type=journal.engine_type())
        space, theta = _space(problem, start, fixed)
        with np.errstate(all="ignore"), Progress(progress) as bar:
            climb, u = partial(self._climb, problem, space, bar), space.coordinates(theta)
            search = Search(climb, problem, space, u, journal.seed, bar)
            fit = search.from_many(starts) if starts > 1 else search.from_one()
        others = [replace(other, settings=settings, threads=threads) for other in fit.others]
        return replace(fit, settings=settings, threads=threads, others=others)

    def _climb(
        self, problem: Problem, space: Space, bar: Progress, u: Floats, seed: Seed, to_beat: float
    ) -> Stages:
        trace = [Step("start", np.nan, space.theta(u))]
        start = Start(
            self._stepped(problem, space.theta(u), None, seed),
            space,
            u,
            seed,
            trace,
            bar,
            self.finish,
        )
        if self._is_led(problem.system) and (lead := gaussian_lead(start, self.max_iterations)):
            start = start._replace(lead=lead.u)
            if problem.system.needs_particles and self.finish:
                start = yield from self._rehearsed(start, lead, to_beat)
        approach = self._approach(start)
        problem = self._stepped_for(start, approach)
        marginal = marginal_of(problem, seed, self.precision, self._fixed_particles)
        surface = Surface(marginal, space, u, seed)
        steps = StepCheck(surface, is_fixed=self._fixed_substeps is not None)
        edges = start.rehearsed_edges
        finish = Finish(surface, steps, self.max_iterations, trace, bar, edge_side=edges)
        to_beat = to_beat if edges is None else -np.inf  # a rehearsal has been judged already
        if self.finish:
            for outcome in finish.stages(surface.enter(*approach), to_beat):
                yield outcome
        else:
            outcome = finish.stop_short(surface.enter(*approach))
        return conclude(surface, outcome, trace, type(self).__name__, seed.number)

    def _rehearsed(
        self, start: Start, lead: Approach, to_beat: float
    ) -> Generator[Outcome, None, Start]:
        stepped = start._replace(problem=self._stepped_for(start, lead))
        outcome = None
        for outcome in rehearse(stepped, lead, self.max_iterations, to_beat):
            yield outcome
        if outcome is None:
            return start
        place = outcome.place
        problem = self._stepped_for(start, Approach(place.u, place.peaks.centre))
        return start._replace(problem=problem, lead=place.u, rehearsed_edges=outcome.edge_side)

    def _stepped_for(self, start: Start, near: Approach) -> Problem:
        eta = np.ascontiguousarray(near.draws[:, 0])
        return self._stepped(start.problem, start.space.theta(near.u), eta, start.seed)

    def _stepped(self, problem: Problem, theta: Floats, eta: Floats | None, seed: Seed) -> Problem:
        if self._fixed_substeps:
            problem = with_equal_steps(problem, self._fixed_substeps)
        else:
            problem = with_enough_steps(problem, theta, eta, COARSE, seed)
        if problem.system.needs_particles:
            require_room(problem.engine)
        return problem


def _space(problem: Problem, start: Values | None, fixed: Values | None) -> tuple[Space, Floats]:
    parameters = problem.parameters
    theta = with_values(parameters, problem.theta(None), start, "start", edges=False)
    theta = with_values(parameters, theta, fixed, "fixed", edges=True)
    held = set(() if fixed is None else fixed.keys())
    is_held = np.array([p.name in held for p in parameters], dtype=bool)
    return Space(problem.model.equations, theta, problem.population.used & ~is_held, is_held), theta
