"""Joins a model to a table: gives each column its role, and builds the engine for the pair."""

import copy
import os
from dataclasses import replace

import numpy as np
import pandas as pd

from .core.engine import Engine
from .core.layout import Floats, Program
from .data.columns import MEASUREMENT
from .data.events import Timeline
from .data.records import measurement_rows
from .data.table import Data, read_data
from .errors import DataError, listing, nearest, suggestion
from .files import FilePath
from .model.equations import Output
from .model.expressions import Expr, inputs_of
from .model.model import Model, checked_model
from .model.parameters import Values, with_values
from .model.population import Population
from .model.structure import System
from .model.tape import build_program
from .model.tokens import fault
from .options import whole_number

DataSource = Data | pd.DataFrame | FilePath


class Problem:
    """A model bound to data.

    With `design`, the measurements are not read, and need not exist. `system` may give another
    reading of the model than its own.
    """

    def __init__(
        self,
        model: Model,
        data: DataSource,
        threads: int | None,
        *,
        design: bool = False,
        system: System | None = None,
    ) -> None:
        self.model = checked_model(model)
        self.data = data = data if isinstance(data, Data) else read_data(data)
        equations = model.equations
        self.parameters = equations.parameters
        self.notes = [*data.notes, *equations.notes]
        self._columns = {name: self._covariate_column(name) for name in equations.column_lines}
        self.system = system = system or model.system
        self.timeline = Timeline(data, equations.start_time if system.states else None)
        if equations.is_discrete:
            self.timeline.require_whole_steps()
        self.may_measure = measurement_rows(self.timeline, self._columns.values())

        covariates = self._read_covariates()
        varying = [symbol for symbol, values in covariates.items() if self.timeline.varies(values)]
        fixed = [symbol for symbol in covariates if symbol not in varying]
        self._values_of_varying = [covariates[x] for x in varying]
        self.population = Population(equations, system, varying)

        # What carries each subject's log-likelihood from the normal scale to the data's own.
        self.log_jacobian = np.zeros(len(data.subjects))
        values = [
            np.full(len(data.time), np.nan) if design else self._read_measurements(output)
            for output in system.outputs
        ]
        events = self.timeline.pack([covariates[x] for x in fixed], self._values_of_varying, values)
        self._covariates = fixed, varying
        self.engine = Engine(self.program_for(system), events, _thread_count(threads))
        measured = (~np.isnan(events.values)).sum(axis=1)
        self.n_measurements = np.add.reduceat(measured, events.first_row[:-1])

    def program_for(self, system: System) -> Program:
        """For the problem's own system, or one with the same inputs."""
        results = self.population.results
        return build_program(self.model.equations, system, results, *self._covariates)

    def with_substeps(self, substeps: Floats) -> "Problem":
        """The same problem with so many steps on the way to each row."""
        twin, engine = copy.copy(self), self.engine
        events = replace(engine.events, substeps=np.where(engine.events.gap > 0, substeps, 1.0))
        twin.engine = Engine(engine.program, events, engine.threads)
        return twin

    def theta(self, params: Values | None) -> Floats:
        """The declared values, with `params` written over them."""
        declared = np.array([p.start for p in self.parameters])
        return with_values(self.parameters, declared, params, "params", edges=True)

    def measurement_column(self, output: Output) -> str | None:
        stands_in = MEASUREMENT if len(self.model.equations.outputs) == 1 else ()
        return self.data.find([output.name, *stands_in])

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
        return covariates | dict.fromkeys(
            inputs_of(roots, "row of"), self.may_measure.astype(float)
        )

    def _start_columns(self) -> list[str]:
        return [self._columns[name] for (name,) in inputs_of(self.system.start, "column").values()]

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
        """The output's measurements, transformed as its distribution takes them."""
        data, timeline, family = self.data, self.timeline, output.family
        column = self.measurement_column(output)
        if column is None:
            hint = suggestion(output.name, data.columns)
            cause = f"the data have no column '{output.name}'.{hint}"
            raise DataError(f"{fault(output.line, cause)} The columns are {listing(data.columns)}.")
        values = np.where(self.may_measure, data.numbers(column)[timeline.order], np.nan)
        if column != data.find([output.name]):
            self.notes.append(f"No column is called {output.name}, so {column} was read for it.")
        if output.is_exact:
            values[timeline.repeats(values)] = np.nan  # an exact value says nothing twice
        measured = ~np.isnan(values)
        if column in self._start_columns():
            cause = (
                f"the start is taken from column '{column}', which is missing on this first row."
            )
            timeline.refuse(
                timeline.is_first & np.isnan(data.numbers(column)[timeline.order]), cause
            )
        if not measured.any():
            raise DataError(f"Column '{column}' holds no measurements.")
        timeline.refuse(
            measured & ~(family.admits(values) & np.isfinite(values)),
            f"the value in column '{column}' must be {family.support} to be {family.name} "
            f"(model line {output.line}).",
        )
        slopes = family.log_slope(values[measured])
        self.log_jacobian += np.bincount(timeline.subject[measured], slopes, len(data.subjects))
        return family.transform(self._taken_together(values) if output.is_exact else values)

    def _taken_together(self, values: Floats) -> Floats:
        """A particle's state is drawn on the first row at each time, so that is where it must meet
        every exact measurement at that time."""
        timeline, known = self.timeline, np.flatnonzero(~np.isnan(values))
        first = timeline.first_at_its_time()[known]
        is_alike = np.full(len(known), not self.system.resets)
        for covariate in self._values_of_varying:
            is_alike &= covariate[first] == covariate[known]
        moves = (first != known) & np.isnan(values[first]) & is_alike
        moves &= np.diff(first, prepend=-1) > 0
        values = values.copy()
        values[first[moves]], values[known[moves]] = values[known[moves]], np.nan
        if self.system.needs_particles:
            cause = "in a nonlinear model, exact measurements at one time must share a row."
            timeline.refuse(
                np.isin(np.arange(len(values)), known[(first != known) & ~moves]), cause
            )
        return values


def _thread_count(threads: int | None) -> int:
    if threads is not None:
        return min(whole_number(threads, "threads", least=1), 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
