"""Draws of the discrete effects and of the measurements, for any engine of a problem."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..data.binding.covariates import looking_back, output_behind
from ..model.equations import Output
from ..model.symbolic.expressions import evaluate
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from .engine import Engine
from .problem import Problem, with_events


class Drawn(NamedTuple):
    states: Floats  # [rows][states]
    arguments: Floats  # [rows][outputs][any]
    values: Floats  # [rows][outputs]


def log_chances(problem: Problem, theta: Floats, subjects: Indices, eta: Floats) -> Floats:
    """[combinations][subjects][draws] of the discrete effects, given eta[subjects][draws][any]."""
    engine, (implied,) = problem.engine, (x for x in problem.system.outputs if x.is_implied)
    chance = problem.system.measurements[problem.system.outputs.index(implied)].arguments[0]
    own = np.flatnonzero(problem.timeline.is_own)
    rows = own[np.searchsorted(own, problem.timeline.first_row[subjects])]
    inputs = problem.inputs(theta, np.zeros((engine.n_subjects, engine.n_effects)), rows[:, None])
    inputs |= {e.deviate: eta[..., k] for k, e in enumerate(problem.system.effects)}
    levels = np.arange(engine.events.n_levels, dtype=float)
    inputs[chance.graph.input("combination")] = levels[:, None, None]
    return np.broadcast_to(
        np.asarray(evaluate(chance, inputs), float), (len(levels), *eta.shape[:2])
    )


def chosen(log_weights: Floats, seed: Seed) -> Indices:
    """Along the first axis."""
    running = np.cumsum(
        softmax(np.nan_to_num(log_weights, nan=-1e300, neginf=-1e300), axis=0), axis=0
    )
    return np.asarray(
        (running[:-1] <= seed.generator("levels").random(running.shape[1:])).sum(axis=0)
    )


def drawn_levels(
    problem: Problem, theta: Floats, subjects: Indices, eta: Floats, seed: Seed
) -> Indices:
    """From the population, given eta[subjects][effects]."""
    return chosen(log_chances(problem, theta, subjects, eta[:, None])[..., 0], seed)


def drawn(
    problem: Problem,
    engine: Engine,
    at: tuple[Floats, Floats],
    seed: Seed,
    *,
    rows: Mask,
    kept: Mask,
) -> Drawn:
    """`at` has theta and eta. Measurements are drawn on rows[rows][outputs], and the `kept` ones
    are returned. Those that `previous` looks back on are drawn in turn, each from a new pass along
    the same noise."""
    outputs = [x for x in problem.system.outputs if not (x.is_censored or x.is_implied)]
    names, first_row = [x.name for x in outputs], engine.events.first_row
    behind = {
        (k, x): names.index(name)
        for k, x in enumerate(problem.covariates[1])
        if (name := output_behind(x))
    }
    is_read = kept[:, list(behind.values())].any(axis=1)
    before: Indices = np.cumsum(is_read) - is_read
    turns = before - np.repeat(before[first_row[:-1]], np.diff(first_row))
    values = np.full(kept.shape, np.nan)
    for turn in range(turns.max() + 1):
        if behind:
            varying = engine.events.varying.copy()
            for (k, symbol), output in behind.items():
                varying[:, k] = looking_back(symbol, values[:, output], first_row)
            engine = with_events(engine, varying=varying)
        states, arguments = engine.simulate(*at, seed.key("paths"))
        fresh = _sampled(
            outputs, arguments, rows & (turns == turn)[:, None], seed.branch(turn) if turn else seed
        )
        values = np.where(kept & (turns == turn)[:, None], fresh, values)
    return Drawn(states, arguments, values)


def _sampled(outputs: list[Output], arguments: Floats, rows: Mask, seed: Seed) -> Floats:
    values = np.full(rows.shape, np.nan)
    for k, output in enumerate(outputs):
        values[rows[:, k], k] = output.family.sample(
            seed.generator("errors", k), arguments[rows[:, k], k]
        )
    return values
