"""Draws of effects and paths given each subject's data, on any route."""

import numpy as np

from ..engine.combinations import chosen
from ..engine.engine import Engine
from ..engine.problem import at_level
from ..estimation.estimates import Estimates
from ..likelihood.filters import Filters
from ..likelihood.modes import first_modes, values_at
from ..likelihood.space import Space
from ..runtime.arrays import Floats, Indices
from ..runtime.errors import ModelError, listing
from ..runtime.seeds import Seed
from .scene import Scene, problem_of
from .weighing import weighed

MOST_DRAWS, MOST_FILTERS = 20, 4  # in proportion to the draws that are wanted
MOST_PARTICLES, PATH_PARTICLES = 1024, 64


def paths(
    scene: Scene, theta: Floats, subjects: Indices, count: int, seed: Seed
) -> tuple[Floats, Floats]:
    """For a run of subjects: states[count][rows][states] and
    arguments[count][rows][outputs][any]."""
    engine, copies = scene.engine_of(subjects), scene.engine_of(np.tile(subjects, count))
    d, generator = engine.n_effects, seed.generator("choice")
    if not scene.problem.n_measurements[subjects].any():
        eta = generator.standard_normal((copies.n_subjects, d))
        copies = scene.with_drawn_levels(copies, theta, np.tile(subjects, count), eta, seed)
        states, arguments = copies.simulate(theta, eta, seed.key("paths"))
    else:
        tuning = _tuned(scene, theta, subjects, seed)
        eta = np.empty((copies.n_subjects, 0))
        if d:
            eta = _effects(scene, theta, subjects, count, tuning, seed)
        tuning = tuning and tuning.of(
            np.tile(np.arange(len(subjects)), count), least=PATH_PARTICLES
        )
        if copies.events.n_levels > 1:
            copies = _at_likely_levels(copies, theta, eta, tuning, seed)
        if tuning:
            copies = tuning.applied(copies, seed.key("particles"))
        loglik, states, arguments = copies.draw_paths(theta, eta, seed.key("paths"))
        is_lost = np.repeat(~np.isfinite(loglik), np.diff(copies.events.first_row))
        states[is_lost], arguments[is_lost] = np.nan, np.nan
    shape = count, engine.n_rows
    return states.reshape(*shape, states.shape[1]), arguments.reshape(*shape, *arguments.shape[1:])


def _at_likely_levels(
    engine: Engine, theta: Floats, eta: Floats, tuning: Filters | None, seed: Seed
) -> Engine:
    """With the discrete effects drawn given the data and the other effects."""
    each = (at_level(engine, level) for level in range(engine.events.n_levels))
    each = (tuning.applied(x, seed.key("levels")) if tuning else x for x in each)
    return at_level(engine, chosen(np.array([values_at(x, theta, eta) for x in each]), seed))


def _tuned(scene: Scene, theta: Floats, subjects: Indices, seed: Seed) -> Filters | None:
    if not scene.problem.needs_particles:
        return None
    found = first_modes(engine := scene.engine_of(subjects), theta, seed)
    eta = np.where(np.isfinite(found.log_mass), found.centre[:, 0], 0)
    return Filters.chosen(engine, theta, eta, seed, MOST_PARTICLES)


def _effects(
    scene: Scene, theta: Floats, subjects: Indices, count: int, tuning: Filters | None, seed: Seed
) -> Floats:
    """[count * subjects][effects], by resampling weighted draws."""

    def judge(which: Indices, eta: Floats, stream: Seed) -> list[Floats]:
        engine = scene.engine_of(subjects[which])
        engine = tuning.of(which).applied(engine, stream.key()) if tuning else engine
        return list(engine.conditional(theta, eta)[..., None, None])

    wanted = max(count, 40)
    most = wanted * (MOST_FILTERS if tuning else MOST_DRAWS)
    generator, drawn = seed.generator("resample"), []
    for cloud in weighed(scene.engine_of(subjects), theta, judge, wanted, most, seed):
        marks = (generator.permutation(count) + generator.random()) / count
        running = np.cumsum(cloud.weights[:, 0])
        drawn.append(cloud.eta[np.searchsorted(running, marks * running[-1])])
    return np.stack(drawn, axis=1).reshape(count * len(subjects), -1)


def parameter_draws(fit: Estimates, count: int, seed: Seed) -> Floats:
    """From the estimates' normal approximation, on the scales that the fit moved them on. One
    that is fixed or at an edge stays put. Draws come in opposite pairs."""
    if not fit.has_errors:
        raise ModelError(
            f"uncertainty=True needs a standard error for each estimate. {fit.message}"
        )
    if unsure := [n for n in fit.estimated() if n not in fit.at_edge and np.isnan(fit.se[n])]:
        raise ModelError(f"uncertainty=True needs a standard error for {listing(unsure)}.")
    theta, covariance = np.array(list(fit.estimates.values())), fit.covariance.to_numpy()
    free = np.isfinite(covariance.diagonal())
    space = Space(problem_of(fit), theta, free, ~free)
    u = space.start
    nudges = 1e-6 * np.diag(np.where(space.is_bounded, 1, np.sqrt(covariance.diagonal()[free])))
    slopes = (space.theta(u + nudges) - space.theta(u - nudges))[:, free].T / (
        2 * nudges.diagonal()
    )
    scale = np.sqrt(covariance.diagonal()[free])
    values, vectors = np.linalg.eigh(covariance[free][:, free] / np.outer(scale, scale))
    root = np.linalg.solve(slopes / scale[:, None], vectors * np.sqrt(values.clip(0)))
    z = seed.generator("parameters").standard_normal((-(-count // 2), len(u)))
    return space.theta(u + np.concatenate([z, -z])[:count] @ root.T)
