"""A fitted model laid over a table, ready to be drawn from many times at once."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.binding.roles import Binding, DataSource
from ..data.events import DoseChange, of_subjects
from ..data.layout import Mesh
from ..data.schedule import Grid, OwnTimes, Times
from ..engine.combinations import drawn_levels, log_chances
from ..engine.engine import Engine
from ..engine.problem import Problem, at_level
from ..engine.quantities import Paths
from ..engine.substeps import (
    COARSE,
    LONGEST_GAP,
    MODERATE,
    STABLE,
    drawn_eta,
    typical_gap,
    with_loosest_solver,
    with_steps_like,
)
from ..estimation.estimates import Estimates, problem_of
from ..likelihood.filters import Filters, can_twist
from ..likelihood.modes import first_modes
from ..model.families.family import Family
from ..model.structure import System
from ..model.symbolic.expressions import substitute
from ..model.symbolic.program import Program
from ..runtime.arrays import Floats, Indices
from ..runtime.errors import DataError
from ..runtime.options import MOST_NUMBERS, require_size
from ..runtime.seeds import Seed
from .new_tables import table_for

NUMBERS_AT_ONCE = 2**19  # rows times draws
AFFORDABLE = 4_000_000  # the same, for one subject
MOST_PARTICLES = 1024
FINEST = 30  # a mesh's panels, against those on the fit's own rows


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
        self.data = table_for(fit, data)
        if subjects is not None:
            self.data = self.data.of_subjects(self.data.places_of(subjects))
        self.fit, self.seed = fit, Seed.given(fit.seed if seed is None else seed)
        self._binding = Binding(fit.model, self.data, purpose="part")
        self._is_own, self._origin = data is None, self
        self._lay_out(times, None)

    def with_times(self, times: Times, change: DoseChange | None = None) -> "Scene":
        """The same table, with other times asked for."""
        twin = Scene.__new__(Scene)
        twin.data, twin.fit, twin.seed = self.data, self.fit, self.seed
        twin._binding, twin._is_own, twin._origin = self._binding, self._is_own, self._origin
        twin._lay_out(times, change)
        return twin

    @cached_property
    def without_times(self) -> "Scene":
        """Which is all that the effects' posterior needs. The scenes of one table share it."""
        if not self.timeline.has_times:
            return self
        return self.with_times(None) if self is self._origin else self._origin.without_times

    def _lay_out(self, times: Times, change: DoseChange | None) -> None:
        fit, binding = self.fit, self._binding
        held = {name: fit.estimates[name] for name in fit.fixed} | fit.at_zero
        problem = Problem(binding, fit.threads, binding.system(held), times=times, change=change)
        self.theta = problem.theta(fit.estimates)
        # Steps as short as those that the fit has checked will do.
        typical, eta = fit.substeps, drawn_eta(problem, self.seed)
        if typical and (not self._is_own or times is not None):
            typical = math.ceil(
                typical * typical_gap(problem) / typical_gap(problem_of(fit)) - 1e-9
            )
        is_crowded = problem.timeline.is_asked.sum() > problem.timeline.is_own.sum()
        is_even = problem.engine.events.gap.max() <= LONGEST_GAP * typical_gap(problem)
        is_dense = isinstance(times, Grid | OwnTimes) or (is_crowded and is_even)
        tolerance = MODERATE if not typical else STABLE if is_dense else COARSE
        problem = with_steps_like(problem, self.theta, eta, typical, self.seed, tolerance)
        mesh = rough_mesh(fit, problem.system)
        self.problem = problem.with_mesh(
            None if mesh and is_crowded and _suits_particles(problem, fit) else mesh
        )
        self.timeline = self.problem.timeline
        self.outputs = [x for x in problem.system.outputs if not (x.is_censored or x.is_implied)]

    @property
    def most_rows(self) -> int:
        """Of one subject."""
        return int(np.diff(self.timeline.first_row).max())

    @cached_property
    def n_varying(self) -> int:
        """The effects that differ between draws: not those whose SD is held at zero."""
        equations, effects = self.fit.model.equations, self.problem.system.effects
        zeros = [name for name in self.fit.fixed if self.fit.estimates[name] == 0]
        held = {equations.meaning(name): equations.graph.constant(0) for name in zeros}
        roots = (substitute(list(effect.chol_row.values()), held) for effect in effects)
        return sum(any(x.value != 0 for x in root) for root in roots)

    def affordable(self, usual: int, fewest: int) -> int:
        """A default number of draws, which is lower for a very long series."""
        return int(np.clip(AFFORDABLE // self.most_rows, fewest, usual))

    def batches(self, draws: int, most: int = MOST_NUMBERS) -> Iterator[Indices]:
        """The subjects, in runs small enough to be drawn so many times. One subject may take
        the `most` numbers."""
        require_size(draws * self.most_rows, "draws of one subject", most)
        batch = self.timeline.first_row[:-1] * draws // NUMBERS_AT_ONCE
        yield from np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1)

    def rows_of(self, subjects: Indices) -> slice:
        """For a run of subjects."""
        return slice(
            self.timeline.first_row[subjects[0]], self.timeline.first_row[subjects[-1] + 1]
        )

    def among(self, rows: Indices, subjects: Indices) -> Indices:
        """Of some rows in order, those of a run of subjects."""
        own = self.rows_of(subjects)
        return rows[slice(*np.searchsorted(rows, [own.start, own.stop]))]

    @cached_property
    def _for_draws(self) -> Problem:
        with np.errstate(all="ignore"):
            return with_loosest_solver(self.problem, self.theta, drawn_eta(self.problem, self.seed))

    @cached_property
    def filters(self) -> Filters | None:
        """Each subject's particle filter, if the model needs them."""
        return self.without_times._tuned_filters if self.problem.needs_particles else None

    @cached_property
    def _tuned_filters(self) -> Filters:
        """Rows without measurements hardly change which filter is best."""
        engine, seed = self.problem.with_mesh(None).engine, self.seed.branch("filters")
        found = first_modes(engine, self.theta, seed)
        eta = np.where(np.isfinite(found.log_mass), found.centre[:, 0], 0)
        return Filters.chosen(engine, self.theta, eta, seed, MOST_PARTICLES)

    def engine_of(self, subjects: Indices, program: Program | None = None) -> Engine:
        """For random draws. A subject may be listed more than once."""
        engine = self._for_draws.engine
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

    @cached_property
    def typical_paths(self) -> tuple[Paths, Floats]:
        """With no effects and no noise, at the commonest level of a discrete effect; and their
        arguments[rows][outputs][any]."""
        problem, engine = self.problem, self.problem.engine
        eta = np.zeros((engine.n_subjects, engine.n_effects))
        if engine.events.n_levels > 1:
            chances = log_chances(problem, self.theta, np.arange(len(eta)), eta[:, None])
            problem = problem.at_level(chances[..., 0].argmax(axis=0))
        states, arguments = problem.engine.noiseless(self.theta, eta)
        return Paths.single(problem, self.theta, eta, states), arguments

    def typical(self, slots: pd.DataFrame) -> Floats:
        """The population's predictions."""
        outputs = slots["output"].to_numpy()
        return self.centres(self.typical_paths[1][slots["row"], outputs], outputs)

    def centres(self, arguments: Floats, outputs: Indices) -> Floats:
        """From arguments[..., slots, any], on the data's scale."""
        values = np.empty(arguments.shape[:-1])
        for k, output in enumerate(self.outputs):
            values[..., outputs == k] = output.family.centre(arguments[..., outputs == k, :])
        return values

    def with_drawn_levels(
        self, engine: Engine, theta: Floats, subjects: Indices, eta: Floats, seed: Seed
    ) -> Engine:
        if engine.events.n_levels == 1:
            return engine
        return at_level(engine, drawn_levels(self.problem, theta, subjects, eta, seed))

    def require(self, part: str, has_it: Callable[[Family], object]) -> None:
        """That some output has draws, or tails."""
        if not any(has_it(output.family) for output in self.outputs):
            raise self.outputs[0].family.lacking(part)


def _suits_particles(problem: Problem, fit: Estimates) -> bool:
    """Close rows make the quadrature filter's mesh fine, but cost particles no more. Against that,
    it needs only half the runs for each effect fewer than three."""
    gap = problem.engine.events.gap
    fineness = np.sqrt(typical_gap(problem_of(fit)) / gap[gap > 0])
    if not len(fineness) or problem.system.out_of_reach or not can_twist(problem.engine):
        return False
    return bool(
        fineness.max() > FINEST or fineness.mean() > 2 ** max(3 - problem.engine.n_effects, 0)
    )


def rough_mesh(fit: Estimates, system: System) -> Mesh | None:
    """If the fit went by the quadrature filter. Its error of about 1e-4 in a subject's
    log-likelihood is far below what draws or a plot can show."""
    return fit.mesh_for(system) and Mesh(width=6, depth=10)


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
