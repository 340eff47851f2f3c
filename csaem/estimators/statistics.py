"""The thesis's update: sufficient statistics of effects and path, averaged and then maximised.

An effect's mean and SD have such statistics, and so has a parameter that only multiplies the SD of
the system noise or of an error. Any other takes a Newton step on the complete-data likelihood.
"""

from typing import Literal

import numpy as np

from ..binding import Problem
from ..core.layout import Floats, Mask
from ..errors import ModelError
from ..model.distributions import as_scale
from ..model.expressions import nodes_of
from ..seeds import Seed
from .imputed import ImputedPath
from .space import Space
from .stencil import Stencil

Variant = Literal["da1", "da1+rw", "da1+gs", "da2"]
VARIANTS = ("da1", "da1+rw", "da1+gs", "da2")

LEAST_SHRINKAGE = 0.95  # of an effect's SD in one iteration, or one chain lets it collapse
WALK, WALK_PRIOR = 0.5, (1, 1)  # the SD of a step in log gamma; gamma's inverse gamma prior
GIBBS_PRIOR = (5, 5)  # that of gamma^2


class StatisticsUpdate:
    is_settled = False

    def __init__(
        self,
        problem: Problem,
        path: ImputedPath,
        space: Space,
        u: Floats,
        direct: Mask,
        variant: Variant | None,
        seed: Seed,
    ) -> None:
        self._path, self._space, self._direct, self._variant = path, space, direct, variant
        self._generator, self._stencil = seed.generator("noise"), Stencil(space, u)
        self._means, self._logs, self._sds = _effect_roles(problem, space)
        self._factors: dict[int, Mask] | None = None
        self._averages = np.zeros(1)
        self.u = u

    def __call__(self, eta: Floats, iteration: int, gain: float) -> Floats:
        space, engine = self._space, self._path.engine
        theta = space.theta(self.u)
        if self._factors is None:
            self._factors = self._find_factors(theta, eta[:, 0])
        self._step_the_rest(eta, gain)
        new = space.theta(self.u)

        normal = engine.effects(theta, eta[:, 0])[1]
        known = engine.effects(theta, np.zeros_like(normal))[1]
        effects = normal - np.where(self._means < 0, known, 0)
        squares = self._squares(theta, eta[:, 0], self._factors)
        fresh = [*effects.mean(axis=0), *(effects**2).mean(axis=0), *(x.mean() for x in squares)]
        self._averages = self._averages + gain * (fresh - self._averages)
        first, second, variances = np.split(self._averages, [len(known.T), 2 * len(known.T)])

        has_mean, has_sd = self._means >= 0, self._sds >= 0
        new[self._means[has_mean]] = np.where(self._logs, np.exp(first), first)[has_mean]
        sds, index = np.sqrt(np.maximum(second - has_mean * first**2, 0)), self._sds[has_sd]
        new[index] = np.maximum(sds[has_sd], LEAST_SHRINKAGE * theta[index])
        for (i, terms), variance, own in zip(self._factors.items(), variances, squares):
            is_drawn = terms[:, 0].any() and self._variant in ("da1+rw", "da1+gs")
            new[i] = self._draw_noise(theta[i], own) if is_drawn else np.sqrt(variance)
        inside = np.nextafter(space.lower, np.inf), np.nextafter(space.upper, -np.inf)
        new[space.index] = np.clip(new[space.index], *inside)
        self.u = space.coordinates(new)
        return space.theta(self.u)

    def _find_factors(self, theta: Floats, eta: Floats) -> dict[int, Mask]:
        """The parameters whose doubling only doubles some SDs, and which ones[rows][outputs]."""
        engine, factors = self._path.engine, {}
        before = engine.predict(theta, eta)
        is_drawn = ~np.isnan(engine.events.values) & (before[..., 1] > 0)
        for i in self._space.index[self._direct & (self._space.lower == 0)]:
            after = engine.predict(theta * np.where(np.arange(len(theta)) == i, 2, 1), eta)
            ratio = np.where(is_drawn, after[..., 1] / before[..., 1], 1)
            doubles = np.isclose(ratio, 2)
            keeps_means = np.allclose(after[is_drawn, 0], before[is_drawn, 0], rtol=1e-12, atol=0)
            if keeps_means and doubles.any() and (doubles | np.isclose(ratio, 1)).all():
                factors[int(i)] = doubles
        needs_factor = self._variant in ("da1+rw", "da1+gs", "da2")
        if needs_factor and not any(terms[:, 0].any() for terms in factors.values()):
            raise ModelError(
                f"The variant '{self._variant}' needs a free parameter that only multiplies the "
                "system noise, as gamma does in gamma*dW."
            )
        return factors

    def _squares(self, theta: Floats, eta: Floats, factors: dict[int, Mask]) -> list[Floats]:
        """For each factor, the squared residuals that it would scale to 1."""
        engine, path = self._path.engine, self._path.values
        if self._variant == "da2":  # the filter then spans an interval's Euler steps as one
            path[~self._path.is_row] = np.nan
        mean, sd, _ = np.moveaxis(engine.predict(theta, eta), -1, 0)
        z = (engine.events.values - mean) / sd
        return [(theta[i] * z[terms & ~np.isnan(z)]) ** 2 for i, terms in factors.items()]

    def _draw_noise(self, gamma: float, squares: Floats) -> float:
        generator, half_sum = self._generator, squares.sum() / 2
        if self._variant == "da1+gs":
            shape, scale = GIBBS_PRIOR
            return float(np.sqrt((scale + half_sum) / generator.gamma(shape + len(squares) / 2)))
        shape, scale = WALK_PRIOR
        both = gamma * np.exp([0, WALK * generator.standard_normal()])
        # The density of log gamma, so with the walk's Jacobian.
        height = -(len(squares) + shape) * np.log(both) - half_sum / both**2 - scale / both
        return float(both[int(np.log(generator.random()) < height[1] - height[0])])

    def _step_the_rest(self, eta: Floats, gain: float) -> None:
        taken = [*self._means, *self._sds, *(self._factors or ())]
        if (rest := ~np.isin(self._space.index, taken)).any():
            quadratic = self._stencil.expand(
                lambda points, _: self._path.engine.complete(points, eta),
                self.u,
                rest,
                self._direct,
            )
            self.u = self.u + (gain * quadratic.step(0.5, 0.1) if quadratic else 0)


def _effect_roles(problem: Problem, space: Space) -> tuple[np.ndarray, Mask, np.ndarray]:
    """For each effect: the free parameter that is its mean and nothing else, or -1; whether by its
    log; and the one that is its SD."""
    effects, symbols = problem.system.effects, problem.model.equations.parameter_symbols
    means, sds = np.full((2, len(effects)), -1)
    for k, e in enumerate(effects):
        is_alone = [other for other in effects if e.deviate in other.root] == [e] and len(
            e.root
        ) == 1
        is_direct = problem.population.direct_with(np.zeros(len(effects), dtype=bool))
        elsewhere = set(nodes_of(problem.system.results, {e.normal}))
        for i in space.index:
            x = symbols[i]
            if x in elsewhere or is_direct[i] or not is_alone:
                continue
            if e.mean in (x, x.then("log")) and not e.root[e.deviate].uses([x]):
                means[k] = i
            if e.root[e.deviate] is as_scale(x, may_be_zero=True) and not e.mean.uses([x]):
                sds[k] = i
    return means, np.array([e.mean.op == "log" for e in effects], dtype=bool), sds
