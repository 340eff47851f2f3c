"""The log-likelihood over two parameters, with the others held at their estimates."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ..engine.substeps import COARSE, typical_substeps, with_enough_steps, with_halved_steps
from ..estimation.estimates import Estimates, problem_of, shifted
from ..likelihood.protocol import Order
from ..likelihood.routing import exact_likelihood
from ..likelihood.space import Space
from ..likelihood.tolerances import TOLERANCES
from ..runtime.arrays import Floats
from ..runtime.errors import ModelError
from ..runtime.options import whole_number
from ..runtime.seeds import Seed
from .scene import rough_mesh

REACH = 3.0  # in standard errors
DEPTH = REACH**2 / 2
MOST_DEGREE, MISFIT = 6, 0.03  # of a polynomial that stands in for half of the grid


def likelihood_grid(fit: Estimates, x: str, y: str, points: int) -> pd.DataFrame:
    if len(names := fit.estimated([x, y])) < 2:
        raise ModelError("The likelihood is shown over two different parameters.")
    points, slice_ = whole_number(points, "points", least=3, most=200), _Slice(fit, names)
    xs, ys = (np.linspace(*slice_.span(name), points) for name in names)
    values = _surface(lambda row, column: slice_.at({x: xs[column], y: ys[row]}), points)
    return pd.DataFrame(values, pd.Index(ys, name=y), pd.Index(xs, name=x))


def _surface(value: Callable[[int, int], float], points: int) -> Floats:
    """The values on a square grid. Every other one is computed first. If a polynomial with fewer
    terms fits those, as it does in a large study, it gives the rest."""
    cells, values = np.indices((points, points)).reshape(2, -1).T, np.zeros(points**2)
    is_first, degree = cells.sum(axis=1) % 2 == 0, min((points + 1) // 2, MOST_DEGREE)
    values[is_first] = [value(*cell) for cell in cells[is_first]]
    powers = np.argwhere(np.add.outer(*[np.arange(degree + 1)] * 2) <= degree)
    terms = ((2 * cells[:, None] / (points - 1) - 1) ** powers).prod(axis=2)
    smooth = terms @ (np.linalg.pinv(terms[is_first]) @ values[is_first].clip(-1e100))
    fits = is_first.sum() > len(powers) + 2 and np.abs(smooth - values)[is_first].max() < MISFIT
    values[~is_first] = smooth[~is_first] if fits else [value(*cell) for cell in cells[~is_first]]
    return values.reshape(points, points)


class _Slice:
    """Values come from the coarsest rules, and are shifted to agree with the fit at its maximum."""

    def __init__(self, fit: Estimates, names: list[str]) -> None:
        problem, seed = problem_of(fit), Seed(fit.seed).branch("grid")
        self._fit, theta = fit, problem.theta(fit.estimates)
        problem = with_enough_steps(problem, theta, None, COARSE, seed)
        if (typical_substeps(problem) or 0) < (fit.substeps or 0):
            problem = with_halved_steps(problem)
        free = np.isin(list(fit.estimates), names)
        problem = self._problem = problem.with_tolerance(TOLERANCES.ode).with_mesh(
            rough_mesh(fit, problem.system)
        )
        self._space = space = Space(problem, theta, free, ~free)
        self._likelihood = exact_likelihood(problem, space, seed)
        self._plan = self._likelihood.first_plan(space.start, fit.deviates[:, None].copy())
        self._top = self._value(space.start)

    def _value(self, u: Floats) -> float:
        return self._likelihood.evaluate(u, self._plan, Order.VALUE, np.zeros(2, dtype=bool)).value

    def at(self, values: dict[str, float]) -> float:
        try:
            u = self._space.coordinates(self._problem.theta(self._fit.estimates | values))
        except ModelError:  # correlations that contradict each other
            return -np.inf
        return self._fit.loglik + self._value(u) - self._top

    def span(self, name: str) -> tuple[float, float]:
        fit = self._fit
        value, se, (lower, upper) = fit.estimates[name], fit.se[name], fit.ranges[name]
        if name not in fit.at_edge:
            room = min(abs(value) or 1, value - lower, upper - value)
            reach = REACH * se if np.isfinite(se) else room
            low, high = (shifted(value, side * reach, lower, upper) for side in (-1, 1))
            return low, min(high, value + 2 * reach)
        boundary, other = fit.at_edge[name], fit.model.parameters[name]
        if not np.isfinite(boundary):
            return other, 10 * other
        # Towards where the likelihood has fallen as it would at the usual reach.
        for _ in range(12):
            fall = min(max(fit.loglik - self.at({name: other}), DEPTH / 4), 4 * DEPTH)
            wanted = boundary + (other - boundary) * (DEPTH / fall) ** 0.25
            other = min(max(wanted, (lower + other) / 2), (upper + other) / 2)
        ends = boundary + (other - boundary) * np.array([1e-3, 1])
        return float(ends.min()), float(ends.max())
