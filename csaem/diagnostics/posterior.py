"""Draws of effects and paths given each subject's data, on any route."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ..engine.combinations import chosen
from ..engine.engine import Engine
from ..engine.problem import at_level, with_times
from ..engine.quantities import Paths
from ..inference.uncertainty import parameter_draws
from ..likelihood.filters import Filters
from ..likelihood.modes import values_at
from ..model.structure import System
from ..runtime.arrays import Floats, Indices
from ..runtime.options import whole_number
from ..runtime.seeds import Seed
from .scene import NUMBERS_AT_ONCE, Scene
from .weighing import Effort, even_points, weighed

MOST_DRAWS, MOST_FILTERS = 20, 4  # in proportion to the draws that are wanted
PATH_PARTICLES, PATH_FACTOR = 64, 4
FEWEST_EFFECT_DRAWS, MOST_PATHS = 40, 1_000_000
# Of the parameters. With measurements, each needs the subjects' posteriors afresh.
FEWEST_PARAMETER_DRAWS, MOST_PARAMETER_DRAWS, DRAWS_FOR_EACH = 40, 1000, 20
# A run of a filter gives several paths, once there are enough runs. A particle filter's paths share
# their ancestors. The quadrature filter's do not, so it needs only the runs that cover the effects
# and the places of its nodes: with no effect, with one, and so on. That holds while a run's
# own paths have at least LEAST_NOISE of the variance; otherwise a band would show the runs' gaps.
PATHS_FOR_EACH, FEWEST_RUNS = (64, 32, 16, 8), (12, 24, 48, 64)
LEAST_NOISE = 0.25
POINTS_FOR_EACH = 4  # draws that one draw of the effects stands for, with its smoother's moments
MOST_LOST = 0.01  # of a row's paths, before that is worth a warning
ORDERED_EFFECTS = 4
# Each number of 10 bits, with those moved apart to leave room for the other effects' between them.
_SPREAD = (np.arange(1024)[:, None] >> np.arange(10) & 1) @ 2 ** (ORDERED_EFFECTS * np.arange(10))

# Given the effects, the times[draws][rows] that the rows should have; or None to leave them.
Move = Callable[[Paths], Floats | None]
# Effects that were drawn before, by their seed, and their numbers of subjects and of runs.
Known = dict[tuple[Seed, int, int], Floats]


def ensembles(
    scene: Scene,
    draws: int,
    uncertainty: bool,
    *,
    in_parts: bool = False,
    move: Move | None = None,
    as_moments: bool = False,
    known: Known | None = None,
    reads_effects: bool = True,
) -> Iterator[tuple[Indices, Seed, Iterator[tuple[Paths, Floats]]]]:
    """Runs of subjects, each with its paths and their arguments[paths][rows][outputs][any], in
    shares that have their own parameters. `in_parts` keeps each share small.

    `as_moments` is for a Gaussian path. Each draw of the effects then has the 1 + m paths of
    `Engine.smooth`, with all the means first.

    Calls that differ only in doses after the last measurement can share a dictionary `known`. Fewer
    draws of the effects may do unless the caller `reads_effects`, as any expression can."""
    draws, thetas = whole_number(draws, "draws", least=1, most=MOST_PATHS), scene.theta[None]
    if uncertainty:
        count = draws // DRAWS_FOR_EACH if scene.problem.n_measurements.any() else draws
        count = min(max(count, FEWEST_PARAMETER_DRAWS), draws, MOST_PARAMETER_DRAWS)
        thetas = parameter_draws(scene.fit, count, scene.seed)
    shares = _divided(draws, len(thetas))
    system, is_certain = scene.problem.system, not scene.fit.model.equations.groups
    if as_moments and is_certain and not scene.n_varying:
        shares = [1] * len(shares)
    elif as_moments:
        # Quasi-random draws are worth more, the fewer the effects.
        worth = 1 + 1 / scene.n_varying if is_certain and not uncertainty else 1
        worth = POINTS_FOR_EACH if system.n_noisy else worth
        shares = [max(math.ceil(x / worth), min(x, 2)) for x in shares]
    n_parts = 1 + in_parts * max(shares) * scene.most_rows // NUMBERS_AT_ONCE

    def drawn(subjects: Indices, seed: Seed, per_run: int) -> Iterator[tuple[Paths, Floats]]:
        for k, (theta, share) in enumerate(zip(thetas, shares)):
            counts, own = _divided(share, min(n_parts, share)), seed.branch(k)
            ends = np.cumsum([-(-count // per_run) for count in counts])
            kept, key = {} if known is None else known, (own, len(subjects), int(ends[-1]))
            if key not in kept:
                kept[key] = _effects(scene, theta, subjects, key[2], own, as_moments)
            for j, (count, eta) in enumerate(zip(counts, np.split(kept[key], ends[:-1]))):
                stream = own.branch("part", j)
                yield _paths(scene, theta, subjects, eta, count, stream, move, as_moments)

    def each(subjects: Indices, seed: Seed) -> Iterator[tuple[Paths, Floats]]:
        usual, most = _paths_per_run(scene, subjects, draws)
        if most > usual and not (reads_effects or uncertainty or in_parts):
            found = next(drawn(subjects, seed, most))
            if all(_is_noisy(x, -(-draws // most)) for x in (found[0].states, found[1])):
                return iter([found])
        return drawn(subjects, seed, usual)

    at_once = -(-max(shares) // n_parts) if in_parts else sum(shares)
    for subjects in scene.batches(max(at_once, FEWEST_EFFECT_DRAWS)):
        seed = scene.seed.branch("batch", int(subjects[0]))
        yield subjects, seed, each(subjects, seed)


def from_moments(system: System, paths: Paths, each: int, generator: np.random.Generator) -> Paths:
    """So many draws of the states from each of the smoother's normal distributions. Each row's have
    the right law, but they do not join into a path."""
    assert paths.states is not None
    sets = paths.states.reshape(1 + system.n_noisy, -1, *paths.states.shape[1:])
    mean, is_log = sets[0], np.isin([state.name for state in system.states], logged_states(system))
    factor = np.where(is_log & (sets[1:] != mean), np.log(sets[1:] / mean), sets[1:] - mean)
    z = generator.standard_normal((each, *factor.shape[:-1]))
    away = np.einsum("ekdr,kdrs->edrs", z, factor)
    states = np.where(is_log, mean * np.exp(away), mean + away)
    return paths.with_states(states.reshape(-1, *mean.shape[1:]))


def logged_states(system: System) -> list[str]:
    """The noisy states that are carried by their logs."""
    return [x.name for x in system.states[: system.n_noisy] if x.value is not x.symbol]


def _divided(total: int, parts: int) -> list[int]:
    return np.diff(np.linspace(0, total, parts + 1).astype(int)).tolist()


def _paths_per_run(scene: Scene, subjects: Indices, draws: int) -> tuple[int, int]:
    """The number that is always safe, and the most."""
    problem = scene.problem
    if not (problem.n_measurements[subjects].any() and problem.system.needs_particles):
        return 1, 1
    counts = np.clip(draws // np.array(FEWEST_RUNS), 1, PATHS_FOR_EACH).tolist()
    if not problem.engine.events.mesh or problem.engine.events.n_levels > 1:
        return counts[-1], counts[-1]
    if not scene.n_varying:
        return counts[0], counts[0]
    return counts[-1], counts[min(problem.engine.n_effects, len(counts) - 1)]


def _is_noisy(values: Floats | None, runs: int) -> bool:
    """Whether everything in values[paths]... that varies does so enough within each run.
    That is not known if a path is undefined."""
    assert values is not None
    pairs = values[runs:] - values[:-runs]  # paths take the runs in turn
    total, within = values.var(axis=0), np.einsum("p...,p...->...", pairs, pairs) / (2 * len(pairs))
    return bool(((within >= LEAST_NOISE * total) | (total <= 1e-20 * values[0] ** 2)).all())


def _paths(
    scene: Scene,
    theta: Floats,
    subjects: Indices,
    drawn: Floats,
    count: int,
    seed: Seed,
    move: Move | None,
    as_moments: bool,
) -> tuple[Paths, Floats]:
    """So many paths, from a run at each of the effects drawn[runs][subjects][effects]."""
    problem, tuning, runs = scene.problem, None, len(drawn)
    copies = scene.engine_of(every := np.tile(subjects, runs))
    eta = np.ascontiguousarray(drawn.reshape(len(every), drawn.shape[2]))
    if is_measured := problem.n_measurements[subjects].any():
        tuning = scene.filters
        if tuning:  # a path is biased by about one part in the number of particles
            least = np.minimum(PATH_FACTOR * tuning.sizes, PATH_PARTICLES)
            tuning = replace(tuning, sizes=np.maximum(tuning.sizes, least)).of(every)
        if copies.events.n_levels > 1:
            copies = _at_likely_levels(copies, theta, eta, tuning, seed)
    else:
        copies = scene.with_drawn_levels(copies, theta, every, eta, seed)
    events, has_groups = copies.events, problem.model.equations.groups
    combinations = events.fixed[:, -1].reshape(runs, -1) if has_groups else None
    paths = Paths(int(subjects[0]), theta, drawn, combinations)
    if move and (time := move(paths)) is not None:
        paths, copies = paths._replace(time=time), with_times(copies, time.ravel())
    if is_measured or (as_moments and problem.system.n_noisy):
        copies = tuning.applied(copies, seed.key("particles")) if tuning else copies
        loglik, states, arguments = (
            copies.smooth(theta, eta)
            if as_moments
            else copies.draw_paths(theta, eta, seed.key("paths"), -(-count // runs))
        )
        is_lost = np.repeat(~np.isfinite(loglik), np.diff(events.first_row))
        states[:, is_lost], arguments[:, is_lost] = np.nan, np.nan
    else:
        states, arguments = (x[None] for x in copies.simulate(theta, eta, seed.key("paths")))
    shape, kept = (len(states) * runs, copies.n_rows // runs), slice(None if as_moments else count)
    states, arguments = (x.reshape(*shape, *x.shape[2:])[kept] for x in (states, arguments))
    if (
        count > 1
        and not np.isfinite(states.sum())
        and (lost := (~np.isfinite(states)).mean(axis=0).max()) > MOST_LOST
    ):
        cause = f"Up to {lost:.0%} of the drawn paths are undefined, and are left out."
        warnings.warn(cause, RuntimeWarning, stacklevel=2)
    return paths.with_states(states), arguments


def _at_likely_levels(
    engine: Engine, theta: Floats, eta: Floats, tuning: Filters | None, seed: Seed
) -> Engine:
    """With the discrete effects drawn given the data and the other effects."""
    each = (at_level(engine, level) for level in range(engine.events.n_levels))
    each = (tuning.applied(x, seed.key("levels")) if tuning else x for x in each)
    return at_level(engine, chosen(np.array([values_at(x, theta, eta) for x in each]), seed))


def _effects(
    scene: Scene, theta: Floats, subjects: Indices, count: int, seed: Seed, is_summarised: bool
) -> Floats:
    """[count][subjects][effects], given any measurements."""
    n, d, generator = len(subjects), scene.problem.engine.n_effects, seed.generator("choice")
    if scene.n_varying and scene.problem.n_measurements[subjects].any():
        return _resampled(scene.without_times, theta, subjects, count, seed)
    # A summary over the draws is steadier if they are stratified; but a user's draws are not.
    if is_summarised:
        return ndtri(even_points(generator, n, count, d)).swapaxes(0, 1)
    return generator.standard_normal((count, n, d))


def _resampled(scene: Scene, theta: Floats, subjects: Indices, count: int, seed: Seed) -> Floats:
    tuning = scene.filters

    def judge(which: Indices, eta: Floats, stream: Seed) -> list[Floats]:
        engine = scene.engine_of(subjects[which])
        engine = tuning.of(subjects[which]).applied(engine, stream.key()) if tuning else engine
        return list(engine.conditional(theta, eta)[..., None, None])

    wanted = max(count, FEWEST_EFFECT_DRAWS)
    effort = Effort(wanted // 4, wanted, wanted * (MOST_FILTERS if tuning else MOST_DRAWS))
    generator, drawn = seed.generator("resample"), []
    for cloud in weighed(scene.engine_of(subjects), theta, judge, effort, seed):
        marks = (generator.permutation(count) + generator.random()) / count
        order = _neighbourly(cloud.eta)
        running = np.cumsum(cloud.weights[order, 0])
        drawn.append(cloud.eta[order[np.searchsorted(running, marks * running[-1])]])
    return np.stack(drawn, axis=1)


def _neighbourly(eta: Floats) -> Indices:
    """The draws along a Z-order curve through their ranks in the first few effects. Resampling in
    that order is stratified in all of those."""
    ranks = eta[:, :ORDERED_EFFECTS].argsort(axis=0).argsort(axis=0)
    return np.argsort(_SPREAD[ranks * len(_SPREAD) // len(eta)] @ 2 ** np.arange(ranks.shape[1]))
