"""The marginal log-likelihood where that given the effects is estimated by particles.

The Gaussian filter's peaks show where to lay nodes, each of which gets a particle filter of its
own. Replicated nets then measure the error from both sources together.
"""

import numpy as np

from ..binding import Problem
from ..core.engine import Engine
from ..core.layout import Floats, Mask, Peaks, Points
from ..seeds import Seed
from .marginal import Integral, Marginal, single
from .rules import NET_SIZES, REPLICATES
from .tuning import Tuning

FILTER_VARIANCE = 0.25
MOST_PARTICLES = 4096
MOST_STEPS = 4e9  # of particles, in one pass over the subjects, at a precision of 1


class ParticleMarginal(Marginal):
    aim = 0.07
    slack = 4.0
    is_rough = True

    def __init__(
        self, problem: Problem, seed: Seed, precision: float, particles: int | None = None
    ) -> None:
        self._tuning, self._n_tuned = Tuning(problem.engine.n_subjects, particles), 0
        super().__init__(problem, seed, precision)

    def _engine(self) -> Engine:
        return self._tuning.applied(self.problem.engine, self._seed.key("particles"))

    @property
    def is_hard(self) -> Mask:
        return np.zeros(len(self._level), dtype=bool)

    def tune(self, theta: Floats, peaks: Peaks) -> None:
        self._n_tuned += 1
        seed, tuning = self._seed.branch("tuning", self._n_tuned), self._tuning
        eta = self._typical(peaks)
        tuning.tune(self.problem.engine, theta, eta, seed, FILTER_VARIANCE, MOST_PARTICLES)

    def adopt(self, peaks: Peaks) -> Peaks:
        """Where the guide is of no use, neither are its peaks: nodes start from the population."""
        narrowest = peaks.root[:, 0].diagonal(axis1=1, axis2=2).min(axis=1, initial=1)
        is_astray = (
            (self._tuning.trust == 0) | ~np.isfinite(peaks.log_mass[:, 0]) | (narrowest < 1e-8)
        )
        if not is_astray.any():
            return peaks
        centre, root, log_mass = (x.copy() for x in peaks)
        centre[is_astray], root[is_astray] = 0, np.eye(centre.shape[2])
        log_mass[is_astray] = np.where(np.arange(centre.shape[1]), -np.inf, 0)
        return Peaks(centre, root, log_mass)

    def rise(self, points: Points, peaks: Peaks) -> float | None:
        """From the first of two points to the second, by replay; or None if two separate values
        would tell it better."""
        integral = self.integrate(points, peaks, _gauge_rise)
        rise = float(integral.totals[1] - integral.totals[0])
        is_sharp = integral.excess <= 1e6 * (2 * integral.error + 0.01)
        return rise if is_sharp and np.isfinite(rise) else None

    def refine(self, integral: Integral, allowed: float, *, frugal: bool = False) -> bool:
        """Errors fall as the root of the nodes, so each subject goes at once to the number that
        meets the aim for the least work."""
        cost = (self._tuning.sizes + 40) * self._steps()
        nodes = REPLICATES * np.take(NET_SIZES, self._level)
        # Eight replicates give only a rough idea of one subject's variance.
        blame = np.where(self._level < 0, 0, 0.7 * integral.blame + 0.3 * np.median(integral.blame))
        unit = blame / blame.sum() * nodes * min(integral.excess / allowed, 4) ** 2 * 1.2
        wanted = np.sqrt(unit / cost) * np.sqrt(unit * cost).sum()
        budget = MOST_STEPS * self.precision**2 * max(1, len(cost) / 50) / (30 if frugal else 1)
        wanted *= min(1, budget / (wanted @ cost))
        levels = np.clip(
            np.nan_to_num(np.round(np.log2(wanted / (REPLICATES * NET_SIZES[0])))),
            0,
            self._ladder.top,
        )
        chosen = np.flatnonzero((levels > self._level) & (self._level >= 0))
        if not len(chosen) and wanted @ cost < budget / 2:
            chosen = np.array(
                [np.where(self._level < self._ladder.top, blame / cost / nodes, 0).argmax()]
            )
            levels = np.minimum(self._level + 1, self._ladder.top)
            chosen = chosen[levels[chosen] > self._level[chosen]]
        self._level[chosen] = levels[chosen]
        self._match_moments(chosen, integral.moments[chosen])
        return len(chosen) > 0

    def audit(self, theta: Floats, peaks: Peaks) -> float:
        """Looks for paths that the guide misses. The nets' heavy tails look after the effects."""
        seed = self._seed.branch("audit", self._n_tuned)
        if not self._tuning.audit(self.problem.engine, theta, self._typical(peaks), seed):
            return 0.0
        self.tune(theta, peaks)
        return np.inf

    def conclude(self, theta: Floats, peaks: Peaks) -> Integral:
        """A value alone needs no replays, so it can afford more nodes than a survey has."""
        final = self._afresh()
        integral = final.integrate(single(theta), peaks)
        while integral.excess > 1.2 and final.refine(integral, 1):
            integral = final.integrate(single(theta), peaks)
        return integral

    def individuals(self, peaks: Peaks, integral: Integral) -> Floats:
        """Posterior means, since the peaks are only the Gaussian filter's."""
        return self._typical(peaks, integral.moments[:, 0])

    def _typical(self, peaks: Peaks, standardised: Floats | None = None) -> Floats:
        z = self._reshape[..., -1]
        if standardised is not None:
            z = z + np.einsum("sij,sj->si", self._reshape[..., :-1], np.nan_to_num(standardised))
        return peaks.centre[:, 0] + np.einsum("sij,sj->si", peaks.root[:, 0], z)

    def _steps(self) -> Floats:
        events = self.problem.engine.events
        return np.add.reduceat(events.substeps + 1, events.first_row[:-1])


def marginal_of(
    problem: Problem, seed: Seed, precision: float, particles: int | None = None
) -> Marginal:
    if problem.system.needs_particles:
        return ParticleMarginal(problem, seed, precision, particles)
    return Marginal(problem, seed, precision)


def _gauge_rise(errors: Floats) -> Floats:
    """Scaled so that it outweighs the error of the value itself."""
    return 1e6 * (errors[..., 1:] - errors[..., :1])
