"""Further places to lay nodes, along the long tails of subjects' posteriors.

A thin tail that curves away from its peak, as when the data fix only the sum of two clearances, is
seldom hit by nodes laid around the peak. Its mass is then missed, and so is the error of missing
it. So climbs are tethered far out along each wide axis. Where one finds much more than the peaks
account for, it stays as an outpost, with nodes of its own, and further ones set out from it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine
from ..engine.structs import Peaks
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from .peaks import COVERED, MOST_PEAKS, climb, distinct, joined

# How far ventures go, in SDs of the axis that they go along; and at most, in the population's.
DISTANCES, FURTHEST = np.array([-5.5, -3.3, -2, -1, 1, 2, 3.3, 5.5]), 3.5
LEEWAY = 0.35  # the SD of their tethers, in those of the axis
WIDE = 0.25  # an axis, beside the widest
LONGEST, LENGTH = 0.4, 0.6  # an outpost's SD along the crest, over its distance from its parent
# An outpost is wanted where nodes would have such a weight, and add so much to its variance.
HEAVY, COSTLY, LEAST_SHARE = 12.0, 0.3, 3e-4
SLIGHT, SMALL = 0.004, 0.03  # shares for which a sixteenth and a quarter of the nodes will do
SUBJECTS_AT_ONCE = 1000
ADDED = 3e-5  # a smaller gain in share is taken for none


class Exploration(NamedTuple):
    peaks: Peaks
    shares: Floats  # of each subject's posterior, in its new outposts
    unreached: float  # the sum of those in outposts for which there was no room


def explore(engine: Engine, theta: Floats, peaks: Peaks, wanted: Mask, seed: Seed) -> Exploration:
    """Adds outposts for the `wanted` subjects."""
    subjects, shares, unreached = np.flatnonzero(wanted), np.zeros(len(wanted)), 0.0
    for first in range(0, len(subjects), SUBJECTS_AT_ONCE):
        before, generator = _total(peaks), seed.generator("outposts", first)
        some = subjects[first : first + SUBJECTS_AT_ONCE]
        peaks, left_out = _with_outposts(engine, theta, peaks, some, generator)
        shares[some] = -np.expm1(before - _total(peaks))[some]
        unreached += left_out
    return Exploration(peaks, np.where(shares > ADDED, shares, 0), unreached)


def _with_outposts(
    engine: Engine, theta: Floats, peaks: Peaks, subjects: Indices, generator: np.random.Generator
) -> tuple[Peaks, float]:
    """Each turn adds the heaviest that a subject needs."""
    ventures, unreached = partial(_ventures, engine, theta, generator=generator), 0.0
    row, rank = np.nonzero(np.isfinite(peaks.log_mass[subjects]))
    owners, pool, lengths = ventures(subjects[row], peaks.take((subjects[row], rank)))
    for _ in range(2 * MOST_PEAKS):
        is_needed = _is_needed(peaks, owners, pool)
        is_full = (np.isfinite(peaks.log_mass).sum(axis=1) >= MOST_PEAKS)[owners]
        unreached += np.exp(pool.log_mass - _total(peaks)[owners])[is_needed & is_full].sum()
        needed = np.flatnonzero(is_needed & ~is_full)
        needed = needed[np.argsort(-pool.log_mass[needed], kind="stable")]
        if not len(needed):
            break
        subjects, first = np.unique(owners[needed], return_index=True)
        best, rest = needed[first], np.delete(needed, first)
        new = climb(engine, theta, subjects, _slackened(pool.take(best), lengths[best]))
        column = Peaks(*(x[:, :1].copy() for x in peaks))
        column.log_mass[:] = -np.inf
        for whole, part in zip(column, new):
            whole[subjects, 0] = part
        before, peaks = _total(peaks), distinct(joined(peaks, column))
        has_stayed = (_total(peaks) > before + ADDED)[subjects]
        more = ventures(subjects[has_stayed], new.take(has_stayed))
        owners, lengths = np.append(owners[rest], more[0]), np.append(lengths[rest], more[2])
        pool = joined(pool.take(rest), more[1], axis=0)
    return peaks, float(unreached)


def thinning_of(peaks: Peaks) -> Indices:
    """By how much each one's nodes can be cut, since a slight outpost's errors hardly matter."""
    share = np.exp(peaks.log_mass - _total(peaks)[:, None])
    return np.where(peaks.is_outpost, np.select([share < SLIGHT, share < SMALL], [16, 4], 1), 1)


def _total(peaks: Peaks) -> Floats:
    return np.asarray(np.logaddexp.reduce(peaks.log_mass, axis=1))


def _ventures(
    engine: Engine, theta: Floats, subjects: Indices, parents: Peaks, generator: np.random.Generator
) -> tuple[Indices, Peaks, Floats]:
    """Each one's subject, where it got to, and how long an outpost there could be."""
    axes, sds = _ways(parents, generator)
    distances = np.abs(sds[..., None] * DISTANCES)
    parent, k, step = np.nonzero((distances > 0) & (distances < FURTHEST))
    way, sd = axes[parent, :, k], sds[parent, k, None]
    origins, owners = parents.take(parent), subjects[parent]
    tether = np.column_stack([way / (LEEWAY * sd), np.zeros(len(way))])
    starts = origins._replace(
        centre=origins.centre + DISTANCES[step, None] * sd * way, tether=tether
    )
    found = climb(engine, theta, owners, starts)
    # A crest strays from a straight line by the square of the distance along it.
    offset = found.centre - origins.centre
    across = offset - way * (offset * way).sum(axis=1, keepdims=True)
    sag = np.linalg.norm(np.linalg.solve(origins.root, across[..., None]), axis=(1, 2))
    lengths = np.linalg.norm(offset, axis=1) * np.minimum(LENGTH / np.sqrt(sag + 1e-9), LONGEST)
    return owners, found, lengths


