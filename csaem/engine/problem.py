"""A model and a table laid out for the engine."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.binding.covariates import output_behind, read_covariates
from ..data.binding.risk import coded_events
from ..data.binding.roles import Binding
from ..data.events import DoseChange, Timeline, originals
from ..data.layout import Mesh, Reinit, Solver
from ..data.schedule import Grid, Times, scheduled
from ..model.components import Output
from ..model.groups import n_combinations
from ..model.parameters import Values, with_values
from ..model.population import Population
from ..model.structure import System
from ..model.symbolic.expressions import Expr, evaluate, inputs_of
from ..model.symbolic.program import Motion, Program
from ..model.tape import build_program
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.options import thread_count
from .engine import Engine

ENDLESS = 2.0**24  # usual gaps between rows


def with_events(engine: Engine, **changes: Any) -> Engine:
    return type(engine)(engine.program, replace(engine.events, **changes), engine.threads)


def with_times(engine: Engine, time: Floats) -> Engine:
    """With some rows moved a little, none of them past another."""
    shift = np.diff(time - engine.events.time, prepend=0)
    return with_events(engine, time=time, gap=engine.events.gap + shift)


def at_level(engine: Engine, level: int | Indices) -> Engine:
    fixed = engine.events.fixed.copy()
    fixed[:, -1] = level
    return with_events(engine, fixed=fixed, n_levels=1)


class Problem:
    """`system` may give another reading of the model than the binding's own. `times` adds rows. A
    steady state is put `run_in` doses before the row that asks for it."""

    def __init__(
        self,
        binding: Binding,
        threads: int | None,
        system: System | None = None,
        *,
        times: Times = None,
        prior: Expr | None = None,
        engine_type: type[Engine] = Engine,
        run_in: int = 1,
        change: DoseChange | None = None,
    ) -> None:
        self.run_in, self._prior = run_in, prior
        self._settings: dict[str, Any] = {"times": times, "prior": prior, "change": change}
        self.binding, self.model, self.data = binding, binding.model, binding.data
        equations = self.model.equations
        self.parameters = equations.parameters
        self.system = system = system or binding.system()
        has_events = any(output.family.most_events for output in system.outputs)
        start_time = binding.start_time if system.states or has_events else None
        is_measured = binding.measurements.is_measured
        earliest = start_time if system.states or has_events or isinstance(times, Grid) else -np.inf
        schedule = scheduled(
            binding.records,
            binding.order,
            is_measured,
            run_in,
            earliest,
            times,
            burn_in_gap=self._burn_in_gap(),
            looks_back=any(
                inputs_of(system.dynamics, kind) for kind in ("latest", "dosed", "dose time")
            ),
        )
        self.timeline = timeline = Timeline(
            binding.records, binding.order, schedule, earliest, binding.a_state, change
        )
        if equations.is_discrete:
            timeline.require_whole_steps()

        covariates = read_covariates(binding, timeline, system)
        varying = [
            x for x, values in covariates.items() if output_behind(x) or timeline.varies(values)
        ]
        n_levels = n_combinations(equations.groups)
        if equations.groups:
            # The last of the fixed ones. Until a level is chosen, the subjects take turns.
            turns = timeline.subject % n_levels
            covariates[equations.graph.input("combination")] = turns.astype(float)
        fixed = [symbol for symbol in covariates if symbol not in varying]
        self.covariates, self._varying = (fixed, varying), {x: covariates[x] for x in varying}
        self.population = Population(equations, system, varying)

        # What converts each subject's log-likelihood from the normal scale to the data's own.
        self.log_jacobian = np.zeros(len(self.data.subjects))
        values = [self._measurements(output) for output in system.outputs]
        events = timeline.pack(
            [covariates[x] for x in fixed], list(self._varying.values()), values, self._segments()
        )
        events = replace(events, n_levels=n_levels)
        self.engine = engine_type(
            self.program_for(system, prior=prior), events, thread_count(threads)
        )
        self.n_measurements = events.n_measurements - (events.n_measurements > 0) * bool(
            equations.groups
        )

    def program_for(
        self, system: System, *, tails: bool = False, prior: Expr | None = None
    ) -> Program:
        """Compiles the problem's own system, or another with the same inputs."""
        results = self.population.results
        return build_program(
            self.model.equations, system, results, *self.covariates, tails=tails, prior=prior
        )

    @cached_property
    def originals(self) -> Indices:
        """For each subject, the first one with the same data."""
        return originals(self.engine.events)

    def with_substeps(self, substeps: Floats) -> "Problem":
        """The same problem with so many steps on the way to each row."""
        return self._with_events(substeps=np.where(self.engine.events.gap > 0, substeps, 1.0))

    def with_scheme_of(self, system: System) -> "Problem":
        """The same problem under a system that differs only in its scheme."""
        twin, engine = copy.copy(self), self.engine
        program = self.program_for(system, prior=self._prior)
        twin.system, twin.engine = system, type(engine)(program, engine.events, engine.threads)
        return twin

    def with_run_in(self, count: int) -> "Problem":
        """The same problem with so many doses after each steady state, in the same steps."""
        engine = self.engine
        settings: dict[str, Any] = self._settings | {"run_in": count}
        twin = Problem(
            self.binding, engine.threads, self.system, engine_type=type(engine), **settings
        )
        steps = twin.from_rows_of(self, engine.events.substeps)
        events = engine.events
        kept = {name: getattr(events, name) for name in ("solver", "mesh", "fixed", "n_levels")}
        return twin.with_substeps(steps)._with_events(**kept)

    def from_rows_of(self, other: "Problem", values: Floats) -> Floats:
        """Values on the rows of the same problem with another run-in. A row of the run-in gets that
        of the row which it leads up to."""
        counted: Indices = np.cumsum(~self.timeline.is_run_in) - ~self.timeline.is_run_in
        return values[~other.timeline.is_run_in][counted]

    def with_tolerance(self, tolerance: float, most_steps: int = 0) -> "Problem":
        """The same problem with this relative error in each step of an ODE."""
        return self._with_events(solver=Solver(tolerance, most_steps))

    def at_level(self, level: int | Indices) -> "Problem":
        """The same problem with the discrete effects known: one combination for all subjects, or
        one for each."""
        return self.with_engine(at_level(self.engine, level))

    def with_engine(self, engine: Engine) -> "Problem":
        """The same problem with another engine for the same rows."""
        twin = copy.copy(self)
        twin.engine = engine
        return twin

    def with_mesh(self, mesh: Mesh | None) -> "Problem":
        """The same problem under the quadrature filter, or without it."""
        return self._with_events(mesh=mesh)

    @property
    def needs_particles(self) -> bool:
        return self.system.needs_particles and not self.engine.events.mesh

    @property
    def is_in_noise(self) -> Mask:
        """The parameters on which the system's noise depends."""
        noises = [x for state in self.system.states for x in state.noise.values()]
        symbols = self.model.equations.parameter_symbols
        return np.array([any(x.uses([s]) for x in noises) for s in symbols], dtype=bool)

    def _with_events(self, **changes: Any) -> "Problem":
        return self.with_engine(with_events(self.engine, **changes))

    def theta(self, params: Values | None) -> Floats:
        """The declared values, with `params` written over them."""
        declared = np.array([p.start for p in self.parameters], float)
        if params is None:
            return declared
        return with_values(self.parameters, declared, params, "params", allow_bounds=True)

    def non_mu_at(self, theta: Floats) -> Mask:
        """Marks the parameters that are not mu-referenced at `theta`. That includes those of an
        effect whose SD is zero for some subject, since it cannot stay fixed while its mean
        moves."""
        engine = self.engine
        eta = np.zeros((engine.n_subjects, engine.n_effects))
        is_flat = engine.effects(theta, eta)[0] == engine.effects(theta, eta + 1)[0]
        return self.population.non_mu_with(is_flat.any(axis=0))

    def by_row(self, expression: Expr, theta: Floats, eta: Floats) -> Floats:
        """Evaluates an expression in the parameters, covariates and eta[subjects][effects] on each
        row."""
        values = evaluate(expression, self.inputs(theta, eta, np.arange(self.engine.n_rows)))
        return np.broadcast_to(np.asarray(values, np.float64), self.timeline.time.shape)

    def inputs(self, theta: Floats, eta: Floats, rows: Indices) -> dict[Expr, Floats]:
        """The values of all inputs but the states, on `rows`, which may have any shape."""
        subject, effects = self.timeline.subject[rows], self.system.effects
        values = self.covariates_on(rows) | dict(zip(self.model.equations.parameter_symbols, theta))
        return values | {e.eta: eta[subject, k] for k, e in enumerate(effects)}

    def covariates_on(self, rows: Indices) -> dict[Expr, Floats]:
        """The covariates and the time on these rows."""
        events, subject = self.engine.events, self.timeline.subject[rows]
        values = {x: events.varying[rows, k] for k, x in enumerate(self.covariates[1])}
        values |= {x: events.fixed[subject, k] for k, x in enumerate(self.covariates[0])}
        return values | {self.model.equations.time: self.timeline.time[rows]}

    def _burn_in_gap(self) -> float:
        """The time between the rows of a burn-in. It is vast for a linear equation, which takes a
        gap of any length exactly."""
        equations = self.model.equations
        if not equations.needs_burn_in or equations.is_discrete:
            return float(equations.needs_burn_in)
        time = self.data.time[self.binding.order]
        gaps = np.append(np.diff(time), time[0] - (self.binding.start_time or 0))
        usual = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
        return usual * (ENDLESS if self.system.motion is Motion.LINEAR else 1)

    def _segments(self) -> Floats:
        """The most segments that there may be on the way to each row."""
        system, timeline = self.system, self.timeline
        if self.model.equations.is_discrete:
            return np.maximum(np.round(timeline.gap), 1)
        segments = np.full(len(timeline.gap), 1.0 + len(system.switches))
        if n_switches := system.n_dose_switches:
            segments += n_switches * timeline.doses_under_way()
        return segments

    def _measurements(self, output: Output) -> Floats:
        """The output's values on the engine's rows, transformed as its distribution takes them."""
        binding, timeline, family = self.binding, self.timeline, output.family
        if binding.bounds is None:
            return np.full(len(timeline.time), np.nan)
        if output.is_implied:  # once, for each subject that has measurements
            counts = np.bincount(self.data.subject_of_row, binding.measurements.is_measured)
            values = np.full(len(timeline.time), np.nan)
            values[timeline.first_own_rows()[counts > 0]] = 0
            return values
        found = binding.measurements.of(output.name)
        is_wanted = binding.bounds.is_censored == output.is_censored
        values = timeline.from_table(np.where(is_wanted, found.values, np.nan))
        if output.is_censored:
            with np.errstate(all="ignore"):
                return family.transform(values)
        if output.is_exact:
            values[timeline.duplicates(values)] = np.nan  # an exact value says nothing twice
        starts = [
            binding.columns[name] for (name,) in inputs_of(self.system.start, "column").values()
        ]
        if found.column in starts:
            cause = f"the start is taken from column '{found.column}', which is missing here."
            is_missing = np.isnan(self.data.numbers(found.column))[timeline.order]
            is_start = timeline.is_first | (timeline.reinit == Reinit.RESTART)
            timeline.refuse(is_start & is_missing, cause)
        measured = ~np.isnan(values)
        timeline.refuse(
            measured & ~family.admits(values),
            f"the value in column '{found.column}' must be {family.support} to be {family.name} "
            f"(model line {output.line}).",
        )
        if family.most_events:
            return coded_events(binding, timeline, found, values)
        slopes = family.log_slope(values[measured])
        self.log_jacobian += np.bincount(timeline.subject[measured], slopes, len(self.log_jacobian))
        return family.transform(self._taken_together(output, values) if output.is_exact else values)

    def _taken_together(self, output: Output, values: Floats) -> Floats:
        """A particle's state is drawn on the first row at each time, so that is where it must meet
        every exact measurement at that time."""
        timeline, known = self.timeline, np.flatnonzero(~np.isnan(values))
        first = timeline.first_at_its_time()[known]
        is_alike = np.full(len(known), not self.system.resets)
        read = [x for measurement in self.system.measurements for x in measurement.arguments]
        for symbol, covariate in self._varying.items():
            if any(x.uses([symbol]) for x in read):
                is_alike &= covariate[first] == covariate[known]
        if output.args[0].uses(self.system.states[k].symbol for k in self.system.targets):
            is_alike &= timeline.doses_before()[first] == timeline.doses_before()[known]
        moves = (first != known) & np.isnan(values[first]) & is_alike
        moves &= np.diff(first, prepend=-1) > 0
        values = values.copy()
        values[first[moves]], values[known[moves]] = values[known[moves]], np.nan
        if self.system.needs_particles:
            cause = (
                "in a nonlinear model, exact measurements at one time must share a row, and come "
                "before any dose at that time. Give them a small error instead."
            )
            timeline.refuse(
                np.isin(np.arange(len(values)), known[(first != known) & ~moves]), cause
            )
        return values
