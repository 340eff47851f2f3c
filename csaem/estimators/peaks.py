"""Finds and follows the peaks of each subject's posterior over its effects."""

import numpy as np

from ..binding import Problem
from ..core.engine import Engine
from ..core.layout import Floats, Mask, Peaks
from ..seeds import Seed

MOST_PEAKS = 12
SCOUTS, DRAWS_PER_SCOUT = 4, 8
LEAST_LOG_SHARE = -10


def possible_effects(problem: Problem, theta: Floats, seed: Seed) -> tuple[Floats, Mask]:
    """Deviates[subjects][1][effects] under which a subject's data are possible, and whether any
    were found. They are zero wherever that will do."""
    engine = problem.engine
    eta = np.zeros((engine.n_subjects, 1, engine.n_effects))
    possible = np.isfinite(engine.conditional(theta, eta)[:, 0])
    for attempt in range(0 if possible.all() else 16):
        scattered = 2 * seed.generator("possible", attempt).standard_normal((16, engine.n_effects))
        best = _best(engine, theta, np.tile(scattered, (engine.n_subjects, 1, 1)), 1)
        eta[~possible] = best[~possible]
        possible = np.isfinite(engine.conditional(theta, eta)[:, 0])
    return eta, possible


def peaks_near(engine: Engine, theta: Floats, guesses: Floats) -> Peaks:
    """One peak a subject, climbed from the best of guesses[subjects][guesses][effects]."""
    return _climb(engine, theta, _best(engine, theta, guesses, 1))


def follow(engine: Engine, peaks: Peaks, old: Floats, new: Floats, direct: Mask) -> Peaks:
    """Where the peaks have gone, now that the parameters have moved.

    Rich data hold a subject's effects in place, and poor data its deviates: both are tried.
    """
    carried = engine.carry(np.where(direct, new, old), new, peaks.centre)
    n, count, d = carried.shape
    guesses = np.stack([carried, peaks.centre], axis=2).reshape(n, 2 * count, d)
    centre = _best(engine, new, guesses, count)
    return _climb(engine, new, centre, peaks.root, np.isfinite(peaks.log_mass))


def scout(engine: Engine, theta: Floats, peaks: Peaks, seed: Seed) -> Peaks:
    """The known peaks, and any others that climbs from scattered points reach."""
    n, _, d = peaks.centre.shape
    draws = 1.5 * seed.generator().standard_normal((SCOUTS * DRAWS_PER_SCOUT, d))
    scattered = np.tile(draws, (n, 1, 1))
    is_known = np.zeros(scattered.shape[:2], dtype=bool)
    for k in range(peaks.centre.shape[1]):
        is_near = _square_distances(peaks.centre[:, k], peaks.root[:, k], scattered) < 16 + d
        is_known |= is_near & np.isfinite(peaks.log_mass[:, k, None])
    centre = _best(engine, theta, scattered, SCOUTS, handicap=1e6 * is_known)
    return _climb(
        engine,
        theta,
        np.concatenate([peaks.centre, centre], axis=1),
        np.concatenate([peaks.root, np.repeat(peaks.root[:, :1], SCOUTS, axis=1)], axis=1),
        np.concatenate([np.isfinite(peaks.log_mass), np.ones((n, SCOUTS), dtype=bool)], axis=1),
    )


def _best(
    engine: Engine, theta: Floats, guesses: Floats, groups: int, handicap: Floats | float = 0
) -> Floats:
    """The highest of each subject's guesses, within each of so many equal groups."""
    n, count, d = guesses.shape
    height = engine.conditional(theta, guesses) - 0.5 * np.einsum("sgk,sgk->sg", guesses, guesses)
    winner = (height - handicap).reshape(n * groups, -1).argmax(axis=1)
    grouped = guesses.reshape(n * groups, count // groups, d)
    return grouped[np.arange(n * groups), winner].reshape(n, groups, d)


def _climb(
    engine: Engine,
    theta: Floats,
    centre: Floats,
    root: Floats | None = None,
    wanted: Mask | None = None,
) -> Peaks:
    n, count, d = centre.shape
    root = np.tile(0.3 * np.eye(d), (n, count, 1, 1)) if root is None else root.copy()
    wanted = np.ones((n, count), dtype=bool) if wanted is None else wanted.copy()
    wanted[:, 0] = True
    log_mass = np.full((n, count), -np.inf)
    subjects = np.ascontiguousarray(np.nonzero(wanted)[0])
    centre[wanted], root[wanted], log_mass[wanted] = engine.climb(
        theta, subjects, centre[wanted], root[wanted]
    )
    log_mass += np.log(root.diagonal(axis1=2, axis2=3)).sum(axis=2)
    peaks = Peaks(centre, root, log_mass)
    return peaks if count == 1 else _distinct(peaks)


def _by_mass(peaks: Peaks) -> Peaks:
    order = np.argsort(-peaks.log_mass, axis=1, kind="stable")
    order = order[:, : max(np.isfinite(peaks.log_mass).sum(axis=1).max(), 1)]
    subjects = np.arange(len(order))[:, None]
    return Peaks(*(np.ascontiguousarray(x[subjects, order]) for x in peaks))


def _distinct(peaks: Peaks) -> Peaks:
    """Drops peaks that are negligible, or lie within one SD of a heavier one."""
    centre, root, log_mass = _by_mass(peaks)
    log_mass[log_mass < log_mass[:, :1] + LEAST_LOG_SHARE] = -np.inf
    for heavier in range(centre.shape[1] - 1):
        live = np.flatnonzero(np.isfinite(log_mass[:, heavier]))
        lighter = centre[live, heavier + 1 :]
        is_twin = _square_distances(centre[live, heavier], root[live, heavier], lighter) < 1
        log_mass[live, heavier + 1 :] -= np.where(is_twin, np.inf, 0)
    return Peaks(*(x[:, :MOST_PEAKS].copy() for x in _by_mass(Peaks(centre, root, log_mass))))


def _square_distances(centre: Floats, root: Floats, points: Floats) -> Floats:
    """From one peak a subject to points[subjects][points][effects], in the peak's SDs."""
    z = (points - centre[:, None]) @ np.linalg.inv(root).transpose(0, 2, 1)
    return np.einsum("spk,spk->sp", z, z)
