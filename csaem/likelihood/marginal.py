"""The exact marginal log-likelihood, by quadrature or importance sampling over the effects.

The nodes laid at one value of the parameters are reweighted for nearby ones. So their differences
are smooth, and amount to Fisher's identity for the score and Louis's for the information. Each
subject has a rule of its own for each order, and only those that cause most of the error are
refined.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from ..engine.engine import Engine
from ..engine.problem import Problem
from ..engine.structs import Points
from ..engine.substeps import has_substeps
from ..model.symbolic.program import Motion
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from . import modes
from .audit import NEARLY_NORMAL, audited, awkward, with_tails
from .centring import non_centred
from .differences import LONG, SHORT, Spacing, Stencil, first_metric
from .discretisation import finer, is_discretised, judged, shift_between
from .integration import integrate, matched, measured, single
from .multilevel import COMPARISON_AIM, Pair, Precise
from .plan import Integral, Plan, StepCheck, Steps
from .protocol import Estimate, Order
from .rules import Rules
from .space import Space
from .tolerances import EVERYTHING, TOLERANCES, Needs

# An effect is taken in the non-centred form if its standardised posterior variance is above this.
# Under importance sampling, the control variate lets it stay centred for longer.
SHRUNK, SHRUNK_IF_SAMPLED = 0.8, 0.92
LONGEST_PATH = 20_000  # numbers; a shorter path is reused while only measurement errors change
MOST_ROUNDS = 8  # of refining the value that is reported


@dataclass(frozen=True)
class MarginalLikelihood:
    """The likelihood with the effects integrated out. `problem` has the first sub-steps, and each
    plan has its own, which may be finer."""

    problem: Problem
    space: Space
    seed: Seed
    precision: float = 1.0
    has_fixed_steps: bool = False  # finer ones are then tried, but not kept
    needs: Needs = EVERYTHING

    is_smooth = True  # whether the same nodes give nearly the same error at nearby parameters
    most_growth = 16  # of a subject's nodes at once, since matched moments may spare it the rest

    @cached_property
    def rules(self) -> Rules:
        return Rules.smooth(self.problem.engine.n_effects, self.problem.engine.n_subjects)

    def aims(self, levels: Indices) -> Floats:
        """The errors that are aimed at in the value, the score and the information, when the
        subjects' rules are at these levels."""
        growth = max(1, self.problem.engine.n_subjects / TOLERANCES.large_study) ** 0.5
        factors = growth, self.needs.score, self.needs.information
        return np.array(self._usual_aims(levels)) * factors / self.precision

    def first_plan(self, u: Floats, guesses: Floats, metric: Floats | None = None) -> Plan:
        """The search for modes starts from guesses[subjects][any][effects], such as the draws of
        Markov chains."""
        engine, theta = self.problem.engine, self.space.theta(u)
        n, count, d = guesses.shape
        mixtures = modes.modes_near(engine, theta, guesses)
        if count > 1 and d:
            mixtures = modes.with_modes_from(engine, theta, mixtures, guesses, 1)
        mixtures = modes.with_modes_of_levels(engine, theta, mixtures)
        return Plan(
            self.problem,
            u,
            mixtures,
            moment_maps=np.tile(np.eye(d, d + 1), (n, 1, 1)),
            levels=np.tile(np.where(self.problem.n_measurements > 0, 0, -1), (len(Order), 1)),
            metric=first_metric(self.space) if metric is None else metric,
            is_explored=np.zeros(n, dtype=bool),
        )

    def adapted(self, plan: Plan) -> Plan:
        """Improves a plan that is already near the maximum. Values alone cost little, so they are
        used to match moments and to audit the modes before any derivative is taken."""
        if not self._is_smoothly_sampled:
            return plan
        for is_last in False, True:
            found = self.evaluate(plan.u, plan, Order.VALUE, np.zeros(len(plan.u), dtype=bool))
            if found.value == -np.inf:
                return plan
            everyone = np.ones(len(plan.is_explored), dtype=bool)
            plan = replace(
                found.plan, moment_maps=self._matched(found.plan, everyone), draw=plan.draw + 1
            )
            plan = self._with_audit(plan) if is_last else plan
        return plan

    def evaluate(self, u: Floats, plan: Plan, order: Order, among: Mask) -> Estimate[Plan]:
        plan = plan if np.array_equal(u, plan.u) else self._moved(plan, u)
        impossible = Estimate(u, plan, -np.inf, np.zeros(len(u)))
        if not modes.are_resolved(plan.mixtures):
            return impossible
        integrals: list[Integral] = []

        def totals(points: Points) -> Floats:
            integrals[:] = [self._integrate(plan, points, plan.levels[order])]
            return integrals[0].totals

        aims = self.aims(plan.levels[order])
        if not (order and among.any()):
            if not np.isfinite(totals(single(self.space.theta(u)))[0]):
                return impossible
            found = self._estimate(replace(plan, integral=measured(integrals[0], aims)))
            return replace(found, information=np.zeros((len(u), len(u))) if order else None)
        slopes = self._stencil(plan, among, order).derivatives(totals, u, among, plan.metric, order)
        if slopes is None:
            return impossible
        integral = measured(integrals[0], aims, slopes)
        found = self._estimate(replace(plan, metric=slopes.metric, integral=integral))
        variances = integral.variances[1] * aims[1] ** 2
        covariance = slopes.axes.score_covariance(variances, self._solver_error(plan) ** 2, len(u))
        return replace(
            found, score=slopes.score, information=slopes.information, score_covariance=covariance
        )

    def refine(self, estimate: Estimate[Plan], order: Order, aim: float) -> Plan | None:
        plan = estimate.plan
        if estimate.value == -np.inf or not plan.integral:
            return None
        levels = self._levels_for(plan, order, plan.integral.error_ratios[order] / aim)
        if not (is_raised := levels > plan.integral.levels).any():
            return None
        raised = plan.levels.copy()
        raised[order] = np.maximum(raised[order], levels)
        if order is Order.SCORE and self.is_smooth:  # the information will need nearly as much
            raised[2] = np.maximum(raised[2], levels - (levels > self.rules.first_sampled))
        maps = self._matched(plan, is_raised)
        # Reusing the nodes that the moments were matched on would bias the value, so new ones are
        # drawn. If sampling is inefficient even after matching, the tails are explored.
        return self._explored(
            replace(plan, levels=raised, moment_maps=maps, draw=plan.draw + 1),
            is_raised & plan.is_matched,
        )

    def audit(self, estimate: Estimate[Plan], among: Mask) -> Estimate[Plan] | None:
        plan = estimate.plan
        if self._is_far(plan, plan.audited_at) or self._has_reweighed_modes(plan, among):
            found = self._with_audit(plan)
            if found.has_rules_of(plan):
                return replace(estimate, plan=found, information=None)
            better = self.evaluate(plan.u, found, Order.SCORE, among)
            change = abs(better.value - estimate.value) - 2 * (better.error + estimate.error)
            if change > self.aims(plan.levels)[0]:  # what it found may lead to more
                return replace(better, plan=replace(better.plan, audited_at=None))
            return better
        if is_discretised(plan.problem) and plan.steps.verdict is Steps.UNCHECKED:
            return self._with_steps_checked(estimate, among)
        return None

    def conclude(self, u: Floats, plan: Plan, aim: float = 1) -> Estimate[Plan]:
        """Returns the value to report. Refinement tends to stop where errors happen to look small,
        so sampled subjects get fresh nodes after each choice of rules."""
        nothing = np.zeros(len(plan.u), dtype=bool)
        levels = self._value_levels(plan)
        if plan.integral and self._is_smoothly_sampled:
            levels = np.maximum(
                levels, self._levels_for(plan, Order.VALUE, plan.integral.error_ratios[0] / aim)
            )
        if found := self._known_value(u, plan):
            levels = levels.clip(max=1)
        plan = replace(plan, levels=np.vstack([levels, plan.levels[1:]]))
        for _ in range(MOST_ROUNDS):
            fresh = self.evaluate(u, replace(plan, draw=plan.draw + 1), Order.VALUE, nothing)
            found = self._pooled(found, fresh) if found else fresh
            is_enough = found.error_ratios[0] <= aim * TOLERANCES.slack**found.is_stochastic
            if is_enough or not (better := self.refine(fresh, Order.VALUE, aim)):
                break
            plan = better
        assert found
        return found

    def individuals(self, plan: Plan) -> Floats:
        """Each subject's most probable standardised effects."""
        return modes.highest_modes(plan.mixtures)

    @property
    def _is_smoothly_sampled(self) -> bool:
        """Whether all the rules are importance sampling, with no particles."""
        return self.is_smooth and not self.rules.first_sampled

    def _usual_aims(self, levels: Indices) -> tuple[float, float, float]:
        """The aims for a small study, at a precision of 1."""
        n, t = self.problem.engine.n_subjects, TOLERANCES
        if not (levels >= self.rules.first_sampled).any():
            return t.quadrature_value, t.score, t.variance
        value = min(max(t.subject_value * n**0.5, t.quadrature_value), t.sampled_value)
        return value, t.sampled_score, t.sampled_variance

    def _known_value(self, u: Floats, plan: Plan) -> Estimate[Plan] | None:
        """An earlier value at `u`, if there is one to pool with the fresh ones."""
        return None

    def _pooled(self, earlier: Estimate[Plan], fresh: Estimate[Plan]) -> Estimate[Plan]:
        """Combines two values. The earlier rules may have missed mass, so by default their value is
        dropped."""
        return fresh

    def _integrate(self, plan: Plan, points: Points, levels: Indices) -> Integral:
        seed = self.seed.branch("nodes", plan.draw)
        return integrate(self._engine(plan), plan, self.rules, seed, points, levels)

    def _is_far(self, plan: Plan, u: Floats | None) -> bool:
        """Whether the posteriors may have changed shape since the parameters were at `u`. That
        takes a move of about two standard errors in each, and of a fifth of the reach in one."""
        if u is None:
            return True
        step = np.clip((plan.u - u) / (reach := self.space.domain.reach(u, plan.metric)), -1, 1)
        is_long = np.abs(step).max(initial=0) > TOLERANCES.last_length
        return bool(is_long and (step * reach) @ plan.metric @ (step * reach) > 4 * len(u))

    def _has_reweighed_modes(self, plan: Plan, among: Mask) -> bool:
        """Whether a scale parameter has moved far since the audit. That can make a negligible mode
        matter, even if the move is small against its standard error."""
        assert plan.audited_at is not None
        is_scale = self.problem.population.is_scale[self.space.index] & among & self.is_smooth
        return bool((np.abs(plan.u - plan.audited_at)[is_scale] > TOLERANCES.audited_scale).any())

    def _engine(self, plan: Plan) -> Engine:
        return plan.problem.engine

    def _step_aim(self, plan: Plan) -> float:
        return float(self.aims(plan.levels)[0])

    def _spacing(self, plan: Plan, order: Order) -> Spacing:
        is_noisy = self.problem.system.motion is Motion.ODE or not self.rules.first_sampled
        return LONG if is_noisy else SHORT

    def _stencil(self, plan: Plan, among: Mask, order: Order) -> Stencil:
        engine, population = self.problem.engine, self.problem.population
        is_short = np.diff(engine.events.first_row).max() * engine.program.n_states < LONGEST_PATH
        is_error = population.is_error[self.space.index] & (is_short and self.is_smooth)
        non_mu = self._non_mu(plan)
        moving = non_centred(self.space, plan, among, non_mu) if self._is_smoothly_sampled else None
        return Stencil(self.space, self._spacing(plan, order), non_mu, is_error, moving)

    def _non_mu(self, plan: Plan) -> Mask:
        """The coordinates that need new runs of the filter: those that are not mu-referenced, and
        those of effects with high shrinkage, which are taken in the non-centred form."""
        population = self.problem.population
        each = self._shrinkage(plan.mixtures.chol[self.problem.n_measurements > 0, 0])
        typical = np.where(population.has_own_sd, each.max(axis=0), each.mean(axis=0))
        return self.space.coordinates_for(population.non_mu_with(typical > 1))

    def _shrinkage(self, chol: Floats) -> Floats:
        """A measure of each effect's shrinkage that is above 1 where it is high, from the Cholesky
        factors chol[subjects] of the posterior covariances."""
        limit = SHRUNK if self.rules.first_sampled else SHRUNK_IF_SAMPLED
        return np.asarray((chol**2).sum(axis=2) / limit)

    def _moved(self, plan: Plan, u: Floats) -> Plan:
        step = (u - plan.u) / self.space.domain.reach(u, plan.metric)
        non_mu = self._non_mu(plan)
        # The curvature at an awkward mode is erratic, and would upset the moments matched to it.
        is_short = (np.abs(step) <= TOLERANCES.last_length).all()
        old, new = self.space.theta(np.array([plan.u, u]))
        mixtures = modes.follow(
            plan.problem.engine,
            plan.mixtures,
            old,
            new,
            self.space.mask(non_mu),
            plan.is_matched & is_short & self.is_smooth,
        )
        levels = plan.levels
        if not is_short:  # as along a profile, where an imprecise information will do
            levels = np.vstack([levels[:2], np.minimum(levels[2], levels[1])])
        return replace(plan, u=u, mixtures=mixtures, levels=levels)

    def _solver_error(self, plan: Plan) -> float:
        """About how much the value jumps when an ODE solver changes its steps."""
        engine = plan.problem.engine
        return (engine.program.motion is Motion.ODE) * 10 * engine.events.solver.tolerance

    def _estimate(self, plan: Plan) -> Estimate[Plan]:
        assert plan.integral
        ratio = plan.integral.error_ratios
        error = float(ratio[0] * self.aims(plan.integral.levels)[0])
        is_sampled, shares = (
            plan.integral.levels >= self.rules.first_sampled,
            plan.integral.shares[2],
        )
        is_stochastic = bool(is_sampled.any())
        return Estimate(
            plan.u,
            plan,
            float(plan.integral.totals[0]),
            np.zeros(len(plan.u)),
            error=error,
            # A Gauss-Hermite rule's error is overstated, and changes slowly.
            jitter=error * (1 if is_stochastic else 0.1) + self._solver_error(plan),
            error_ratios=ratio,
            precision=self.precision / self.needs.score,
            is_stochastic=is_stochastic,
            repeated_share=min(float(shares[~is_sampled].sum() / (shares.sum() or 1)), 1),
            is_exhausted=is_stochastic and plan.steps.verdict is Steps.TOO_LONG,
        )

    def _levels_for(self, plan: Plan, order: Order, ratio: float) -> Indices:
        """The subjects' levels that should divide the error by `ratio`.

        Sampling errors fall as the square root of the number of nodes under particles, a little
        faster on Sobol points, and in proportion to that number with three effects or fewer.
        Neyman's allocation meets the aim with the least work. Gauss-Hermite rules converge faster
        still, and go up one level at most.
        """
        assert plan.integral
        levels, sizes = plan.integral.levels, self.rules.sizes
        is_open, is_gauss_hermite = levels >= 0, levels < self.rules.first_sampled
        nodes, cost, shares = sizes[levels] * is_open, self._node_cost(plan), plan.integral.shares
        # A few replicates estimate one subject's variance poorly, so the median is added.
        typical = np.median(shares[order, ~is_gauss_hermite]) if not is_gauss_hermite.all() else 0
        share = (shares[order] + ~is_gauss_hermite * typical) * is_open
        if not share[levels < len(sizes) - 1].sum() > 0.1 * share.sum():
            return levels
        power = 2 if not self.is_smooth else 1 if self.rules.first_sampled else 1.7
        variance = share / share.sum() * nodes * min(ratio, 1e3) ** power
        wanted = np.sqrt(variance / cost) * np.sqrt(variance * cost).sum()
        wanted = self._affordable(plan, np.minimum(wanted, self.most_growth * nodes))
        for rounding in 1.4, 1.0:
            new = np.searchsorted(sizes, wanted / rounding).clip(0, len(sizes) - 1)
            new = np.where(
                is_open, np.where(is_gauss_hermite, np.minimum(new, levels + 1), new), -1
            )
            if share[new > levels].sum() > 0.2 * share.sum():
                return np.asarray(np.maximum(new, levels))
        return levels

    def _node_cost(self, plan: Plan) -> Floats:
        """The relative cost of one node, for each subject."""
        rows = np.diff(plan.problem.engine.events.first_row)
        return np.asarray(rows * np.sqrt(np.isfinite(plan.mixtures.log_mass).sum(axis=1).clip(1)))

    def _affordable(self, plan: Plan, nodes: Floats) -> Floats:
        return nodes

    def _value_levels(self, plan: Plan) -> Indices:
        """The first levels for the value to report. The smallest sample is skipped, since it would
        too often miss a tail and still look precise."""
        levels = np.maximum(plan.levels[0], plan.levels[1])
        return np.asarray(
            levels + (levels == self.rules.first_sampled) * (self.rules.n_effects > 0)
        )

    def _matched(self, plan: Plan, subjects: Mask) -> Floats:
        """Matches these subjects' moments, except where the posterior is nearly normal: noisy
        moments would only spoil that proposal."""
        assert plan.integral
        is_wanted = subjects & ~(plan.integral.efficiency > NEARLY_NORMAL)
        return matched(plan.moment_maps, plan.integral.moments, is_wanted)

    def _with_audit(self, plan: Plan) -> Plan:
        found = self._audited(plan, self.seed.branch("audit", plan.n_audits))
        steps = plan.steps._replace(verdict=Steps.UNCHECKED)
        return replace(found, n_audits=plan.n_audits + 1, audited_at=plan.u, steps=steps)

    def _explored(self, plan: Plan, subjects: Mask) -> Plan:
        """Adds tail components for those of these subjects that need them."""
        if not (subjects := subjects & ~plan.is_explored & awkward(plan)).any():
            return plan
        return with_tails(plan, self.space.theta(plan.u), self.rules, self.seed, subjects)

    def _audited(self, plan: Plan, seed: Seed) -> Plan:
        theta, aims = self.space.theta(plan.u), self.aims(plan.levels)
        return audited(plan, theta, self.rules, seed, aims, self.needs.has_value)

    def _with_problem(self, plan: Plan, problem: Problem) -> Plan:
        return self._moved(replace(plan, problem=problem), plan.u)

    def _negligible_change(self, plan: Plan, problem: Problem, aim: float) -> StepCheck | None:
        """Where no subject's value changes with finer steps, the scores need not be compared."""
        least, values = plan.levels[0].clip(max=0), []
        for each in plan, replace(plan, problem=problem):
            point = single(self.space.theta(plan.u))
            values.append(self._integrate(each, point, least).by_subject)
        if not np.abs(changes := values[1] - values[0]).sum() < min(aim, self.aims(least)[0]) / 2:
            return None
        return plan.steps.sufficient(float(changes.sum()))

    def _on_coarse_steps(
        self, coarse: Estimate[Plan], fine: Estimate[Plan], precise: Precise, shift: float
    ) -> Plan | None:
        """Called where finer steps do not move the maximum. Returns a plan that goes on without
        them, if there is one."""
        return None

    def _precise(self, coarse: Estimate[Plan], fine: Estimate[Plan]) -> Pair:
        """Values on the coarse and the fine steps that particles make precise enough to compare."""
        return self.conclude(fine.u, coarse.plan, COMPARISON_AIM), self.conclude(fine.u, fine.plan)

    def _with_steps_checked(self, estimate: Estimate[Plan], among: Mask) -> Estimate[Plan]:
        """Compares the estimate with one on finer steps. Without particles, two values on the same
        nodes differ by the steps alone, so the fewest nodes will do. With particles, both must be
        precise."""
        u, plan, coarse = estimate.u, estimate.plan, estimate
        problem, aim = finer(plan, self.space.theta(u), self.seed), self._step_aim(plan)
        if not plan.filters and (check := self._negligible_change(plan, problem, aim)):
            return replace(estimate, plan=replace(plan, steps=check), information=None)
        if not plan.filters and (plan.levels[1] > 0).any():
            coarse = self.evaluate(
                u, replace(plan, levels=plan.levels.clip(max=0)), Order.SCORE, among
            )
        fine = self.evaluate(u, self._with_problem(coarse.plan, problem), Order.SCORE, among)
        shift = shift_between(coarse, fine, self.space.domain.reach(u, plan.metric), among)
        rise, allowed = fine.value - coarse.value, TOLERANCES.step_shift / self.precision**2
        if shift < allowed and not self.needs.has_value:
            return replace(
                estimate, plan=replace(plan, steps=plan.steps.sufficient(0)), information=None
            )
        precise = cache(partial(self._precise, coarse, fine))
        is_unmoved = shift < allowed / 3 and has_substeps(problem) and not self.has_fixed_steps
        if is_unmoved and (kept := self._on_coarse_steps(coarse, fine, precise, shift)):
            if kept.problem is not plan.problem:
                return self.evaluate(u, kept, Order.SCORE, among)
            return replace(estimate, plan=kept, information=None)
        is_clear = shift > allowed or abs(rise) > 4 * (aim + fine.error + coarse.error)
        if not is_clear and plan.filters:
            lower, upper = precise()
            rise = upper.value - lower.value
            fine = replace(fine, plan=replace(fine.plan, concluded=upper.plan))
        change, onward = StepCheck(rise=rise, shift=shift), replace(fine.plan, levels=plan.levels)
        if (
            not plan.filters
            and has_substeps(problem)
            and fine.plan.integral
            and coarse.plan.integral
        ):
            change = change._replace(
                rises=fine.plan.integral.by_subject - coarse.plan.integral.by_subject
            )
        plan = judged(plan, onward, change, allowed, aim, self.has_fixed_steps)
        if plan.problem is problem and coarse is not estimate:
            return self.evaluate(u, plan, Order.SCORE, among)
        return replace(fine if plan.problem is problem else estimate, plan=plan, information=None)
