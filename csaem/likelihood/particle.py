"""The marginal log-likelihood where that given the effects is estimated by particles.

The extended Kalman filter's modes show where to lay nodes, each of which gets a particle filter of
its own. Replicates then measure the error from both sources together.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..engine.engine import Engine
from ..engine.problem import Problem
from ..engine.structs import Mixtures, Points
from ..model.symbolic.expressions import nodes_of
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from . import modes
from .differences import Spacing, replay_spacing
from .filters import TWIST_COST, Filters
from .integration import ErrorNorm
from .marginal import MarginalLikelihood
from .plan import Integral, Plan
from .protocol import Estimate, Order
from .quadrature import QuadratureLikelihood
from .rules import Rules
from .space import Space
from .tolerances import TOLERANCES

MOST_PARTICLES = 4096
REPLAY_COST = 6  # for each of a node's groups, in particles
TYPICAL_GROUPS = 10
# Work is counted in the tape's operations on one lane, for 50 subjects at a precision of 1.
WORK_FOR_A_PASS, WORK_FOR_A_FIT = 1e11, 1.2e12
OVERHEAD = 20  # of a step for each noisy state, besides the tape
NARROWEST_MODE = 1e-8


@dataclass(frozen=True)
class ParticleLikelihood(MarginalLikelihood):
    particles: int | None = None

    is_smooth = False
    most_growth = 4  # one unlucky filter can overstate the error by far

    @cached_property
    def rules(self) -> Rules:
        return Rules.for_particles(self.problem.engine.n_effects, self.problem.engine.n_subjects)

    def _usual_aims(self, levels: Indices) -> tuple[float, float, float]:
        return TOLERANCES.sampled_value, TOLERANCES.particle_score, TOLERANCES.variance

    def first_plan(self, u: Floats, guesses: Floats, metric: Floats | None = None) -> Plan:
        plan = super().first_plan(u, guesses, metric)
        return self._tuned(replace(plan, filters=Filters.plain(len(guesses), self.particles)))

    def evaluate(self, u: Floats, plan: Plan, order: Order, among: Mask) -> Estimate[Plan]:
        found = super().evaluate(u, plan, order, among)
        if not (integral := found.plan.integral):
            return found
        work = plan.work + float(self._node_cost(found.plan) @ self._nodes(integral.levels))
        is_exhausted = work > WORK_FOR_A_FIT * self._allowance
        return replace(found, plan=replace(found.plan, work=work), is_exhausted=is_exhausted)

    def conclude(self, u: Floats, plan: Plan, aim: float = 1) -> Estimate[Plan]:
        """A value needs no replays, so more of the work goes into particles."""
        assert plan.filters
        return super().conclude(u, replace(plan, filters=plan.filters.enlarged()), aim)

    def individuals(self, plan: Plan) -> Floats:
        """Posterior means, since the modes are only the extended filter's."""
        means = plan.integral.moments[:, 0] if plan.integral else 0 * plan.mixtures.centre[:, 0]
        return _placed(plan, np.nan_to_num(means))

    def _pooled(self, earlier: Estimate[Plan], fresh: Estimate[Plan]) -> Estimate[Plan]:
        """Averages each subject's likelihoods, weighted by their nodes."""
        old, new = earlier.plan.integral, fresh.plan.integral
        if not (old and new and earlier.value + fresh.value > -np.inf):
            return fresh
        before, now = self._nodes(old.levels).clip(1), self._nodes(new.levels).clip(1)
        weight = before / (before + now)
        values = np.logaddexp(old.by_subject + np.log(weight), new.by_subject + np.log1p(-weight))
        shares = weight**2 * old.shares + (1 - weight) ** 2 * new.shares
        variances = [shares[0].sum(keepdims=True), *new.variances[1:]]
        totals = values.sum(keepdims=True)
        pooled = new._replace(totals=totals, by_subject=values, shares=shares, variances=variances)
        return self._estimate(replace(fresh.plan, integral=pooled))

    def _integrate(self, plan: Plan, points: Points, levels: Indices, norm: ErrorNorm) -> Integral:
        if len(points.theta) > 1:
            # As in truncated importance sampling: the bias falls along with the error.
            points = points._replace(largest_gain=0.5 * np.log(2 * self._nodes(levels).mean()))
        return super()._integrate(plan, points, levels, norm)

    @property
    def _allowance(self) -> float:
        return self.precision**2 * max(1, self.problem.engine.n_subjects / 50)

    def _engine(self, plan: Plan) -> Engine:
        assert plan.filters
        return plan.filters.applied(plan.problem.engine, self.seed.key("particles", plan.draw))

    def _spacing(self) -> Spacing:
        return replay_spacing(self.problem.engine.n_subjects)

    def _shrinkage(self, root: Floats) -> Floats:
        """Nodes also suffer when a held deviate drags its effect off a thin ridge, so its variance
        given the others counts as much."""
        return np.asarray((root**2).sum(axis=2) + 1 / (np.linalg.inv(root) ** 2).sum(axis=1))

    def _moved(self, plan: Plan, u: Floats) -> Plan:
        plan = super()._moved(plan, u)
        return self._tuned(plan) if self._is_far(plan, plan.tuned_at) else _adopted(plan)

    def _with_problem(self, plan: Plan, problem: Problem) -> Plan:
        return self._moved(replace(plan, problem=problem, tuned_at=None), plan.u)

    def _tuned(self, plan: Plan) -> Plan:
        assert plan.filters
        filters = plan.filters.tuned(
            plan.problem.engine,
            self.space.theta(plan.u),
            _placed(_adopted(plan), 0 * plan.mixtures.centre[:, 0]),
            self.seed.branch("tuning", plan.draw),
            TWIST_COST + REPLAY_COST * TYPICAL_GROUPS,
            MOST_PARTICLES,
        )
        is_changed = (filters.tempering > 0) != (plan.filters.tempering > 0)
        maps = np.where(
            is_changed[:, None, None], np.eye(*plan.moment_maps.shape[1:]), plan.moment_maps
        )
        return _adopted(replace(plan, filters=filters, tuned_at=plan.u, moment_maps=maps))

    def _nodes(self, levels: Indices) -> Floats:
        return np.where(levels < 0, 0.0, self.rules.sizes[levels])

    def _node_cost(self, plan: Plan) -> Floats:
        assert plan.filters and plan.integral
        events, system, sizes = plan.problem.engine.events, self.problem.system, plan.filters.sizes
        steps = np.add.reduceat(events.substeps + 1, events.first_row[:-1])
        step_cost = len(nodes_of(system.dynamics)) / 2 + OVERHEAD * system.n_noisy
        groups = plan.integral.n_groups
        replays = (REPLAY_COST + np.clip(sizes / 8, 2, 32) - 2) * groups * (groups > 1)
        return np.asarray(steps * (sizes + TWIST_COST + replays) * step_cost, float)

    def _affordable(self, plan: Plan, nodes: Floats) -> Floats:
        return nodes * min(
            1, WORK_FOR_A_PASS * self._allowance / float(nodes @ self._node_cost(plan))
        )

    def _value_levels(self, plan: Plan) -> Indices:
        return np.where(plan.levels[1] < 0, -1, np.maximum(plan.levels[1] - 3, 1))

    def _explored(self, plan: Plan, subjects: Mask) -> Plan:
        return plan  # the extended filter's tails may be false

    def _audited(self, plan: Plan, seed: Seed) -> Plan:
        """Looks for further modes, and for paths that the twisted proposal misses."""
        assert plan.filters
        engine, theta = plan.problem.engine, self.space.theta(plan.u)
        found = modes.with_further_modes(engine, theta, plan.mixtures, seed)
        if found.centre.shape[1] > plan.mixtures.centre.shape[1]:
            plan = _adopted(replace(plan, mixtures=found))
        assert plan.filters
        typical = _placed(plan, 0 * plan.mixtures.centre[:, 0])
        if warned := plan.filters.audited(engine, theta, typical, seed):
            return self._tuned(replace(plan, filters=warned))
        return plan


