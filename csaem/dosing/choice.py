"""The choice of a dose, by its chance of meeting a target."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from ..data.binding.roles import Binding, DataSource
from ..data.events import DoseChange
from ..diagnostics.posterior import MOST_LOST, Known, ensembles, from_moments
from ..diagnostics.scene import Scene
from ..engine.quantities import Quantities
from ..estimation.estimates import Estimates
from ..model.symbolic.expressions import Expr
from ..runtime.arrays import Floats, Indices
from ..runtime.errors import DataError
from ..runtime.options import finite_number, one_of, whole_number
from .curves import STATISTICS
from .exposure import Exposure, asked_rows, checked_window

Statistic = Literal["last", "auc", "max", "min"]
MOST_AMOUNTS = 1000


class Target(NamedTuple):
    expression: str
    between: tuple[float, float]
    at: float | tuple[float, float]
    statistic: Statistic

    def __str__(self) -> str:
        limits = "between {:g} and {:g}".format(*self.between)
        if isinstance(self.at, tuple):
            start, end = self.at
            return f"the {self.statistic} of {self.expression} from {start:g} to {end:g} {limits}"
        return f"{self.expression} at {self.at:g} {limits}"


@dataclass(frozen=True, eq=False, repr=False)
class DoseChoice:
    """`table` has a row for each amount: the chances of falling `below`, `within` and `above` the
    target, and the `median` with its 90% band, `lower` to `upper`. `amount` is the likeliest to
    fall within; of several that tie, the one whose median is nearest to the target's middle."""

    amount: float
    table: pd.DataFrame
    target: Target
    n_measurements: int  # in the table, which the chances are conditional on

    def __repr__(self) -> str:
        chance = self.table["within"].max()
        shown = self.table.to_string(
            formatters=dict.fromkeys(("below", "within", "above"), "{:.0%}".format),
            float_format="{:.3g}".format,
        )
        verdict = f"An amount of {self.amount:g} puts {self.target}, with a chance of {chance:.0%}."
        if chance < 0.005:
            verdict = f"None of these amounts puts {self.target}. The nearest is {self.amount:g}."
        return f"{verdict}\nMeasurements used: {self.n_measurements:,}.\n\n{shown}"


def best_dose(
    fit: Estimates,
    data: DataSource,
    target: Target,
    amounts: Iterable[float],
    since: float,
    draws: int,
    uncertainty: bool,
    seed: int | None,
) -> DoseChoice:
    """Every amount gets the same random draws, so that differences between them are precise."""
    target, amounts, since = (
        _checked(target),
        _checked_amounts(amounts),
        finite_number(since, "since"),
    )
    quantity, (lower, upper) = (
        fit.model.equations.expression(target.expression, "expression"),
        target.between,
    )
    times = list(target.at) if isinstance(target.at, tuple) else [target.at]
    with np.errstate(all="ignore"):
        scene, rows = Scene(fit, data, times=times, seed=seed), []
        _require_planned_doses(scene, since, times[-1])
        _require_no_dose_covariate(fit, scene)
        window = Exposure(scene, quantity) if len(times) > 1 else None
        known: Known = {}
        for change in (DoseChange(since, amount) for amount in amounts):
            if window:
                values = window.drawn(draws, uncertainty, change, known)[
                    STATISTICS.index(target.statistic)
                ]
            else:
                values = _values_at(
                    scene.with_times(times, change), quantity, draws, uncertainty, known
                )
            if (lost := np.isnan(values).mean()) > MOST_LOST:
                raise DataError(
                    f"{target.expression} is undefined in {lost:.0%} of the draws, under an amount "
                    f"of {change.amount:g}."
                )
            values = values[~np.isnan(values)]
            chances = [values < lower, (lower <= values) & (values <= upper), values > upper]
            rows.append([*np.mean(chances, axis=1), *np.quantile(values, [0.5, 0.05, 0.95])])
    columns = ["below", "within", "above", "median", "lower", "upper"]
    table = pd.DataFrame(rows, pd.Index(amounts, name="amount"), columns)
    middle = np.mean([x for x in target.between if np.isfinite(x)])
    best = np.lexsort(
        np.array([amounts, np.abs(table["median"].to_numpy() - middle), -table["within"]])
    )[0]
    return DoseChoice(amounts[best], table, target, int(scene.problem.n_measurements.sum()))


