"""Chooses each subject's particle filter by trying it out.

The log of an unbiased estimate is low by about half its variance, and lower still if the filter
misses some of the likelihood altogether. So of two filters, the higher on average is the better.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..engine.engine import Engine
from ..engine.structs import Particles, Proposal
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.errors import DataError
from ..runtime.seeds import Seed

FEWEST = 8  # particles
TWIST_COST = 10  # in particles
TRIALS = 16
LOWER_POWERS = (0.5, 0.15, 0.0)  # powers to try when the twisted proposal does poorly
ROUGH, MILD_POWER = 0.15, 0.8  # one particle's variance for each row; the tempering beyond that
POOR = 1.0  # variance with the fewest particles
SECOND_OPINION = 128  # particles
RESAMPLE_BELOW = 0.8
LOST = -1e9  # stands for the log of an estimate of 0
MOST_BYTES = 2**30  # for one thread's backward filter, and again for its particles


@dataclass(frozen=True)
class Filters:
    """Each subject's particles, and the power on look-ahead weights: 0 is a bootstrap filter."""

    sizes: Indices
    tempering: Floats
    is_misled: Mask  # by the twisted proposal, which follows just one of several paths
    has_fixed_sizes: bool

    @classmethod
    def plain(cls, n_subjects: int, sizes: int | None = None) -> Self:
        """With `sizes`, only the tempering is ever chosen."""
        everyone = np.full(n_subjects, sizes or FEWEST)
        return cls(everyone, np.ones(n_subjects), np.zeros(n_subjects, dtype=bool), bool(sizes))

    @classmethod
    def chosen(cls, engine: Engine, theta: Floats, eta: Floats, seed: Seed, most: int) -> Self:
        """Tuned for single estimates, and again if the twisted proposal turns out to mislead."""
        at = engine, theta, eta
        found = cls.plain(engine.n_subjects).tuned(*at, seed.branch("tuning"), TWIST_COST, most)
        warned = found.audited(*at, seed.branch("audit"))
        return warned.tuned(*at, seed.branch("again"), TWIST_COST, most) if warned else found

    def applied(self, engine: Engine, key: int) -> Engine:
        return _filters(engine, np.minimum(self.sizes, room_for(engine)), self.tempering, key)

    def of(self, subjects: Indices, least: int = 1) -> Self:
        """For an engine with these subjects, each with at least so many particles."""
        sizes = np.maximum(self.sizes[subjects], least)
        return type(self)(sizes, self.tempering[subjects], self.is_misled[subjects], True)

    def enlarged(self) -> Self:
        grows = (self.sizes < 64) & (not self.has_fixed_sizes)
        return replace(self, sizes=np.where(grows, 4 * self.sizes, self.sizes))

    def tuned(
        self, engine: Engine, theta: Floats, eta: Floats, seed: Seed, overhead: float, most: int
    ) -> Self:
        """At eta[subjects][effects]. `overhead` is what else a filter costs, in particles."""
        trials = _Trials(engine, theta, eta, seed)
        sizes, tempering = np.full(len(eta), FEWEST), np.where(self.is_misled, 0.0, 1.0)
        logs = trials.run(sizes, tempering)
        # A twisted proposal that is plainly imperfect does better when it is tempered a little.
        is_rough = FEWEST * _spread(logs) > ROUGH * np.diff(engine.events.first_row)
        if (is_rough := is_rough | (_spread(logs) > POOR)).any():
            tempering[is_rough] *= MILD_POWER
            logs[is_rough] = trials.run(sizes * is_rough, tempering)[is_rough]
        if (is_poor := (_spread(logs) > POOR) & ~self.is_misled).any():
            sizes[is_poor] *= 4
            logs[is_poor] = trials.run(sizes * is_poor, tempering)[is_poor]
            for power in LOWER_POWERS:
                rival = trials.run(sizes * is_poor, np.full(len(eta), power))
                noise = np.sqrt(rival.var(axis=1) / TRIALS)
                is_better = is_poor & (rival.mean(axis=1) - noise > logs.mean(axis=1))
                logs[is_better], tempering[is_better] = rival[is_better], power
        most = min(most, room_for(engine))
        while not self.has_fixed_sizes:
            # Precision for the work, 1 / ((N + overhead) exp(v / N)), peaks at this N.
            v, is_lost = sizes * _spread(logs), (logs == LOST).all(axis=1)
            factor = 2 ** np.floor(np.log2((v + np.sqrt(v * (v + 4 * overhead))) / 2 / sizes) + 0.3)
            if not (
                short := (factor > 1) & (sizes < np.where(is_lost, min(most, 512), most))
            ).any():
                break
            sizes[short] = np.minimum(sizes * factor.clip(1, 4), most)[short]
            logs[short] = trials.run(sizes * short, tempering)[short]
        return replace(
            self, sizes=self.sizes if self.has_fixed_sizes else sizes, tempering=tempering
        )

    def audited(self, engine: Engine, theta: Floats, eta: Floats, seed: Seed) -> Self | None:
        """A twisted proposal that follows one of several possible paths gives an estimate that
        looks precise, but is too low. If bootstrap filters clearly find more for any subjects, the
        result marks them as misled."""
        trials, is_twisted = _Trials(engine, theta, eta, seed), self.tempering > 0
        own = trials.run(self.sizes * is_twisted, self.tempering)
        sizes = np.maximum(self.sizes, SECOND_OPINION)
        rival = trials.run(sizes * is_twisted, np.zeros(len(eta)))
        noise = np.sqrt((own.var(axis=1) + rival.var(axis=1)) / TRIALS)
        lead = rival.mean(axis=1) - own.mean(axis=1) - own.var(axis=1) / 2
        is_misled = is_twisted & (lead > 0.02 + 4.5 * noise)
        return replace(self, is_misled=self.is_misled | is_misled) if is_misled.any() else None


