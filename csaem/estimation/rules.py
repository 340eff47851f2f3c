"""A ladder of ever finer rules for integrating over a subject's effects.

The low rungs are Gauss-Hermite grids, for as long as those stay small. Above them, and from the
start when effects are many, come independently scrambled Sobol nets with heavy tails.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from ..engine.structs import Rule
from ..runtime.arrays import Floats
from ..runtime.seeds import Seed

GRID_SIDES = (3, 5, 7, 11, 17, 27, 43)
LARGEST_GRID = 5000
CHEAP, CHEAPEST = 2048, 300  # nodes
NET_SIZES = tuple(2**k for k in range(5, 15))


class Rung(NamedTuple):
    """A grid and the next coarser one to check it against; or replicates to average."""

    rules: list[Rule]
    is_random: bool


class Ladder:
    def __init__(
        self, n_effects: int, seed: Seed, sides: list[int], totals: list[int], replicates: int
    ) -> None:
        """`totals` are the nodes in all of a rung's replicated nets."""
        nets = [total // replicates for total in totals]
        self._d, self._seed, self._nets, self._replicates = n_effects, seed, nets, replicates
        self._grids = list(itertools.pairwise(sides))
        self.first_net = len(self._grids)
        self.top = len(self._grids) + len(nets) - 1
        self._rungs: dict[int, Rung] = {}

    def __getitem__(self, level: int) -> Rung:
        if level not in self._rungs:
            self._rungs[level] = self._build(level)
        return self._rungs[level]

    def n_nodes(self, level: int) -> int:
        if level < self.first_net:
            return self._grids[level][1] ** self._d
        return self._nets[level - self.first_net] * self._replicates

    def top_within(self, nodes: float) -> int:
        """The highest level with no more, or else the lowest."""
        return sum(self.n_nodes(level) <= nodes for level in range(1, self.top + 1))

    def much_wider(self, level: int) -> int:
        """A grid that reaches about twice as far, or along one axis the widest; or the next net."""
        if level >= len(self._grids) - 1:
            return min(level + 1, self.top)
        return min(level + (2 if self._d > 1 else self.top), len(self._grids) - 1)

    def _build(self, level: int) -> Rung:
        if level < len(self._grids):
            coarse, fine = self._grids[level]
            return Rung([_grid(fine, self._d), _grid(coarse, self._d)], is_random=False)
        net = _net(self._nets[level - len(self._grids)], self._d)
        keys = [self._seed.key("net", level, replicate) for replicate in range(self._replicates)]
        return Rung([Rule(net, None, key) for key in keys], is_random=True)


def smooth_ladder(n_effects: int, n_subjects: int, seed: Seed) -> Ladder:
    sides = [side for side in GRID_SIDES if side**n_effects <= LARGEST_GRID]
    sides = sides if len(sides) > 2 else []
    last = sides[-1] ** n_effects if sides else 0
    totals = [8 * size for size in NET_SIZES if 8 * size >= last and n_effects]
    return Ladder(n_effects, seed, sides, totals, min(_replicates(n_subjects), 8))


def rough_ladder(n_effects: int, n_subjects: int, seed: Seed) -> Ladder:
    """For a particle filter's estimate, only nets will do."""
    return Ladder(n_effects, seed, [], [2 * size for size in NET_SIZES], _replicates(n_subjects))


def thinned(rule: Rule, factor: int) -> Rule:
    """The beginning of a net is a net too. A grid stays whole."""
    if factor == 1 or rule.log_weight is not None:
        return rule
    size = max(rule.nodes.shape[1] // factor, NET_SIZES[1])
    return rule._replace(nodes=np.ascontiguousarray(rule.nodes[:, :size]))


def _replicates(n_subjects: int) -> int:
    """Few large nets are more precise, but it takes many in all to measure the error."""
    return 4 if n_subjects >= 12 else 8 if n_subjects >= 3 else 16


@cache
def _grid(side: int, d: int) -> Rule:
    """Weights are for plain volume."""
    z, weight = np.polynomial.hermite_e.hermegauss(side)
    index = np.indices([side] * d).reshape(d, side**d)
    return Rule(z[index], (np.log(weight) + z * z / 2)[index].sum(axis=0))


@cache
def _net(size: int, d: int) -> Floats:
    if not d:
        return np.empty((0, size))
    from scipy.stats import qmc  # slow to import, and most fits never need it

    return np.ascontiguousarray(qmc.Sobol(d, rng=0).random(size).T)