def _adopted(plan: Plan) -> Plan:
    """Where the extended filter is of no use, neither are its modes: nodes start from the
    population."""
    assert plan.filters
    mixtures = plan.mixtures
    width = mixtures.root[:, 0].diagonal(axis1=1, axis2=2).min(axis=1, initial=1)
    is_sound = np.isfinite(mixtures.log_mass[:, 0]) & (width > NARROWEST_MODE)
    if not (is_astray := ~is_sound | (plan.filters.tempering == 0)).any():
        return plan
    centre, root, log_mass, penalty = (x.copy() for x in mixtures)
    centre[is_astray], root[is_astray] = 0, np.eye(centre.shape[2])
    log_mass[is_astray] = np.where(np.arange(centre.shape[1]), -np.inf, 0)
    return replace(plan, mixtures=Mixtures(centre, root, log_mass, penalty))


def _placed(plan: Plan, z: Floats) -> Floats:
    """The deviates at these standardised nodes of the main components."""
    z = plan.moment_maps[..., -1] + np.einsum("sij,sj->si", plan.moment_maps[..., :-1], z)
    return plan.mixtures.centre[:, 0] + np.einsum("sij,sj->si", plan.mixtures.root[:, 0], z)


def exact_likelihood(
    problem: Problem,
    space: Space,
    seed: Seed,
    precision: float = 1.0,
    has_fixed_steps: bool = False,
    particles: int | None = None,
) -> MarginalLikelihood:
    """By the quadrature filter if the problem has a mesh, or by particles if it needs them."""
    if problem.engine.events.mesh:
        return QuadratureLikelihood(problem, space, seed, precision, has_fixed_steps)
    if problem.needs_particles:
        return ParticleLikelihood(problem, space, seed, precision, has_fixed_steps, particles)
    return MarginalLikelihood(problem, space, seed, precision, has_fixed_steps)
