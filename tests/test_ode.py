"""Nonlinear ODEs, against SciPy's solvers and closed forms."""

import exact
import grids
import numpy as np
import pytest
import studies
from scipy import integrate, special, stats

import csaem

TIMES = [0, 0.01, 0.5, 1, 1, 3, 7.3, 24, 100]
SYSTEMS = {
    "saturated elimination": (
        "A(0) = 5; dA = -1.5*A*dt; dB = (1.5*A - B/(0.01 + B))*dt; dC = (B - C/50)*dt",
        lambda t, a, b, c: [-1.5 * a, 1.5 * a - b / (0.01 + b), b - c / 50],
        [5, 0, 0],
    ),
    "Robertson's stiff reactions": (
        "A(0) = 1; dA = (1e4*B*C - 0.04*A)*dt; dB = (0.04*A - 1e4*B*C - 3e7*B^2)*dt;"
        "dC = 3e7*B^2*dt",
        lambda t, a, b, c: [
            1e4 * b * c - 0.04 * a,
            0.04 * a - 1e4 * b * c - 3e7 * b * b,
            3e7 * b * b,
        ],
        [1, 0, 0],
    ),
    "a periodic input": (
        "dA = (sin(2*pi*t) - A/9)*dt; dB = A^2*dt; dC = where(t < 2, t, -C/20)*dt",
        lambda t, a, b, c: [np.sin(2 * np.pi * t) - a / 9, a * a, t if t < 2 else -c / 20],
        [0, 0, 0],
    ),
    "a threshold, and growth from almost nothing": (
        "A(0) = 1e-9; dA = 2*A*(1 - A)*dt; dB = where(A > 0.5, 1, 0.1)*dt; dC = sqrt(B)*dt",
        lambda t, a, b, c: [2 * a * (1 - a), 1 if a > 0.5 else 0.1, np.sqrt(max(b, 0))],
        [1e-9, 0, 0],
    ),
}


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("name", SYSTEMS)
def test_solutions_match_scipy(name):
    text, drift, start = SYSTEMS[name]
    model = studies.written(f"{text}; observe y ~ Normal(A + B + C, 1)")
    found = csaem.simulate(model, studies.design(1, TIMES), hidden=True, seed=1)[["A", "B", "C"]]
    solution = integrate.solve_ivp(
        lambda t, x: drift(t, *x),
        (0, 100),
        start,
        "LSODA",
        dense_output=True,
        rtol=1e-11,
        atol=1e-18,
    )
    expected = solution.sol(TIMES).T
    assert (abs(found - expected) <= 1e-6 * abs(expected).max(axis=0)).all(axis=None)


def test_a_fit_matches_the_closed_form():
    model = studies.written(
        "r = Positive(0.8); K = Positive(50); w = Positive(0.2); s = Positive(0.1); X(0) = 2;"
        "top ~ LogNormal(log(K), w); dX = r*X*(1 - X/top)*dt; observe y ~ LogNormal(log(X), s)"
    )
    table = csaem.simulate(model, studies.design(20, np.arange(1, 11)), seed=1)
    t, y = grids.wide(table)

    def loglik(p):
        def given(z):
            top = p["K"] * np.exp(p["w"] * z)
            curve = top / (1 + (top / 2 - 1) * np.exp(-p["r"] * t))
            return stats.lognorm.logpdf(y[..., 0], p["s"], scale=curve[:, None]).sum(axis=0)

        return grids.over_effect(given, 161, 6)

    exact.assert_is_maximum(
        csaem.fit(model, table, seed=1, start={"r": 3, "K": 10, "s": 1}), loglik
    )


def test_a_solution_that_blows_up_is_explained():
    model = studies.written("X(0) = 1; dX = X^2*dt; observe y ~ Normal(X, 1)")
    table = studies.design(1, [0.5, 2]).assign(y=1)
    assert csaem.loglik(model, table).value == -np.inf
    with pytest.raises(csaem.DataError, match=r"row 1: .*blows up"):
        csaem.fit(model, table)


def solved(equation, times):
    model = studies.written(f"{equation}; observe y ~ Normal(X, 1)")
    return csaem.simulate(model, studies.design(1, times), hidden=True, seed=1).X


def test_a_state_grows_back_from_almost_nothing():
    t = np.array([1, 6, 24, 42, 48, 52])
    found = solved("X(0) = 5e7; dX = where(t < 24, -2, 2)*X*(1 - X/1e8)*dt", t)
    np.testing.assert_allclose(found, 1e8 * special.expit(2 * abs(t - 24) - 48), rtol=1e-6)


@pytest.mark.parametrize("drift", ["-(X > 0)", "-X/(1e-9 + X)"])
def test_elimination_at_a_constant_rate_stops_at_zero(drift):
    found = solved(f"X(0) = 4; dX = {drift}*dt", [0.5, 2, 5, 40])
    np.testing.assert_allclose(found, [3.5, 2, 0, 0], atol=1e-6)


def test_a_state_that_waits_at_zero_for_a_threshold():
    found = solved("A(0) = 1; dA = -A*dt; dX = (A < 0.5)*dt", [0.5, 3])
    np.testing.assert_allclose(found, [0, 3 - np.log(2)], atol=1e-7)
