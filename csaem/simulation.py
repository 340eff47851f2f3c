"""`csaem.simulate`: new data from a model, on the design of a table."""

import numpy as np
import pandas as pd

from .binding import DataSource, Problem
from .core import native
from .core.layout import Floats
from .data.columns import SUBJECT, TIME, folded
from .model.model import Model
from .model.parameters import Values
from .seeds import Seed


def simulate(
    model: Model,
    data: DataSource,
    params: Values | None = None,
    *,
    seed: int | None = None,
    hidden: bool = False,
    threads: int | None = None,
) -> pd.DataFrame:
    """The table with new effects, paths and measurements, drawn exactly.

    The table gives the subjects, times and covariates. Missing measurements stay missing, unless
    their column is empty or absent. `params` gives values by name; any that it leaves out keep
    their declared ones. With `hidden`, the states and effects are added as columns.
    """
    problem, root = Problem(model, data, threads, design=True, by_kalman=False), Seed.given(seed)
    engine, timeline, theta = problem.engine, problem.timeline, problem.theta(params)
    eta = _normals(root.key("effects"), engine.n_subjects, engine.n_effects)
    states, moments = engine.simulate(theta, eta, root.key("paths"))
    errors = _normals(root.key("errors"), engine.n_rows, moments.shape[1])

    columns = {}
    for k, output in enumerate(model.equations.outputs):
        with np.errstate(all="ignore"):
            values = output.family.from_normal(moments[:, k, 0] + moments[:, k, 1] * errors[:, k])
        column, wanted = problem.measurement_column(output), problem.may_measure
        if column and not (missing := np.isnan(problem.data.numbers(column))).all():
            wanted = wanted & ~missing[timeline.order]
        timeline.refuse(
            wanted & ~np.isfinite(values),
            f"{output.name} (model line {output.line}) cannot be drawn, since its mean is not a "
            "finite number or its SD is not positive.",
        )
        columns[column or output.name] = np.where(wanted, values, np.nan)
    if hidden:
        effects = engine.effects(theta, eta)[timeline.subject]
        names = [s.name for s in problem.system.states] + [e.name for e in problem.system.effects]
        for name, values in zip(names, [*states.T, *effects.T]):
            taken = name in columns or problem.data.find([name])
            columns[f"{name}_hidden" if taken else name] = values

    table, restore = _design(problem), np.argsort(timeline.order)
    for name, values in columns.items():
        table[name] = values[restore]
    return table


def _normals(key: int, rows: int, columns: int) -> Floats:
    return native.draw(key, rows * columns, normal=True).reshape(rows, columns)


def _design(problem: Problem) -> pd.DataFrame:
    """The table, with columns that `read_data` finds unaided."""
    data = problem.data
    table = data.frame.reset_index(drop=True)
    subjects = data.subjects[data.subject_of_row].to_numpy()
    table[data.time_column] = data.time
    if data.subject_column:
        table[data.subject_column] = subjects
    for role, column, values in (
        (TIME, data.time_column, data.time),
        (SUBJECT, data.subject_column, subjects),
    ):
        if (found := data.find(role)) is None or found != column:
            rivals = [c for c in table if c != column and folded(c) == folded(role[0])]
            table = table.rename(columns={name: f"{name}_original" for name in rivals})
            table.insert(0, role[0].lower(), values)
    return table
