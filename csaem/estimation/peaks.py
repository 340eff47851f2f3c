"""Finds and follows the peaks of each subject's posterior over its effects."""

import numpy as np

from ..engine.engine import Engine
from ..engine.impossible import impossibility
from ..engine.problem import Problem
from ..engine.structs import Peaks
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed

MOST_PEAKS = 64
FEWEST_SCOUTS, MOST_SCOUTS, DRAWS_PER_SCOUT = 4, 12, 8
LEAST_LOG_SHARE, MAIN_PEAKS_LEAD = -10, 2
COVERED, CROWDED = 9, 4  # squared distances in SDs; an outpost is dropped only at the latter


def possible_effects(engine: Engine, theta: Floats, seed: Seed) -> tuple[Floats, Mask]:
    """Deviates[subjects][1][effects] under which a subject's data are possible, and whether any
    were found. They are zero wherever that will do."""
    eta = np.zeros((engine.n_subjects, 1, engine.n_effects))
    possible = np.isfinite(engine.conditional(theta, eta)[:, 0])
    for attempt in range(0 if possible.all() else 16):
        scattered = 2 * seed.generator("possible", attempt).standard_normal((16, engine.n_effects))
        best = _best(engine, theta, np.tile(scattered, (engine.n_subjects, 1, 1)), 1)
        eta[~possible] = best[~possible]
        possible = np.isfinite(engine.conditional(theta, eta)[:, 0])
    return eta, possible


def required_effects(problem: Problem, engine: Engine, theta: Floats, seed: Seed) -> Floats:
    """The same, or an error that says why some subject has none."""
    eta, possible = possible_effects(engine, theta, seed)
    if not possible.all():
        raise impossibility(problem, theta, int(possible.argmin()))
    return eta


def peaks_near(engine: Engine, theta: Floats, guesses: Floats) -> Peaks:
    """One peak a subject, climbed from the best of guesses[subjects][guesses][effects]."""
    n, _, d = guesses.shape
    centre, root = _best(engine, theta, guesses, 1), np.tile(0.3 * np.eye(d), (n, 1, 1, 1))
    return _climb_from(engine, theta, centre, root)


def first_peaks(engine: Engine, theta: Floats, seed: Seed) -> Peaks:
    """One a subject, with nothing to go by."""
    return peaks_near(engine, theta, possible_effects(engine, theta, seed)[0])


def follow(
    engine: Engine, peaks: Peaks, old: Floats, new: Floats, direct: Mask, keep_shape: Mask
) -> Peaks:
    """Where the peaks have gone, now that the parameters have moved.

    Rich data hold a subject's effects in place, and poor data its deviates: both are tried. The
    subjects in `keep_shape` keep their roots.
    """
    carried = engine.carry(np.where(direct, new, old), new, peaks.centre)
    n, count, d = carried.shape
    guesses = np.stack([carried, peaks.centre], axis=2).reshape(n, 2 * count, d)
    wanted = np.isfinite(peaks.log_mass) | (np.arange(count) == 0)
    found = _climb_all(
        engine, new, peaks._replace(centre=_best(engine, new, guesses, count)), wanted
    )
    is_kept = keep_shape[:, None] & ~peaks.is_outpost
    kept = found._replace(root=np.where(is_kept[..., None, None], peaks.root, found.root))
    return distinct(kept._replace(log_mass=found.log_mass - found.log_volume + kept.log_volume))


def scout(engine: Engine, theta: Floats, peaks: Peaks, seed: Seed) -> Peaks:
    """The known peaks, and any others that climbs from scattered points reach. A lesser peak of one
    subject, as with swapped rates, then shows where to look for those of the rest."""
    n, _, d = peaks.centre.shape
    count, generator = min(max(3 * d - 8, FEWEST_SCOUTS), MOST_SCOUTS), seed.generator()
    draws = 1.5 * generator.standard_normal((count * DRAWS_PER_SCOUT, d))
    peaks = _with_climbs(engine, theta, peaks, np.tile(draws, (n, 1, 1)), count)
    subject, rank = np.nonzero((np.isfinite(peaks.log_mass) & ~peaks.is_outpost)[:, 1:])
    if not len(subject) or n == 1:
        return peaks
    chosen = generator.integers(len(subject), size=2 * DRAWS_PER_SCOUT)
    main, lesser = peaks.centre[subject[chosen], 0], peaks.centre[subject[chosen], rank[chosen] + 1]
    hints = [peaks.centre[:, :1] + (lesser - main), np.tile(lesser, (n, 1, 1))]
    return _with_climbs(engine, theta, peaks, np.concatenate(hints, axis=1), 2)


def _with_climbs(engine: Engine, theta: Floats, peaks: Peaks, guesses: Floats, count: int) -> Peaks:
    """Climbs from the best new guess in each of so many groups."""
    centre = _best(engine, theta, guesses, count, np.where(_is_covered(peaks, guesses), 1e6, 0.0))
    found = _climb_from(engine, theta, centre, np.repeat(peaks.root[:, :1], count, axis=1))
    found.log_mass[_is_covered(peaks, found.centre)] = -np.inf
    return distinct(joined(peaks, found))


