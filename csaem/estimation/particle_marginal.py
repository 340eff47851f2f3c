"""The marginal log-likelihood where that given the effects is estimated by particles.

The Gaussian filter's peaks show where to lay nodes, each of which gets a particle filter of its
own. Replicated nets then measure the error from both sources together.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from ..engine.engine import Engine
from ..engine.problem import Problem
from ..engine.structs import Peaks, Points
from ..model.symbolic.expressions import nodes_of
from ..runtime.arrays import Floats, Mask
from ..runtime.seeds import Seed
from .marginal import Gauge, Integral, Marginal, single, variances_given_the_rest
from .rules import Ladder, rough_ladder
from .tuning import GUIDE_COST, Tuning

MOST_PARTICLES = 4096
REPLAY_COST = 6  # for each of a node's groups, in particles
TYPICAL_GROUPS = 10
# Work is counted in the tape's operations on one lane, for 50 subjects at a precision of 1.
WORK_FOR_A_PASS, WORK_FOR_A_FIT = 1e11, 1.2e12
OVERHEAD = 20  # of a step for each noisy state, besides the tape
MOST_ROUNDS = 4
NARROWEST_PEAK = 1e-8


class ParticleMarginal(Marginal):
    value_aim, gradient_aim, slack, is_rough = 0.1, 0.08, 4.0, True

    def __init__(
        self, problem: Problem, seed: Seed, precision: float, particles: int | None = None
    ) -> None:
        self._tuning, self._n_tuned = Tuning(problem.engine.n_subjects, particles), 0
        self._work, self._n_groups = 0.0, 1  # so far; and in the latest integral
        self._allowance = precision**2 * max(1, problem.engine.n_subjects / 50)
        super().__init__(problem, seed, precision)

    def _new_ladder(self, seed: Seed) -> Ladder:
        engine = self.problem.engine
        return rough_ladder(engine.n_effects, engine.n_subjects, seed)

    def _engine(self) -> Engine:
        return self._tuning.applied(self.problem.engine, self._seed.key("particles"))

    @property
    def is_hard(self) -> Mask:
        return np.zeros(len(self._level), dtype=bool)

    @property
    def curvature_excess(self) -> float:
        return 1

    def looseness(self, root: Floats) -> Floats:
        """Nodes also suffer when a held deviate drags its effect off a thin crest, so its variance
        given the others counts as much."""
        return np.asarray((root**2).sum(axis=2) + variances_given_the_rest(root))

    def tune(self, theta: Floats, peaks: Peaks) -> None:
        self._n_tuned += 1
        seed, eta = self._seed.branch("tuning", self._n_tuned), self._typical(self.adopt(peaks))
        was_guided = self._tuning.trust > 0
        overhead = GUIDE_COST + REPLAY_COST * TYPICAL_GROUPS
        self._tuning.tune(self.problem.engine, theta, eta, seed, overhead, MOST_PARTICLES)
        self._reshape[was_guided != (self._tuning.trust > 0)] = np.eye(*self._reshape.shape[1:])

    @property
    def _is_awkward(self) -> Mask:
        return np.zeros(len(self._level), dtype=bool)  # the Gaussian filter's tails may be false

    def adopt(self, peaks: Peaks) -> Peaks:
        """Where the guide is of no use, neither are its peaks: nodes start from the population."""
        width = peaks.root[:, 0].diagonal(axis1=1, axis2=2).min(axis=1, initial=1)
        is_sound = np.isfinite(peaks.log_mass[:, 0]) & (width > NARROWEST_PEAK)
        if not (is_astray := ~is_sound | (self._tuning.trust == 0)).any():
            return peaks
        centre, root, log_mass, tether = (x.copy() for x in peaks)
        centre[is_astray], root[is_astray] = 0, np.eye(centre.shape[2])
        log_mass[is_astray] = np.where(np.arange(centre.shape[1]), -np.inf, 0)
        return Peaks(centre, root, log_mass, tether)

    @property
    def is_exhausted(self) -> bool:
        return self._work > WORK_FOR_A_FIT * self._allowance

    def integrate(self, points: Points, peaks: Peaks, gauge: Gauge | None = None) -> Integral:
        self._n_groups = len(points.anchor)
        self._work += float(self._node_cost() @ self._nodes())
        if len(points.theta) > 2:
            # As in truncated importance sampling: the bias falls along with the error.
            points = points._replace(largest_gain=0.5 * np.log(2 * self._nodes().mean()))
        return super().integrate(points, peaks, gauge)

    def rise(self, points: Points, peaks: Peaks) -> float | None:
        """By replay, unless two separate values would tell it better."""
        with self.coarsened(0.5):  # a difference needs fewer nodes
            integral = self.integrate(points, peaks, lambda errors: np.diff(errors, axis=-1))
        rise = float(integral.totals[1] - integral.totals[0])
        is_sharp = integral.gauged[1] <= 2 * integral.error + 0.01
        return rise if is_sharp and np.isfinite(rise) else None

    def refine(self, integral: Integral, allowed: float, *, frugal: bool = False) -> bool:
        """Errors fall as the root of the nodes, so each subject goes at once to the number that
        meets the aim for the least work."""
        cost, nodes, is_measured = self._node_cost(), self._nodes(), self._level >= 0
        # A few replicates give only a rough idea of one subject's variance.
        blame = integral.blame + np.median(integral.blame[is_measured])
        variance = blame / (blame @ is_measured) * nodes * min(integral.excess / allowed, 6) ** 2
        wanted = np.sqrt(variance / cost) * np.sqrt(variance * cost).sum() * 1.3
        budget = WORK_FOR_A_PASS * self._allowance / (4 if frugal else 1)
        is_short = wanted @ cost > budget
        levels = np.log2(wanted * min(1, budget / (wanted @ cost)) / self._ladder.n_nodes(0))
        levels = np.nan_to_num(levels).clip(0, self._ladder.top)
        for rounding in (0.5, 0.0) if not is_short else (0.9,):
            chosen = np.flatnonzero((np.ceil(levels - rounding) > self._level) & is_measured)
            if blame[chosen].sum() > 0.2 * blame.sum():
                self._level[chosen] = np.ceil(levels - rounding)[chosen]
                self._match_moments(chosen, integral.moments[chosen])
                return True
        return False

    def audit(self, theta: Floats, peaks: Peaks) -> tuple[Peaks, float]:
        """Looks for paths that the guide misses. The nets' heavy tails look after the effects."""
        seed = self._seed.branch("audit", self._n_tuned)
        if not self._tuning.audit(self.problem.engine, theta, self._typical(peaks), seed):
            return peaks, 0.0
        self.tune(theta, peaks)
        return peaks, np.inf

    def _conclude(self, theta: Floats, peaks: Peaks) -> Integral:
        """Rounds of fresh draws are pooled until the error is small enough. A value needs no
        replays, so more of the work goes into particles. Of the moments, only the means are given,
        as they are before any reshaping."""
        twin, pooled = self._afresh(self._seed), None
        twin._tuning = self._tuning.enlarged()
        twin._level = np.where(self._level < 0, -1, np.maximum(self._level - 4, 0))
        for attempt in range(MOST_ROUNDS):
            twin = twin._afresh(self._seed.branch("conclusion", attempt))
            latest = twin.integrate(single(theta), peaks)
            pooled = _pooled(pooled, latest) if pooled else latest
            if not (pooled.excess > 1.15 and np.isfinite(pooled.totals[0])):
                break
            allowed = 1 / np.sqrt(1 - pooled.excess**-2)
            if latest.excess > allowed and attempt < MOST_ROUNDS - 1:
                twin.refine(latest, allowed)
        assert pooled
        self._work = twin._work
        means = twin._standardised(pooled.moments[:, 0])
        return replace(pooled, moments=means[:, None])

    def sketch(self, peaks: Peaks) -> Self:
        return self  # replays already make do with fewer nodes

    def individuals(self, peaks: Peaks, integral: Integral) -> Floats:
        """Posterior means, since the peaks are only the Gaussian filter's."""
        return _placed(peaks, integral.moments[:, 0])

    def _nodes(self) -> Floats:
        return np.where(self._level < 0, 0, self._ladder.n_nodes(0) * 2.0**self._level).astype(
            float
        )

    def _node_cost(self) -> Floats:
        events, system = self.problem.engine.events, self.problem.system
        steps = np.add.reduceat(events.substeps + 1, events.first_row[:-1])
        step_cost = len(nodes_of(system.dynamics)) / 2 + OVERHEAD * system.n_noisy
        paths = np.clip(self._tuning.sizes / 8, 2, 32)
        replays = (REPLAY_COST + paths - 2) * self._n_groups * (self._n_groups > 1)
        return steps * ((self._tuning.sizes + GUIDE_COST + replays) * step_cost).astype(float)

    def _typical(self, peaks: Peaks) -> Floats:
        return _placed(peaks, self._reshape[..., -1])

    def _standardised(self, z: Floats) -> Floats:
        stretched = np.einsum("sij,sj->si", self._reshape[..., :-1], np.nan_to_num(z))
        return self._reshape[..., -1] + stretched


def _placed(peaks: Peaks, z: Floats) -> Floats:
    return peaks.centre[:, 0] + np.einsum("sij,sj->si", peaks.root[:, 0], z)


def marginal_of(
    problem: Problem, seed: Seed, precision: float, particles: int | None = None
) -> Marginal:
    if problem.system.needs_particles:
        return ParticleMarginal(problem, seed, precision, particles)
    return Marginal(problem, seed, precision)


def _pooled(earlier: Integral, latest: Integral) -> Integral:
    """A much rougher round is dropped, since the log of its estimate is too low."""
    share = latest.error**2 / (earlier.error**2 + latest.error**2)
    if not share > 0.1:
        return latest
    by_subject = share * earlier.by_subject + (1 - share) * latest.by_subject
    factor = float(np.sqrt(1 - share))
    return replace(
        latest,
        totals=by_subject.sum(keepdims=True),
        by_subject=by_subject,
        error=factor * latest.error,
        gauged=factor * latest.gauged,
    )