def _values_at(scene: Scene, quantity: Expr, draws: int, uncertainty: bool, known: Known) -> Floats:
    """The state at one time needs no whole path if it is Gaussian, only the smoother's moments."""
    system, quantities, values = scene.problem.system, Quantities(scene.problem, [quantity]), []
    rows = scene.timeline.first_at_its_time()[asked_rows(scene, 1)[:, 0]]
    # With more effects, or a discrete one, each draw of them would stand for too many of the state.
    has_few_effects = scene.n_varying <= 2 and not scene.fit.model.equations.groups
    as_moments = system.n_noisy > 0 and not system.needs_particles and has_few_effects
    for subjects, seed, shares in ensembles(
        scene, draws, uncertainty, in_parts=True, as_moments=as_moments, known=known
    ):
        parts = [paths.on(rows[subjects], scene.problem) for paths, _ in shares]
        if as_moments:
            each = -(-draws * (1 + system.n_noisy) // sum(len(paths.eta) for paths in parts))
            generator = seed.generator("states")
            parts = [from_moments(system, paths, each, generator) for paths in parts]
        values += [quantities.along(paths, rows[subjects]).ravel() for paths in parts]
    return np.concatenate(values)


def _require_planned_doses(scene: Scene, since: float, until: float) -> None:
    timeline, subjects = scene.timeline, scene.data.subjects
    is_changed = timeline.doses_since(since)
    counts = np.bincount(timeline.subject, is_changed & (timeline.time < until), len(subjects))
    if not counts.all():
        raise DataError(
            f"Subject {subjects[int(counts.argmin())]} has no dose from time {since:g} on, and "
            f"before {until:g}. Add the planned doses to the table, with any positive amount."
        )
    so_far: Indices = np.cumsum(is_changed) - is_changed
    is_measured = timeline.is_own & scene.problem.binding.measurements.is_measured[timeline.order]
    timeline.refuse(
        is_measured & (so_far > so_far[timeline.first_row[timeline.subject]]),
        f"this measurement follows a dose that since={since:g} would change. Give a later time.",
    )


def _require_no_dose_covariate(fit: Estimates, scene: Scene) -> None:
    """Such a column would stay as it is, whatever the amount."""
    bindings = Binding(fit.model, fit.data), scene.problem.binding
    for name, column in bindings[0].columns.items():
        if column != bindings[0].records.amount_column and all(
            (x.data.numbers_or_text(x.columns[name])[0] == x.records.amount)[
                x.records.is_dose
            ].all()
            for x in bindings
        ):
            raise DataError(
                f"Column '{column}' repeats the doses' amounts, but would not change with them. In "
                f"the model, write dosed({fit.model.equations.doses[0].state}) in its place."
            )


def _checked(target: Target) -> Target:
    limits = list(target.between) if isinstance(target.between, Iterable) else []
    is_pair = len(limits) == 2 and all(isinstance(x, numbers.Real) for x in limits)
    if not (is_pair and limits[0] < limits[1] and np.isfinite(limits).any()):
        raise ValueError(f"between must be a lower and an upper limit, not {target.between!r}.")
    one_of(target.statistic, "statistic", get_args(Statistic))
    at: float | tuple[float, float]
    if isinstance(target.at, tuple | list) and len(target.at) == 2:
        start, end = checked_window(target.at)
        at = start, end
    elif target.statistic != "last":
        raise ValueError(f"For the {target.statistic}, give at= two times, such as (144, 168).")
    else:
        at = finite_number(target.at, "at")
    return target._replace(between=(float(limits[0]), float(limits[1])), at=at)


def _checked_amounts(amounts: Iterable[float]) -> list[float]:
    given = list(islice(amounts, MOST_AMOUNTS + 1)) if isinstance(amounts, Iterable) else [amounts]
    whole_number(len(given), "The number of amounts", least=1, most=MOST_AMOUNTS)
    if min(values := [finite_number(x, "An amount") for x in given]) < 0:
        raise ValueError(f"An amount cannot be negative, as {min(values):g} is.")
    return list(dict.fromkeys(values))