def joined(first: Peaks, second: Peaks, axis: int = 1) -> Peaks:
    return Peaks(*(np.concatenate(pair, axis) for pair in zip(first, second)))


def true_ones(peaks: Peaks) -> Peaks:
    return distinct(peaks._replace(log_mass=np.where(peaks.is_outpost, -np.inf, peaks.log_mass)))


def are_resolved(peaks: Peaks) -> bool:
    """On a narrower peak, rounding makes up spikes of likelihood."""
    return bool((peaks.root[:, 0].diagonal(axis1=1, axis2=2) > 1e-9).all())


def _best(
    engine: Engine, theta: Floats, guesses: Floats, groups: int, handicap: Floats | float = 0
) -> Floats:
    """The highest of each subject's guesses, within each of so many equal groups."""
    n, count, d = guesses.shape
    height = engine.conditional(theta, guesses) - 0.5 * np.einsum("sgk,sgk->sg", guesses, guesses)
    winner = (height - handicap).reshape(n * groups, -1).argmax(axis=1)
    grouped = guesses.reshape(n * groups, count // groups, d)
    return grouped[np.arange(n * groups), winner].reshape(n, groups, d)


def climb(engine: Engine, theta: Floats, subjects: Indices, starts: Peaks) -> Peaks:
    """For a flat list of starts, whose masses are not read."""
    pull = starts.tether[:, :-1]
    plane = np.column_stack([pull, starts.tether[:, -1] + (pull * starts.centre).sum(axis=1)])
    centre, root, height = engine.climb(theta, subjects, starts.centre, starts.root, plane)
    strain = plane[:, -1] - (pull * centre).sum(axis=1)
    found = Peaks(centre, root, height + strain**2 / 2, np.column_stack([pull, strain]))
    return found._replace(log_mass=found.log_mass + found.log_volume)


def _climb_all(engine: Engine, theta: Floats, starts: Peaks, wanted: Mask) -> Peaks:
    found = Peaks(*(x.copy() for x in starts))
    found.log_mass[:] = -np.inf
    subjects = np.ascontiguousarray(np.nonzero(wanted)[0])
    for whole, part in zip(found, climb(engine, theta, subjects, starts.take(wanted))):
        whole[wanted] = part
    return found


def _climb_from(engine: Engine, theta: Floats, centre: Floats, root: Floats) -> Peaks:
    n, count, d = centre.shape
    flat = centre.reshape(n * count, d), root.reshape(n * count, d, d)
    starts = Peaks(*flat, np.zeros(n * count), np.zeros((n * count, d + 1)))
    found = climb(engine, theta, np.arange(n).repeat(count), starts)
    return Peaks(*(x.reshape(n, count, *x.shape[1:]) for x in found))


def _by_mass(peaks: Peaks) -> Peaks:
    """The main peak stays first unless a true one is much heavier, since rules are tuned to it."""
    rank = -peaks.log_mass
    rank[:, 0] -= MAIN_PEAKS_LEAD
    is_absent = ~np.isfinite(rank) & (np.arange(rank.shape[1]) > 0)
    count = min((~is_absent).sum(axis=1).max(), MOST_PEAKS)
    order = np.lexsort((rank, peaks.is_outpost, is_absent))[:, :count]
    return peaks.take((np.arange(len(rank))[:, None], order))


def distinct(peaks: Peaks) -> Peaks:
    """Drops peaks that are negligible, or that one before them covers."""
    if peaks.centre.shape[1] == 1:
        return peaks
    centre, _, log_mass, _ = peaks = _by_mass(peaks)
    log_mass[log_mass < log_mass[:, :1] + LEAST_LOG_SHARE] = -np.inf
    limit = np.where(peaks.is_outpost, CROWDED, COVERED)
    for k in range(1, centre.shape[1]):
        log_mass[:, k:][_squared_distances(peaks, k - 1, centre[:, k:]) < limit[:, k:]] = -np.inf
    return _by_mass(peaks)


def _squared_distances(peaks: Peaks, k: int, points: Floats) -> Floats:
    """Of points[subjects][points][effects] from each subject's peak `k`, in its SDs."""
    squares, live = np.full(points.shape[:2], np.inf), np.isfinite(peaks.log_mass[:, k])
    whiten = np.linalg.inv(peaks.root[live, k]).transpose(0, 2, 1)
    z = (points[live] - peaks.centre[live, k, None]) @ whiten
    squares[live] = np.einsum("spk,spk->sp", z, z)
    return squares


def _is_covered(peaks: Peaks, points: Floats) -> Mask:
    """By a true peak."""
    covered = np.zeros(points.shape[:2], dtype=bool)
    for k, is_outpost in enumerate(peaks.is_outpost.T):
        covered |= (_squared_distances(peaks, k, points) < COVERED) & ~is_outpost[:, None]
    return covered
