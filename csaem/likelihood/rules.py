"""A sequence of ever finer rules for integrating over a subject's effects.

With up to three effects, the low levels are adaptive Gauss-Hermite rules, and each is checked
against the next coarser one. The others are importance sampling by randomised quasi-Monte Carlo:
scrambled Sobol points with heavy tails, whose replicates measure the error.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from ..engine.structs import Rule
from ..runtime.arrays import Floats, Indices
from ..runtime.seeds import Seed
from .sobol import sobol

GAUSS_HERMITE_SIDES = (3, 5, 7, 11, 17, 27, 43)
MOST_GAUSS_HERMITE_NODES, MOST_GAUSS_HERMITE_EFFECTS = 800, 3
SMALLEST_THINNED = 64
NESTED_LEVELS = 2  # on wider rules, interpolation would magnify errors too far
NODES_PER_FILTER, FEWEST_FILTERS = 16, 4  # the latter in a replicate


@dataclass(frozen=True)
class Rules:
    n_effects: int
    sides: tuple[int, ...]  # Gauss-Hermite nodes on an axis; the first only checks the second
    totals: tuple[int, ...]  # of the nodes in all of a sampled level's replicates
    replicates: int
    is_costly: bool = False  # whether each node is, so that checks must be sparing
    is_corrected: bool = False  # only a few nodes get particles, to correct the Gaussian filter

    @classmethod
    def smooth(cls, d: int, n_subjects: int) -> Self:
        sides = tuple(
            s
            for s in GAUSS_HERMITE_SIDES
            if s**d <= MOST_GAUSS_HERMITE_NODES and d <= MOST_GAUSS_HERMITE_EFFECTS
        )
        least = max(2 * sides[-1] ** d if sides else 0, 256)
        totals = tuple(2**k for k in range(8, 18) if 2**k >= least and d)
        return cls(d, sides, totals, min(_replicates(n_subjects), 8))

    @classmethod
    def for_particles(cls, d: int, n_subjects: int) -> Self:
        """A filter's estimate is random, so only sampling will do."""
        totals = tuple(2**k for k in range(6 if d else 4, 16))
        return cls(d, (), totals, _replicates(n_subjects) if d else totals[0])

    @classmethod
    def corrected(cls, d: int, n_subjects: int) -> Self:
        return cls(
            d,
            (),
            tuple(2**k for k in range(8, 18)),
            min(_replicates(n_subjects), 8),
            is_corrected=True,
        )

    def for_levels(self, levels: Indices) -> Self:
        """Where there are Gauss-Hermite levels, only some subjects help to measure the error."""
        n_sampled = int((levels >= self.first_sampled).sum())
        return replace(self, replicates=min(_replicates(n_sampled), 8)) if self.sides else self

    @property
    def first_sampled(self) -> int:
        return max(len(self.sides) - 1, 0)

    @cached_property
    def sizes(self) -> Indices:
        """The nodes at each level."""
        return np.array([*(side**self.n_effects for side in self.sides[1:]), *self.totals])

    @cached_property
    def filters(self) -> Indices:
        """The nodes at each level that get a particle filter."""
        if not self.is_corrected:
            return self.sizes
        return np.maximum(self.sizes // NODES_PER_FILTER, FEWEST_FILTERS * self.replicates)

    def much_wider(self, level: int) -> int:
        """The level of a rule that reaches about twice as far as this Gauss-Hermite one. With one
        effect and cheap nodes, it is the widest."""
        last = self.first_sampled - 1
        if level == last:
            return min(level + 1, len(self.sizes) - 1)
        return min(level + 2, last) if self.n_effects > 1 or self.is_costly else last

    def at(self, level: int, seed: Seed) -> list[Rule]:
        """A Gauss-Hermite rule and the next coarser one, or one sampling rule with its
        replicates."""
        if self.is_costly and self.n_effects and level < min(self.first_sampled, NESTED_LEVELS):
            return [_nested(self.sides[level + 1], self.sides[level], self.n_effects)]
        if level < self.first_sampled:
            return [_gauss_hermite(self.sides[k], self.n_effects) for k in (level + 1, level)]
        nodes = sobol(int(self.sizes[level]) // self.replicates, self.n_effects + 1)
        keys = tuple(seed.key(level, k) for k in range(self.replicates))
        return [
            Rule(nodes, None, keys, int(self.filters[level]) // self.replicates * self.is_corrected)
        ]


def thinned(rule: Rule, factor: int) -> Rule:
    """Keeps only the first Sobol points, which are evenly spread too. A Gauss-Hermite rule stays
    whole."""
    if factor == 1 or rule.log_weight is not None:
        return rule
    size = max(rule.nodes.shape[1] // factor, SMALLEST_THINNED)
    return rule._replace(nodes=np.ascontiguousarray(rule.nodes[:, :size]))


def _replicates(n_subjects: int) -> int:
    """Few large replicates are more precise, but it takes many in all to measure the error."""
    return 4 if n_subjects >= 12 else 8 if n_subjects >= 3 else 16


@cache
def _gauss_hermite(side: int, d: int) -> Rule:
    """The product rule in `d` dimensions. Its weights integrate against Lebesgue measure, not the
    normal density."""
    z, weight = np.polynomial.hermite_e.hermegauss(side)
    index = np.indices([side] * d).reshape(d, side**d)
    return Rule(z[index], (np.log(weight) + z * z / 2)[index].sum(axis=0))


@cache
def _nested(fine: int, coarse: int, d: int) -> Rule:
    """Two Gauss-Hermite rules as one, which interpolates by Lagrange's polynomials along each
    axis."""
    to, known = (np.vander(_gauss_hermite(n, 1).nodes[0], coarse) for n in (fine, coarse))
    nodes, weights, *_ = zip(*(_gauss_hermite(n, d) for n in (fine, coarse)))
    matrix: Floats = np.ones((1, 1))
    for _ in range(d):
        matrix = np.kron(matrix, to @ np.linalg.inv(known))
    return Rule(np.hstack(nodes), np.hstack(weights), interpolation=matrix)
