"""Gradient and curvature by differences, whatever the parameters' units.

Differences are taken along axes that make the last known curvature round, and are as long as it
takes to bend the function by a set amount. So parameters of any size, and the narrow ridges between
them, are all measured equally well.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.problem import Problem
from ..engine.structs import Points
from ..runtime.arrays import Floats, Indices, Mask
from .quadratic import Quadratic
from .space import Space

# How far an axis bends the log-likelihood, and its greatest length on a log scale. These are about
# 0.03 standard errors long.
SHORT_AXES = 1e-3, 0.02
ROUNDING = 3e-14  # relative; a smaller difference is taken to be none
MOST_ATTEMPTS = 25
LONGEST_PATH = 20_000  # numbers, for it to be kept while only the errors change
WIDEST = (
    0.63  # on a log scale: a direction with a larger standard error is judged as if it had this
)

# Given the points and the bend expected along each axis, returns the function's value at each.
Function = Callable[[Points, Floats], Floats]


def long_axes(n_subjects: int) -> tuple[float, float]:
    """Replayed paths have corners, which longer axes smooth over. But each subject's share of the
    bend must stay small, or its paths' weights become uneven."""
    return min(0.2, 0.02 * n_subjects), 0.07


@cache
def _pairs(n: int) -> tuple[Indices, Indices]:
    return np.tril_indices(n, -1)


class _Pattern(NamedTuple):
    offsets: Floats  # the centre, each axis, each sum of two axes, and their opposites
    group: Indices  # of each of those
    members: Indices  # one of each group
    leader: NDArray[np.int32]  # of each group, the one that differs only in having no errors' axes
    parents: NDArray[np.int32]  # of a group along two direct axes, the groups along each


@cache
def _pattern(n: int, n_direct: int, n_errors: int) -> _Pattern:
    """The direct axes are the last, and those of measurement errors the first of these."""
    axes, (first, second) = np.eye(n), _pairs(n)
    ahead = np.vstack([axes, axes[first] + axes[second]])
    offsets = np.vstack([np.zeros((1, n)), ahead, -ahead])
    groups: dict[tuple[tuple[int, float], ...], int] = {}
    moves = [
        tuple((k, x) for k, x in enumerate(row[n - n_direct :]) if x) for row in offsets.tolist()
    ]
    group = np.array([groups.setdefault(move, len(groups)) for move in moves])
    parents = [[groups[x,] for x in move] if len(move) == 2 else [-1, -1] for move in groups]
    members = np.unique(group, return_index=True)[1]
    leader = [groups[tuple(x for x in move if x[0] >= n_errors)] for move in groups]
    return _Pattern(
        offsets, group, members, np.array(leader, np.int32), np.array(parents, np.int32)
    )


def along_axes(values: Floats) -> tuple[Floats, Floats]:
    """The slope and the bend along each axis, from values[..., points] on the pattern."""
    half = values.shape[-1] // 2
    n = int(np.sqrt(2 * half))
    centre = values[..., :1]
    ahead, behind = values[..., 1 : n + 1] - centre, values[..., half + 1 : half + n + 1] - centre
    return 0.5 * (ahead - behind), -ahead - behind


def across_axes(values: Floats, own: Floats) -> Floats:
    """The bend that each pair of axes shares, given their `own`."""
    half, n = values.shape[-1] // 2, own.shape[-1]
    first, second = _pairs(n)
    joint = 2 * values[..., :1] - values[..., n + 1 : half + 1] - values[..., half + n + 1 :]
    return 0.5 * (joint - own[..., first] - own[..., second])


def _differences(values: Floats) -> tuple[Floats, Floats]:
    """The slopes, and the whole matrix of bends."""
    slopes, own = along_axes(values)
    (first, second), bends = _pairs(len(own)), np.diag(own)
    bends[first, second] = bends[second, first] = across_axes(values, own)
    return slopes, bends


def anchored(theta: Floats, direct: Mask, group: Indices, members: Indices) -> Points:
    """Points whose anchors take the direct parameters from a member, and the rest from point 0."""
    return Points(theta, group.astype(np.int32), np.where(direct, theta[members], theta[0]))


