"""Joins a model to a table: gives each column its role, and builds the engine for the pair."""

import os

import numpy as np
import pandas as pd

from .core.engine import Engine
from .core.layout import Floats
from .data.columns import MEASUREMENT
from .data.events import Timeline
from .data.records import measurement_rows
from .data.table import Data, read_data
from .errors import DataError, ModelError, listing, nearest, suggestion
from .files import FilePath
from .model.equations import Output
from .model.expressions import Expr, inputs_of
from .model.model import Model
from .model.parameters import Values, with_values
from .model.population import Population
from .model.tape import build_program
from .model.tokens import fault
from .options import whole_number

DataSource = Data | pd.DataFrame | FilePath


class Problem:
    """A model bound to data. With `design`, the measurements are not read, and need not exist."""

    def __init__(
        self, model: Model, data: DataSource, threads: int | None, *, design: bool = False
    ) -> None:
        if not isinstance(model, Model):
            raise ModelError("The model must be a csaem.Model, as from Model.from_file(path).")
        self.model = model
        self.data = data = data if isinstance(data, Data) else read_data(data)
        equations = model.equations
        self.parameters = equations.parameters
        self._columns = {name: self._covariate_column(name) for name in equations.column_lines}
        self.system = system = model.system
        self.timeline = Timeline(data, equations.start_time if system.states else None)
        self.may_measure = measurement_rows(self.timeline, self._columns.values())

        covariates = self._read_covariates()
        varying = [symbol for symbol, values in covariates.items() if self.timeline.varies(values)]
        fixed = [symbol for symbol in covariates if symbol not in varying]
        self.population = Population(equations, system, varying)

        # What carries each subject's log-likelihood from the normal scale to the data's own.
        self.log_jacobian = np.zeros(len(data.subjects))
        values = [
            np.full(len(data.time), np.nan) if design else self._read_measurements(output)
            for output in equations.outputs
        ]
        events = self.timeline.pack(
            [covariates[x] for x in fixed], [covariates[x] for x in varying], values
        )
        program = build_program(equations, system, self.population.results, fixed, varying)
        self.engine = Engine(program, events, _thread_count(threads))
        measured = (~np.isnan(events.values)).sum(axis=1)
        self.n_measurements = np.add.reduceat(measured, events.first_row[:-1])

    def theta(self, params: Values | None) -> Floats:
        """The declared values, with `params` written over them."""
        declared = np.array([p.start for p in self.parameters])
        return with_values(self.parameters, declared, params, "params", edges=True)

    def measurement_column(self, output: Output) -> str | None:
        stands_in = MEASUREMENT if len(self.model.equations.outputs) == 1 else ()
        return self.data.find([output.name, *stands_in])

    def impossibility(self, theta: Floats, subject: int) -> DataError:
        """Explains why a subject's data have a likelihood of zero, at its typical effects."""
        events = self.engine.events
        rows = slice(*events.first_row[subject : subject + 2])
        eta = np.zeros((self.engine.n_subjects, self.engine.n_effects))
        mean, sd = np.moveaxis(self.engine.predict(theta, eta)[rows], -1, 0)
        values = events.values[rows]
        with np.errstate(all="ignore"):
            possible = np.isfinite(((values - mean) / sd) ** 2) | np.isclose(
                values, mean, 1e-9, 0
            ) & (sd == 0)
        row, index = np.unravel_index((~possible & ~np.isnan(values)).argmax(), values.shape)
        output = self.model.equations.outputs[index]
        if not np.isfinite(mean[row, index]):
            cause = (
                f"its mean is {mean[row, index]}. Look for a division by 0, the log of a value "
                "that is not positive, a negative SD, or correlations that contradict each other"
            )
        elif output.scale is None and sd[row, index] == 0:
            cause = (
                f"it is exact, but its value is already known to be {mean[row, index]:g}. Make the "
                f"start random, or start from the data: X(first) = {output.name}"
            )
        else:
            cause = (
                f"its SD is not a positive number, while its mean is {mean[row, index]:g}. If the "
                "SD is proportional to the mean, add a constant part, or leave this row out"
            )
        return self.data.fault(
            int(self.timeline.order[rows][row]),
            f"the measurement of {output.name} (model line {output.line}) is impossible at the "
            f"starting values: {cause}.",
        )

    def _covariate_column(self, name: str) -> str:
        if column := self.data.find([name]):
            return column
        equations, columns = self.model.equations, self.data.columns
        line = equations.column_lines[name]
        meant = nearest(name, [*columns, *equations.declared_names, "dt", "dW"])
        cause = f"'{name}' is neither declared in the model nor a column of the data."
        if meant and meant not in columns:
            raise fault(line, f"{cause} Did you mean '{meant}'?")
        hint = suggestion(name, columns) or f" The columns are {listing(columns)}."
        raise DataError(str(fault(line, cause + hint)))

    def _read_covariates(self) -> dict[Expr, Floats]:
        system, data = self.system, self.data
        roots = [*system.results, *(effect.value for effect in system.effects)]
        for (name,) in inputs_of(system.dynamics, "column").values():
            if self._columns[name] == data.time_column:
                line = self.model.equations.column_lines[name]
                raise fault(line, f"in an equation, time is written 't', not '{name}'.")
        covariates = {}
        for symbol, (name, *level) in (
            inputs_of(roots, "column") | inputs_of(roots, "level")
        ).items():
            column = self._columns[name]
            values = self._indicator(name, *level) if level else data.numbers(column)
            covariates[symbol] = self.timeline.covariate(values, column)
        return covariates

    def _indicator(self, name: str, level: str) -> Floats:
        column = self._columns[name]
        text = self.data.text(column)
        if self.data.frame[column].dtype.kind == "f":
            text = text.str.removesuffix(".0")
        levels = [known for known in text.unique() if known]
        if level not in levels:
            cause = f"column '{column}' never holds \"{level}\". It holds {listing(levels)}."
            raise DataError(str(fault(self.model.equations.column_lines[name], cause)))
        for twin in levels:
            if twin != level and twin.casefold() == level.casefold():
                cause = f'column \'{column}\' holds both "{twin}" and "{level}". Spell them alike.'
                self.data.refuse((text == twin).to_numpy(bool), cause)
        return np.where(text == "", np.nan, text == level)

    def _read_measurements(self, output: Output) -> Floats:
        """The output's measurements, on the scale where they are normal."""
        data, timeline, family = self.data, self.timeline, output.family
        column = self.measurement_column(output)
        if column is None:
            hint = suggestion(output.name, data.columns)
            cause = f"the data have no column '{output.name}'.{hint}"
            raise DataError(f"{fault(output.line, cause)} The columns are {listing(data.columns)}.")
        values = np.where(self.may_measure, data.numbers(column)[timeline.order], np.nan)
        measured = ~np.isnan(values)
        if not measured.any():
            raise DataError(f"Column '{column}' holds no measurements.")
        with np.errstate(all="ignore"):
            normal = family.to_normal(values)
        timeline.refuse(
            measured & ~np.isfinite(normal),
            f"the value in column '{column}' must be {family.support} to be {family.name} "
            f"(model line {output.line}).",
        )
        slopes = family.log_slope(values[measured])
        self.log_jacobian += np.bincount(timeline.subject[measured], slopes, len(data.subjects))
        return normal


def _thread_count(threads: int | None) -> int:
    if threads is not None:
        return min(whole_number(threads, "threads", least=1), 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