class _Trials:
    def __init__(self, engine: Engine, theta: Floats, eta: Floats, seed: Seed) -> None:
        self._engine, self._theta, self._seed, self._n_runs = engine, theta, seed, 0
        self._eta = np.repeat(eta[:, None], TRIALS, axis=1)

    def run(self, sizes: Indices, tempering: Floats) -> Floats:
        """Log estimates[subjects][trials]. A subject with no particles is left out."""
        self._n_runs += 1
        sizes = np.minimum(sizes, room_for(self._engine))
        engine = _filters(self._engine, sizes, tempering, self._seed.key(self._n_runs))
        return np.maximum(engine.conditional(self._theta, self._eta), LOST)


def gaussian_errors(engine: Engine, theta: Floats, eta: Floats, seed: Seed) -> Floats:
    """Each subject's log-likelihood given eta[subjects][effects], by the Gaussian filter, less that
    by particles."""
    logs = _Trials(engine, theta, eta, seed).run(np.full(len(eta), FEWEST), np.ones(len(eta)))
    by_particles = np.logaddexp.reduce(logs, axis=1) - np.log(TRIALS)
    return engine.conditional(theta, eta[:, None].copy())[:, 0] - by_particles


def _spread(logs: Floats) -> Floats:
    return logs.var(axis=1, ddof=1) + (logs == LOST).sum(axis=1)


def _filters(engine: Engine, sizes: Indices, tempering: Floats, key: int) -> Engine:
    return engine.using(Particles(Proposal.TWISTED, sizes, tempering, RESAMPLE_BELOW, key))


def can_twist(engine: Engine, growth: int = 1) -> bool:
    """Whether a subject's backward filter fits in memory, with so many times the steps."""
    m, q = engine.program.n_noisy, engine.program.n_noises
    return 64 * growth * engine.most_slots * (5 * m * (m + 2) + (m + 40) * q) <= MOST_BYTES


def require_room(engine: Engine) -> None:
    """A fit must be able to halve its steps once, to check them."""
    if not can_twist(engine, 2):
        raise DataError(
            f"A subject would take {engine.most_slots:,} steps, which is more than the particle "
            "filter has memory for. Split long series into several subjects."
        )


def room_for(engine: Engine) -> int:
    """The most particles whose normals can be kept."""
    return max(
        MOST_BYTES // (8 * engine.most_slots * max(engine.program.n_noises, 1)) // 64 * 64, 64
    )
