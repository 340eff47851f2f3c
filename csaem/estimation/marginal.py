"""The marginal log-likelihood, with an estimate of its own error.

Each subject stands on its own rung of the ladder of rules, and only those that contribute most of
the error are moved up.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..engine.engine import Engine
from ..engine.problem import Problem
from ..engine.structs import Peaks, Points, Rule
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from .outposts import explore, thinning_of
from .peaks import true_ones
from .rules import CHEAP, Ladder, Rung, smooth_ladder, thinned

MOST_NUMBERS_AT_ONCE = 2**21
SKETCH_NODES = 512
AWKWARD = 250  # nodes
ROUGH_EXCESS = 1.25  # errors are themselves estimated, so one just over its aim is let pass
# The posterior variance of a deviate, above which the data barely hold its effect. Under nets it is
# that given the rest: at a half, holding the effect and holding the deviate have equal errors.
SHRUNK, SHRUNK_IF_SAMPLED = 0.8, 0.55

# Turns errors[..., points] into components[..., any] in units of what is tolerable.
Gauge = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Integral:
    totals: Floats  # at each point
    by_subject: Floats  # at point 0, like all that follows
    moments: Floats  # of the main peak's standardised deviates
    error: float
    gauged: Floats  # that error and the gauge's, in units of what is tolerable
    blame: Floats  # each subject's part in those errors
    is_random: bool

    @property
    def excess(self) -> float:
        return float(self.gauged.max())


def single(theta: Floats) -> Points:
    return Points(theta[None], np.zeros(1, np.int32), theta[None])


class Marginal:
    # The errors aimed at, in a small study at a precision of 1.
    value_aim = 0.03
    gradient_aim = 0.05  # in standard errors; it costs half its square in log-likelihood
    slack = 2.0  # how much more error a sampled value may have while its derivatives are wanted
    is_rough = False  # whether the value jumps as the parameters move
    _level: Indices  # each subject's rung; -1 if it has no measurements

    def __init__(self, problem: Problem, seed: Seed, precision: float) -> None:
        self.problem, self.precision, self._seed = problem, precision, seed
        self._ladder = self._new_ladder(seed)
        self._n_audits = 0
        self.unreached = 0.0  # the mass for which the last audit wanted outposts, and laid none
        self.most_nodes = np.inf  # that `refine` may give a subject
        size = max(1, np.sqrt(problem.engine.n_subjects / 200))
        self.tolerance = self.value_aim * size / precision
        self.reset()

    def _new_ladder(self, seed: Seed) -> Ladder:
        engine = self.problem.engine
        return smooth_ladder(engine.n_effects, engine.n_subjects, seed)

    def _engine(self) -> Engine:
        return self.problem.engine

    @property
    def is_exhausted(self) -> bool:
        """Whether a fit has used up its budget of work."""
        return False

    def tune(self, theta: Floats, peaks: Peaks) -> None:
        """Suits the likelihood given the effects to these parameters. An exact one needs none."""

    def adopt(self, peaks: Peaks) -> Peaks:
        """The peaks to lay nodes over, given those that were found."""
        return peaks

    def rise(self, points: Points, peaks: Peaks) -> float | None:
        """From the first of two points to the second, if that is known better than their values."""
        return None

    @contextmanager
    def coarsened(self, excess: float) -> Iterator[None]:
        """For a while, sampled subjects have only the nodes that bring such an excess up to 1."""
        levels, drop = self._level, int(-2 * np.log2(np.clip(excess, 0.15, 1)))
        lowest = np.minimum(levels, self._ladder.first_net)
        self._level = np.maximum(levels - drop, lowest)
        try:
            yield
        finally:
            self._level = levels

    def individuals(self, peaks: Peaks, integral: Integral) -> Floats:
        """Each subject's most probable deviates."""
        peaks = true_ones(peaks)
        return peaks.centre[np.arange(len(peaks.centre)), peaks.log_mass.argmax(axis=1)]

    def reset(self) -> None:
        """Forgets how the posteriors were shaped, as after a long step."""
        n, d = self.problem.engine.n_subjects, self.problem.engine.n_effects
        self._level = np.where(self.problem.n_measurements > 0, 0, -1)
        # From the curvature at a main peak to the moments that the posterior turned out to have.
        self._reshape = np.tile(np.eye(d, d + 1), (n, 1, 1))
        self._was_explored = np.zeros(n, dtype=bool)  # for outposts
        self._concluded: tuple[tuple[object, ...], Integral] | None = None

    @property
    def is_hard(self) -> Mask:
        """The subjects whose rules are tuned to moments far from those of their peaks."""
        return self._level > 1

    @property
    def curvature_excess(self) -> float:
        """What will do. With nets alone, the worst of its many entries is costly to bring down."""
        return 1 if self._ladder.first_net else 2

    def looseness(self, root: Floats) -> Floats:
        """For peaks with root[subjects], above 1 where the data barely hold an effect."""
        if self._ladder.first_net:
            return np.asarray((root**2).sum(axis=2) / SHRUNK)
        limit = SHRUNK if self.most_nodes < np.inf else SHRUNK_IF_SAMPLED
        return variances_given_the_rest(root) / limit

    @property
    def _is_sampled(self) -> Mask:
        return self._level >= self._ladder.first_net

    def value(self, theta: Floats, peaks: Peaks) -> float:
        total = float(self.problem.log_jacobian.sum())
        for subjects, rung in self._batches(1):
            total += self._estimate(rung, single(theta), peaks, subjects)[0].sum()
        return total if np.isfinite(total) else -np.inf

    def integrate(self, points: Points, peaks: Peaks, gauge: Gauge | None = None) -> Integral:
        """Without a gauge, only the error at point 0 counts."""
        # Effects can make up for a change in a location, as in CL_pop*exp(eta), but not in a scale.
        guide = np.where(self.problem.population.is_scale, points.anchor[0], points.anchor)
        points = points._replace(guide=guide) if (guide != guide[0]).any() else points
        n, _, d = peaks.centre.shape
        by_subject, parts = self.problem.log_jacobian.copy(), []
        moments = np.tile(np.eye(d + 1, d, -1), (n, 1, 1))
        rises, is_random = np.zeros(len(points.theta)), False
        tolerance = self.tolerance * (self.slack if gauge and self._is_sampled.any() else 1)
        # Errors of a grid may all lean one way, so their sum counts as well as their squares.
        lean = np.zeros(1)
        for subjects, rung in self._batches(len(points.theta)):
            values, sums = self._apply(rung.rules, points, peaks, subjects, self._reshape)
            if rung.is_random:
                estimate, errors, moments[subjects] = _average(values, sums)
            else:
                estimate, errors, moments[subjects] = values[0], values[1:] - values[0], sums[0]
            gauged = errors[..., :1] / tolerance
            if gauge:
                gauged = np.concatenate([gauged, gauge(errors)], axis=-1)
            gauged = np.maximum(np.fmin(gauged, 1e30), -1e30)  # NaN counts as huge
            by_subject[subjects] += estimate[:, 0]
            rises += (estimate - estimate[:, :1]).sum(axis=0)
            parts.append((subjects, (gauged * gauged).sum(axis=0)))
            lean = lean + (0 if rung.is_random else gauged.sum(axis=(0, 1)))
            is_random |= rung.is_random
        variance = np.maximum(sum(squares.sum(axis=0) for _, squares in parts), lean**2)
        error, excess = np.sqrt(variance[0]) * tolerance, np.sqrt(variance.max())
        blame = np.zeros(n)
        for subjects, squares in parts:
            blame[subjects] = squares @ (variance / (excess**2 or 1))
        totals = by_subject.sum() + rises
        return Integral(
            totals, by_subject, moments, float(error), np.sqrt(variance), blame, is_random
        )

    def conclude(self, theta: Floats, peaks: Peaks) -> Integral:
        """The value to report. It is costly, so the last is remembered."""
        key = self.problem, *(x.tobytes() for x in (theta, *peaks))
        if self._concluded is None or self._concluded[0] != key:
            self._concluded = key, self._conclude(theta, peaks)
        return self._concluded[1]

    def _conclude(self, theta: Floats, peaks: Peaks) -> Integral:
        """Refining stops where errors happen to look small, so the sampled subjects are drawn
        afresh, on larger nets."""
        final = self._afresh(self._seed.branch("conclusion"))
        final._level = np.minimum(self._level + 2 * self._is_sampled, self._ladder.top)
        integral = final.integrate(single(theta), peaks)
        return replace(integral, error=float(np.hypot(integral.error, self.unreached)))

    def sketch(self, peaks: Peaks) -> Self:
        """The same on cheap rules, for a look at what lies far off."""
        top = np.maximum(
            self._ladder.top_within(SKETCH_NODES), peaks.has_outposts * self._ladder.first_net
        )
        if (self._level <= top).all():
            return self
        twin = copy.copy(self)
        twin._level = np.minimum(self._level, top)
        return twin

    def _afresh(self, seed: Seed) -> Self:
        twin = copy.copy(self)
        twin._ladder = self._new_ladder(seed)
        twin._level, twin._reshape = self._level.copy(), self._reshape.copy()
        return twin

    def refine(self, integral: Integral, allowed: float, *, frugal: bool = False) -> bool:
        """Moves up the subjects that keep the excess above `allowed`, unless none of them can.
        If `frugal`, only the cheap rungs are used."""
        top = self._ladder.top_within(min(self.most_nodes, CHEAP if frugal else np.inf))
        stuck = (self._level >= top) | (self._level < 0)
        blame = np.where(stuck, 0, integral.blame)
        if not blame.sum() > 0.1 * integral.blame.sum():
            return False
        ranked = np.argsort(blame, kind="stable")
        spared = (
            np.cumsum(blame[ranked]) <= blame.sum() * min((allowed / integral.excess) ** 2, 1) / 3
        )
        chosen = ranked[~spared]
        self._level[chosen] += 1
        self._concluded = None
        self._match_moments(chosen, integral.moments[chosen])
        return True

    def improve(
        self,
        theta: Floats,
        peaks: Peaks,
        integral: Integral,
        allowed: float,
        *,
        frugal: bool = False,
    ) -> Peaks | None:
        """Lays outposts for subjects that small grids do not serve, or else refines. Returns the
        peaks to go on with, unless nothing could be done."""
        if not frugal and self.most_nodes == np.inf:
            is_due = self._is_awkward & ~self._was_explored
            self._was_explored = self._was_explored | is_due
            found, shares, _ = explore(self.problem.engine, theta, peaks, is_due, self._seed)
            if shares.any():
                self._restart_on_nets(shares > 0)
                return found
        return peaks if self.refine(integral, allowed, frugal=frugal) else None

    @property
    def _is_awkward(self) -> Mask:
        return self._is_sampled | (self._level > self._ladder.top_within(AWKWARD))

    def _restart_on_nets(self, subjects: Mask) -> None:
        """Grids are no good where peaks crowd."""
        first = self._ladder.first_net
        self._level[subjects] = self._level[subjects].clip(first, first + 1)
        self._reshape[subjects] = np.eye(*self._reshape.shape[1:])

    def audit(self, theta: Floats, peaks: Peaks) -> tuple[Peaks, float]:
        """Looks for mass that the peaks or rules miss, and mends them. Returns the peaks to go on
        with, and about how much was missed."""
        self._n_audits += 1
        seed = self._seed.branch("audit", self._n_audits)
        found, shares, unreached = explore(
            self.problem.engine, theta, peaks, self._is_sampled, seed
        )
        self.unreached = unreached + float(shares.sum())
        # A first outpost may only ease a tail that nets do reach. A later one fills a hole.
        if shares @ np.where(peaks.has_outposts, 6, 1) > self.tolerance:
            self._restart_on_nets(shares > 0)
            return found, float(shares.sum())
        if (missed := self._widen(theta, peaks)) or not self._is_sampled.any():
            return peaks, missed
        # The conclusion's larger nets may also come upon a tail, and then show it by their error.
        final = self.conclude(theta, peaks)
        return peaks, final.error if final.excess > ROUGH_EXCESS and self.refine(final, 1) else 0.0

    def _widen(self, theta: Floats, peaks: Peaks) -> float:
        """Rules can agree by chance, or because all stop short of a long tail. So a much wider one
        is asked. If it disagrees, the subjects concerned are refined and the gap is returned."""
        points, (n, d, _) = single(theta), self._reshape.shape
        missed, wider, moments = np.zeros(n), self._level.copy(), np.full((n, d + 1, d), np.nan)
        for subjects, rung in self._batches(1):
            wider[subjects] = level = self._ladder.much_wider(int(self._level[subjects[0]]))
            own, variance = self._estimate(rung, points, peaks, subjects)
            auditor = self._ladder[level]
            if not auditor.is_random:
                missed[subjects] = np.abs(self._estimate(auditor, points, peaks, subjects)[0] - own)
                continue
            spread = np.append(np.full(d, 1 + 4 / max(d, 3)), 1)
            values, sums = self._apply(
                auditor.rules, points, peaks, subjects, self._reshape * spread
            )
            estimate, errors, sums = _average(values, sums)
            # Sampling errs by missing mass, so only a higher answer counts against a net.
            gap = estimate[:, 0] - own if rung.is_random else np.abs(estimate[:, 0] - own)
            # A few replicates can agree by chance, so no error is taken for less than is typical.
            noise = np.sqrt(variance + (errors[..., 0] ** 2).sum(axis=0))
            missed[subjects] = np.maximum(gap - 3 * np.maximum(noise, np.median(noise)), 0)
            moments[subjects] = sums * spread[0] * spread[::-1, None]
        allowed = self.tolerance / 5
        mendable = missed[wider > self._level].sum()
        if not (mendable > allowed or missed.sum() > self.tolerance):
            return 0.0
        chosen = np.flatnonzero(missed > allowed / (2 * n))
        self._level[chosen], self._concluded = wider[chosen], None
        self._match_moments(chosen, moments[chosen])
        return float(missed.sum())

    def _estimate(
        self, rung: Rung, points: Points, peaks: Peaks, subjects: Indices
    ) -> tuple[Floats, Floats]:
        """At point 0, with its sampling variance. A grid is not checked against another."""
        rules = rung.rules if rung.is_random else rung.rules[:1]
        values, moments = self._apply(rules, points, peaks, subjects, self._reshape)
        if not rung.is_random:
            return values[0, :, 0], np.zeros(len(subjects))
        estimate, errors, _ = _average(values, moments)
        return estimate[:, 0], (errors[..., 0] ** 2).sum(axis=0)

    def _match_moments(self, subjects: Indices, moments: Floats) -> None:
        usable = np.isfinite(moments).all(axis=(1, 2))
        subjects, mean, second = subjects[usable], moments[usable, :1], moments[usable, 1:]
        # A coarse rule may put all its weight on one node, so its moments are not taken whole: the
        # centre moves by one SD at most, and the spread is taken about where it ends up.
        mean = mean.transpose(0, 2, 1)
        shift = mean / np.maximum(np.linalg.norm(mean, axis=1, keepdims=True), 1)
        spread = second - shift @ (2 * mean - shift).transpose(0, 2, 1)
        root = np.linalg.cholesky(0.75 * spread + 0.25 * np.eye(mean.shape[1]))
        stretch, offset = self._reshape[subjects, :, :-1], self._reshape[subjects, :, -1:]
        self._reshape[subjects] = np.concatenate([stretch @ root, offset + stretch @ shift], axis=2)

    def _batches(self, n_points: int) -> Iterator[tuple[Indices, Rung]]:
        for level in np.flatnonzero(np.bincount(self._level + 1)[1:]):
            subjects, rung = np.flatnonzero(self._level == level), self._ladder[int(level)]
            size = max(MOST_NUMBERS_AT_ONCE // (n_points * len(rung.rules)), 1)
            for first in range(0, len(subjects), size):
                yield subjects[first : first + size], rung

    def _apply(
        self, rules: list[Rule], points: Points, peaks: Peaks, subjects: Indices, reshape: Floats
    ) -> tuple[Floats, Floats]:
        """loglik[rules][subjects][points], summed over peaks; and the main peaks' moments."""
        present = np.isfinite(peaks.log_mass[subjects])
        present[:, 0] = True
        row, rank = np.nonzero(present)
        which, main = subjects[row] * present.shape[1] + rank, np.flatnonzero(rank == 0)
        engine = self._engine()
        loglik = np.empty((len(rules), len(which), len(points.theta)))
        moments = np.empty((len(rules), len(which), reshape.shape[2], reshape.shape[1]))
        thinning = thinning_of(peaks.take(subjects))[present] if len(row) > len(main) else rank + 1
        for factor in np.flatnonzero(np.bincount(thinning)).tolist():
            alike = thinning == factor
            for k, rule in enumerate(rules):
                loglik[k, alike], moments[k, alike] = engine.integrate(
                    points, peaks, reshape, thinned(rule, factor), which[alike]
                )
        if len(which) > len(subjects):
            return np.logaddexp.reduceat(loglik, main, axis=1), moments[:, main]
        return loglik, moments


def variances_given_the_rest(root: Floats) -> Floats:
    return np.asarray(1 / (np.linalg.inv(root) ** 2).sum(axis=1))


def _log_mean(values: Floats) -> Floats:
    return np.logaddexp.reduce(values, axis=0) - np.log(len(values))


def _average(values: Floats, moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Over replicates: the estimate, errors whose squares sum to its variance, and the moments."""
    estimate, count = _log_mean(values), len(values)
    errors = np.expm1(values - estimate) / np.sqrt(count * (count - 1))
    weights = np.exp(values[..., 0] - estimate[:, 0])[..., None, None]
    return estimate, errors, (weights * moments).mean(axis=0)
