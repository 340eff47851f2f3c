"""Nonlinear ODEs, against SciPy's solvers and closed forms."""

import exact
import grids
import numpy as np
import pytest
import studies
from scipy import integrate, linalg, special, stats

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem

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


def at_tolerance(text, times, tolerance, eta=((),)):
    """The output's mean, by subject and time."""
    table = studies.design(len(eta), times)
    problem = Problem(Binding(studies.written(text), table, purpose="design"), 1)
    engine = problem.with_tolerance(tolerance).engine
    means = engine.predict(problem.theta(None), np.array(eta, float))[:, 0, 0]
    return means.reshape(len(eta), -1)


# With a start of 1, each has the solution 2 - exp(-t), however stiff it is.
FOLLOWERS = {
    "mild": "dX = (exp(-t) + (2 - exp(-t))^2 - X^2)*dt",
    "stiff in the time": "dX = (exp(-t) + 1e5*((2 - exp(-t))^2 - X^2))*dt",
    "stiff in a closed form": "G(0) = 1; dG = -G*dt; dX = (G + 1e5*((2 - G)^2 - X^2))*dt",
    "stiff at times": "dX = (exp(-t) + 1e6*sin(t)^20*((2 - exp(-t))^2 - X^2))*dt",
}


@pytest.mark.parametrize("tolerance", [1e-4, 1e-6, 1e-8, 1e-10])
@pytest.mark.parametrize("name", FOLLOWERS)
def test_the_error_follows_the_tolerance(name, tolerance):
    t = np.array([0.3, 1.5, 3.1, 4, 9])
    found = at_tolerance(f"X(0) = 1; {FOLLOWERS[name]}; observe y ~ Normal(X, 1)", t, tolerance)
    np.testing.assert_allclose(found[0], 2 - np.exp(-t), rtol=3 * tolerance)


@pytest.mark.parametrize("exchange", [0.5, 1e5], ids=["mild", "stiff"])
def test_a_long_decay_keeps_its_relative_accuracy(exchange):
    t = np.array([1, 20, 100])
    found = at_tolerance(
        f"A(0) = 1; dA = ({exchange}*(B - A) - A/(1 + 1e-12*A))*dt; dB = {exchange}*(A - B)*dt;"
        "observe y ~ Normal(A, 1)",
        t,
        1e-5,
    )
    slope = np.array([[-1 - exchange, exchange], [exchange, -exchange]])
    np.testing.assert_allclose(found[0], [linalg.expm(slope * x)[0, 0] for x in t], rtol=1e-3)


def test_a_transit_chain_is_accurate_in_both_tails():
    t = np.array([0.05, 1, 4, 25])
    chain = "".join(f"dT{i + 1} = 2*(T{i} - T{i + 1})*dt;" for i in range(8))
    text = f"T0(0) = 1; dT0 = -2*T0*dt; {chain} dX = 2*(T8 - X/(1 + 1e-12*X))*dt;"
    found = at_tolerance(f"{text} observe y ~ Normal(X, 1)", t, 1e-5)
    np.testing.assert_allclose(found[0], stats.poisson.pmf(9, 2 * t), rtol=1e-3)


def test_a_drift_that_ends_as_rounding_error_is_followed():
    found = solved("X(0) = 1; dX = (1 - exp(X))*dt", [1, 100])
    np.testing.assert_allclose(found, [-np.log1p(np.expm1(-1) / np.e), 0], rtol=1e-7, atol=1e-12)


@pytest.mark.usefixtures("instruction_set")
def test_hopeless_lanes_leave_their_neighbours_alone():
    """The second kind oscillates too fast to be followed, and the third overflows."""
    eta = np.tile([[0], [20], [800]], (7, 1))
    text = "k ~ LogNormal(0, 1); X(0) = 1; dX = k*Y*dt; dY = -k*X*(X^2 + Y^2)*dt;"
    found = at_tolerance(f"{text} observe y ~ Normal(X, 1)", [1, 3], 1e-6, eta)
    np.testing.assert_allclose(found[::3], np.tile(np.cos([1, 3]), (7, 1)), atol=1e-5)
    assert np.isnan(found[eta[:, 0] > 0]).all()


@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_relaxation_oscillations_switch_between_the_methods(tolerance):
    t = [500, 1200, 2000]
    text = "X(0) = 2; dX = Y*dt; dY = (1000*(1 - X^2)*Y - X)*dt; observe y ~ Normal(X, 1)"
    expected = integrate.solve_ivp(
        lambda _, x: [x[1], 1000 * (1 - x[0] ** 2) * x[1] - x[0]],
        (0, 2000),
        [2, 0],
        "LSODA",
        t,
        rtol=1e-12,
        atol=1e-14,
    ).y[0]
    np.testing.assert_allclose(at_tolerance(text, t, tolerance)[0], expected, rtol=10 * tolerance)
