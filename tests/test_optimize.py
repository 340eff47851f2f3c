"""The optimiser, boundaries, identifiability and multistart, on analytic functions."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from analytic import NOISE_AIM, Formula, domain, maximum

from csaem.likelihood.differences import SHORT, Axes, Derivatives
from csaem.likelihood.protocol import Estimate, Order
from csaem.likelihood.tolerances import TOLERANCES
from csaem.optimize.boundary import Boundary
from csaem.optimize.identifiability import FlatDirection, groups_of
from csaem.optimize.maximise import Findings
from csaem.optimize.multistart import ascend_all
from csaem.optimize.trust_region import Iterate, Optimiser, Status

INFORMATION = np.array([[400.0, 90, 0], [90, 100, -30], [0, -30, 50]])
TOP = np.array([1, -2, 0.5])


def quadratic(u):
    return -0.5 * (u - TOP) @ INFORMATION @ (u - TOP)


def rosenbrock(u):
    return -20 * (100 * (u[1] - u[0] ** 2) ** 2 + (1 - u[0]) ** 2)


def one_way(between):
    """The log-likelihood of 40 groups of 4 in the logs of two SDs, with mean squares of `between`
    for the groups and 1 within them. The groups' variance is best at (between - 1) / 4."""

    def loglik(u):
        within = np.exp(2 * u[1])
        total = within + 4 * np.exp(2 * u[0])
        return -20 * (np.log(total) + between / total) - 60 * (np.log(within) + 1 / within)

    return loglik


def test_a_quadratic_gives_its_top_and_its_information():
    outcome = maximum(Formula(quadratic), [30, 10, -8])
    assert (outcome.status, outcome.findings) == (Status.CONVERGED, Findings())
    assert outcome.is_informed
    np.testing.assert_allclose(outcome.iterate.u, TOP, atol=1e-6)
    np.testing.assert_allclose(outcome.iterate.model.information, INFORMATION, atol=1e-4)


@pytest.mark.parametrize("start", [(-1.2, 1), (3, -4), (0, 0)])
def test_a_curved_valley_is_followed_and_is_not_flat(start):
    outcome = maximum(Formula(rosenbrock), start)
    assert (outcome.status, outcome.findings.flat_directions) == (Status.CONVERGED, ())
    np.testing.assert_allclose(outcome.iterate.u, 1, atol=1e-3)


def test_noisy_scores_are_refined_until_the_error_meets_its_aim():
    """With three scores in error by the aim, the loss is its square times about half a
    chi-square."""
    losses = []
    for seed in range(40):
        outcome = maximum(Formula(quadratic, 2, np.random.default_rng(seed)), [3, 1, -2])
        assert outcome.status is Status.CONVERGED
        losses.append(-quadratic(outcome.iterate.u))
    inflation = np.linalg.inv(INFORMATION).diagonal() @ INFORMATION.diagonal()
    assert np.mean(losses) < 0.5 * inflation * (TOLERANCES.slack * NOISE_AIM) ** 2 * (
        1 + 4 * np.sqrt(2 / 3 / 40)
    )


def test_the_information_is_that_at_the_estimate_even_after_a_noisy_last_step():
    """A weak variance's standard error changes by up to three times the move in its log."""
    formula = Formula(one_way(2), 0.12)
    for _ in range(60):
        here = maximum(formula, [1, 1], [1, 1]).iterate
        se = np.sqrt(np.linalg.inv(formula.information(here.u))[0, 0])
        move = TOLERANCES.informed_shift * max(se, TOLERANCES.firm_se)
        assert np.sqrt(here.model.variances()[0]) == pytest.approx(se, rel=3 * move)


