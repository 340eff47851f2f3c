"""What every estimator shares: the arguments of `fit`, and the way from a start to a result."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..binding import DataSource, Problem
from ..core.layout import Floats
from ..errors import DataError
from ..model.model import Model
from ..model.parameters import Values, with_values
from ..options import whole_number
from ..results.fit import Fit, best_of
from ..seeds import Seed
from .finish import Finish
from .history import Progress, Step
from .inference import conclude
from .space import Space
from .surface import Surface

SCATTER = np.log(20)
RETRIES = 4


class Estimator(ABC):
    """An estimator's constructor only holds settings; `fit` does the work."""

    max_iterations: int

    @abstractmethod
    def _approach(
        self,
        problem: Problem,
        space: Space,
        u: Floats,
        seed: Seed,
        trace: list[Step],
        progress: Progress,
    ) -> tuple[Floats, Floats]:
        """Coordinates near the maximum, and draws of each subject's deviates there."""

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
    ) -> Fit:
        """Finds the maximum-likelihood estimates. See `csaem.fit` for the arguments."""
        root, starts = Seed.given(seed), whole_number(starts, "starts", least=1)
        problem = Problem(model, data, threads)
        space, theta = _space(problem, start, fixed)
        with np.errstate(all="ignore"), Progress(progress) as bar:
            first = space.coordinates(theta)

            def elsewhere(count: int, label: str) -> Iterator[Fit]:
                for number, u in enumerate(_scattered(space, first, count, root), 2):
                    bar.prefix = f"{label} {number} of {count + 1}: "
                    with suppress(DataError):  # unlike the user's start, this may be impossible
                        yield self._fit_from(problem, space, u, root.branch(number), bar)

            fit = self._fit_from(problem, space, first, root.branch(1), bar)
            if starts > 1:
                return best_of([fit, *elsewhere(starts - 1, "start")], starts)
            # A ridge of the model shows from any start; a plateau that the search strayed onto
            # does not.
            for other in elsewhere(RETRIES if fit.inseparable else 0, "try"):
                if other.loglik > fit.loglik + 0.1 and _n_inseparable(other) < _n_inseparable(fit):
                    fit = replace(other, was_restarted=True)
                if not fit.inseparable:
                    break
            return fit

    def _fit_from(
        self, problem: Problem, space: Space, start: Floats, seed: Seed, progress: Progress
    ) -> Fit:
        trace = [Step("start", np.nan, space.theta(start))]
        u, draws = self._approach(problem, space, start, seed, trace, progress)
        surface = Surface(problem, space, start, seed)
        outcome = Finish(surface, self.max_iterations, trace, progress).run(surface.enter(u, draws))
        return conclude(surface, outcome, trace, type(self).__name__, seed.number)


def _n_inseparable(fit: Fit) -> int:
    return sum(map(len, fit.inseparable))


def _space(problem: Problem, start: Values | None, fixed: Values | None) -> tuple[Space, Floats]:
    parameters = problem.parameters
    theta = with_values(parameters, problem.theta(None), start, "start", edges=False)
    theta = with_values(parameters, theta, fixed, "fixed", edges=True)
    held = set(() if fixed is None else fixed.keys())
    free = problem.population.used & np.array([p.name not in held for p in parameters], dtype=bool)
    return Space(problem.model.equations, theta, free), theta


def _scattered(space: Space, u: Floats, count: int, seed: Seed) -> Iterator[Floats]:
    """Starts in a Latin hypercube: up to 20 times off where bounded, and 3 sizes off elsewhere."""
    generator = seed.generator("starts")
    strata = generator.permuted(np.tile(np.arange(count), (len(u), 1)), axis=1).T
    offsets = 2 * (strata + generator.random(strata.shape)) / max(count, 1) - 1
    yield from u + offsets * np.where(space.is_bounded, SCATTER, 3 * np.where(u, np.abs(u), 1))
