"""Exact transitions and the filter, against high-precision exponentials and dense densities."""

import exact
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem

pytestmark = pytest.mark.usefixtures("instruction_set")


def linear_form(weights, names):
    return " + ".join(f"({float(w)!r})*{name}" for w, name in zip(weights, names))


def equations(slope, offset, loading):
    states = [f"X{i}" for i in range(len(offset))]
    motions = [f"dW{k}" for k in range(loading.shape[1])]
    return "".join(
        f"d{x} = ({linear_form([*a, b], [*states, '1'])})*dt + {linear_form(g, motions)}\n"
        for x, a, b, g in zip(states, slope, offset, loading)
    )


HARD_SYSTEMS = {
    "zero rate": ([[0]], [[0.7]], 3),
    "tiny rate": ([[-1e-12]], [[0.7]], 3),
    "huge rate": ([[-1e9]], [[0.7]], 3),
    "growth": ([[2]], [[0.7]], 30),
    "equal rates": ([[-2, 0], [2, -2]], [[1], [0]], 1.3),
    "nearly equal rates": ([[-2, 0], [2, -2 - 1e-9]], [[0], [1]], 1.3),
    "integrated noise": ([[0, 1], [0, 0]], [[0], [1]], 1e4),
    "shared noise": ([[-1, 0], [0, -1]], [[1], [2]], 2),
    "very long gap": ([[-1, 0.3], [0.5, -0.4]], [[1, 0], [0.2, 0.5]], 1e9),
    "very short gap": ([[-1, 0.3], [0.5, -0.4]], [[1, 0], [0.2, 0.5]], 1e-9),
    "stiff": ([[-1e8, 0], [1e8, -1e-3]], [[1], [0.1]], 500),
    "undamped oscillator": ([[0, 1], [-25, 0]], [[0], [1]], 40),
    "mixed units": ([[-1, 0], [1e9, -0.1]], [[1], [0]], 5),
    "chain of five": (np.eye(5, k=-1) - np.eye(5), np.eye(5, 1), 2.5),
}


@pytest.mark.parametrize("name", HARD_SYSTEMS)
def test_transitions_are_exact(name):
    slope, loading, gap = (np.array(x, dtype=float) for x in HARD_SYSTEMS[name])
    n = len(slope)
    offset, start = np.linspace(0.5, 1, n), np.linspace(2, 3, n)
    f, c, q = exact.transition(slope, offset, loading @ loading.T, float(gap))
    probes = [*np.eye(n), np.ones(n)]
    text = equations(slope, offset, loading)
    text += "".join(f"X{i}(0) = {x}\n" for i, x in enumerate(start))
    for k, h in enumerate(probes):
        text += f"observe y{k} ~ Normal({linear_form(h, [f'X{i}' for i in range(n)])}, 1e-30)\n"
    problem = Problem(
        Binding(csaem.Model(text), pd.DataFrame({"id": [1], "time": gap}), purpose="design"), 1
    )
    mean, sd, _ = problem.engine.predict(np.empty(0), np.empty((1, 0)))[0].T
    np.testing.assert_allclose(mean, [h @ (f @ start + c) for h in probes], rtol=1e-11)
    np.testing.assert_allclose(sd**2, [h @ q @ h + 1e-60 for h in probes], rtol=1e-11)


def test_a_long_decay_keeps_its_relative_accuracy():
    text = "A(0) = 1\ndA = -2*A*dt\ndB = (2*A - B)*dt\nobserve y ~ LogNormal(log(B), 1)"
    y = 2 * np.exp(-300.0)
    value = csaem.loglik(csaem.Model(text), pd.DataFrame({"id": [1], "time": 300, "y": y})).value
    assert value == pytest.approx(stats.norm.logpdf(0) - np.log(y), abs=1e-10)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2**32))
