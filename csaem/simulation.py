"""`csaem.simulate`: new data from a model, on the design of a table."""

import numpy as np
import pandas as pd

from .binding import DataSource, Problem
from .data.columns import SUBJECT, TIME, folded
from .model.model import Model, checked_model
from .model.parameters import Values
from .seeds import Seed
from .substeps import FINE, drawn_deviates, with_enough_steps


def simulate(
    model: Model,
    data: DataSource,
    params: Values | None = None,
    *,
    seed: int | None = None,
    hidden: bool = False,
    threads: int | None = None,
) -> pd.DataFrame:
    """The table with new effects, paths and measurements.

    Linear equations are drawn exactly, and others in steps so fine that halving them no longer
    moves the paths.

    The table gives the subjects, times and covariates. Missing measurements stay missing, unless
    their column is empty or absent. `params` gives values by name; any that it leaves out keep
    their declared ones. With `hidden`, the states and effects are added as columns.
    """
    system = checked_model(model).system_at(params)
    problem, root = Problem(model, data, threads, design=True, system=system), Seed.given(seed)
    timeline, theta = problem.timeline, problem.theta(params)
    eta = drawn_deviates(problem, root)
    engine = with_enough_steps(problem, theta, eta, FINE, root).engine
    states, arguments = engine.simulate(theta, eta, root.key("paths"))

    columns = {}
    for k, output in enumerate(problem.system.outputs):
        given = arguments[:, k, : len(output.args)]
        is_defined = np.isfinite(given).all(axis=1)
        values = np.full(engine.n_rows, np.nan)
        with np.errstate(all="ignore"):
            values[is_defined] = output.family.draw(
                root.generator("errors", k), *given[is_defined].T
            )
        column, wanted = problem.measurement_column(output), problem.may_measure
        if column and not (missing := np.isnan(problem.data.numbers(column))).all():
            wanted = wanted & ~missing[timeline.order]
        timeline.refuse(
            wanted & ~np.isfinite(values),
            f"{output.name} (model line {output.line}) cannot be drawn, since an argument of its "
            "distribution is not a finite number or is out of range, or the path blew up.",
        )
        columns[column or output.name] = np.where(wanted, values, np.nan)
    if hidden:
        effects = engine.effects(theta, eta)[0][timeline.subject]
        names = [s.name for s in problem.system.states] + [e.name for e in problem.system.effects]
        for name, values in zip(names, [*states.T, *effects.T]):
            taken = name in columns or problem.data.find([name])
            columns[f"{name}_hidden" if taken else name] = values

    table, restore = _design(problem), np.argsort(timeline.order)
    for name, values in columns.items():
        table[name] = values[restore]
    return table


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
