"""What every estimator shares: the arguments of `fit`, and the way from a start to a result."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from ..binding import Binding, DataSource, Problem
from ..core.layout import Floats
from ..errors import DataError
from ..files import FilePath
from ..model.model import Model
from ..model.parameters import Values, checked_values, with_values
from ..model.structure import System
from ..options import positive_number, whole_number
from ..progress import Progress
from ..results.fit import Fit, best_of
from ..seeds import Seed
from ..storage.journal import Journal
from ..substeps import COARSE, with_enough_steps, with_equal_steps
from .approach import PUBLISHED, Approach, Recipe, Start
from .finish import Finish
from .history import Step
from .inference import conclude
from .particle_marginal import marginal_of
from .space import Space
from .steps import StepCheck
from .surface import Surface
from .tuning import require_room

SCATTER = np.log(20)
RETRIES = 4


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

    @property
    def _fixed_substeps(self) -> int | None:
        return None

    @property
    def _fixed_particles(self) -> int | None:
        return None

    def fit(
        self,
        model: Model,
        data: DataSource,
        *,
        seed: int | None = None,
        start: Values | None = None,
        fixed: Values | None = None,
        starts: int = 1,
        threads: int | None = None,
        progress: bool | None = None,
        checkpoint: FilePath | None = None,
    ) -> Fit:
        """Finds the maximum-likelihood estimates. See `csaem.fit` for the arguments."""
        return self.fit_bound(
            Binding(model, data), seed, start, fixed, starts, threads, progress, checkpoint
        )

    def fit_bound(
        self,
        binding: Binding,
        seed: int | None,
        start: Values | None,
        fixed: Values | None,
        starts: int = 1,
        threads: int | None = None,
        progress: bool | None = None,
        checkpoint: FilePath | None = None,
    ) -> Fit:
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
        fit = self._search(problem, *_space(problem, start, fixed), starts, journal.seed, progress)
        others = [replace(other, settings=settings, threads=threads) for other in fit.others]
        return replace(fit, settings=settings, threads=threads, others=others)

    def _search(
        self,
        problem: Problem,
        space: Space,
        theta: Floats,
        starts: int,
        root: Seed,
        progress: bool | None,
    ) -> Fit:
        with np.errstate(all="ignore"), Progress(progress) as bar:
            first = space.coordinates(theta)

            def elsewhere(count: int, label: str, to_beat: float = -np.inf) -> Iterator[Fit]:
                for number, u in enumerate(_scattered(space, first, count, root), 2):
                    bar.prefix = f"{label} {number} of {count + 1}: "
                    with suppress(DataError):  # unlike the user's start, this may be impossible
                        yield self._fit_from(problem, space, u, root.branch(number), bar, to_beat)

            fit = self._fit_from(problem, space, first, root.branch(1), bar)
            if starts > 1:
                return best_of([fit, *elsewhere(starts - 1, "start")], starts)
            # A ridge of the model shows from any start; a plateau that the search strayed onto
            # does not.
            for other in elsewhere(RETRIES if fit.inseparable else 0, "try", fit.loglik + 0.1):
                if other.loglik > fit.loglik + 0.1 and _n_inseparable(other) < _n_inseparable(fit):
                    fit = replace(other, was_restarted=True)
                if not fit.inseparable:
                    break
            return fit

    def _fit_from(
        self,
        problem: Problem,
        space: Space,
        start: Floats,
        seed: Seed,
        progress: Progress,
        to_beat: float = -np.inf,
    ) -> Fit:
        trace = [Step("start", np.nan, space.theta(start))]
        problem = self._stepped(problem, space.theta(start), None, seed)
        u, draws = self._approach(Start(problem, space, start, seed, trace, progress))
        problem = self._stepped(problem, space.theta(u), np.ascontiguousarray(draws[:, 0]), seed)
        marginal = marginal_of(problem, seed, self.precision, self._fixed_particles)
        surface = Surface(marginal, space, start, seed)
        steps = StepCheck(surface, is_fixed=self._fixed_substeps is not None)
        finish = Finish(surface, steps, self.max_iterations, trace, progress)
        place = surface.enter(u, draws)
        outcome = finish.run(place, to_beat) if self.finish else finish.stop_short(place)
        return conclude(surface, outcome, trace, type(self).__name__, seed.number)

    def _stepped(self, problem: Problem, theta: Floats, eta: Floats | None, seed: Seed) -> Problem:
        if self._fixed_substeps:
            problem = with_equal_steps(problem, self._fixed_substeps)
        else:
            problem = with_enough_steps(problem, theta, eta, COARSE, seed)
        if problem.system.needs_particles:
            require_room(problem.engine)
        return problem


def _n_inseparable(fit: Fit) -> int:
    return sum(map(len, fit.inseparable))


def _space(problem: Problem, start: Values | None, fixed: Values | None) -> tuple[Space, Floats]:
    parameters = problem.parameters
    theta = with_values(parameters, problem.theta(None), start, "start", edges=False)
    theta = with_values(parameters, theta, fixed, "fixed", edges=True)
    held = set(() if fixed is None else fixed.keys())
    is_held = np.array([p.name in held for p in parameters], dtype=bool)
    return Space(problem.model.equations, theta, problem.population.used & ~is_held, is_held), theta


def _scattered(space: Space, u: Floats, count: int, seed: Seed) -> Iterator[Floats]:
    """Starts in a Latin hypercube: up to 20 times off where bounded, and 3 sizes off elsewhere."""
    generator = seed.generator("starts")
    strata = generator.permuted(np.tile(np.arange(count), (len(u), 1)), axis=1).T
    offsets = 2 * (strata + generator.random(strata.shape)) / max(count, 1) - 1
    yield from u + offsets * np.where(space.is_bounded, SCATTER, 3 * np.where(u, np.abs(u), 1))