def test_the_filter_matches_the_dense_density(n, n_outputs, seed):
    """Sparse random systems, in which some states have no noise; uneven and missing rows."""
    rng = np.random.default_rng(seed)
    slope = rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.5) - np.eye(n)
    loading = rng.normal(size=(n, 2)) * (rng.random((n, 2)) < 0.4)
    offset, start, design = rng.normal(size=n), rng.normal(size=n), rng.normal(size=(n_outputs, n))
    start_sd = rng.random(n) * (rng.random(n) < 0.3)
    text = equations(slope, offset, loading)
    for i in range(n):
        text += f"X{i}(0) " + (
            f"~ Normal({start[i]}, {start_sd[i]})\n" if start_sd[i] else f"= {start[i]}\n"
        )
    for k, h in enumerate(design):
        text += f"observe y{k} ~ Normal({linear_form(h, [f'X{i}' for i in range(n)])} + t, 0.4)\n"

    gaps = [0, 0.3, 1.1]
    moves = {gap: exact.transition(slope, offset, loading @ loading.T, gap, 20) for gap in gaps}
    expected, tables = 0, []
    for subject in range(11):
        steps = rng.choice(gaps, rng.integers(1, 6))
        y = rng.normal(size=(len(steps), n_outputs))
        y[1:][rng.random(y[1:].shape) < 0.3] = np.nan
        mean, covariance = exact.path_moments(
            [moves[g] for g in steps], start, np.diag(start_sd**2)
        )
        seen = np.isfinite(y.ravel())
        h = np.kron(np.eye(len(steps)), design)[seen]
        residual = (y - steps.cumsum()[:, None]).ravel()[seen] - h @ mean
        expected += exact.normal_logpdf(residual, h @ covariance @ h.T + 0.16 * np.eye(seen.sum()))
        tables.append(pd.DataFrame(y).add_prefix("y").assign(id=subject, time=steps.cumsum()))
    found = csaem.loglik(csaem.Model(text), pd.concat(tables))
    assert found.value == pytest.approx(expected, rel=1e-10)


def test_exact_measurements_give_the_transition_densities():
    table = pd.DataFrame({"id": 1, "time": [2, 3, 5.0], "v": [1.0, 0.4, -0.3]})
    model = csaem.Model("X(first) = v/2\ndX = -0.5*X*dt + 0.3*dW\nobserve v = 2*X")
    decay = np.exp(-0.5 * np.array([1, 2]))
    expected = stats.norm.logpdf([0.4, -0.3], decay * [1.0, 0.4], 0.6 * np.sqrt(1 - decay**2)).sum()
    assert csaem.loglik(model, table).value == pytest.approx(expected)


def test_a_vague_start_does_not_swamp_a_precise_measurement():
    table = pd.DataFrame({"id": 1, "time": [0, 0], "y": [1, 1.00001]})
    model = csaem.Model("X(0) ~ Normal(0, 1e6)\ndX = 0*dt\nobserve y ~ Normal(X, 1e-5)")
    expected = stats.norm.logpdf(1, 0, 1e6) + stats.norm.logpdf(1e-5, 0, np.sqrt(2) * 1e-5)
    assert csaem.loglik(model, table).value == pytest.approx(expected, abs=1e-8)


def predictions(text, table):
    problem = Problem(Binding(csaem.Model(text), table, purpose="design"), 1)
    eta = np.zeros((problem.engine.n_subjects, 0))
    return problem.engine.predict(problem.theta(None), eta)[:, 0, 0]


def test_each_lane_stops_where_its_own_comparison_on_time_switches():
    table = pd.DataFrame(
        {"id": [1, 1, 2, 2, 3], "time": [2, 6, 2, 6, 9], "end": [4, 4, 1.5, 1.5, 20]}
    )
    found = predictions("dA = (25*(1 < t <= end) - 0.1*A)*dt\nobserve y ~ Normal(A, 1)", table)
    stop = np.minimum(table.time, table.end)
    expected = 250 * -np.expm1(-0.1 * (stop - 1)) * np.exp(-0.1 * (table.time - stop))
    np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_a_covariate_holds_until_the_next_value():
    table = pd.DataFrame({"id": 1, "time": [1, 2, 5, 7, 10], "CL": [np.nan, 1, 2, np.nan, 4]})
    found = predictions("A(0) = 1\ndA = -CL*A/10*dt\nobserve y ~ Normal(CL*A, 1)", table)
    np.testing.assert_allclose(found, [1, 1, 2, 2, 4] * np.exp([-0.1, -0.2, -0.5, -0.9, -1.5]))


@pytest.mark.parametrize("mean", ["3*X", "X + 0.7*Z"])
def test_an_exact_measurement_says_nothing_twice(mean):
    text = f"dX = -X*dt + 0.3*dW\ndZ = X*dt + 0.2*dW2\nobserve y = {mean}\n"
    table = pd.DataFrame({"id": 1, "time": [0.3, 0.7, 1.9, 2], "y": [0.11, 0.5, -0.37, -0.3]})
    once = csaem.loglik(csaem.Model(text), table).value
    assert csaem.loglik(csaem.Model(text), pd.concat([table, table])).value == once
    doubled = csaem.Model(text + f"observe z = 1.7*({mean})")
    assert csaem.loglik(doubled, table.assign(z=1.7 * table.y)).value == pytest.approx(once)
    assert csaem.loglik(doubled, table.assign(z=1.8 * table.y)).value == -np.inf
