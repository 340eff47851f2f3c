"""Weighted draws of a subject's effects, good for several posteriors at once.

Each round draws from one more proposal, and every draw is weighed against the mixture of all. The
first proposals are the population and the modes of the full posterior. Each later one is fitted to
whichever posterior is served worst. A round's draws are quasi-random, so with few effects they are
worth many more independent ones.
"""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from ..engine.engine import Engine
from ..likelihood import modes
from ..likelihood.sobol import sobol
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed

# A proposal is logistic along each axis, which is much like Student's t with 8 degrees of freedom.
SCALE = 0.62
MOST_ROUNDS, MOST_MODES, FEWEST_EFFECTIVE = 24, 3, 5

# Given subjects and their eta[subjects][draws][effects], returns each one's
# [draws][posteriors][any], whose first number is the log-likelihood that makes that posterior.
Judge = Callable[[Indices, Floats, Seed], list[Floats]]


def even_points(generator: np.random.Generator, sets: int, count: int, d: int) -> Floats:
    """[sets][count][d] in the unit cube. The first axis has a point in each of `count` equal
    slices, in order. The others are Sobol's, with a random digital shift for each set."""
    size, cells = 1 << (count - 1).bit_length(), np.empty((sets, count, d))
    digits = (size * sobol(size, max(d - 1, 0))[:, :count].T).astype(np.int64)
    cells[..., :1] = np.arange(count)[:, None]
    cells[..., 1:] = digits ^ generator.integers(size, size=(sets, 1, digits.shape[1]))
    points = (cells + generator.random(cells.shape)) / np.where(np.arange(d), size, count)
    return points.clip(1e-15, 1 - 1e-15)


class Effort(NamedTuple):
    """Numbers of draws."""

    from_population: int
    wanted: int  # the effective sample of each posterior
    most: int


class Cloud(NamedTuple):
    """One subject's draws."""

    eta: Floats
    weights: Floats  # [draws][posteriors]
    verdicts: Floats  # [draws][posteriors][any]


class _Proposals:
    """Those that some subjects have drawn from so far, with the draws eta[subjects][draws][effects]
    and the log of each draw's density under their mixture."""

    def __init__(self, n_subjects: int, d: int) -> None:
        self.eta, self.log_density = np.empty((n_subjects, 0, d)), np.empty((n_subjects, 0))
        self._used: list[tuple[Floats, Floats, Floats]] = []  # centres, inverse factors, log scales

    def draw(
        self, centre: Floats, chol: Floats, count: int, generator: np.random.Generator
    ) -> Floats:
        n, d = centre.shape
        z, chol = logit(even_points(generator, n, count, d)), SCALE * chol
        eta = np.ascontiguousarray(centre[:, None] + z @ chol.swapaxes(1, 2))
        scale = np.log(count) - np.log(chol.diagonal(axis1=1, axis2=2)).sum(axis=1)
        self._used.append((centre, np.linalg.inv(chol).astype(np.float64).swapaxes(1, 2), scale))
        old = np.logaddexp(self.log_density, _log_logistic(self.eta, *self._used[-1]))
        terms = np.array([_log_logistic(eta, *proposal) for proposal in self._used])
        new = np.log(np.exp(terms - (top := terms.max(axis=0))).sum(axis=0)) + top
        self.eta, self.log_density = np.hstack([self.eta, eta]), np.hstack([old, new])
        return eta

    def keep(self, kept: Mask) -> None:
        self.eta, self.log_density = self.eta[kept], self.log_density[kept]
        self._used = [(a[kept], b[kept], c[kept]) for a, b, c in self._used]

    def fitted(self, weights: Floats) -> tuple[Floats, Floats]:
        """Centres and Cholesky factors. Weights[subjects][draws] that rest on a few draws are
        flattened until they show a shape."""
        d = self.eta.shape[2]
        for _ in range(30):
            if not (is_poor := _effective(weights.T) < 5 * (d + 1)).any():
                break
            flatter = weights[is_poor] ** 0.7
            weights[is_poor] = flatter / flatter.sum(axis=1, keepdims=True)
        away = self.eta - (centre := weights[:, None] @ self.eta)
        spread = (away * weights[..., None]).swapaxes(1, 2) @ away
        spread += np.eye(d) * (1e-6 * spread + 1e-20)
        return centre[:, 0], np.linalg.cholesky(spread).astype(np.float64)


