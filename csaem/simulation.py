"""`csaem.simulate`: new data from a model, on the design of a table."""

import numpy as np
import pandas as pd

from .binding import Binding, DataSource, Problem
from .binding.covariates import occasions
from .core.layout import Floats
from .data.columns import ROLES, find_column
from .model.model import Model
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

    The table gives the subjects, times, doses and covariates. Missing measurements stay missing,
    unless their column is empty or absent. The new ones are not censored. `params` gives values by
    name; any that it leaves out keep their declared ones. With `hidden`, the states and effects are
    added as columns; on the row of a dose, the states are those just before it.
    """
    binding, root = Binding(model, data, design=True), Seed.given(seed)
    problem = Problem(binding, threads, binding.system(params))
    theta, eta = problem.theta(params), drawn_deviates(problem, root)
    engine = with_enough_steps(problem, theta, eta, FINE, root).engine
    states, arguments = engine.simulate(theta, eta, root.key("paths"))
    columns = _measurements(problem, problem.timeline.to_table(arguments), root)
    for name, values in _hidden(problem, states, theta, eta) if hidden else ():
        taken = name in columns or problem.data.find([name])
        columns[f"{name}_hidden" if taken else name] = problem.timeline.to_table(values)
    return _readable(binding, columns)


def _measurements(problem: Problem, arguments: Floats, seed: Seed) -> dict[str, Floats]:
    binding, data = problem.binding, problem.data
    columns: dict[str, Floats] = {}
    for k, (output, found) in enumerate(
        zip(problem.system.outputs, binding.measurements.by_output)
    ):
        given = arguments[binding.order, k, : len(output.args)]
        is_defined = np.isfinite(given).all(axis=1)
        values = np.full(len(given), np.nan)
        with np.errstate(all="ignore"):
            drawn = output.family.draw(seed.generator("errors", k), *given[is_defined].T)
        values[binding.order[is_defined]] = drawn
        wanted = found.has_value if found.has_value.any() else found.rows
        data.refuse(
            wanted & ~np.isfinite(values),
            f"{output.name} (model line {output.line}) cannot be drawn, since an argument of its "
            "distribution is not a finite number or is out of range, or the path blew up.",
        )
        name = found.column or output.name
        columns[name] = np.where(wanted, values, columns.get(name, np.nan))
    if column := data.role("cens"):
        columns[column] = np.zeros(len(data.time), dtype=int)
    return columns


def _hidden(
    problem: Problem, states: Floats, theta: Floats, eta: Floats
) -> list[tuple[str, Floats]]:
    timeline, columns = (
        problem.timeline,
        dict(zip((s.name for s in problem.system.states), states.T)),
    )
    for effect in problem.system.effects:
        values = problem.by_row(effect.value, theta, eta)
        if effect.occasion:
            is_due = occasions(problem.binding, timeline, effect.per) == effect.occasion
            values = np.where(is_due, values, columns[effect.name])
        columns[effect.name] = values
    return list(columns.items())


def _readable(binding: Binding, columns: dict[str, Floats]) -> pd.DataFrame:
    """The table with the new columns, and with every role where `read_data` finds it unaided."""
    data = binding.data
    table = data.frame.reset_index(drop=True)
    table.attrs = {"covariates": data.covariates}
    subjects = data.subjects[data.subject_of_row].to_numpy()
    table[data.time_column] = data.time
    if data.subject_column:
        table[data.subject_column] = subjects
    for name, values in columns.items():
        table[name] = values
    for role, names in reversed(ROLES.items()):
        column = data.time_column if role == "time" else data.role(role)
        if role == "date" or (column == data.find(names) and (column or role != "id")):
            continue
        values = table[column].to_numpy() if column else subjects
        while rival := find_column(list(table.columns), names[:1] if column else names):
            table = table.rename(columns={rival: f"{rival}_original"})
        if column or role == "id":
            table.insert(0, names[0].lower(), values)
    return table