def test_sampled_informations_are_pooled_and_as_precise_as_they_claim():
    class Sampled(Formula):
        def evaluate(self, u, plan, order, among):
            ratio, error = 1.5 / plan**0.5, self.generator.standard_normal()
            information = INFORMATION * (1 + 0.05 * ratio * error)
            return Estimate(
                u, plan, 0, 0 * u, information, error_ratios=(0, 0, ratio), is_stochastic=True
            )

        def refine(self, estimate, order, aim):
            return estimate.plan  # so only pooling can meet the aim

    formula, among, errors, claims = Sampled(quadratic), np.ones(3, dtype=bool), [], []
    first = formula.evaluate(TOP, 1, Order.INFORMATION, among)
    for _ in range(400):
        start = Iterate(first, domain([0] * 3), among, ~among, INFORMATION)
        found = Optimiser(formula, 1).informed(start, 1)
        errors.append((found.curvature[0, 0] / INFORMATION[0, 0] - 1) / 0.05)
        claims.append(found.error_ratio(Order.INFORMATION))
    assert max(claims) <= TOLERANCES.slack
    assert np.std(errors) == pytest.approx(np.mean(claims), rel=4 / np.sqrt(2 * 400))


def test_an_error_that_new_draws_repeat_is_not_lessened_by_pooling():
    class Biased(Formula):
        def evaluate(self, u, plan, order, among):
            errors = {"error_ratios": (0, 0, 2), "is_stochastic": True, "repeated_share": 1}
            return Estimate(u, plan, 0, 0 * u, INFORMATION, **errors)

    formula, among = Biased(quadratic, 1), np.ones(3, dtype=bool)
    first = formula.evaluate(TOP, 1, Order.INFORMATION, among)
    start = Iterate(first, domain([0] * 3), among, ~among, INFORMATION)
    assert Optimiser(formula, 1).informed(start, 1).error_ratio(Order.INFORMATION) == 2


def test_errors_in_the_variances_are_judged_by_the_measured_information():
    """Six logs that the data fix only in proportion, on axes that were laid for a firmer metric."""
    information = 1000 * (np.eye(6) - 1 / 6) + 1
    space, u = SimpleNamespace(domain=domain([1] * 6)), np.zeros(6)
    axes = Axes.at(space, u, 1000 * np.eye(6), np.arange(6), SHORT)
    error = np.random.default_rng(1).normal(0, 1e-4, (6, 6))
    error += error.T
    first, second = np.tril_indices(6, -1)
    sums = np.eye(6)[first] + np.eye(6)[second]
    at = axes.around(u, np.vstack([u, np.eye(6), -np.eye(6), sums, -sums]))
    errors = -0.5 * np.einsum("pi,ij,pj->p", at, error, at)
    found = Derivatives(u, information, information, axes).standardised(errors)[1]
    exact, erring = (np.linalg.inv(x).diagonal() for x in (information, information + error))
    np.testing.assert_allclose(found, 1 - erring / exact, rtol=1e-3)


def test_a_step_into_impossible_values_is_shortened():
    def loglik(u):
        return 10 * np.log(u[0]) - 50 * u[0] if u[0].real > 0 else np.complex128(-np.inf)

    outcome = maximum(Formula(loglik), [3])
    assert outcome.status is Status.CONVERGED
    assert outcome.iterate.u[0] == pytest.approx(0.2, abs=1e-4)


@pytest.mark.parametrize(
    "function, start, status",
    [
        (rosenbrock, [-1.2, 1], Status.STEP_LIMIT),
        (lambda u: u[0] - u[1] ** 2, [0, 1], Status.STEP_LIMIT),
        (lambda u: u[0] * np.nan, [0], Status.UNDEFINED),
    ],
)
def test_failures_are_told_apart(function, start, status):
    assert maximum(Formula(function), start, steps=5).status is status