def _ways(parents: Peaks, generator: np.random.Generator) -> tuple[Floats, Floats]:
    """Unit vectors[parents][effects][ways], and the SD along each, or 0 if it is not to be taken.
    They are the wide axes, and for an outpost also mixtures of them: on a curved sheet, climbs
    along the axes alone all slide onto the same few lines."""
    axes, sds, _ = np.linalg.svd(parents.root)
    sds = sds * (sds >= WIDE * sds[:, :1])
    mixed = axes * sds[:, None] @ np.linalg.qr(generator.standard_normal(axes.shape))[0]
    sizes = np.linalg.norm(mixed, axis=1)
    is_wanted = parents.is_outpost & (np.count_nonzero(sds, axis=1) > 1)
    ways = np.concatenate([axes, mixed / sizes[:, None]], axis=2)
    return ways, np.hstack([sds, sizes * is_wanted[:, None]])


def _slackened(ventures: Peaks, lengths: Floats) -> Peaks:
    """With tethers for these lengths, whose force is the same, so that they stay in place."""
    factor = 1 / (np.linalg.norm(ventures.tether[:, :-1], axis=1) * lengths)[:, None]
    pull, strain = ventures.tether[:, :-1] * factor, ventures.tether[:, -1:] / factor
    return ventures._replace(tether=np.hstack([pull, strain]))


def _is_needed(peaks: Peaks, owners: Indices, ventures: Peaks) -> Mask:
    share = ventures.log_mass - _total(peaks)[owners]
    is_live = np.isfinite(peaks.log_mass)
    whiten = np.zeros_like(peaks.root)
    whiten[is_live] = np.linalg.inv(peaks.root[is_live])
    squares = np.empty((len(owners), is_live.shape[1]))
    for k in range(is_live.shape[1]):
        z = np.einsum("vij,vj->vi", whiten[owners, k], ventures.centre - peaks.centre[owners, k])
        squares[:, k] = np.where(is_live[owners, k], (z * z).sum(axis=1), np.inf)
    weight = share - ventures.log_volume + (squares / 2 + peaks.log_volume[owners]).min(axis=1)
    is_heavy = (weight > np.log(HEAVY)) & (weight + share > np.log(COSTLY))
    is_apart = squares.min(axis=1) > COVERED
    return np.asarray(is_heavy & is_apart & (share > np.log(LEAST_SHARE)))
