"""Further places to lay nets, out on the long tails of subjects' posteriors.

A thin tail that curves away from its peak is seldom hit by nodes laid around the peak. Its mass is
then missed, and so is the error of missing it. Markov chains do find it, since they walk there.
Where their draws gather far from every peak, a normal distribution is fitted to them. That outpost
gets nodes of its own, as a lesser peak does.
"""

from typing import NamedTuple, Self

import numpy as np

from ..core.engine import Engine
from ..core.layout import Chains, Floats, Indices, Mask, Peaks
from ..data.events import of_subjects
from ..seeds import Seed

MOST = 4  # for a subject
CHAINS, LEGS, STEPS, ROUNDS = 16, 40, 12, 3
LEAST_SHARE = 0.01  # of the draws
SAME_WAY = 0.3  # the cosine between draws on one tail
ONWARD = 0.1  # an outpost's extra variance away from the peak, over its squared distance
FAR_MOVE = 0.25  # in a parameter, relative to itself


class Outposts(NamedTuple):
    """They are kept in the standardised coordinates of a subject's main peak, and move with it."""

    centre: Floats  # [subjects][MOST][effects]
    root: Floats
    share: Floats  # 0 where there is none
    theta: Floats  # [subjects][parameters], at which the chains last ran

    @classmethod
    def none(cls, n: int, d: int, n_parameters: int) -> Self:
        root = np.broadcast_to(np.eye(d), (n, MOST, d, d))
        theta = np.broadcast_to(np.nan, (n, n_parameters))
        return cls(np.zeros((n, MOST, d)), root, np.zeros((n, MOST)), theta)

    def added_to(self, peaks: Peaks) -> Peaks:
        if not self.share.any():
            return peaks
        centre, root, log_mass = (x[:, :1] for x in peaks)
        with np.errstate(divide="ignore"):
            log_mass = log_mass + np.log(self.share)
        own = centre + (root @ self.centre[..., None])[..., 0], root @ self.root, log_mass
        both = [np.concatenate(pair, axis=1) for pair in zip(peaks, own)]
        is_absent = ~np.isfinite(both[2]) & (np.arange(both[2].shape[1]) > 0)
        order = np.arange(len(centre))[:, None], np.argsort(is_absent, axis=1, kind="stable")
        return Peaks(*(np.ascontiguousarray(x[order]) for x in both))

    def explored(
        self, engine: Engine, theta: Floats, peaks: Peaks, subjects: Indices, seed: Seed
    ) -> tuple[Self, Floats]:
        """With more outposts for those of the subjects that were last explored far from `theta`;
        and the share of each one's posterior that the new ones cover. Each round sets out from
        the last one's too, and so gets further along a tail."""
        subjects = subjects[~np.isclose(self.theta[subjects], theta, FAR_MOVE, 0).all(axis=1)]
        gained = np.zeros(len(self.share))
        if not len(subjects):
            return self, gained
        more = type(self)(*(x.copy() for x in self))
        more.theta[subjects] = theta
        for attempt in range(ROUNDS):
            known = more.added_to(peaks)
            starts = Peaks(*(x[subjects] for x in known))
            draws = _walk(engine, theta, starts, subjects, seed.branch(attempt))
            found = np.array([more._extend(known, s, eta) for s, eta in zip(subjects, draws)])
            gained[subjects] += found
            if not len(subjects := subjects[found > 0]):
                break
        return more, gained

    def _extend(self, known: Peaks, subject: int, eta: Floats) -> float:
        z = _standardised(known, subject, 0, eta[_is_bare(known, subject, eta)])
        before, vacant = self.share[subject].sum(), np.flatnonzero(self.share[subject] == 0)
        for k, tail in zip(vacant, _tails(z, LEAST_SHARE * len(eta))):
            self.centre[subject, k], self.root[subject, k] = _fitted(tail)
            self.share[subject, k] = len(tail) / len(eta)
        return float(self.share[subject].sum() - before)


def _walk(engine: Engine, theta: Floats, starts: Peaks, subjects: Indices, seed: Seed) -> Floats:
    """Draws[subjects][draws][effects]. Most chains set out from the last peak or outpost, and the
    rest from the one before."""
    engine = type(engine)(engine.program, of_subjects(engine.events, subjects), engine.threads)
    last = np.isfinite(starts.log_mass).sum(axis=1, keepdims=True) - 1
    turn = np.arange(len(subjects))[:, None], np.maximum(last - np.arange(CHAINS) % 4 // 3, 0)
    spread = starts.root[turn] * 2 / np.sqrt(engine.n_effects)
    chains, draws = Chains(starts.centre[turn], spread, np.empty((len(subjects), CHAINS))), []
    for leg in range(LEGS):
        engine.metropolis(theta, chains, STEPS, 0, 0.0, seed.key(leg))
        draws.append(chains.eta.copy())
    return np.concatenate(draws[LEGS // 4 :], axis=1)


def _standardised(peaks: Peaks, subject: int, k: int, eta: Floats) -> Floats:
    offsets = eta - peaks.centre[subject, k]
    return np.asarray(np.linalg.solve(peaks.root[subject, k], offsets.T).T, dtype=float)


def _is_bare(peaks: Peaks, subject: int, eta: Floats) -> Mask:
    """Which draws lie further from each peak than all but a thousandth of its normal would."""
    d, is_bare = eta.shape[1], np.ones(len(eta), dtype=bool)
    for k in np.flatnonzero(np.isfinite(peaks.log_mass[subject])).tolist():
        is_bare &= (_standardised(peaks, subject, k, eta) ** 2).sum(axis=1) > d + 5 * d**0.5 + 4.5
    return is_bare


def _tails(z: Floats, least: float) -> list[Floats]:
    """Groups of at least so many draws that lie the same way from the peak, the largest first."""
    tails: list[Floats] = []
    while len(z):
        ways = z / np.linalg.norm(z, axis=1, keepdims=True)
        is_alike = ways @ ways.T > SAME_WAY
        if (members := is_alike[is_alike.sum(axis=1).argmax()]).sum() < least:
            break
        tails.append(z[members])
        z = z[~members]
    return tails


def _fitted(z: Floats) -> tuple[Floats, Floats]:
    """A chain's draws are much alike, so the peak's own shape counts as several more. And the
    tail goes on beyond where they got to."""
    (n, d), centre = z.shape, z.mean(axis=0)
    spread = ((z - centre).T @ (z - centre) + 2 * d * np.eye(d)) / (n + 2 * d)
    return centre, np.linalg.cholesky(spread + ONWARD * np.outer(centre, centre)).astype(float)