def test_a_saddle_is_left():
    outcome = maximum(Formula(lambda u: -9 * (u[0] ** 2 - 1) ** 2 - 9 * u[1] ** 2), [0, 1])
    assert outcome.status is Status.CONVERGED
    np.testing.assert_allclose(abs(outcome.iterate.u), [1, 0], atol=1e-3)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_variance_whose_best_value_is_negative_is_put_at_zero(noise):
    outcome = maximum(Formula(one_way(0.6), noise), [0, 1], [1, 1])
    assert outcome.status is Status.CONVERGED
    assert {k: b.side for k, b in outcome.findings.boundaries.items()} == {0: -1}
    error = 4 * NOISE_AIM / np.sqrt(320) if noise else 1e-4
    assert outcome.iterate.u[1] == pytest.approx(np.log(0.9) / 2, abs=error)


@pytest.mark.parametrize("between", [1.1, 3])
@pytest.mark.parametrize("start", [2, -20])
def test_a_small_variance_is_not_taken_for_zero_even_from_there(between, start):
    outcome = maximum(Formula(one_way(between)), [start, 0], [1, 1])
    assert (outcome.status, outcome.findings.boundaries) == (Status.CONVERGED, {})
    assert np.exp(2 * outcome.iterate.u[0]) == pytest.approx((between - 1) / 4, rel=0.02)


def test_a_boundary_that_an_approximation_suggests_is_checked():
    hints = Findings({0: Boundary(-1, -3)})
    outcome = maximum(Formula(one_way(2)), [-20, 0], [1, 1], hints=hints)
    assert (outcome.status, outcome.findings.boundaries) == (Status.CONVERGED, {})
    assert np.exp(2 * outcome.iterate.u[0]) == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("combine", [np.add, np.multiply])
def test_parameters_that_act_only_together_are_named(combine, noise):
    def loglik(u):
        return -50 * (combine(u[0], u[2]) - 2) ** 2 - 30 * (u[1] - 1) ** 2

    for seed in range(10):
        outcome = maximum(Formula(loglik, noise, np.random.default_rng(seed)), [0.5, 0, 1])
        assert outcome.status is Status.CONVERGED
        assert groups_of(outcome.findings.flat_directions) == [[0, 2]]
        assert loglik(outcome.iterate.u) > (-10 * NOISE_AIM**2 if noise else -1e-5)


def test_a_narrow_maximum_is_not_flat_even_if_an_approximation_says_so():
    def loglik(u):
        return -1e6 * (u[0] + u[1]) ** 2 - (u[0] - 1) ** 2

    for hints in (
        Findings(),
        Findings(flat_directions=(FlatDirection(0, frozenset([0, 1]), np.array([1, -1])),)),
    ):
        outcome = maximum(Formula(loglik), [3, 0], hints=hints)
        assert (outcome.status, outcome.findings.flat_directions) == (Status.CONVERGED, ())
        np.testing.assert_allclose(outcome.iterate.u, [1, -1], atol=2e-3)


class Curvatures(NamedTuple):
    information: np.ndarray

    def take(self, starts):
        return Curvatures(self.information[starts])

    def put(self, starts, other):
        information = self.information.copy()
        information[starts] = other.information
        return Curvatures(information)


def ascend(formula, u, is_scale):
    def evaluate(u, plan):
        parts = formula.function, formula.score, formula.information
        values, scores, information = (np.array([part(x) for x in u]) for part in parts)
        return values, scores, Curvatures(information)

    is_scale, kept = np.array(is_scale, dtype=bool), np.ones(len(u), dtype=bool)
    held = np.zeros(u.shape, dtype=bool)
    return ascend_all(evaluate, u, None, domain(is_scale), is_scale, held, kept, range(6, 50))


def test_starts_are_grouped_by_the_maximum_that_they_reach():
    formula = Formula(lambda u: -10 * (u[0] ** 2 - 1) ** 2 + u[0] - 20 * u[1] ** 2)
    runs = ascend(formula, np.array([[-2, 1], [-0.7, -1], [0.8, 2], [3, 0], [1.5, -3.0]]), [0, 0])
    lower, _, higher = np.sort(np.roots([-40, 0, 40, 1]))
    assert len(set(runs.merged_into)) == 2
    np.testing.assert_allclose(runs.u[runs.merged_into, 0], [lower] * 2 + [higher] * 3, atol=0.02)


