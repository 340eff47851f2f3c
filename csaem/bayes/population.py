"""The posterior of a model's parameters, with every subject's effects drawn alongside."""

import numpy as np

from ..data.binding.roles import Binding
from ..engine.engine import Engine
from ..engine.problem import Problem
from ..engine.structs import Mixtures, Particles, Shape, SweepBatch, Target, Walkers
from ..engine.substeps import COARSE, MODERATE, has_substeps, with_enough_steps, with_steps_like
from ..estimation.choice import estimator_for
from ..likelihood.discretisation import has_room
from ..likelihood.filters import TWIST_COST
from ..likelihood.modes import follow, modes_near, required_effects
from ..model.parameters import Values
from ..model.ranges import Ranges
from ..model.symbolic.program import Motion
from ..runtime.arrays import Floats
from .coordinates import Coordinates
from .filters import Spot, filters_for
from .running import Sampler
from .shapes import learnt_shape, normal_shape, shifts, standardised
from .shards import Part
from .sketches import sketches
from .start import Start

STRIDE_RATE = 0.3
FEWEST_MOVES, SHORTEST_STRIDE = 0.01, 1e-3  # of a subject that is not stuck
TUNING_WINDOWS = (1, 3)  # after which particle filters are chosen again
TAIL, BEYOND = 0.005, 1.3  # sub-steps must hold this far past the draws that cut off such a tail


