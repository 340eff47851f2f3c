"""Residuals that are independent and standard normal if the model is right.

A measurement's residual is the normal score of its place in its distribution given the subject's
earlier measurements, with the effects and the path both integrated out. A count or a censored value
covers a stretch of that distribution, and takes a random place within it.
"""

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri, softmax

from ..engine.combinations import log_chances
from ..engine.engine import Engine
from ..engine.problem import Problem, at_level, with_events
from ..engine.structs import Particles, Proposal
from ..runtime.arrays import Floats, Indices
from ..runtime.seeds import Seed
from .scene import Scene
from .weighing import Effort, weighed

WANTED, MOST = 128, 8000  # effective draws of the effects, and all draws
WANTED_FILTERS, MOST_FILTERS, PARTICLES = 48, 512, 128
# Over all of a subject's filters. Late in a long series, the effects add little to the uncertainty.
FILTERED_ROWS = 12_800
SOLE_PARTICLES = 4096  # without effects; weighing several filters would favour one on a long series
FURTHEST = 1e-300


def one_step_residuals(scene: Scene) -> pd.DataFrame:
    scene.require("tails", lambda family: family.log_tails)
    problem, slots = scene.problem, scene.measured
    tails = np.full((*problem.engine.events.values.shape, 2), np.nan)
    for subjects in scene.batches(min(1000, _room(scene)) * len(problem.system.outputs)):
        rows = scene.rows_of(subjects)
        if len(subjects := subjects[problem.n_measurements[subjects] > 0]):
            tails[rows][~np.isnan(_measured(problem, problem.engine.events.values[rows]))] = _tails(
                scene, subjects
            )
    below, above = tails[_places(scene)].T
    share = scene.seed.generator("ties").random(len(slots))
    middle = np.where(1 - below - above > 1e-9, 1 - below - above, 0)
    below, above = below + share * middle, above + (1 - share) * middle
    score = ndtri(np.minimum(below, above).clip(FURTHEST))
    return scene.described(slots, {"residual": np.where(below < above, score, -score)})


def _room(scene: Scene) -> int:
    """The most draws of a subject's effects, which is lower for a very long series."""
    return scene.affordable(MOST, WANTED) if scene.n_varying else 1


def _tails(scene: Scene, subjects: Indices) -> Floats:
    """The chances below and above, for each of the subjects' measurements in turn."""
    problem, theta = scene.problem, scene.theta
    program = problem.program_for(problem.system, tails=True)
    by_particles = problem.needs_particles

    def predicted(engine: Engine, eta: Floats, seed: Seed) -> Floats:
        if by_particles:
            sizes = np.full(engine.n_subjects, PARTICLES if scene.n_varying else SOLE_PARTICLES)
            engine = engine.using(Particles(Proposal.OPTIMAL, sizes, 0.0 * sizes, 0.5, seed.key()))
        return engine.predictive(theta, eta)[1][:, ~np.isnan(engine.events.values)]

    def judge(which: Indices, eta: Floats, seed: Seed) -> list[Floats]:
        engine, counts = (
            scene.engine_of(subjects[which], program),
            problem.n_measurements[subjects[which]],
        )
        if engine.events.n_levels == 1:
            return np.split(predicted(engine, eta, seed), np.cumsum(counts)[:-1], axis=1)
        # The levels' own chances must count from the very first measurement.
        engine = with_events(engine, values=_measured(problem, engine.events.values))
        each = np.array(
            [predicted(at_level(engine, k), eta, seed) for k in range(engine.events.n_levels)]
        )
        chances = log_chances(problem, theta, subjects[which], eta).transpose(0, 2, 1)
        return np.split(
            _mixed(each, np.repeat(chances, counts, axis=2)), np.cumsum(counts)[:-1], axis=1
        )

    wanted, most = WANTED, MOST
    if problem.system.needs_particles:
        wanted = WANTED_FILTERS // 2 if problem.engine.events.mesh else WANTED_FILTERS  # no noise
        most = int(np.clip(FILTERED_ROWS // scene.most_rows, 4 * WANTED_FILTERS, MOST_FILTERS))
    wanted, most = (
        (min(wanted, _room(scene) // 4), min(most, _room(scene))) if scene.n_varying else (1, 1)
    )
    seed, found = scene.seed.branch("residuals", int(subjects[0])), []
    for cloud in weighed(
        scene.engine_of(subjects), theta, judge, Effort(wanted, wanted, most), seed
    ):
        tails = cloud.verdicts[..., 1:]
        weights = np.where(np.isnan(tails), 0, cloud.weights[..., None])
        with np.errstate(invalid="ignore"):  # a density of the user's own has no tails
            found.append((weights * np.nan_to_num(tails)).sum(axis=0) / weights.sum(axis=0))
    return np.concatenate(found)


def _measured(problem: Problem, values: Floats) -> Floats:
    return np.where([output.is_implied for output in problem.system.outputs], np.nan, values)


def _mixed(each: Floats, log_chances: Floats) -> Floats:
    """Over the first axis, of each[levels][draws][measurements][log-likelihood so far, tails]."""
    log_weights = np.nan_to_num(each[..., 0] + log_chances, nan=-1e300, neginf=-1e300)
    weights = softmax(log_weights, axis=0)[..., None]
    tails = np.where(weights > 0, weights * each[..., 1:], 0).sum(axis=0)
    return np.concatenate([logsumexp(log_weights, axis=0)[..., None], tails], axis=-1)


def _places(scene: Scene) -> tuple[Indices, Indices]:
    """Where the engine holds each measurement."""
    slots, problem = scene.measured, scene.problem
    rows, outputs = slots["row"].to_numpy(), slots["output"].to_numpy().copy()
    for k, twin in enumerate(problem.system.outputs):
        if twin.is_censored:
            own = [output.name for output in scene.outputs].index(twin.name)
            outputs[(outputs == own) & (slots["censored"].to_numpy() != 0)] = k
    was_moved = np.isnan(problem.engine.events.values[rows, outputs])
    return np.where(was_moved, scene.timeline.first_at_its_time()[rows], rows), outputs
