"""The marginal log-likelihood where that given the effects is estimated by particles.

The extended Kalman filter's modes show where to lay nodes. Each of those gets a particle filter of
its own, or only a few do, where the extended filter is close. Replicates then measure the error
from both sources together.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..engine.engine import Engine
from ..engine.problem import Problem
from ..engine.structs import Mixtures, Points
from ..engine.substeps import has_substeps, with_stable_steps
from ..model.dynamics import has_root_noise
from ..model.symbolic.expressions import nodes_of
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from . import modes
from .differences import Spacing, replay_spacing
from .discretisation import has_room
from .filters import MOST_ISLANDS, TWIST_COST, Filters
from .integration import integrate, single
from .marginal import MarginalLikelihood
from .multilevel import Precise, by_finer_values, by_gaussian_values
from .plan import Integral, Plan, Steps
from .protocol import Estimate, Order
from .rules import Rules
from .tolerances import TOLERANCES

MOST_PARTICLES = 4096
REPLAY_COST = 6  # for each of a node's groups, in particles
TYPICAL_GROUPS = 10
INFORMATION_COST = 3  # in scores on the same nodes
# Work is counted in the tape's operations on one lane, for 50 subjects at a precision of 1.
SLIGHT_WORK, COSTLY_WORK, WORK_FOR_A_PASS, WORK_FOR_A_FIT = 6e9, 6e9, 1e11, 1.2e12
OVERHEAD = 20  # of a step for each noisy state, besides the tape
NARROWEST_MODE = 1e-8
TWISTED_SCORE = Spacing(0.01, 0.02)  # forward differences, so short that the metric hardly matters
USUAL_AXES, MOST_LEEWAY = 5, 1.5  # the score's aim assumes so many axes with equal errors


@dataclass(frozen=True)
class FilteredLikelihood(MarginalLikelihood):
    """What the two ways of placing filters share: their tuning, and the count of their work."""

    particles: int | None = None

    most_growth = 4  # one unlucky filter can overstate the error by far

    def _usual_aims(self, levels: Indices) -> tuple[float, float, float]:
        counts = self.problem.n_measurements / TOLERANCES.long_series
        in_all = counts.sum() / max(1, len(counts) / TOLERANCES.large_study)
        growth = max(1, counts.max(), min(in_all, 4)) ** 0.5
        return (
            TOLERANCES.sampled_value * growth,
            TOLERANCES.particle_score,
            TOLERANCES.particle_variance,
        )

    def first_plan(self, u: Floats, guesses: Floats, metric: Floats | None = None) -> Plan:
        plan = super().first_plan(u, guesses, metric)
        return self._tuned(replace(plan, filters=Filters.plain(len(guesses), self.particles)))

    def evaluate(self, u: Floats, plan: Plan, order: Order, among: Mask) -> Estimate[Plan]:
        found = super().evaluate(u, plan, order, among)
        if not (integral := found.plan.integral):
            return found
        work = float(self._node_cost(found.plan) @ self._nodes(integral.levels))
        _, scored, informed = self._nodes(found.plan.levels).sum(axis=1)
        return replace(
            found,
            plan=replace(found.plan, work=plan.work + work),
            is_exhausted=found.is_exhausted or plan.work + work > WORK_FOR_A_FIT * self._allowance,
            spare=SLIGHT_WORK / max(work, 1),
            is_information_cheap=bool(scored >= INFORMATION_COST * informed),
        )

    def refine(self, estimate: Estimate[Plan], order: Order, aim: float) -> Plan | None:
        return super().refine(estimate, order, aim * self._leeway(estimate.plan, order))

    def conclude(self, u: Floats, plan: Plan, aim: float = 1) -> Estimate[Plan]:
        """A value needs no replays, so more of the work goes into particles."""
        if not self.rules.n_effects and (known := self._known_value(u, plan)):
            return known  # with effects, their moments are wanted at `u` itself
        earlier = plan.concluded or plan
        draw = max(plan.draw, earlier.draw)
        if plan.concluded and plan.steps.verdict is Steps.SUFFICIENT:
            plan = replace(plan, problem=earlier.problem, filters=earlier.filters, tuned_at=u)
        else:
            assert plan.filters
            factor = 2 if self.rules.is_corrected or aim > 1 else 4
            plan = replace(plan, filters=plan.filters.enlarged(factor))
        return super().conclude(u, replace(plan, draw=draw), aim)

    def individuals(self, plan: Plan) -> Floats:
        """Returns posterior means, since the modes are only those of the extended Kalman filter."""
        means = plan.integral.moments[:, 0] if plan.integral else 0 * plan.mixtures.centre[:, 0]
        return _eta_at(plan, np.nan_to_num(means))

    def _on_coarse_steps(
        self, coarse: Estimate[Plan], fine: Estimate[Plan], precise: Precise, shift: float
    ) -> Plan | None:
        return by_finer_values(
            self.conclude, self._with_problem, coarse, fine, shift, self._step_aim(coarse.plan)
        )

    def _estimate(self, plan: Plan) -> Estimate[Plan]:
        found = super()._estimate(plan)
        value, score, information = found.error_ratios
        leeway = [self._leeway(plan, order) for order in (Order.SCORE, Order.INFORMATION)]
        return replace(found, error_ratios=(value, score / leeway[0], information / leeway[1]))

    def _leeway(self, plan: Plan, order: Order) -> float:
        """The factor by which a derivative's error may exceed its aim.

        It grows where each pass takes seconds. It also grows where few axes are noisy, since the
        loss from the score's error is a sum over the axes.
        """
        if not (order and plan.integral and (variances := plan.integral.variances[1]).any()):
            return 1.0
        work = float(self._node_cost(plan) @ self._nodes(plan.integral.levels))
        for_work = work / (COSTLY_WORK * self._allowance)
        if order is Order.INFORMATION:
            return float(np.clip(np.sqrt(for_work / INFORMATION_COST), 1, MOST_LEEWAY))
        n_noisy = 4 * variances[: len(variances) // 2].sum() / variances.max()
        for_axes = min(USUAL_AXES / max(n_noisy, 1), MOST_LEEWAY**2)
        return float(np.clip(np.sqrt(max(for_axes, for_work)), 1, 2))

    def _known_value(self, u: Floats, plan: Plan) -> Estimate[Plan] | None:
        """The value from the check of the steps, if the maximum has hardly moved since."""
        if not (known := plan.concluded) or plan.steps.verdict is not Steps.SUFFICIENT:
            return None
        step = u - known.u
        length = np.abs(step / self.space.domain.reach(u, plan.metric)).max(initial=0)
        is_as_high = step @ plan.metric @ step < self.aims(plan.levels)[0]
        is_near = is_as_high and length < TOLERANCES.last_length
        return (
            self._estimate(replace(known, steps=plan.steps)) if known.integral and is_near else None
        )

    def _pooled(self, earlier: Estimate[Plan], fresh: Estimate[Plan]) -> Estimate[Plan]:
        """Averages each subject's likelihoods, weighted by their nodes so far."""
        old, new = earlier.plan.integral, fresh.plan.integral
        if not (old and new and earlier.value + fresh.value > -np.inf):
            return fresh
        before, now = (self._nodes(x.levels).clip(1) + x.pooled for x in (old, new))
        weight = before / (before + now)
        values = np.logaddexp(old.by_subject + np.log(weight), new.by_subject + np.log1p(-weight))
        shares = weight**2 * old.shares + (1 - weight) ** 2 * new.shares
        variances = [shares[0].sum(keepdims=True), *new.variances[1:]]
        totals = values.sum(keepdims=True)
        pooled = new._replace(
            totals=totals, by_subject=values, shares=shares, variances=variances, pooled=before
        )
        return self._estimate(replace(fresh.plan, integral=pooled))

    def _integrate(self, plan: Plan, points: Points, levels: Indices) -> Integral:
        assert plan.filters
        if len(points.theta) == 1:
            return super()._integrate(plan, points, levels)
        # As in truncated importance sampling: the bias falls along with the error.
        count = self.rules.filters[levels[levels >= 0]].mean()
        points = points._replace(largest_log_ratio=0.5 * np.log(2 * count))
        islands, spent = plan.filters.fewest_islands(plan.problem.engine), 0
        if islands and not self.rules.n_effects:  # more islands cost less than more nodes
            spent = min(int(levels.max()), (MOST_ISLANDS // islands).bit_length() - 1)
        # Without effects, a subject's replicates are alike, so they can serve as further islands.
        is_pooled = bool(islands) and not self.rules.n_effects and len(points.anchor) > 1
        filters = replace(plan.filters, islands=islands << spent, is_pooled=is_pooled)
        plan = replace(plan, filters=filters)
        lower = np.maximum(levels - spent, np.minimum(levels, 0))
        return super()._integrate(plan, points, lower)._replace(levels=levels)

    @property
    def _allowance(self) -> float:
        return self.precision**2 * max(1, self.problem.engine.n_subjects / 50)

    def _engine(self, plan: Plan) -> Engine:
        assert plan.filters
        return plan.filters.applied(plan.problem.engine, self.seed.key("particles", plan.draw))

    def _moved(self, plan: Plan, u: Floats) -> Plan:
        plan = super()._moved(plan, u)
        if not self._is_far(plan, plan.tuned_at):
            return plan
        return self._tuned(self._with_stable_steps(plan))

    def _with_stable_steps(self, plan: Plan) -> Plan:
        """Shortens unstable steps, or the ascent could head for where they overstate the
        likelihood."""
        if self.has_fixed_steps or plan.tuned_at is None or not has_substeps(plan.problem):
            return plan
        problem = with_stable_steps(
            plan.problem, self.space.theta(plan.u), _typical(plan), self.seed
        )
        return plan.with_finer_steps(problem) if has_room(problem, 2) else plan

    def _with_problem(self, plan: Plan, problem: Problem) -> Plan:
        return self._moved(replace(plan, problem=problem, tuned_at=None), plan.u)

    def _tuned(self, plan: Plan) -> Plan:
        assert plan.filters
        filters = plan.filters.tuned(
            plan.problem.engine,
            self.space.theta(plan.u),
            _typical(plan),
            self.seed.branch("tuning", plan.draw),
            TWIST_COST + REPLAY_COST * TYPICAL_GROUPS,
            MOST_PARTICLES,
        )
        return replace(plan, filters=filters, tuned_at=plan.u)

    def _with_filters_audited(self, plan: Plan, seed: Seed) -> Plan:
        """Looks for paths that the twisted proposal misses."""
        assert plan.filters
        engine, theta = plan.problem.engine, self.space.theta(plan.u)
        warned = plan.filters.audited(engine, theta, _typical(plan), seed)
        return self._tuned(replace(plan, filters=warned)) if warned else plan

    def _nodes(self, levels: Indices) -> Floats:
        return np.where(levels < 0, 0.0, self.rules.sizes[levels])

    def _node_cost(self, plan: Plan) -> Floats:
        assert plan.filters and plan.integral
        events, system, sizes = plan.problem.engine.events, self.problem.system, plan.filters.sizes
        steps = events.steps_by_subject
        step_cost = len(nodes_of(system.dynamics)) / 2 + OVERHEAD * system.n_noisy
        groups = plan.integral.n_groups
        replays = (REPLAY_COST + np.sqrt(sizes / 2).clip(2, 32) - 2) * groups * (groups > 1)
        each = (sizes + TWIST_COST + replays) * self.rules.filters[-1] / self.rules.sizes[-1]
        return np.asarray(steps * (each + groups * self.rules.is_corrected) * step_cost, float)

    def _affordable(self, plan: Plan, nodes: Floats) -> Floats:
        return nodes * min(
            1, WORK_FOR_A_PASS * self._allowance / float(nodes @ self._node_cost(plan))
        )


@dataclass(frozen=True)
class CorrectedLikelihood(FilteredLikelihood):
    """Where the extended Kalman filter is close, it is integrated as if it were exact, and
    particles at a few of its nodes correct it."""

    @cached_property
    def rules(self) -> Rules:
        return Rules.corrected(self.problem.engine.n_effects, self.problem.engine.n_subjects)

    def _on_coarse_steps(
        self, coarse: Estimate[Plan], fine: Estimate[Plan], precise: Precise, shift: float
    ) -> Plan | None:
        gaussian, aim = partial(self._gaussian_values, coarse.plan), self._step_aim(coarse.plan)
        return by_gaussian_values(precise, gaussian, coarse.plan, fine.plan, shift, aim)

    def _gaussian_values(self, plan: Plan, problem: Problem) -> Floats:
        """Each subject's value by the extended Kalman filter, on the same few nodes whatever the
        problem's steps."""
        point, levels = single(self.space.theta(plan.u)), plan.levels[0].clip(max=0)
        return integrate(problem.engine, plan, self.rules, self.seed, point, levels).by_subject

    def _audited(self, plan: Plan, seed: Seed) -> Plan:
        return self._with_filters_audited(super()._audited(plan, seed), seed)


@dataclass(frozen=True)
class ParticleLikelihood(FilteredLikelihood):
    """Every node gets a particle filter, so the extended Kalman filter need not be accurate."""

    is_smooth = False

    @cached_property
    def rules(self) -> Rules:
        return Rules.for_particles(self.problem.engine.n_effects, self.problem.engine.n_subjects)

    def _spacing(self, plan: Plan, order: Order) -> Spacing:
        """A path near the zero of a root can change abruptly with the parameters. Short
        differences then have such heavy tails that more filters hardly help, so they are kept only
        while the fewest filters will do."""
        assert plan.filters
        is_twisted = plan.filters.tempering.min() >= 0.5
        is_abrupt = plan.levels[1].max() > 0 and has_root_noise(self.problem.system.states)
        if is_twisted and order is Order.SCORE and not is_abrupt:
            return TWISTED_SCORE
        return replay_spacing(self.problem.engine.n_subjects, is_twisted)

    def _shrinkage(self, chol: Floats) -> Floats:
        """Adds each effect's variance given the others. Where effects are strongly correlated,
        moving one alone takes the nodes away from the posterior's mass."""
        return np.asarray((chol**2).sum(axis=2) + 1 / (np.linalg.inv(chol) ** 2).sum(axis=1))

    def _moved(self, plan: Plan, u: Floats) -> Plan:
        return _adopted(super()._moved(plan, u))

    def _tuned(self, plan: Plan) -> Plan:
        found = super()._tuned(_adopted(plan))
        assert plan.filters and found.filters
        is_changed = (found.filters.tempering > 0) != (plan.filters.tempering > 0)
        maps = np.where(
            is_changed[:, None, None], np.eye(*plan.moment_maps.shape[1:]), plan.moment_maps
        )
        return _adopted(replace(found, moment_maps=maps))

    def _value_levels(self, plan: Plan) -> Indices:
        least = min(self.rules.n_effects, 1)
        return np.where(plan.levels[1] < 0, -1, np.maximum(plan.levels[1] - 3, least))

    def _explored(self, plan: Plan, subjects: Mask) -> Plan:
        return plan  # the extended filter's tails may be false

    def _audited(self, plan: Plan, seed: Seed) -> Plan:
        engine, theta = plan.problem.engine, self.space.theta(plan.u)
        found = modes.with_further_modes(engine, theta, plan.mixtures, seed)
        if found.centre.shape[1] > plan.mixtures.centre.shape[1]:
            plan = _adopted(replace(plan, mixtures=found))
        return self._with_filters_audited(plan, seed)


def _adopted(plan: Plan) -> Plan:
    """Where the extended Kalman filter is of no use, neither are its modes. Those subjects' nodes
    are drawn from the population distribution instead."""
    assert plan.filters
    mixtures = plan.mixtures
    width = mixtures.chol[:, 0].diagonal(axis1=1, axis2=2).min(axis=1, initial=1)
    is_sound = np.isfinite(mixtures.log_mass[:, 0]) & (width > NARROWEST_MODE)
    if not (is_astray := ~is_sound | (plan.filters.tempering == 0)).any():
        return plan
    centre, chol, log_mass, penalty = (x.copy() for x in mixtures)
    centre[is_astray], chol[is_astray] = 0, np.eye(centre.shape[2])
    log_mass[is_astray] = np.where(np.arange(centre.shape[1]), -np.inf, 0)
    return replace(plan, mixtures=Mixtures(centre, chol, log_mass, penalty))


def _eta_at(plan: Plan, z: Floats) -> Floats:
    """The standardised effects at the nodes `z` of the main components."""
    z = plan.moment_maps[..., -1] + np.einsum("sij,sj->si", plan.moment_maps[..., :-1], z)
    return plan.mixtures.centre[:, 0] + np.einsum("sij,sj->si", plan.mixtures.chol[:, 0], z)


def _typical(plan: Plan) -> Floats:
    return _eta_at(plan, 0 * plan.mixtures.centre[:, 0])
