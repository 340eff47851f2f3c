"""Stationary starts, and correlations among effects, noises and starts."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from studies import assert_loglik, design, recovered, written

import csaem

PAIR = """dX = (1 - X + 0.5*Y)*dt + 0.7*dW1; dY = -0.2*Y*dt + 0.4*dW2
observe x ~ Normal(X, 0.2); observe y ~ Normal(Y, 0.2)"""
SLOPE, ROWS = np.array([[-1, 0.5], [0, -0.2]]), design(1, [0, 1.5]).assign(x=[2, 0.3], y=[1, -0.4])


def of_the_pair(rho, mean=None, spread=None):
    rest = np.array([1.0, 0])
    lasting = linalg.solve_continuous_lyapunov(
        SLOPE, -np.array([[0.49, 0.28 * rho], [0.28 * rho, 0.16]])
    )
    mean, spread = (rest, lasting) if mean is None else (mean, spread)
    move = linalg.expm(1.5 * SLOPE)
    later = lasting + move @ (spread - lasting) @ move.T
    covariance = np.block([[spread, spread @ move.T], [move @ spread, later]]) + 0.04 * np.eye(4)
    return stats.multivariate_normal.logpdf(
        [2, 1, 0.3, -0.4], [*mean, *rest + move @ (mean - rest)], covariance
    )


def test_a_joint_stationary_start_under_correlated_noise():
    model = written(f"{PAIR}; corr(dW1, dW2) = -0.6; X(0) ~ Stationary(); Y(0) ~ Stationary()")
    assert_loglik(csaem.loglik(model, ROWS), of_the_pair(-0.6))


def test_other_states_wait_at_their_starts():
    model = written(f"{PAIR}; X(0) ~ Stationary(); Y(0) = 2")
    assert_loglik(csaem.loglik(model, ROWS), of_the_pair(0, np.array([2, 2]), np.diag([0.245, 0])))


def test_correlated_starts():
    model = written(f"{PAIR}; X(0) ~ Normal(1, 2); Y(0) ~ Normal(0, 1); corr(X(0), Y(0)) = 0.5")
    assert_loglik(
        csaem.loglik(model, ROWS), of_the_pair(0, np.array([1, 0]), np.array([[4, 1], [1, 1]]))
    )


def test_correlations_of_noises_and_starts_are_recovered():
    text = (
        f"{PAIR}; X(0) ~ Normal(1, 2); Y(0) ~ Normal(0, 1); r = Between(-1, 1, 0.6); q = "
        "Between(-1, 1, -0.5)"
    )
    recovered(written(f"{text}; corr(dW1, dW2) = r; corr(X, Y) = q"), design(100, np.arange(5)))


def test_a_block_of_correlations():
    text = "a ~ Normal(0, 1); b ~ Normal(0, 1); c ~ Normal(0, 1); corr(a, b, c)"
    model = written(f"{text}; observe y ~ Normal(a*(t == 0) + b*(t == 1) + c*(t == 2), 0.3)")
    truth = {"corr_a_b": 0.6, "corr_a_c": -0.3, "corr_b_c": 0.2}
    fit = csaem.fit(
        model, table := csaem.simulate(model, design(300, [0, 1, 2]), truth, seed=1), seed=1
    )
    assert all(abs(fit.estimates[name] - x) < 4 * fit.se[name] for name, x in truth.items())
    p, q, r = fit.estimates.values()
    law = stats.multivariate_normal(cov=[[1.09, p, q], [p, 1.09, r], [q, r, 1.09]])
    assert fit.loglik == pytest.approx(
        law.logpdf(table.y.to_numpy().reshape(-1, 3)).sum(), abs=0.01
    )


@pytest.mark.parametrize(
    ("equation", "log_density", "least"),
    [
        ("dX = (X - X^3 + 0.2)*dt + 0.8*dW", lambda x: (x**2 - x**4 / 2 + 0.4 * x) / 0.64, -4),
        ("dX = X*(1 - X/3)*dt + 0.5*X*dW", lambda x: stats.gamma.logpdf(x, 7, scale=3 / 8), 1e-3),
        (
            "next X ~ Normal(0.9*X + 0.2 - 1e-9*X^3, 0.3)",
            lambda x: stats.norm.logpdf(x, 2, 0.3 / 0.19**0.5),
            -4,
        ),
        ("dX = (2 - 2*X)*dt + dW", lambda x: stats.norm.logpdf(x, 1, 0.5), -4),
        ("dX = (2 - X)*dt + sqrt(X)*dW", lambda x: stats.gamma.logpdf(x, 4, scale=0.5), 1e-3),
        (
            "next X ~ Normal(0.9*X + 0.2, 0.3)",
            lambda x: stats.norm.logpdf(x, 2, 0.3 / 0.19**0.5),
            -4,
        ),
    ],
)
def test_stationary_laws(equation, log_density, least, either_route):
    model = written(f"{equation}; X(0) ~ Stationary(); observe y ~ Normal(X, 0.4)")
    table = design(4, [0]).assign(y=[-0.3, 0.8, 1.5, 2.0])
    x = np.linspace(least, 15, 8001)
    density = np.exp(log_density(x))
    exact = np.log(
        stats.norm.pdf(table.y.to_numpy()[:, None], x, 0.4) @ density / density.sum()
    ).sum()
    assert_loglik(csaem.loglik(model, table, seed=1), exact, 0.01)


def test_a_stationary_start_under_a_nonlinear_drift_is_recovered():
    text = """r = Positive(1); K = Positive(5); g = Positive(0.4); dX = r*X*(1 - X/K)*dt + g*X*dW
    X(first) ~ Stationary(); observe y ~ LogNormal(log(X), 0.1)"""
    recovered(written(text), design(40, [3, 3.5, 4, 5]))


@pytest.mark.parametrize("bend", ["", " - 1e-9*X^3"])
def test_a_reset_returns_to_the_stationary_law_and_time_stands_still_before_it(bend):
    model = written(f"dX = (t - X{bend})*dt + dW; X(0) ~ Stationary(); observe y ~ Normal(X, 0.5)")
    table = pd.DataFrame({"id": 1, "time": [0, 4, 4], "evid": [0, 3, 0], "y": [1, np.nan, 3]})
    assert_loglik(
        csaem.loglik(model, table), stats.norm.logpdf([1, 3], [0, 4], 0.75**0.5).sum(), 0.005
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dX = dW; X(0) ~ Stationary()", "no stationary law"),
        ("dX = 0.1*X*dt + dW; X(0) ~ Stationary()", "no stationary law"),
        ("k = Real(0.1); dX = k*X*dt + dW; X(0) ~ Stationary()", "no stationary law"),
        ("dX = 0.1*X*dt + 0.2*X*dW; X(0) ~ Stationary()", "no stationary law"),
        ("dX = -X*dt + dW; dY = dt; X(0) ~ Stationary(); Y(0) = X", "whose own is stationary"),
        ("dX = dW; u ~ Normal(0, 1); corr(u, dW) = 0.1", "joins two effects"),
    ],
)
def test_bad_starts_are_named(text, message):
    with pytest.raises(csaem.ModelError, match=message):
        csaem.fit(
            model := written(f"{text}; observe y ~ Normal(X, 1)"), ROWS, fixed=model.parameters
        )


@pytest.mark.parametrize("slow", [0, 1])
def test_the_burn_in_suits_the_slowest_group(slow):
    text = (
        f"g ~ Bernoulli(0.5); k = where(g == {slow}, 0.05, 5); dX = k*(10 - X - 1e-9*X^3)*dt + "
        "0.1*dW"
    )
    model = written(f"{text}; X(0) ~ Stationary(); observe y ~ Normal(X, 0.3)")
    exact = np.log(stats.norm.pdf(10.2, 10, np.sqrt(0.09 + 0.005 / np.array([0.05, 5]))).mean())
    assert_loglik(csaem.loglik(model, design(1, [1]).assign(y=10.2), seed=1), exact, 0.005)


def test_other_starts_still_read_the_first_row():
    model = written(
        "dX = -X^3*dt + dW; dB = 0*dt; X(0) ~ Stationary(); B(0) = amt; observe y ~ Normal(B, 1)"
    )
    table = design(1, [0, 1]).assign(amt=[3, 0], y=[np.nan, 3])
    assert_loglik(csaem.loglik(model, table), stats.norm.logpdf(0))
