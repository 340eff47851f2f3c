"""Fits by particles where one twisted filter is not enough: ambiguous measurements, long series,
weak noise and stiff exchange. Each is held to a closed form."""

import exact
import grids
import numpy as np
import pytest
import studies
from scipy import integrate, stats

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem
from csaem.engine.substeps import COARSE, typical_substeps, with_enough_steps, with_equal_steps
from csaem.likelihood.particle import CorrectedLikelihood
from csaem.likelihood.protocol import Order
from csaem.likelihood.space import Space
from csaem.model.scheme import may_not_commute
from csaem.runtime.seeds import Seed
from csaem.storage import journal

# X = sinh(L), by Itô's formula, where L reverts to mu.
SINH = """
cosh_L = sqrt(1 + X^2); L = log(X + cosh_L)
dX = (k*(mu - L)*cosh_L + g^2*X/2)*dt + g*cosh_L*dW; observe y ~ Normal(L, s)
"""


def reverting(table, k, m, g, s, w=0.0):
    t, y = grids.wide(table)
    grown = -np.expm1(-k * t)
    covariance = (
        exact.ou_covariance(t, k, g) + w**2 * np.outer(grown, grown) + s**2 * np.eye(len(t))
    )
    return exact.normal_logpdf(y[..., 0].T - m * grown, covariance[None]).sum()


def test_a_measurement_that_is_both_precise_and_ambiguous():
    """Each row gives X but for its sign, so the signs are a hidden Markov chain."""
    model = studies.written(
        "k = Positive(0.8); g = Positive(1); X(0) = 1; dX = -k*X*dt + g*dW;"
        "observe y ~ Normal(X^2, 1e-9)"
    )
    table = csaem.simulate(model, studies.design(3, 0.5 * np.arange(1, 21)), seed=1)
    roots = np.sqrt(grids.wide(table)[1]) * [1, -1]

    def loglik(p):
        decay = np.exp(-0.5 * p["k"])
        sd = p["g"] * np.sqrt((1 - decay**2) / (2 * p["k"]))
        before, belief = np.ones((3, 2)), np.full((3, 2), 0.5)
        for x in roots:
            move = stats.norm.pdf(x[:, None], decay * before[..., None], sd)
            before, belief = x, np.einsum("si,sij->sj", belief, move) / np.abs(2 * x)
        return np.log(belief.sum(axis=1)).sum()

    grids.assert_near_maximum(csaem.SaemDa().fit(model, table, seed=1), loglik)


@pytest.mark.usefixtures("by_particles")
@pytest.mark.parametrize("curve", ["X^2/(1 + X^2)", "log(X^2)", "exp(-X^2)"])
def test_both_readings_are_found_where_newtons_method_would_overshoot(curve):
    model = studies.written(f"X(0) = 1; dX = -X*dt + dW; observe y ~ Normal({curve}, 1e-6)")
    size = np.abs(np.random.default_rng(1).normal(0, 0.7, 8))
    function = eval(f"lambda X: {curve.replace('^', '**')}", {"log": np.log, "exp": np.exp})
    slopes, sd = function(size + 1e-20j).imag * 1e20, np.sqrt((1 - np.exp(-2)) / 2)
    before, belief = np.ones(1), np.ones(1)
    for x in size[:, None] * [1, -1]:
        before, belief = x, belief @ stats.norm.pdf(x, before[:, None] / np.e, sd)
    found = csaem.loglik(model, studies.design(1, range(1, 9)).assign(y=function(size)), seed=1)
    grids.assert_loglik(found, np.log(belief.sum() / np.abs(slopes).prod()))


def test_a_long_series_is_averaged_in_windows():
    model = studies.written(
        "k = Positive(0.7); mu = 1; g = Positive(0.4); s = Positive(0.2)" + SINH
    )
    table = csaem.simulate(model, studies.design(1, 0.3 * np.arange(1, 401)), seed=1)
    fit = csaem.SaemDa().fit(model, table, seed=1)
    grids.assert_near_maximum(fit, lambda p: reverting(table, m=1, **p))


@pytest.mark.usefixtures("instruction_set")
def test_particles_correct_the_gaussian_filter_with_the_stated_errors():
    model = studies.written(
        "k = Positive(0.7); m = Real(1); w = Positive(0.4); g = Positive(0.5); s = Positive(0.3);"
        "mu ~ Normal(m, w)" + SINH
    )
    table = csaem.simulate(model, studies.design(40, 0.4 * np.arange(1, 9)), seed=1)
    problem = with_equal_steps(Problem(Binding(model, table), 1), 12)
    theta, free = problem.theta(None), np.ones(5, dtype=bool)
    space = Space(problem, theta, free, ~free)

    def truth(u):
        return reverting(table, **dict(zip(space.names, space.theta(u))))

    u, values, scores = space.start, [], []
    metric = -exact.hessian(truth, u, np.full(5, 1e-3))
    slope = np.array([truth(u + e) - truth(u - e) for e in 1e-4 * np.eye(5)]) / 2e-4
    for seed in range(8):
        likelihood = CorrectedLikelihood(problem, space, Seed(seed))
        with np.errstate(all="ignore"):
            plan = likelihood.first_plan(u, np.zeros((40, 1, 1)), metric)
            found = likelihood.evaluate(u, plan, Order.SCORE, free)
        values.append((found.value - truth(u)) / found.error)
        scores.append((found.score - slope) / np.sqrt(found.score_covariance.diagonal()))
    for z in values, *np.transpose(scores):
        assert abs(np.mean(z)) < 4 / np.sqrt(8)
        assert np.sum(np.square(z)) < stats.chi2(8).isf(1e-4)


