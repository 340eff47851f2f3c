"""Draws of the measurements, for any engine of a problem."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data.binding.covariates import looking_back, output_behind
from ..model.components import Output
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from .engine import Engine
from .problem import Problem, with_events


class Drawn(NamedTuple):
    states: Floats  # [rows][states]
    arguments: Floats  # [rows][outputs][any]
    values: Floats  # [rows][outputs]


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
    values = np.full(kept.shape, np.nan)
    for turn, is_due in enumerate(_turns(problem, engine, kept)):
        states, arguments = with_history(problem, engine, values).simulate(*at, seed.key("paths"))
        fresh = _sampled(outputs, arguments, rows & is_due, seed.branch(turn) if turn else seed)
        np.copyto(values, fresh, where=kept & is_due)
    return Drawn(states, arguments, values)


def _turns(problem: Problem, engine: Engine, kept: Mask) -> Iterator[Mask]:
    """The rows[rows][1] that each pass draws."""
    if not (behind := _looked_back_on(problem)):
        yield np.ones((len(kept), 1), dtype=bool)
        return
    first_row, is_read = engine.events.first_row, kept[:, list(behind.values())].any(axis=1)
    before: Indices = np.cumsum(is_read) - is_read
    turns = before - np.repeat(before[first_row[:-1]], np.diff(first_row))
    yield from ((turns == turn)[:, None] for turn in range(turns.max() + 1))


def _looked_back_on(problem: Problem) -> dict[int, int]:
    """For each varying covariate that holds an output's earlier values, that output."""
    names = [output.name for output in problem.model.equations.outputs]
    behind = enumerate(map(output_behind, problem.covariates[1]))
    return {k: names.index(name) for k, name in behind if name}


def with_history(problem: Problem, engine: Engine, values: Floats) -> Engine:
    """Returns an engine in which `previous` reads values[rows][outputs]."""
    if not (behind := _looked_back_on(problem)):
        return engine
    varying, first_row = engine.events.varying.copy(), engine.events.first_row
    for k, output in behind.items():
        varying[:, k] = looking_back(problem.covariates[1][k], values[:, output], first_row)
    return with_events(engine, varying=varying)


def _sampled(outputs: list[Output], arguments: Floats, rows: Mask, seed: Seed) -> Floats:
    values = np.full(rows.shape, np.nan)
    for k, output in enumerate(outputs):
        given = arguments[:, k].compress(rows[:, k], axis=0)
        values[:, k][rows[:, k]] = output.family.sample(seed.generator("errors", k), given)
    return values
