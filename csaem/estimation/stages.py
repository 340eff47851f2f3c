"""The three stages of a fit: Laplace's approximation, SAEM, and the exact likelihood."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.layout import Mesh
from ..engine.problem import Problem
from ..engine.substeps import COARSE, VERY_COARSE, has_substeps, with_enough_steps, with_equal_steps
from ..likelihood.differences import metric_like
from ..likelihood.filters import gaussian_errors, require_room
from ..likelihood.laplace import LaplaceLikelihood, Modes
from ..likelihood.marginal import MarginalLikelihood
from ..likelihood.modes import modes_near, values_at
from ..likelihood.plan import Plan
from ..likelihood.protocol import Estimate, Order
from ..likelihood.routing import exact_likelihood
from ..likelihood.space import Space
from ..likelihood.tolerances import EVERYTHING, TOLERANCES, Needs
from ..model.dynamics import has_hidden_volatility
from ..optimize.maximise import Findings, Outcome, maximise
from ..optimize.trust_region import Iterate, Optimiser, Status
from ..runtime.arrays import Floats, Mask
from ..runtime.errors import DataError
from ..runtime.seeds import Seed
from ..saem.loop import SaemResult
from .scoring import by_scoring
from .trace import Trace

COMPARING_PARTICLES = 32  # to compare two starts
MOST_LAPLACE_STEPS = 60  # for a warm start
WARM_START_CAUTION = 3.0  # it settles doubts that would cost the exact likelihood far more


@dataclass(frozen=True)
class Candidate:
    """A maximum of the approximation, or the place at which a start was given up."""

    u: Floats
    value: float
    plan: Modes
    errors: Floats  # standard errors, in units of reach
    is_own: bool  # whether the user's start came to it
    is_settled: bool = False
    is_regular: bool = False  # it is settled, and has no undetermined rate, volume or coefficient
    count: int = 1  # of the starts that came to it

    @property
    def undetermined(self) -> Mask:
        return self.errors > TOLERANCES.undetermined_se


class WarmStart(NamedTuple):
    """Where SAEM begins. Without a `curvature`, that may be far from the maximum."""

    u: Floats
    modes: Modes | None = None
    findings: Findings = Findings()
    curvature: Floats | None = None

    @property
    def metric(self) -> Floats | None:
        return metric_like(self.modes.information[0]) if self.modes else None

    @property
    def among(self) -> Mask:
        """The coordinates that are not at a boundary."""
        return ~np.isin(np.arange(len(self.u)), list(self.findings.boundaries))


@dataclass(frozen=True)
class Stages:
    """What they share. Numbers of sub-steps or particles that are given are kept to."""

    problem: Problem
    space: Space
    seed: Seed
    trace: Trace
    max_iterations: int
    needs: Needs = EVERYTHING
    precision: float = 1.0
    substeps: int | None = None
    particles: int | None = None
    mesh: Mesh | None = None  # with one, the exact likelihood is the quadrature filter's
    corrects_gaussian: bool = False  # whether particles need only correct the Gaussian filter
    suited_at: bytes = b""  # names the values for which the sub-steps were chosen

    def suited_to(self, u: Floats, eta: Floats | None) -> "Stages":
        """With sub-steps that will do there. Without eta[subjects][effects], they are drawn."""
        eta = eta if eta is None else np.ascontiguousarray(eta)
        has_particles = self.problem.system.needs_particles and not self.mesh
        tolerance = VERY_COARSE if has_particles else COARSE  # a fit checks its steps in the end
        at = np.hstack([tolerance, u, [] if eta is None else eta.ravel(), eta is None]).tobytes()
        if at == self.suited_at:
            return self
        problem = with_enough_steps(self.problem, self.space.theta(u), eta, tolerance, self.seed)
        problem = with_equal_steps(problem, self.substeps) if self.substeps else problem
        if has_particles:
            require_room(problem.engine)
        return replace(self, problem=problem, suited_at=at)

    @property
    def exact(self) -> MarginalLikelihood:
        settings = self.precision, bool(self.substeps), self.particles, self.corrects_gaussian
        return exact_likelihood(
            self.problem.with_mesh(self.mesh), self.space, self.seed, *settings, self.needs
        )

    def approximate_value(self, u: Floats, eta: Floats) -> tuple[float, float]:
        """The exact likelihood on its coarsest rules, with its error. Under the quadrature filter,
        Laplace's approximation at the Gaussian filter's modes will do."""
        if self.mesh:
            problem, theta = self.suited_to(u, eta).problem, self.space.theta(u)
            near = modes_near(problem.engine, theta, eta[:, None].copy())
            centre = np.nan_to_num(near.centre[:, 0])
            values = (
                values_at(problem.with_mesh(self.mesh).engine, theta, centre)
                - (centre**2).sum(axis=1) / 2
            )
            return float((values + np.nan_to_num(near.log_volume[:, 0])).sum()), 0.0
        likelihood = self.suited_to(u, eta).exact
        plan = likelihood.first_plan(u, eta[:, None].copy())
        found = likelihood.evaluate(u, plan, Order.VALUE, np.zeros(len(u), dtype=bool))
        return found.value, found.error

    def is_nearly_gaussian(self, u: Floats, eta: Floats) -> bool:
        """Whether the Kalman filter, or the extended one, is close to the truth here."""
        if not self.problem.system.needs_particles:
            return True
        problem, theta = self.suited_to(u, eta).problem, self.space.theta(u)
        if self.mesh:
            errors = values_at(problem.engine, theta, eta) - values_at(
                problem.with_mesh(self.mesh).engine, theta, eta
            )
        else:
            errors = gaussian_errors(problem.engine, theta, eta, self.seed.branch("agreement"))
        allowed = TOLERANCES.quadrature_error if self.mesh else TOLERANCES.gaussian_error
        return bool(np.mean(errors**2) < allowed**2)

    def warm_start(self, candidate: Candidate) -> WarmStart:
        """Where the extended Kalman filter is far from the truth, only its place is taken."""
        u, eta = candidate.u, candidate.plan.eta[0]
        if has_hidden_volatility(self.problem.system.states, self.problem.system.outputs):
            # That filter is blind to it. It would put it at 0, and there agree with the particles.
            u = np.where(candidate.undetermined, self.space.start, u)
            return self._preferred(replace(candidate, u=u))
        if not (suited := self.suited_to(u, eta)).is_nearly_gaussian(u, eta):
            return suited._preferred(candidate)
        outcome = suited.approximate(candidate, is_final=False)
        best = outcome.iterate
        if not (
            best.value > -np.inf and self.is_nearly_gaussian(best.u, best.estimate.plan.eta[0])
        ):
            return self._preferred(candidate)
        curvature = best.model.information if outcome.status is Status.CONVERGED else best.curvature
        return WarmStart(best.u, best.estimate.plan, outcome.findings, curvature)

    def _preferred(self, candidate: Candidate) -> WarmStart:
        """That filter may have misled, so its maximum must beat the given start."""
        warm, eta = WarmStart(candidate.u, candidate.plan), candidate.plan.eta[0]
        if not self.problem.system.needs_particles:
            return warm
        if not self.mesh:
            self.problem.system.require_reach()
        cheap = replace(self, particles=self.particles or COMPARING_PARTICLES)

        def value_at(u: Floats, eta: Floats) -> float:
            try:
                return cheap.approximate_value(u, eta)[0]
            except DataError:  # if both fail, the next stage will say why
                return -np.inf

        is_lower = value_at(candidate.u, eta) < value_at(self.space.start, np.zeros_like(eta))
        return WarmStart(self.space.start) if is_lower else warm

    def approximate(self, candidate: Candidate, *, is_final: bool) -> Outcome[Modes]:
        """The maximum of Laplace's approximation, with its boundaries and flat directions."""
        problem = self.problem.with_tolerance(TOLERANCES.laplace_ode) if is_final else self.problem
        likelihood = replace(LaplaceLikelihood.of(problem, self.space), is_observed=is_final)
        among = np.ones(len(candidate.u), dtype=bool)
        first = likelihood.evaluate(candidate.u, candidate.plan, Order.SCORE, among)
        start = Iterate(first, self.space.domain, among, ~among, first.plan.information[0])
        steps = self.max_iterations if is_final else min(self.max_iterations, MOST_LAPLACE_STEPS)
        observe = partial(self.trace.add_iterate, "laplace")
        optimiser = Optimiser(likelihood, steps, observe, 1 if is_final else WARM_START_CAUTION)
        return maximise(optimiser, start, Findings())

    def maximum(
        self, warm: WarmStart, near: SaemResult, *, takes_steps: bool
    ) -> tuple[Outcome[Plan], Estimate[Plan]]:
        """The maximum of the exact likelihood; or only the information where SAEM ended. With it
        comes the value to report."""
        likelihood, among, curvature = self.exact, warm.among, warm.curvature
        plan = likelihood.first_plan(near.u, near.draws, warm.metric)
        plan = plan if curvature is None else likelihood.adapted(plan)
        is_curved = takes_steps and warm.modes is not None
        first = likelihood.evaluate(
            near.u, plan, Order.SCORE if is_curved else Order.INFORMATION, among
        )
        if curvature is None and first.information is None:  # a guess, to be renewed after a rise
            first = replace(first, information=first.plan.metric)
        curvature = first.plan.metric if curvature is None else curvature
        start = Iterate(first, self.space.domain, among, ~among, curvature).having(first)
        observe = partial(self.trace.add_iterate, "finish")
        settled = max(
            self.needs.settled, TOLERANCES.stepped_settled if has_substeps(self.problem) else 0
        )
        shift = TOLERANCES.informed_shift * self.needs.information / self.precision
        optimiser = Optimiser(
            likelihood, self.max_iterations, observe, settled=settled, informed_shift=shift
        )
        if is_curved and warm.curvature is None:
            start = by_scoring(optimiser, start, self.problem, self.space)
            # The information costs twisted particles so much that the guess does for further steps.
            is_twisted = plan.filters and plan.filters.tempering.all()
            if not is_twisted and start.value > -np.inf:
                start = optimiser.informed(start, np.inf)
        if not takes_steps:
            if is_defined := first.value > -np.inf:
                observe(start := optimiser.accurate(start, Order.INFORMATION, 1))
            outcome = Outcome(Status.NOT_ATTEMPTED, start, warm.findings, is_defined)
            return outcome, likelihood.conclude(start.u, start.estimate.plan)
        findings = warm.findings
        for _ in range(2):  # refining the value may find mass that moves the maximum
            outcome = maximise(optimiser, start, findings)
            end, findings = outcome.iterate, outcome.findings
            if not self.needs.has_value:
                return outcome, end.estimate
            final = likelihood.conclude(end.u, end.estimate.plan)
            allowed = TOLERANCES.surprise + 4 * np.hypot(final.error, end.estimate.error)
            if final.plan.problem is not end.estimate.plan.problem:  # it is on finer steps
                allowed += abs(final.plan.steps.rise)
            if outcome.status is not Status.CONVERGED or abs(final.value - end.value) < allowed:
                return outcome, final
            start = optimiser.replanned(end, final.plan)
        return replace(outcome, status=Status.INACCURATE), final
