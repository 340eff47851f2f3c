"""Equations that are linear in their noisy states, with changing coefficients; and stiff ones."""

import exact
import grids
import numpy as np
import pytest
import studies
from scipy.integrate import solve_ivp

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem
from csaem.engine.substeps import with_equal_steps

FORCED = """
k = Positive(0.7); m = Real(1); w = Positive(0.4); g = Positive(0.5); s = Positive(0.15)
height ~ Normal(m, w)
dX = (height*sin(t) - k*X)*dt + g*dW
observe y ~ Normal(X, s)
"""


def forced(table, p):
    (t, y), k = grids.wide(table), p["k"]
    response = (k * np.sin(t) - np.cos(t) + np.exp(-k * t)) / (1 + k * k)
    covariance = exact.ou_covariance(t, k, p["g"]) + p["w"] ** 2 * np.outer(response, response)
    covariance += p["s"] ** 2 * np.eye(len(t))
    return exact.normal_logpdf(y[..., 0].T - p["m"] * response, covariance[None]).sum()


@pytest.mark.parametrize("estimator", [csaem, csaem.SaemDa()], ids=["kalman", "particles"])
def test_a_forced_process_against_its_closed_form(estimator):
    model = studies.written(FORCED)
    table = csaem.simulate(model, studies.design(20, 0.5 * np.arange(1, 16)), seed=1)
    fit = estimator.fit(model, table, seed=1, start={"k": 2, "m": 0, "w": 1, "g": 1})
    assert fit.estimator == ("SaemMcmc" if estimator is csaem else "SaemDa")
    assert fit.substeps > 1
    grids.assert_near_maximum(fit, lambda p: forced(table, p))
    assert abs(np.std(fit.residuals().residual) - 1) < 4 / np.sqrt(2 * len(table))


def test_a_rate_that_follows_a_drug_against_its_moment_equations():
    model = studies.written(
        "g = Positive(0.4); C(0) = 3; dC = -C/(1 + C)*dt; R(0) = 1;"
        "dR = (1 - (1 + C)*R)*dt + g*C*dW; observe y ~ Normal(R, 0.1)"
    )
    table = csaem.simulate(model, studies.design(1, np.arange(1, 9)), seed=1)

    def slopes(_, x):
        c, mean, variance = x
        return [-c / (1 + c), 1 - (1 + c) * mean, (0.4 * c) ** 2 - 2 * (1 + c) * variance]

    x, total = [3, 1, 0], 0
    for y in table.y:
        c, mean, variance = solve_ivp(slopes, (0, 1), x, rtol=1e-10, atol=1e-12).y[:, -1]
        spread = variance + 0.01
        total -= 0.5 * (np.log(2 * np.pi * spread) + (y - mean) ** 2 / spread)
        x = [c, mean + variance / spread * (y - mean), variance * 0.01 / spread]
    assert "Kalman filter in sub-steps" in str(csaem.check(model, table))
    value, se = csaem.loglik(model, table, seed=1, precision=10)
    assert abs(value - total) < 3 * se < 0.02


@pytest.mark.parametrize("rate", [8, 1000])
def test_fast_decay_is_stable_in_long_steps(rate):
    """At 8, explicit steps would not decay at all."""
    model = studies.written(
        f"g = Positive({0.2 * rate**0.5}); X(0) = 5; dX = {rate}*(2 - X)*dt + g*sqrt(X)*dW;"
        "observe y ~ Normal(X, 1)"
    )
    n, variance = 4000, 0.2**2 * 2 / 2
    problem = Problem(Binding(model, studies.design(n, [2.0]), purpose="design"), 1)
    engine = with_equal_steps(problem, 8).engine
    x = engine.simulate(problem.theta(None), np.empty((n, 0)), 1)[0]
    assert abs(x.mean() - 2) < 4 * np.sqrt(variance / n)
    assert abs(x.var() / variance - 1) < 4 * np.sqrt(2 / n)


EXCHANGE = "A(0) = 10; dA = (300*(B - A) - 0.6*A{})*dt + g*dW; dB = 300*(A - B)*dt + g*dW2"
FILTERED = "dA = (-300*A{})*dt + 300*g*dW; dB = A*dt"


@pytest.mark.parametrize("equations", [EXCHANGE, FILTERED], ids=["exchange", "passed on"])
def test_fast_states_that_drive_others_agree_with_exact_transitions(equations):
    exact_model, stepped = (
        studies.written(f"g = Positive(0.3); {equations.format(x)}; observe y ~ Normal(B, 0.1)")
        for x in ("", " + 1e-12*sin(t)")
    )
    table = csaem.simulate(exact_model, studies.design(3, np.arange(1, 7)), seed=1)
    value, se = csaem.loglik(stepped, table, seed=1)
    assert abs(value - csaem.loglik(exact_model, table).value) < 0.01 + 3 * se < 0.15


def test_steps_do_not_fall_in_time_with_a_cycle():
    model = studies.written(FORCED)
    table = csaem.simulate(model, studies.design(8, 8 * np.pi * np.arange(1, 6)), seed=1)
    value, se = csaem.loglik(model, table, seed=1)
    assert abs(value - forced(table, model.parameters)) < 3 * se < 0.15
    fit = csaem.SaemDa(substeps=2).fit(model, table, seed=1, fixed={"k": 0.7, "w": 0.4, "s": 0.15})
    assert not fit.converged