@pytest.mark.parametrize("rate", [1, 300])
def test_a_few_steps_do_for_any_rate_of_linear_exchange(rate):
    text = (
        f"A(0) = 10; dA = ({rate}*(B - A) - 0.4*A)*dt + 0.3*(1 + {{}})*dW; dB = {rate}*(A - B)*dt;"
        "observe y ~ Normal(B, 0.2)"
    )
    model, linear = studies.written(text.format("1e-9*A")), studies.written(text.format(0))
    table = csaem.simulate(linear, studies.design(1, np.arange(1, 7)), seed=1)
    found = csaem.particle_filter(model, table, particles=20_000, substeps=4, seed=1).loglik
    assert found == pytest.approx(csaem.loglik(linear, table).value, abs=0.1)


@pytest.mark.parametrize(
    "noises, expected", [(("X*dW1", "Y*dW2"), False), (("Y*dW1", "X*dW2"), True)]
)
def test_noises_that_do_not_commute_are_known(noises, expected):
    text = "dX = sin(Y)*dt + {}; dY = sin(X)*dt + {}; observe y ~ Normal(X, 1)".format(*noises)
    binding = Binding(studies.written(text), studies.design(1, [1]).assign(y=0.0))
    assert may_not_commute(binding.system(None).states) is expected


def test_a_volatility_that_the_gaussian_filter_cannot_see_is_not_put_at_zero():
    model = studies.written(
        "g = Positive(0.7); dX = -0.5*X*dt + 0.4*exp(H)*dW1; dH = -H*dt + g*dW2;"
        "v = Positive(1); observe y ~ Normal(v*X, 0.05)"
    )
    table = csaem.simulate(model, studies.design(6, np.arange(1, 21) / 4), seed=1)
    fit, truth = csaem.fit(model, table, seed=1), csaem.loglik(model, table, seed=1)
    assert fit.converged and not fit.at_edge
    assert fit.loglik > truth.value - 4 * np.hypot(truth.se, fit.loglik_se)


def test_stiff_nonlinear_binding_takes_few_implicit_steps():
    """The noise is so slight that the likelihood is that of SciPy's solution."""
    model = studies.written(
        "kon = Positive(200); L(0) = 10; R(0) = 2; bound = kon*L*R - 2*P;"
        "dL = (-0.2*L - bound)*dt + 1e-5*L*dW; dR = (0.5*(2 - R) - bound)*dt;"
        "dP = (bound - 0.3*P)*dt; observe y ~ Normal(L + P, 0.3)"
    )

    def drift(_, x):
        bound = 200 * x[0] * x[1] - 2 * x[2]
        return [-0.2 * x[0] - bound, 0.5 * (2 - x[1]) - bound, bound - 0.3 * x[2]]

    times = np.arange(1, 11) / 2
    path = integrate.solve_ivp(drift, (0, 5), [10, 2, 0], "Radau", times, rtol=1e-9, atol=1e-11).y
    errors = 0.3 * np.random.default_rng(1).standard_normal(len(times))
    table = studies.design(1, times).assign(y=path[0] + path[2] + errors)
    found = csaem.loglik(model, table, seed=1)
    assert abs(found.value - stats.norm.logpdf(errors, 0, 0.3).sum()) < 4 * found.se + 0.01
    problem = Problem(Binding(model, table), 1)
    chosen = with_enough_steps(problem, problem.theta(None), None, COARSE, Seed(1))
    assert typical_substeps(chosen) <= 16  # explicit ones would be unstable below 400


def test_a_checkpoint_tells_implicit_steps_from_explicit_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "WORTHWHILE_SECONDS", -1)
    model = studies.written(
        "k = Positive(0.3); A(0) = 10; dA = (30*(B - A) - k*A/(1 + A/9))*dt + 0.05*A*dW;"
        "dB = 30*(A - B)*dt; observe y ~ Normal(B, 0.2)"
    )
    table = csaem.simulate(model, studies.design(2, np.arange(1, 5)), seed=1)
    first, again = (csaem.fit(model, table, seed=1, checkpoint=tmp_path / "c") for _ in range(2))
    assert (again.estimates, again.substeps) == (first.estimates, first.substeps)
