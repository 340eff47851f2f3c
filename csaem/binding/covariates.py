"""The values, row by row, of everything that a system reads from the table."""

import numpy as np

from ..core.layout import Floats, Opening
from ..data.events import Timeline
from ..model.expressions import Expr, inputs_of, nodes_of
from ..model.features import RESETS
from ..model.structure import System
from ..model.tokens import fault
from .study import Study


def read_covariates(study: Study, timeline: Timeline, system: System) -> dict[Expr, Floats]:
    for (name,) in inputs_of(system.dynamics, "column").values():
        if study.columns[name] == study.data.time_column:
            line = study.model.equations.column_lines[name]
            raise fault(line, f"in an equation, time is written 't', not '{name}'.")
    roots = [*system.results, *(effect.value for effect in system.effects)]
    roots += [x for measurement in system.measurements for x in measurement.density]
    found = {x: _values(study, timeline, x) for x in nodes_of(roots) if x.op == "input"}
    return {symbol: values for symbol, values in found.items() if values is not None}


def occasions(study: Study, timeline: Timeline, name: str) -> Floats:
    """Which of its subject's occasions each row is on, from 0."""
    if name == RESETS:
        return timeline.n_resets()
    codes = study.data.labels(study.columns[name]).codes
    filled = timeline.covariate(np.where(codes < 0, np.nan, codes), study.columns[name])
    return timeline.occasions(filled)


def _values(study: Study, timeline: Timeline, symbol: Expr) -> Floats | None:
    data, records = study.data, study.records
    match symbol.label:
        case "column", str(name) if study.columns[name] == data.time_column:
            return timeline.time
        case "column", str(name) if (
            study.columns[name] == records.amount_column and records.is_dose.any()
        ):
            amounts = timeline.since_dose(timeline.of_doses(records.amount))
            given = np.nan_to_num(data.numbers(study.columns[name]))[timeline.order]
            return np.where(records.has_every_amount[timeline.order], given, amounts)
        case "column", str(name):
            return timeline.covariate(data.numbers(study.columns[name]), study.columns[name])
        case "level", str(name), str(level):
            context = f"Model line {study.model.equations.column_lines[name]}"
            column = study.columns[name]
            return timeline.covariate(data.indicator(column, level, context), column)
        case "occasion", str(name):
            return occasions(study, timeline, name)
        case "row of", name:
            rows = next(m.rows for m in study.measurements.by_output if m.output.name == name)
            return timeline.from_table(rows.astype(float), 0)
        case "bound", str(end) if study.bounds:
            return getattr(study.bounds, end)[timeline.order]
        case "dose", int(number), str(name):
            return timeline.of_doses(study.doses[number, name])
        case ("dose time",):
            is_early = (
                timeline.is_first & ~timeline.gives_dose & (timeline.opening == Opening.CONTINUE)
            )
            return timeline.since_dose(
                np.where(is_early, timeline.start_time[timeline.subject], timeline.time)
            )
        case ("is running in",):
            is_early = timeline.time < data.time[timeline.order]
            return (is_early | (timeline.opening == Opening.ADD_STEADY)).astype(float)
        case ("row time",):
            return timeline.time
    return None