def test_scales_that_can_replace_each_other_are_not_stalled_by_clipped_steps():
    starts = np.array([[a, b] for a in (-1.0, 1, 3) for b in (-2.0, 1, 3)])
    loglik = one_way(5)
    runs = ascend(Formula(loglik), starts, [1, 1])
    assert runs.values[runs.merged_into].min() > loglik(np.zeros(2)) - 0.05


def test_noise_that_a_narrow_valley_magnifies_is_not_taken_for_convergence():
    """The score's error may cost 0.04, and the ascent stops within three times that."""
    outcomes = [
        maximum(Formula(rosenbrock, 2, np.random.default_rng(k)), [-1, 1]) for k in range(40)
    ]
    losses = [-rosenbrock(x.iterate.u) for x in outcomes if x.status is Status.CONVERGED]
    assert len(losses) > 30
    assert np.mean(losses) < 4 * 0.04 * (1 + 4 * np.sqrt(2 / len(losses)))


def test_a_variance_that_an_approximation_calls_undetermined_is_raised_from_near_zero():
    hints = Findings(flat_directions=(FlatDirection(0, frozenset([0]), np.array([0.5, 0])),))
    outcome = maximum(Formula(one_way(2)), [-9, 0], [1, 1], hints=hints)
    assert (outcome.status, outcome.findings.flat_directions) == (Status.CONVERGED, ())
    assert np.exp(2 * outcome.iterate.u[0]) == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize("logit", [0, 3, 4, 5, 7])
def test_a_fraction_near_one_is_named_with_all_that_it_stands_in_for(logit):
    def loglik(u):
        log_fraction = -np.log(1 + np.exp(-u[0]))
        return -100 * (u[1] - log_fraction) ** 2 - 900 * (u[2] - log_fraction) ** 2

    outcome = maximum(Formula(loglik), [logit, 0, 0], [1, 0, 0])
    assert groups_of(outcome.findings.flat_directions) == [[0, 1, 2]]


@pytest.mark.parametrize("probe", [-6, -4, -3, 1])
def test_a_low_maximum_just_inside_a_flat_boundary_is_found(probe):
    """The profile rises only as the fourth power of the SD, to 0.15."""
    hints = Findings({0: Boundary(-1, probe)})
    formula = Formula(lambda u: 0.45 * np.exp(4 * u[0]) - 0.3 * np.exp(6 * u[0]) - 9 * u[1] ** 2)
    outcome = maximum(formula, [-20, 0], [1, 0], hints=hints)
    assert outcome.iterate.value == pytest.approx(0.15, abs=1e-4)


def test_misleading_scores_do_not_lead_downhill():
    """Each step falls by less than the values' noise, and the scores predict a rise throughout."""

    class Misleading(Formula):
        def score(self, u):
            return super().score(u) + 5 + 10 * u

        def information(self, u):
            return np.array([[100.0]])

        def refine(self, estimate, order, aim):
            return None

    def loglik(u):
        return -5 * u[0] ** 2

    outcome = maximum(Misleading(loglik, 0.1), [0])
    assert outcome.status is not Status.CONVERGED
    assert loglik(outcome.iterate.u) > -(TOLERANCES.surprise + 10 * 0.1)


def test_a_lopsided_maximum_under_noise_is_not_flat():
    """Its profile falls fast on one side, and on the other by less than noisy scores can show."""

    def loglik(u):
        return -10 * (np.exp(2 * u[0]) - 0.1) ** 2 - 20 * (u[1] - np.exp(u[0])) ** 2

    for seed in range(10):
        outcome = maximum(Formula(loglik, 0.1, np.random.default_rng(seed)), [-1, 0], [1, 0])
        assert (outcome.status, outcome.findings.flat_directions) == (Status.CONVERGED, ())
