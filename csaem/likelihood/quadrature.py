"""The marginal log-likelihood where that given the effects comes from the quadrature filter.

It is smooth, and has no Monte Carlo error, so the effects are integrated out as they are under the
Kalman filter. Its mesh is checked by refining it, along with the sub-steps.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..engine.problem import Problem
from ..engine.substeps import (
    MOST_SUBSTEPS,
    has_substeps,
    with_halved_steps,
    with_stiffness_resolved,
)
from ..runtime.arrays import Floats, Mask
from .differences import Spacing
from .marginal import MarginalLikelihood
from .modes import values_at
from .plan import Plan, StepCheck
from .protocol import Estimate, Order
from .rules import Rules
from .tolerances import TOLERANCES

SPACING = Spacing(0.05, 0.05)  # long enough to see past the changes of an adaptive mesh
MESH_ERROR = 3e-5  # typically, in each row
VAST = 4.0  # a rise in the log of a parameter
MOST_SETTLINGS = 3
FINENESS = 2  # steps in a time of relaxation; with fewer, their error has a slope of its own
MOST_GROWTH = 8  # of the steps in one move; a longer move only probes a boundary
FEW_ROWS = 300  # with more, the steps' error may grow in proportion, as the information does
QUADRATURE_PASSES = 80  # that a typical fit makes, over all the nodes of the first rule
WORK_FOR_A_FIT = 1e11  # nanoseconds, for 50 subjects and 1,500 rows at a precision of 1
COUNTED_RUNS = 50  # of the filter for each subject, in a pass whose work is counted
COUNTED_AT = 3.0  # posterior SDs from the mode
SPARE = 1e8  # nanoseconds that may go on steps that are finer than they need be


@dataclass(frozen=True)
class QuadratureLikelihood(MarginalLikelihood):
    @cached_property
    def rules(self) -> Rules:
        return _rules(self.problem)

    def first_plan(self, u: Floats, guesses: Floats, metric: Floats | None = None) -> Plan:
        return self._settled(super().first_plan(u, guesses, metric))

    def evaluate(self, u: Floats, plan: Plan, order: Order, among: Mask) -> Estimate[Plan]:
        """Adds the steps' error to the score's. It changes with the parameters by about its own
        size, which is slight beside a curvature, but could be mistaken for a slope in a flat
        direction."""
        if self._is_hopeless(u, plan):
            return Estimate(u, plan, -np.inf, np.zeros(len(u)))
        found = self._counted(super().evaluate(u, plan, order, among))
        if not has_substeps(plan.problem):
            return found
        found = replace(found, resolution=TOLERANCES.sampled_resolution)
        if found.score_covariance is None:
            return found
        error = min(plan.steps.error, TOLERANCES.sampled_value)
        slopes = 2 * error * among / self.space.domain.reach(u, found.plan.metric)
        return replace(
            found,
            score_covariance=found.score_covariance + np.diag(slopes**2),
            step_covariance=np.diag(slopes**2),
            jitter=found.jitter + error / 4,
        )

    def audit(self, estimate: Estimate[Plan], among: Mask) -> Estimate[Plan] | None:
        """An ascent that stalls here has mostly met the steps' error, so they are checked at
        once."""
        found = super().audit(estimate, among)
        if found and found.plan.has_rules_of(estimate.plan):
            return super().audit(found, among) or found
        return found

    def conclude(self, u: Floats, plan: Plan, aim: float = 1) -> Estimate[Plan]:
        found = super().conclude(u, plan, aim)
        return replace(found, error=float(np.hypot(found.error, self._solver_error(plan))))

    def _counted(self, found: Estimate[Plan]) -> Estimate[Plan]:
        """Adds a pass's work to the plan's. Each step towards an infinite rate costs more than the
        last. Counting takes a run of the filter, so small passes are left out."""
        plan, engine = found.plan, found.plan.problem.engine
        if plan.integral and found.value > -np.inf:
            levels = plan.integral.levels
            runs = self.rules.sizes[levels] * (levels >= 0) * plan.integral.n_groups
            if runs.mean() > COUNTED_RUNS:
                # Outer nodes can cost far more than the mode, so it is taken on alternate sides.
                sides = COUNTED_AT * (-1) ** np.arange(engine.n_subjects)[:, None]
                eta = plan.mixtures.centre[:, 0] + sides * plan.mixtures.chol[:, 0].sum(axis=2)
                each = engine.quadrature_work(self.space.theta(found.u), eta)
                plan = replace(plan, work=plan.work + float(runs @ np.nan_to_num(each, posinf=0)))
        size = max(1, engine.n_subjects / 50, engine.n_rows / 1500)
        is_spent = plan.work > WORK_FOR_A_FIT * size * self.precision**2
        return replace(found, plan=plan, is_exhausted=found.is_exhausted or is_spent)

    def _is_hopeless(self, u: Floats, plan: Plan) -> bool:
        """A probe of a vast noise or rate needs a vast mesh, so the Gaussian filter is asked
        first."""
        if not ((u > np.maximum(plan.u, self.space.start) + VAST) & self.space.is_bounded).any():
            return False
        problem, eta = plan.problem.with_mesh(None), plan.mixtures.centre[:, 0]
        here, there = (
            values_at(problem.engine, self.space.theta(x), eta).sum() for x in (plan.u, u)
        )
        return bool(here > -np.inf and not there > here - self.problem.n_measurements.sum())

    def _spacing(self, plan: Plan, order: Order) -> Spacing:
        return SPACING

    def _solver_error(self, plan: Plan) -> float:
        # The nodes over the effects move with the parameters too, and their error with them.
        factor = 3 if self.rules.n_effects else 1
        return factor * MESH_ERROR * float(self.problem.n_measurements.sum()) ** 0.5

    def _step_aim(self, plan: Plan) -> float:
        """Finer steps cost this filter much more than they do Kalman's."""
        usual = self._usual_aims(plan.levels)[0]
        return super()._step_aim(plan) * max(TOLERANCES.sampled_value / usual, 1)

    def _moved(self, plan: Plan, u: Floats) -> Plan:
        """The steps shorten as the drift stiffens, so that a fit cannot exploit their error."""
        if not self.has_fixed_steps:
            at = self.space.theta(u), plan.mixtures.centre[:, 0], self.seed
            fineness = FINENESS * 2**plan.steps.n_refinements
            problem = with_stiffness_resolved(plan.problem, *at, fineness, MOST_GROWTH)
            plan = plan.with_finer_steps(problem)
        if plan.tuned_at is not None and self._is_near(plan, u - plan.tuned_at):
            old, new = self.space.theta(np.array([plan.u, u]))
            old = np.where(self.space.mask(self._non_mu(plan)), new, old)
            centre = plan.problem.engine.reexpress(old, new, plan.mixtures.centre)
            return replace(plan, u=u, mixtures=plan.mixtures._replace(centre=centre))
        return replace(super()._moved(plan, u), tuned_at=u)

    def _is_near(self, plan: Plan, step: Floats) -> bool:
        """Whether the modes will have moved by so little that they need not be found again."""
        is_short = (
            np.abs(step / self.space.domain.reach(plan.u, plan.metric)) < TOLERANCES.last_length
        )
        return bool(is_short.all() and step @ plan.metric @ step < len(plan.is_explored) / 4)

    def _settled(self, plan: Plan) -> Plan:
        """Halves the steps until that changes the likelihood little. It would be a waste to
        maximise on longer ones."""
        problem, theta, eta = plan.problem, self.space.theta(plan.u), plan.mixtures.centre[:, 0]
        if not has_substeps(problem) or self.has_fixed_steps:
            return plan
        allowed = TOLERANCES.first_step_rise * max(problem.n_measurements.sum() / FEW_ROWS, 1)
        problem = with_stiffness_resolved(problem, theta, eta, self.seed, FINENESS)
        coarse, count, rise = values_at(problem.engine, theta, eta), 0, 0.0
        work = problem.engine.quadrature_work(theta, eta.copy()).sum() * typical_nodes(problem)
        while count < MOST_SETTLINGS:
            finer = with_halved_steps(problem)
            if finer.engine.most_slots > MOST_SUBSTEPS:
                break
            fine = values_at(finer.engine, theta, eta)
            is_cheap = (work := 2 * work) * QUADRATURE_PASSES < SPARE
            if not (rise := abs(np.nan_to_num(fine - coarse, posinf=1e9).sum())) > (
                TOLERANCES.mesh if is_cheap else allowed
            ):
                break
            problem, coarse, count, rise = finer, fine, count + 1, rise / 4
        return replace(
            plan, problem=problem, steps=StepCheck(error=rise, n_refinements=count), tuned_at=plan.u
        )

    def _negligible_change(self, plan: Plan, problem: Problem, aim: float) -> StepCheck | None:
        """Only where the modes alone show no change is it worth asking all the nodes."""
        at = self.space.theta(plan.u), plan.mixtures.centre[:, 0]
        changes = values_at(problem.engine, *at) - values_at(plan.problem.engine, *at)
        if not np.abs(changes).sum() < TOLERANCES.mesh:
            return None
        return plan.steps.sufficient(float(changes.sum()))


def _rules(problem: Problem) -> Rules:
    rules = Rules.smooth(problem.engine.n_effects, problem.engine.n_subjects)
    return replace(rules, is_costly=True)


def typical_nodes(problem: Problem) -> float:
    """The number of nodes for each subject in a typical pass."""
    rules = _rules(problem)
    return float(sum(side**rules.n_effects for side in rules.sides[:2]) or rules.sizes[0])
