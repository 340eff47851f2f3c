"""The score and the information by finite differences, whatever the parameters' units.

Differences are taken along axes that whiten the metric, which is the last known curvature. Each
axis is just long enough to give a set second difference. So parameters of any size, and strongly
correlated ones, are all measured equally well.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.structs import Points
from ..runtime.arrays import Floats, Indices, Mask
from .protocol import Order
from .space import Space
from .tolerances import TOLERANCES

ROUNDING = 3e-14  # relative; a smaller difference is taken to be none
MOST_ATTEMPTS = 25


class Spacing(NamedTuple):
    curvature: float  # of the log-likelihood along an axis: its squared length in standard errors
    longest: float  # the greatest length of an axis, in units of `Domain.reach`
    is_central: bool = False  # whether differences are central even for the score alone


SHORT = Spacing(1e-3, 0.02)
LONG = Spacing(0.02, 0.05)  # to see past an ODE solver's error, and corners in a node's likelihood


def replay_spacing(n_subjects: int, is_twisted: bool = False) -> Spacing:
    """The spacing for a likelihood that replays the particles' paths at nearby parameters.

    That likelihood has corners, which longer axes smooth over. But a fixed path says more about the
    parameters than the data do, so each subject's share of the curvature must stay small, or the
    weights of its paths become uneven.
    """
    return Spacing(0.4 if is_twisted else min(0.4, 0.05 * n_subjects), 0.15, is_central=True)


class _Pattern(NamedTuple):
    offsets: Floats  # the centre, the axes, their opposites, the sums of two, and their opposites
    group: Indices  # of each point; the points in a group share their runs of the filter
    members: Indices  # one point from each group
    path_group: NDArray[np.int32]  # the group whose path each can reuse: 0 for an error's axis
    parents: NDArray[np.int32]  # for a group along two non-mu axes, the groups along each


@cache
def _pairs(n: int) -> tuple[Indices, Indices]:
    return np.tril_indices(n, -1)


@cache
def _pattern(n: int, n_non_mu: int, n_errors: int, n_parts: int) -> _Pattern:
    """Lays out the points of a stencil. The axes of parameters that are not mu-referenced come
    last, and those of measurement errors are the first among them."""
    axes, (first, second) = np.eye(n), _pairs(n)
    sums = axes[first] + axes[second]
    offsets = np.vstack([np.zeros((1, n)), axes, -axes, sums, -sums][:n_parts])
    groups: dict[tuple[tuple[int, float], ...], int] = {}
    moves = [
        tuple((k, x) for k, x in enumerate(row[n - n_non_mu :]) if x) for row in offsets.tolist()
    ]
    group = np.array([groups.setdefault(move, len(groups)) for move in moves])
    parents = [[groups[x,] for x in move] if len(move) == 2 else [-1, -1] for move in groups]
    members = np.unique(group, return_index=True)[1]
    is_error = [len(move) == 1 and move[0][0] < n_errors for move in groups]
    path_group = np.where(is_error, 0, np.arange(len(groups)))
    return _Pattern(
        offsets, group, members, np.array(path_group, np.int32), np.array(parents, np.int32)
    )


def _differences(values: Floats, n: int) -> tuple[Floats, Floats, Floats]:
    """Returns the slope and the second difference along each of `n` axes, and the mixed difference
    of each pair, from values[..., points]. Any that the points do not give are empty."""
    rises = values[..., 1:] - values[..., :1]
    ahead, behind, sums = rises[..., :n], rises[..., n : 2 * n], rises[..., 2 * n :]
    if not behind.shape[-1]:
        return ahead, behind, sums
    own, half, (first, second) = -ahead - behind, sums.shape[-1] // 2, _pairs(n)
    if half:
        sums = -0.5 * (sums[..., :half] + sums[..., half:] + own[..., first] + own[..., second])
    return 0.5 * (ahead - behind), own, sums


def anchored(theta: Floats, non_mu: Mask, group: Indices, members: Indices) -> Points:
    """Returns points whose anchors take the `non_mu` parameters from a member of their group, and
    the other parameters from point 0."""
    return Points(theta, group.astype(np.int32), np.where(non_mu, theta[members], theta[0]))


def first_metric(space: Space) -> Floats:
    """A metric for when no curvature is known. It gives short axes, which do less harm than long
    ones."""
    return np.diag((1e-3 * space.domain.size) ** -2)


def metric_like(information: Floats) -> Floats:
    """Returns the information with its negative eigenvalues made positive."""
    scale = np.sqrt(np.abs(information.diagonal()))
    unit = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(information / unit / unit[:, None])
    return np.asarray((vectors * np.abs(values) @ vectors.T) * scale * scale[:, None])


@dataclass(frozen=True)
class Axes:
    """The directions of the differences. They form a triangular matrix, so that only the last axes
    move the last coordinates, which are the costly ones."""

    order: Indices  # of the coordinates
    steps: Floats  # [axes][coordinates in that order]
    inverse: Floats
    curvature: Floats  # that is expected along each axis
    judged_curvature: Floats  # the curvature against which errors are judged
    reach: Floats

    @classmethod
    def at(
        cls, space: Space, u: Floats, metric: Floats, order: Indices, spacing: Spacing
    ) -> "Axes":
        reach = space.domain.reach(u, metric)[order]
        longest = spacing.longest * reach
        block = metric[order[:, None], order] / spacing.curvature
        block.flat[:: len(order) + 1] = block.diagonal() * (1 + 1e-10) + longest**-2
        inverse = np.asarray(np.linalg.cholesky(block), dtype=float)
        steps = np.tril(np.linalg.inv(inverse))
        capped = steps**2 @ longest**-2
        curvature = spacing.curvature * (1 - capped)
        least = (spacing.longest / TOLERANCES.widest_se) ** 2
        return cls(order, steps, inverse, curvature, curvature + least * capped, reach)

    def around(self, u: Floats, offsets: Floats) -> Floats:
        at = np.tile(u, (len(offsets), 1))
        at[:, self.order] += offsets @ self.steps
        return at

    def score_covariance(self, variances: Floats, least: float, size: int) -> Floats:
        """The covariance of the score's error, from the variances of the first array that
        `standardised` gives. `least` is added to the variance of the slope along each axis."""
        slopes = 4 * variances[: len(self.order)] * self.judged_curvature + least
        return self.in_coordinates(np.diag(slopes), size)

    def in_coordinates(self, curvatures: Floats, size: int) -> Floats:
        matrix = np.zeros((size, size))
        matrix[self.order[:, None], self.order] = self.inverse @ curvatures @ self.inverse.T
        return matrix


class Derivatives(NamedTuple):
    score: Floats
    information: Floats | None
    metric: Floats  # for the next differences
    axes: Axes

    def standardised(self, errors: Floats) -> tuple[Floats, Floats]:
        """Converts errors[..., points] in the values into errors of the results.

        The first array is in standard errors: half the error of the score along each axis, and then
        the error of each estimate. The second has the relative error of each estimate's variance,
        which is scaled down where that variance is large. Both are judged by the new metric, since
        the old one may overstate the information by far.
        """
        axes = self.axes
        slopes, own, shared = _differences(errors, n := len(axes.order))
        block = self.metric[axes.order[:, None], axes.order] * axes.reach * axes.reach[:, None]
        sizes, vectors = np.linalg.eigh(block)
        vectors *= axes.reach[:, None]
        covariance = vectors / sizes.clip(TOLERANCES.widest_se**-2) @ vectors.T
        se, (first, second) = np.sqrt(covariance.diagonal()), _pairs(n)
        weights = axes.inverse.T @ covariance / se
        score = np.concatenate(
            [slopes / (2 * np.sqrt(axes.judged_curvature)), slopes @ weights], axis=-1
        )
        if errors.shape[-1] < 1 + n * (n + 1):
            return score, shared
        variances = own @ weights**2 + shared @ (2 * weights[first] * weights[second])
        return score, variances / np.maximum(se / (TOLERANCES.firm_se * axes.reach), 1)


@dataclass(frozen=True)
class Stencil:
    """Takes finite differences of a function of the parameters. Masks are over coordinates.

    A coordinate that is not mu-referenced (`non_mu`) needs new runs of the filter, unless it is a
    measurement error that leaves the path unchanged. Along the axis of a `non_centred` coordinate,
    all the effects move with their locations. Along any other they stay fixed, as far as they can.
    """

    space: Space
    spacing: Spacing
    non_mu: Mask
    is_error: Mask
    non_centred: Mask | None = None

    def derivatives(
        self,
        function: Callable[[Points], Floats],
        u: Floats,
        among: Mask,
        metric: Floats,
        order: Order,
    ) -> Derivatives | None:
        """Returns None if the function is undefined at `u`, or on every side of it."""
        errors, moving = self.non_mu & self.is_error, self.non_centred
        moving = np.zeros_like(among) if moving is None else moving
        masks = ~self.non_mu & ~moving, errors, moving, self.non_mu & ~errors
        kinds = [np.flatnonzero(among & kind) for kind in masks]
        ranked, n = np.concatenate(kinds), int(among.sum())
        n_parts = 5 if order is Order.INFORMATION else 2 + self.spacing.is_central
        pattern, found = _pattern(n, n - len(kinds[0]), len(kinds[1]), n_parts), None
        is_anchored = self.non_mu[ranked] | np.outer(moving[ranked], self.space.is_location[ranked])
        for _ in range(MOST_ATTEMPTS):
            axes = Axes.at(self.space, u, metric, ranked, self.spacing)
            anchors = replace(axes, steps=axes.steps * is_anchored)
            points = Points(
                self.space.theta(axes.around(u, pattern.offsets)),
                pattern.group.astype(np.int32),
                self.space.theta(anchors.around(u, pattern.offsets[pattern.members])),
            )
            path_group = pattern.path_group if len(kinds[1]) else None
            values = function(points._replace(path_group=path_group, parents=pattern.parents))
            if not np.isfinite(values[0]):
                return None
            if not np.ptp(values) < 1e100:
                metric = self._shortened(values, axes, metric)
                continue
            found = self._from_values(values, axes, metric, order)
            if found.metric is metric:
                break
            metric = found.metric
            change = Axes.at(self.space, u, metric, ranked, self.spacing).inverse
            change = ((axes.steps @ change) ** 2).sum(axis=1)
            if not (change < 100).all():
                found = None  # the axes were too long for it to mean anything
            elif (change > 1e-3).all():
                break
        return found

    def _shortened(self, values: Floats, axes: Axes, metric: Floats) -> Floats:
        n, is_wild = len(axes.order), ~(np.abs(values - values[0]) < 1e99)
        guilty = is_wild[1 : 2 * n + 1].reshape(-1, n).any(axis=0)
        curvatures = np.where(guilty | ~guilty.any(), 900, 1) * self.spacing.curvature
        return _with_block(metric, axes, np.diag(curvatures))

    def _from_values(self, values: Floats, axes: Axes, metric: Floats, order: Order) -> Derivatives:
        magnitude, n, size = max(abs(values[0]), 100), len(axes.order), len(metric)
        slopes, own, shared = (
            x * (np.abs(x) > ROUNDING * magnitude) for x in _differences(values, n)
        )
        if not len(own):  # forward differences, which the expected curvature corrects
            slopes += (slopes != 0) * axes.curvature / 2
        score = np.zeros(size)
        score[axes.order] = axes.inverse @ slopes
        if order is not Order.INFORMATION:
            return Derivatives(score, None, metric, axes)
        curvatures, (first, second) = np.diag(own), _pairs(n)
        curvatures[first, second] = curvatures[second, first] = shared
        # A steep slope sets a scale where there is no curvature. The axes change by a bounded
        # factor, since what was measured along far too long or short ones means little.
        sizes, vectors = np.linalg.eigh(curvatures)
        sizes = np.abs(sizes) + (slopes @ vectors) ** 2 / magnitude
        sizes = np.clip(sizes, 1e-6 * self.spacing.curvature, 1e6 * self.spacing.curvature)
        sizes *= self.spacing.curvature / max(self.spacing.curvature, 1e-10 * magnitude)
        # Rounding must not tie the others to the axes that make no difference.
        matters = curvatures.any(axis=0) | (slopes != 0)
        is_kept = np.outer(matters, matters) | np.eye(n, dtype=bool)
        metric = _with_block(metric, axes, (vectors * sizes @ vectors.T) * is_kept)
        return Derivatives(score, axes.in_coordinates(curvatures, size), metric, axes)


def _with_block(metric: Floats, axes: Axes, curvatures: Floats) -> Floats:
    """Replaces a block of the metric, and zeroes its cross terms so that the whole stays positive
    definite."""
    kept = metric.copy()
    kept[axes.order] = kept[:, axes.order] = 0
    return kept + axes.in_coordinates(curvatures, len(metric))
