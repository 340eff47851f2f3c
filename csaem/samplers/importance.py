"""Importance sampling, and resampling from weighted draws."""

from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..engine import sweeps
from ..runtime import native
from ..runtime.arrays import Floats, Indices
from ..runtime.options import one_of, whole_number
from ..runtime.seeds import Seed
from .markov import LogDensity

Scheme = Literal["systematic", "multinomial"]


class Proposal(Protocol):
    """A frozen distribution of scipy.stats, or anything like one."""

    def rvs(self, *, size: int, random_state: np.random.Generator) -> ArrayLike: ...

    def logpdf(self, x: ArrayLike, /) -> ArrayLike: ...


class WeightedDraws(NamedTuple):
    """`values` is [draws][coordinates], and `weights` sum to 1. `log_integral` is the log of an
    unbiased estimate of the density's integral."""

    values: Floats
    weights: Floats
    log_integral: float

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights @ self.weights))

    def resample(
        self, count: int | None = None, *, scheme: Scheme = "systematic", seed: int | None = None
    ) -> Floats:
        """Draws of equal weight."""
        return self.values[resample(self.weights, count, scheme=scheme, seed=seed)]


def importance_sampling(
    log_density: LogDensity, proposal: Proposal, *, draws: int, seed: int | None = None
) -> WeightedDraws:
    """Weighs draws from the proposal, whose tails should be heavier than the density's."""
    draws = whole_number(draws, "draws", least=1, most=10**7)
    drawn = proposal.rvs(size=draws, random_state=Seed.given(seed).generator("proposal"))
    values = np.array(drawn, dtype=float, order="C").reshape(draws, -1)
    log_weights = sweeps.Density(log_density).map(values) - np.ravel(proposal.logpdf(drawn))
    if not np.isfinite(top := log_weights.max()):
        raise ValueError("the density is zero at every draw, or the proposal's is at one of them.")
    weights = np.exp(log_weights - top)
    return WeightedDraws(values, weights / weights.sum(), float(top + np.log(weights.mean())))


def resample(
    weights: ArrayLike,
    count: int | None = None,
    *,
    scheme: Scheme = "systematic",
    seed: int | None = None,
) -> Indices:
    """Indices in increasing order, each as frequent as its weight on average.

    Multinomial draws are independent. Systematic ones give each index within 1 of its expected
    number of times. By default there are as many as there are weights, which need not sum to 1.
    """
    systematic = one_of(scheme, "scheme", ["systematic", "multinomial"]) == "systematic"
    sizes = np.asarray(weights, dtype=float)
    if sizes.ndim != 1 or not (sizes.size and sizes.min() >= 0 and 0 < sizes.max() < np.inf):
        raise ValueError("weights must be a list of finite numbers, none negative and not all 0.")
    count = len(sizes) if count is None else whole_number(count, "count", least=1)
    key = Seed.given(seed).key("resample")
    return native.resample(sizes / sizes.max(), key, count, systematic=systematic).astype(np.int64)
