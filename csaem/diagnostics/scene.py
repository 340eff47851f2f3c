"""A fitted model laid over a table, ready to be drawn from many times at once."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.binding.roles import Binding, DataSource
from ..data.events import of_subjects
from ..data.schedule import Times
from ..engine.engine import Engine
from ..engine.problem import Problem
from ..engine.substeps import MODERATE, drawn_deviates, with_enough_steps, with_steps_like
from ..estimation.estimates import Estimates
from ..model.symbolic.program import Program
from ..runtime.arrays import Floats, Indices
from ..runtime.errors import DataError
from ..runtime.options import require_size
from ..runtime.seeds import Seed
from .new_tables import table_for

NUMBERS_AT_ONCE = 2**21  # rows times draws


class Scene:
    """Without `data`, the table is the fit's own. Without a `seed`, so is that."""

    def __init__(
        self,
        fit: Estimates,
        data: DataSource | None = None,
        *,
        subjects: Iterable[Any] | None = None,
        times: Times = None,
        seed: int | None = None,
    ) -> None:
        table = table_for(fit, data)
        if subjects is not None:
            table = table.of_subjects(table.places_of(subjects))
        binding = Binding(fit.model, table, purpose="part")
        self.fit, self.seed = fit, Seed.given(fit.seed if seed is None else seed)
        held = {name: fit.estimates[name] for name in fit.fixed} | fit.at_zero
        problem = Problem(binding, fit.threads, binding.system(held), times=times)
        self.theta = problem.theta(fit.estimates)
        if mesh := fit.mesh_for(problem.system):  # whose work grows faster than its steps
            eta = drawn_deviates(problem, self.seed)
            problem = with_steps_like(problem, self.theta, eta, fit.substeps, self.seed)
            self.problem = problem.with_mesh(mesh)
        else:
            self.problem = with_enough_steps(problem, self.theta, None, MODERATE, self.seed)
        self.timeline, self.data = self.problem.timeline, table
        self.outputs = [x for x in problem.system.outputs if not x.is_censored]

    def batches(self, draws: int) -> Iterator[Indices]:
        """The subjects, in runs small enough to be drawn so many times."""
        require_size(draws * int(np.diff(self.timeline.first_row).max()), "draws of one subject")
        batch = self.timeline.first_row[:-1] * draws // NUMBERS_AT_ONCE
        yield from np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1)

    def rows_of(self, subjects: Indices) -> slice:
        """For a run of subjects."""
        return slice(
            self.timeline.first_row[subjects[0]], self.timeline.first_row[subjects[-1] + 1]
        )

    def engine_of(self, subjects: Indices, program: Program | None = None) -> Engine:
        """A subject may be listed more than once."""
        engine = self.problem.engine
        return Engine(
            program or engine.program, of_subjects(engine.events, subjects), engine.threads
        )

    def labelled(self, rows: Indices, columns: dict[str, Any]) -> pd.DataFrame:
        """A table that says whose rows these are, and when."""
        timeline = self.timeline
        labels = {
            "subject": self.data.subjects[timeline.subject[rows]],
            "time": timeline.time[rows],
        }
        if self.problem.binding.records.is_reset.any():
            labels["course"] = 1 + timeline.n_resets()[rows].astype(int)
        return pd.DataFrame(labels | columns)

    @cached_property
    def slots(self) -> pd.DataFrame:
        """Each output's own rows, in the engine's order: `row`, `output` (by number), `observed`,
        and `censored`."""
        binding, timeline, parts = self.problem.binding, self.timeline, []
        side = binding.sides
        for k, found in enumerate(binding.measurements.by_output):
            rows = np.flatnonzero(timeline.is_own & found.rows[timeline.order])
            source = timeline.order[rows]
            columns = {"observed": found.values[source], "censored": side[source].astype(int)}
            parts.append(pd.DataFrame({"row": rows, "output": k, **columns}))
        return pd.concat(parts).sort_values(["row", "output"], ignore_index=True)

    @cached_property
    def measured(self) -> pd.DataFrame:
        slots = self.slots.dropna(subset="observed").reset_index(drop=True)
        if slots.empty:
            raise DataError("These subjects have no measurements.")
        return slots

    def described(self, slots: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
        names = np.array([output.name for output in self.outputs], object)
        shown = ["observed", "censored"][: 1 + bool(self.problem.binding.features.censored)]
        known = {name: slots[name].to_numpy() for name in shown if name in slots}
        return self.labelled(
            slots["row"].to_numpy(), {"output": names[slots["output"]], **known, **columns}
        )

    def within(self, slots: pd.DataFrame, subjects: Indices) -> tuple[slice, Indices, Indices]:
        """The slots of a run of subjects; and their rows within that run, and their outputs."""
        rows = self.rows_of(subjects)
        part = slice(*np.searchsorted(slots["row"], [rows.start, rows.stop]))
        return part, slots["row"].to_numpy()[part] - rows.start, slots["output"].to_numpy()[part]

    def typical(self, slots: pd.DataFrame) -> Floats:
        """The prediction with no effects and no noise."""
        engine = self.problem.engine
        arguments = engine.simulate(
            self.theta, np.zeros((engine.n_subjects, engine.n_effects)), 0, 0
        )[1]
        outputs = slots["output"].to_numpy()
        return self.centres(arguments[slots["row"], outputs], outputs)

    def centres(self, arguments: Floats, outputs: Indices) -> Floats:
        """From arguments[..., slots, 3], on the data's scale."""
        values = np.empty(arguments.shape[:-1])
        for k, output in enumerate(self.outputs):
            values[..., outputs == k] = output.family.centre(arguments[..., outputs == k, :])
        return values

    def draws(self, arguments: Floats, outputs: Indices, seed: Seed) -> Floats:
        """Measurements, from arguments[..., slots, 3]."""
        values = np.empty(arguments.shape[:-1])
        for k, output in enumerate(self.outputs):
            given = arguments[..., outputs == k, :]
            values[..., outputs == k] = output.family.sample(seed.generator("errors", k), given)
        return values

    def simulated(self, subjects: Indices, count: int, seed: Seed) -> Floats:
        """New measurements[count][those of a run of subjects], with new effects and paths."""
        engine = self.engine_of(np.tile(subjects, count))
        eta = seed.generator("effects").standard_normal((engine.n_subjects, engine.n_effects))
        arguments = engine.simulate(self.theta, eta, seed.key("paths"))[1]
        _, rows, outputs = self.within(self.measured, subjects)
        return self.draws(
            arguments.reshape(count, -1, *arguments.shape[1:])[:, rows, outputs], outputs, seed
        )


def problem_of(fit: Estimates) -> Problem:
    """As the fit had it, but for the sub-steps."""
    binding = Binding(fit.model, fit.data)
    return Problem(binding, fit.threads, binding.system(fit.settings["fixed"]))


def observations(binding: Binding) -> pd.DataFrame:
    """The measurements, by subject and time."""
    data, order, parts = binding.data, binding.order, []
    side = binding.sides
    course = np.cumsum(binding.records.is_reset[order])
    for found in binding.measurements.by_output:
        rows = order[found.has_value[order]]
        columns = {"subject": data.subjects[data.subject_of_row[rows]], "time": data.time[rows]}
        columns |= {"course": course[found.has_value[order]], "output": found.output.name}
        parts.append(
            pd.DataFrame(columns | {"observed": found.values[rows], "censored": side[rows]})
        )
    return pd.concat(parts).drop(columns=[] if side.any() else ["censored"])