def _log_logistic(eta: Floats, centre: Floats, inverse: Floats, scale: Floats) -> Floats:
    z = np.abs((eta - centre[:, None]) @ inverse)
    return scale[:, None] - np.einsum("snk->sn", z + 2 * np.log1p(np.exp(-z)))


def weighed(engine: Engine, theta: Floats, judge: Judge, effort: Effort, seed: Seed) -> list[Cloud]:
    """The draws of each of the engine's subjects."""
    wanted = effort.wanted
    centres, chols, n_given = _first_proposals(
        engine, theta, seed, with_modes=effort.most > effort.from_population
    )
    proposals, clouds = _Proposals(engine.n_subjects, engine.n_effects), dict[int, Cloud]()
    left, count, total = np.arange(engine.n_subjects), effort.from_population, 0
    centre, chol, sizes = centres[:, 0], chols[:, 0], np.zeros(len(left))
    for turn in range(1, MOST_ROUNDS + 1):
        eta = proposals.draw(centre, chol, count, seed.generator("proposals", turn))
        ratios = (
            -0.5 * np.einsum("snk,snk->sn", proposals.eta, proposals.eta) - proposals.log_density
        )
        worst = np.empty(ratios.shape)
        for k, (subject, fresh) in enumerate(
            zip(left.tolist(), judge(left, eta, seed.branch("judge", turn)))
        ):
            verdicts = np.concatenate([clouds[subject].verdicts, fresh]) if total else fresh
            weights = _normalised(ratios[k, :, None] + verdicts[..., 0])
            clouds[subject], effective = (
                Cloud(proposals.eta[k].copy(), weights, verdicts),
                _effective(weights),
            )
            worst[k], sizes[subject] = weights[:, effective.argmin()], effective.min()
        is_open = (sizes[left] < wanted) | (turn < n_given[left])
        left, total = left[is_open], total + count
        if not len(left) or total >= effort.most:
            break
        proposals.keep(is_open)
        centre, chol = proposals.fitted(worst[is_open])
        count = max(math.ceil(wanted - sizes[left].min()), total // 4)
        if (is_given := turn < n_given[left]).any():
            centre[is_given], chol[is_given] = (x[left[is_given], turn] for x in (centres, chols))
            count = wanted
    if n_poor := (sizes < min(FEWEST_EFFECTIVE, wanted) - 1e-9).sum():
        cause = (
            f"For {n_poor} subject(s), the result rests on only a few draws of the effects. "
            "Their data may be far from what the model expects."
        )
        warnings.warn(cause, RuntimeWarning, stacklevel=2)
    return list(clouds.values())


def _first_proposals(
    engine: Engine, theta: Floats, seed: Seed, *, with_modes: bool
) -> tuple[Floats, Floats, Indices]:
    """Centres[subjects][proposals][effects], their Cholesky factors, and how many each subject
    has."""
    n, d = engine.n_subjects, engine.n_effects
    origin, identity = np.zeros((n, 1, d)), np.broadcast_to(np.eye(d), (n, 1, d, d))
    if not with_modes:
        return origin, identity, np.ones(n, np.int64)
    found = modes.first_modes(engine, theta, seed)
    centres, chols, masses, _ = modes.with_further_modes(engine, theta, found, seed.branch("modes"))
    is_usable = np.isfinite(masses) & (masses > masses.max(axis=1, keepdims=True) - 6)
    best = np.arange(n)[:, None], np.argsort(~is_usable, axis=1, kind="stable")[:, :MOST_MODES]
    return (
        np.hstack([origin, centres[best]]),
        np.hstack([identity, chols[best]]),
        1 + is_usable.sum(axis=1).clip(max=MOST_MODES),
    )


def _normalised(log_weights: Floats) -> Floats:
    """Along the first axis. Where no draw is possible, all count alike."""
    weights = np.fmax(log_weights, -1e300)
    weights -= weights.max(axis=0)
    np.exp(weights, out=weights)
    return weights / np.einsum("np->p", weights)


def _effective(weights: Floats) -> Floats:
    return 1 / np.einsum("np,np->p", weights, weights)
