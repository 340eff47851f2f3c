"""The posterior of a model's parameters, with every subject's effects drawn alongside."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..binding import Binding, Problem
from ..binding.roles import Purpose
from ..core.layout import Floats, Indices, Motion, Peaks, Shape, Stint, Swarms, Target, Walkers
from ..data.table import Data
from ..errors import ModelError, listing
from ..estimators.peaks import follow, peaks_near, possible_effects
from ..estimators.tuning import GUIDE_COST
from ..fitting import estimator_for
from ..impossible import impossibility
from ..model.model import Model
from ..model.parameters import Values, checked_values
from ..model.priors import suggested_prior
from ..model.ranges import Ranges
from ..results.fit import Fit
from ..substeps import with_steps_like
from .coordinates import Coordinates
from .filters import Spot, filters_for
from .posterior import Posterior
from .running import Sampler
from .shapes import learnt_shape, normal_shape, shifts, standardised
from .shards import Evidence, Part
from .sketches import sketches

STRIDE_RATE = 0.3
FEWEST_MOVES = 0.01  # of a subject's sweeps
TUNING_WINDOWS = (1, 3)  # after which particle filters are chosen again
FROM_EDGE = 0.05  # where a parameter that a fit put at an edge starts, on the way to its start


@dataclass(frozen=True)
class Study(Evidence):
    """A model and a table. It pickles to no more than its own rows."""

    model: Model
    data: Data
    ranges: dict[str, tuple[float, float]]
    start: dict[str, float]
    fixed: dict[str, float]
    measured: Indices  # the subjects that are
    notes: list[str]
    purpose: Purpose = "fit"

    unit = "subject"

    @classmethod
    def of(cls, binding: Binding, start: Values | None, fixed: Values | None) -> Self:
        equations = binding.model.equations
        start = checked_values(equations.parameters, start, "start", edges=False)
        fixed = checked_values(equations.parameters, fixed, "fixed", edges=True)
        problem = Problem(binding, 1, binding.system(fixed))
        loose = list(zip(problem.parameters, problem.population.used))
        free = [p for p, is_used in loose if is_used and p.name not in fixed]
        unused = [p.name for p, is_used in loose if not is_used and p.name not in fixed]
        if not free:
            raise ModelError("The model has no parameter to draw.")
        if bare := [p for p in free if p.name not in equations.priors]:
            lines = [suggested_prior(p, is_spread=equations.is_spread(p.name)) for p in bare]
            raise ModelError(
                f"Every parameter needs a prior, and {listing(p.name for p in bare)} "
                f"{'have' if bare[1:] else 'has'} none. Add to the model, for example:\n"
                + "\n".join(lines)
            )
        ranges = {p.name: equations.priors[p.name].range_of(p) for p in free}
        notes = [f"No measurement depends on {listing(unused)}."] * bool(unused) + binding.notes
        measured = np.flatnonzero(problem.n_measurements)
        return cls(binding.model, binding.data, ranges, start, fixed, measured, notes)

    @property
    def size(self) -> int:
        return len(self.measured)

    def share(self, places: Indices) -> Self:
        data = self.data.of_subjects(self.measured[places])
        return replace(self, data=data, measured=np.arange(len(places)), purpose="shard")

    def sampler(self, part: Part) -> Sampler:
        return PopulationSampler(self, part)

    def posterior(self, **results: Any) -> Posterior:
        return Posterior(self.model, self.data, fixed=self.fixed, notes=self.notes, **results)


class PopulationSampler(Sampler):
    """The chains of src_c/posterior.h. They start from a rough maximum-likelihood fit, which also
    chooses and checks the sub-steps."""

    def __init__(self, study: Study, part: Part) -> None:
        self.names, self.n_chains = list(study.ranges), part.chains
        self._part, self._n_windows = part, 0
        binding = Binding(study.model, study.data, purpose=study.purpose)
        system, equations = binding.system(study.fixed), study.model.equations
        fit = estimator_for(system)(precision=0.5, max_iterations=60).fit_bound(
            binding,
            seed=part.seed.key("fit"),
            start=study.start,
            fixed=study.fixed,
            threads=part.threads,
            progress=part.progress,
        )
        self._step_failure = fit.failure if fit.substeps else None
        self._free = np.array([list(fit.estimates).index(name) for name in self.names])
        self._theta = np.array(list(fit.estimates.values()))
        prior = equations.graph.total(
            equations.priors[name].expression(equations.meaning(name)) for name in self.names
        )
        problem = Problem(binding, part.threads, system, prior=prior)
        self._problem = with_steps_like(problem, self._theta, fit.deviates, fit.substeps, part.seed)
        self._engine = self._problem.engine
        self._swarms: Swarms | None = None
        ranges = Ranges(*np.array(list(study.ranges.values()), float).T.copy())
        orders = [equations.priors[name].order_at(ends[0]) for name, ends in study.ranges.items()]
        is_held = problem.population.is_scale & (np.array(list(fit.se.values())) < self._theta)
        self._coordinates = Coordinates(
            ranges, np.array(orders, float), part.prior_power, is_held[self._free]
        )
        shape = self._first_shape(fit, study)
        anchor = self._theta_at(shape.median)
        eta, is_possible = possible_effects(self._engine, anchor, part.seed)
        if not is_possible.all():
            raise impossibility(self._problem, anchor, int(is_possible.argmin()))
        carried = self._engine.carry(self._theta, anchor, fit.deviates[:, None].copy())
        peaks = self._settle(shape, np.concatenate([eta, carried], axis=1))
        members = (part.chains, self._engine.n_subjects * part.copies)
        self._walkers = Walkers(
            x=np.zeros((part.chains, len(self.names))),
            eta=np.tile(np.repeat(peaks.centre[:, 0], part.copies, axis=0), (part.chains, 1, 1)),
            seeds=part.seed.generator("filters").integers(0, 2**64, members, np.uint64),
            stride=np.full((part.chains, members[1] + 1), 0.7),
            accepted=np.zeros((part.chains, members[1] + 1)),
        )
        self._latest, self._n_sweeps = np.tile(shape.median, (part.chains, 1)), 0

    @property
    def work(self) -> float:
        program, events = self._engine.program, self._engine.events
        steps = np.add.reduceat(events.substeps, events.first_row[:-1])
        lanes = self._swarms.sizes + GUIDE_COST if self._swarms else np.ones(len(steps))
        each = 5 + program.n_states**2 + program.n_registers / 20
        each += 40 * bool(self._problem.binding.features.censored)
        each *= 15 if program.motion is Motion.ODE else 1
        return 2e-9 * self.n_chains * self._part.copies * (each * float(steps @ lanes) + 1000)

    def advance(self, stint: Stint, *, is_warming: bool) -> Floats:
        engine = self._engine.using(self._swarms) if self._swarms else self._engine
        rate = STRIDE_RATE * is_warming
        draws = engine.sample_posterior(self._target, self._shape, self._walkers, rate, stint)
        self._latest = draws[:, -1]
        self._n_sweeps += stint.draws * stint.thin
        return draws

    def declared(self, draws: Floats) -> Floats:
        return self._coordinates.declared(draws)

    def adapt(self, draws: Floats, effective: float) -> None:
        walkers, self._n_windows = self._walkers, self._n_windows + 1
        stride = float(np.median(walkers.stride[:, 0]))
        shape = learnt_shape(draws, effective, self._shape, stride)
        anchor, own = self._theta_at(shape.median), walkers.eta[:, :: self._part.copies, None]
        guesses = [
            self._engine.carry(self._theta_at(u), anchor, eta.copy())
            for u, eta in zip(self._latest, own)
        ]
        self._settle(shape, np.concatenate(guesses, axis=1))
        walkers.x[:], walkers.accepted[:] = standardised(shape, self._latest), 0
        walkers.stride[:, 0], self._n_sweeps = max(stride, 0.3), 0

    def failure(self) -> str | None:
        if self._step_failure:
            return f"the sub-steps are unchecked, since a fit fails: {self._step_failure}"
        moves = self._walkers.accepted[:, 1:].min(axis=0) / self._n_sweeps
        if (self._engine.n_effects or self._swarms) and moves.min() < FEWEST_MOVES:
            name = self._problem.data.subjects[int(moves.argmin()) // self._part.copies]
            return f"the effects or path of subject {name} hardly move"
        return None

    def _theta_at(self, u: Floats) -> Floats:
        theta = np.tile(self._theta, (*u.shape[:-1], 1))
        theta[..., self._free] = self._coordinates.declared(u)
        return theta

    def _first_shape(self, fit: Fit, study: Study) -> Shape:
        """At the estimates, as wide as the data and the priors' curvature there allow."""
        ranges, x = self._coordinates.ranges, self._theta[self._free]
        start = np.array([(study.model.parameters | study.start)[name] for name in self.names])
        is_at_edge = np.isin(self.names, list(fit.at_edge))
        x = np.where(is_at_edge, np.where(x < 1e3 * start, x + FROM_EDGE * (start - x), start), x)
        u = ranges.unbounded(x)
        is_outside = ~np.isfinite(u)
        u = np.where(is_outside, np.nan_to_num(ranges.unbounded(start), posinf=0, neginf=0), u)
        x = ranges.bounded(u)
        covariance = fit.covariance.loc[self.names, self.names].to_numpy()
        known = np.flatnonzero((covariance.diagonal() > 0) & ~is_outside)
        size = np.where(np.isfinite(ranges.lower), 1, np.maximum(np.abs(u), np.abs(start)) + 1e-3)
        steepness, block = (ranges.steepness(x) / size)[known], np.ix_(known, known)
        precision = np.eye(len(u))
        precision[block] = np.linalg.inv(covariance[block] * np.outer(steepness, steepness))
        priors = [study.model.equations.priors[name] for name in self.names]
        near = ranges.bounded(u + 0.1 * size * np.array([[-1], [0], [1]])).T.tolist()
        heights = np.array([[p.log_density(x) for x in xs] for p, xs in zip(priors, near)])
        bend = np.nan_to_num(-100 * np.diff(heights, 2)[:, 0], posinf=0).clip(0.1)
        precision = precision * self._part.copies + np.diag(self._part.prior_power * bend)
        v = self._coordinates.from_unbounded(u)
        size = size * self._coordinates.steepness(v)
        return normal_shape(v, np.linalg.inv(precision) * np.outer(size, size))

    def _settle(self, shape: Shape, guesses: Floats) -> Peaks:
        """Adopts a shape, and suits the sketches and the filters to it."""
        engine, anchor = self._engine, self._theta_at(shape.median)
        peaks = peaks_near(engine, anchor, guesses)
        down, up = (self._coordinates.restrained(shape.median, shifts(shape, y)) for y in (-1, 1))
        sides = self._theta_at(shape.median + np.stack([np.diag(down), np.diag(up)], axis=1))
        direct = self._problem.population.direct_with(np.zeros(engine.n_effects, bool))
        sketch = sketches(engine, anchor, peaks, sides, up - down, direct[self._free])
        is_due = not self._swarms or self._n_windows in TUNING_WINDOWS
        if self._problem.system.needs_particles and is_due:
            self._swarms = self._filters(shape, peaks)
        if self._swarms:
            sketch[self._swarms.trust == 0] = 0  # where the guide is of no use, nor are its peaks
        part, ranges, self._shape = self._part, self._coordinates.ranges, shape
        scales = ranges.lower, ranges.upper, self._coordinates.power
        self._target = Target(self._free, *scales, part.copies, part.prior_power, anchor, sketch)
        return peaks

    def _filters(self, shape: Shape, peaks: Peaks) -> Swarms:
        engine, anchor = self._engine, self._theta_at(shape.median)
        seed = self._part.seed.branch("filters", self._n_windows)
        steps = seed.generator().standard_normal((3, len(self.names))) @ shape.root.T
        nothing = np.zeros(len(anchor), bool), np.zeros(engine.n_subjects, bool)

        def spot(theta: Floats) -> Spot:
            return theta, follow(engine, peaks, anchor, theta, *nothing).centre[:, 0].copy()

        steps = self._coordinates.restrained(shape.median, 0.7 * shape.spread * steps)
        moves = [spot(theta) for theta in self._theta_at(shape.median + steps)]
        return filters_for(engine, spot(anchor), moves, self._part.copies, seed)