class PopulationSampler(Sampler):
    """The chains of src_c/mcmc/posterior.h. They start from a rough maximum-likelihood fit, which
    also chooses and checks the sub-steps."""

    def __init__(
        self,
        binding: Binding,
        bounds: dict[str, tuple[float, float]],
        start: Values,
        fixed: Values,
        part: Part,
    ) -> None:
        self.names, self.n_chains = list(bounds), part.chains
        self._part, self._n_windows = part, 0
        system, equations = binding.system(fixed), binding.model.equations
        fit = estimator_for(system)(precision=0.5, max_iterations=60).estimate(
            binding,
            part.seed.key("fit"),
            start,
            fixed,
            threads=part.threads,
            progress=part.progress,
        )
        self._tolerance = COARSE if fit.converged else MODERATE  # the fit's own check, or a rule
        self._free = np.array([list(fit.estimates).index(name) for name in self.names])
        self._theta = np.array(list(fit.estimates.values()))
        priors = {name: equations.priors[name] for name in self.names}
        prior = equations.graph.total(p.expression(equations.meaning(n)) for n, p in priors.items())
        problem = Problem(binding, part.threads, system, prior=prior)
        self._problem = with_steps_like(problem, self._theta, fit.deviates, fit.substeps, part.seed)
        self._particles: Particles | None = None

        ranges = Ranges.of(bounds)
        orders = np.array([priors[name].order_at(ends[0]) for name, ends in bounds.items()], float)
        is_held = problem.population.is_scale & (np.array(list(fit.se.values())) < self._theta)
        self._coordinates = Coordinates(ranges, orders, part.prior_power, is_held[self._free])
        first = Start(self._engine, fit, priors, ranges, part)
        v = self._coordinates.from_unbounded(u := first.best())
        steepness, anchor = self._coordinates.steepness(v), self._theta_at(v)
        shape = normal_shape(v, first.covariance(u) * np.outer(steepness, steepness))
        eta = required_effects(self._problem, self._engine, anchor, part.seed)
        mixtures = self._settle(shape, np.concatenate([eta, first.guesses(anchor)], axis=1))
        members = (part.chains, self._engine.n_subjects * part.copies)
        self._walkers = Walkers(
            x=np.zeros((part.chains, len(self.names))),
            eta=np.tile(np.repeat(mixtures.centre[:, 0], part.copies, axis=0), (part.chains, 1, 1)),
            seeds=part.seed.generator("filters").integers(0, 2**64, members, np.uint64),
            stride=np.full((part.chains, members[1] + 1), 0.7),
            accepted=np.zeros((part.chains, members[1] + 1)),
        )
        self._latest, self._n_sweeps = np.tile(shape.median, (part.chains, 1)), 0

    @property
    def _engine(self) -> Engine:
        return self._problem.engine

    @property
    def work(self) -> float:
        """Two likelihoods a sweep, at nanoseconds a step that were measured on the examples."""
        program, events = self._engine.program, self._engine.events
        steps = np.add.reduceat(events.substeps, events.first_row[:-1])
        lanes = self._particles.sizes + TWIST_COST if self._particles else np.ones(len(steps))
        each = 5 + program.n_states**2 + program.n_registers / 20
        each += 40 * bool(self._problem.binding.features.censored)
        each *= 15 if program.motion is Motion.ODE else 1
        return 2e-9 * self.n_chains * self._part.copies * (each * float(steps @ lanes) + 1000)

    def advance(self, batch: SweepBatch, *, is_warming: bool) -> Floats:
        engine = self._engine.using(self._particles) if self._particles else self._engine
        rate = STRIDE_RATE * is_warming
        draws = engine.sample_posterior(self._target, self._shape, self._walkers, rate, batch)
        self._latest = draws[:, -1]
        self._n_sweeps += batch.draws * batch.thin
        return draws

    def declared(self, draws: Floats) -> Floats:
        return self._coordinates.declared(draws)

    def adapt(self, draws: Floats, effective: float) -> None:
        walkers, self._n_windows = self._walkers, self._n_windows + 1
        finer = self._problem.with_substeps(self._steps_for(draws))
        if finer.engine.most_slots > self._engine.most_slots and has_room(finer):
            self._problem, self._particles = finer, None
        stride = float(np.median(walkers.stride[:, 0]))
        shape = learnt_shape(draws, effective, self._shape, stride)
        anchor, own = self._theta_at(shape.median), walkers.eta[:, :: self._part.copies, None]
        guesses = [
            self._engine.reexpress(self._theta_at(u), anchor, eta.copy())
            for u, eta in zip(self._latest, own)
        ]
        self._settle(shape, np.concatenate(guesses, axis=1))
        walkers.x[:], walkers.accepted[:] = standardised(shape, self._latest), 0
        walkers.stride[:, 0], self._n_sweeps = max(stride, 0.3), 0

    def failure(self, draws: Floats) -> str | None:
        if (self._steps_for(draws) > self._engine.events.substeps).any():
            return "the posterior reaches values at which the sub-steps are too long"
        moves, strides = self._walkers.accepted[:, 1:] / self._n_sweeps, self._walkers.stride[:, 1:]
        is_stuck = (moves < FEWEST_MOVES) | ((strides < SHORTEST_STRIDE) & (not self._particles))
        if (self._engine.n_effects or self._particles) and is_stuck.any():
            name = self._problem.data.subjects[
                int(is_stuck.any(axis=0).argmax()) // self._part.copies
            ]
            return f"the effects or path of subject {name} hardly move"
        return None

    def _theta_at(self, u: Floats) -> Floats:
        theta = np.tile(self._theta, (*u.shape[:-1], 1))
        theta[..., self._free] = self._coordinates.declared(u)
        return theta

    def _steps_for(self, draws: Floats) -> Floats:
        """Steps that are unstable make a wall in the posterior, so its tails must be tried too."""
        steps, median = self._engine.events.substeps, self._shape.median
        if not has_substeps(self._problem):
            return steps
        flat, eta = (
            draws.reshape(-1, len(median)),
            self._walkers.eta[0, :: self._part.copies].copy(),
        )
        rank = int(TAIL * len(flat))
        for v in flat[np.unique(np.argsort(flat, axis=0)[[rank, -1 - rank]])]:
            theta = self._theta_at(v + self._coordinates.restrained(v, (BEYOND - 1) * (v - median)))
            enough = with_enough_steps(self._problem, theta, eta, self._tolerance, self._part.seed)
            found = self._problem.from_rows_of(enough, enough.engine.events.substeps)
            steps = np.maximum(steps, found)
        return steps

    def _settle(self, shape: Shape, guesses: Floats) -> Mixtures:
        """Adopts a shape, and suits the sketches and the filters to it."""
        engine, anchor = self._engine, self._theta_at(shape.median)
        mixtures = modes_near(engine, anchor, guesses)
        down, up = (self._coordinates.restrained(shape.median, shifts(shape, y)) for y in (-1, 1))
        sides = self._theta_at(shape.median + np.stack([np.diag(down), np.diag(up)], axis=1))
        direct = self._problem.direct_at(anchor)
        sketch = sketches(engine, anchor, mixtures, sides, up - down, direct[self._free])
        is_due = not self._particles or self._n_windows in TUNING_WINDOWS
        if self._problem.system.needs_particles and is_due:
            self._particles = self._filters(shape, mixtures)
        if self._particles:
            # Where the linearisation is of no use for twisting, its modes are of no use either.
            sketch[self._particles.tempering == 0] = 0
        part, ranges, self._shape = self._part, self._coordinates.ranges, shape
        scales = ranges.lower, ranges.upper, self._coordinates.power
        self._target = Target(self._free, *scales, part.copies, part.prior_power, anchor, sketch)
        return mixtures

    def _filters(self, shape: Shape, mixtures: Mixtures) -> Particles:
        engine, anchor = self._engine, self._theta_at(shape.median)
        seed = self._part.seed.branch("filters", self._n_windows)
        steps = seed.generator().standard_normal((3, len(self.names))) @ shape.root.T
        nothing = np.zeros(len(anchor), bool), np.zeros(engine.n_subjects, bool)

        def spot(theta: Floats) -> Spot:
            return theta, follow(engine, mixtures, anchor, theta, *nothing).centre[:, 0].copy()

        steps = self._coordinates.restrained(shape.median, 0.7 * shape.spread * steps)
        moves = [spot(theta) for theta in self._theta_at(shape.median + steps)]
        return filters_for(engine, spot(anchor), moves, self._part.copies, seed)