class Stencil:
    """Expands one function again and again, each time with the axes that the last time found."""

    def __init__(self, problem: Problem, space: Space, start: Floats, *, is_rough: bool) -> None:
        axes = long_axes(problem.engine.n_subjects) if is_rough else SHORT_AXES
        engine = problem.engine
        is_short = np.diff(engine.events.first_row).max() * engine.program.n_states < LONGEST_PATH
        self._is_error = problem.population.is_error[space.index] & (is_short and not is_rough)
        self._space, (self._least_bend, self._longest) = space, axes
        self._size = np.where(space.is_bounded | (start == 0), 1, np.abs(start))
        self._width = 1e-3 * self._size  # a coordinate's standard error if the others were known
        self._roundness = np.diag(1 / self._width**2)
        self._bend = self._least_bend

    def expand(self, function: Function, u: Floats, moved: Mask, direct: Mask) -> Quadratic | None:
        """Returns None if the function is undefined at `u` or on every side of it."""
        errors = direct & self._is_error
        kinds = [np.flatnonzero(moved & kind) for kind in (~direct, errors, direct & ~errors)]
        order = np.concatenate(kinds)
        block = order[:, None], order
        offsets, group, members, leader, parents = _pattern(
            len(order), len(order) - len(kinds[0]), len(kinds[1])
        )
        factor, quadratic = self._factor(u, block), None
        for _ in range(MOST_ATTEMPTS):
            # Triangular axes, so that only the direct ones move a direct parameter.
            axes = np.tril(np.linalg.inv(factor))
            at = np.tile(u, (len(offsets), 1))
            at[:, order] += offsets @ axes
            points = anchored(self._space.theta(at), self._space.mask(direct), group, members)
            capped = axes**2 @ self._longest_axes(u)[order] ** -2
            bend = self._bend * (1 - capped) + (self._longest / WIDEST) ** 2 * capped
            points = points._replace(leader=leader if len(kinds[1]) else None, parents=parents)
            values = function(points, bend)
            if not np.isfinite(values[0]):
                return None
            if np.isfinite(values).all() and np.ptp(values) < 1e100:
                quadratic = self._learn(values, u, factor, moved, order)
                factor = self._factor(u, block)
                change = ((axes @ factor) ** 2).sum(axis=1)
                if not (change < 100).all():
                    quadratic = None  # the axes were too long for it to mean anything
                elif (change > 1e-3).all():
                    break
            else:
                self._shorten(values, factor, order)
                factor = self._factor(u, block)
        return quadratic

    def _longest_axes(self, u: Floats) -> Floats:
        longest = np.maximum(self._longest / 2 * np.abs(u), self._width)
        return np.where(self._space.is_bounded, self._longest, longest)

    def _factor(self, u: Floats, block: tuple[Indices, ...]) -> Floats:
        """The Cholesky factor of the metric in which the axes have unit length."""
        metric = self._roundness / self._bend
        metric.flat[:: len(u) + 1] = metric.diagonal() * (1 + 1e-10) + self._longest_axes(u) ** -2
        return np.asarray(np.linalg.cholesky(metric[block]), dtype=float)

    def _keep_roundness(self, roundness: Floats, order: Indices) -> None:
        """Replaces a block, and cuts its ties with the rest so that the whole stays definite."""
        self._roundness[order] = self._roundness[:, order] = 0
        self._roundness[order[:, None], order] = roundness

    def _shorten(self, values: Floats, factor: Floats, order: Indices) -> None:
        n, half = len(order), len(values) // 2
        wild = ~(np.abs(values - values[0]) < 1e99)
        guilty = wild[1 : n + 1] | wild[half + 1 : half + n + 1]
        scaled = factor * np.where(guilty | ~guilty.any(), 30, 1)
        self._keep_roundness(scaled @ scaled.T * self._bend, order)

    def _learn(
        self, values: Floats, u: Floats, factor: Floats, moved: Mask, order: Indices
    ) -> Quadratic:
        magnitude = max(abs(values[0]), 100)
        slopes, bends = _differences(values)
        slopes[np.abs(slopes) < ROUNDING * magnitude] = 0
        bends[np.abs(bends) < ROUNDING * magnitude] = 0
        gradient, information = np.zeros(len(u)), np.zeros((len(u), len(u)))
        gradient[order] = factor @ slopes
        information[order[:, None], order] = factor @ bends @ factor.T

        # A steep slope sets a scale where there is no curvature. The axes change by a bounded
        # factor, since what was measured along far too long or short ones means little.
        self._bend = max(self._least_bend, 1e-10 * magnitude)
        sizes, vectors = np.linalg.eigh(bends)
        sizes = np.abs(sizes) + (slopes @ vectors) ** 2 / magnitude
        root = factor @ vectors * np.sqrt(np.clip(sizes, 1e-6 * self._bend, 1e6 * self._bend))
        self._keep_roundness(root @ root.T, order)
        self._width = np.minimum(1 / np.sqrt(self._roundness.diagonal()), 1e12 * self._size)
        reach = np.maximum(
            np.abs(u), np.maximum(self._width, np.minimum(30 * self._width, self._size))
        )
        reach[self._space.is_bounded] = 1
        return Quadratic(float(values[0]), gradient, information, reach, moved)
