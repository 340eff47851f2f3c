"""The effects' integral, against closed forms and grids."""

import exact
import numpy as np
import pandas as pd
import pytest
import studies
from scipy import special, stats

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem
from csaem.likelihood.sobol import sobol


def assert_agrees(found, expected):
    assert found.se < 0.03
    assert abs(found.value - expected) < 1e-8 + 4 * found.se


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(
    "name, params, answer",
    [
        ("soybean", {}, exact.soybean),
        ("soybean", {"gamma": 0, "w_top": 0}, exact.soybean),
        ("ou", studies.OU_TRUTH, exact.ou),
        ("theophylline", {"gamma": 0, "sigma": 0.7, "w_V": 0.15}, exact.theophylline_ode),
    ],
)
def test_examples(name, params, answer):
    model, table = studies.model(name), studies.table(name)
    assert_agrees(
        csaem.loglik(model, table, params, seed=1), answer(table, model.parameters | params)
    )


def on_grid(table, given):
    """One standard normal effect; `given(eta, rows)` is each row's log density."""
    eta = np.linspace(-8, 8, 40001)[:, None]
    weight = stats.norm.logpdf(eta[:, 0]) + np.log(16 / 40000)
    with np.errstate(invalid="ignore"):
        logliks = [given(eta, rows).sum(1) for _, rows in table.groupby("id")]
    return special.logsumexp(np.nan_to_num(logliks, nan=-np.inf) + weight, axis=1).sum()


ONE_EFFECT = {
    "two peaks": ("a ~ Normal(0.3, 1)", "a^2", lambda eta, t: (0.3 + eta) ** 2 + 0 * t),
    "many peaks": ("a ~ Normal(2, 0.5)", "sin(a*t)", lambda eta, t: np.sin((2 + 0.5 * eta) * t)),
    "a plateau": ("a ~ LogNormal(0, 2)", "exp(-a*t)", lambda eta, t: np.exp(-np.exp(2 * eta) * t)),
    "a corner": ("a ~ Normal(3, 1)", "max(t - a, 0)", lambda eta, t: np.maximum(t - 3 - eta, 0)),
    "a jump": ("a ~ Normal(0.3, 1)", "0.4*(a > 0)", lambda eta, t: 0.4 * (eta > -0.3) + 0 * t),
    "logit": ("a ~ LogitNormal(1, 1.5)", "a*t", lambda eta, t: special.expit(1 + 1.5 * eta) * t),
}


@pytest.mark.parametrize("shape", ONE_EFFECT)
def test_posteriors_that_are_far_from_normal(shape):
    effect, mean, curve = ONE_EFFECT[shape]
    model = csaem.Model(f"{effect}\nobserve y ~ Normal({mean}, 0.2)")
    table = csaem.simulate(model, studies.design(15, [2.0, 3, 5]), seed=1)
    expected = on_grid(
        table, lambda eta, rows: stats.norm.logpdf(rows.y, curve(eta, rows.time.to_numpy()), 0.2)
    )
    assert_agrees(csaem.loglik(model, table, seed=1), expected)


def test_a_log_normal_start_is_integrated_like_an_effect():
    model = csaem.Model("X(0) ~ LogNormal(1, 0.4)\ndX = -0.3*X*dt\nobserve y ~ Normal(X, 0.1*X)")
    table = csaem.simulate(model, studies.design(10, [1.0, 2, 4]), seed=1)

    def given(eta, rows):
        x = np.exp(1 + 0.4 * eta - 0.3 * rows.time.to_numpy())
        return stats.norm.logpdf(rows.y, x, 0.1 * x)

    assert_agrees(csaem.loglik(model, table, seed=1), on_grid(table, given))


def test_an_effects_mean_follows_a_covariate_that_changes():
    model = csaem.Model("a ~ LogNormal(log(WT), 0.3)\nobserve y ~ Normal(a, 0.5)")
    table = studies.design(6, [0.0, 1, 2]).assign(WT=np.linspace(2, 5, 18))
    table = csaem.simulate(model, table, seed=1)
    expected = on_grid(
        table,
        lambda eta, rows: stats.norm.logpdf(rows.y, rows.WT.to_numpy() * np.exp(0.3 * eta), 0.5),
    )
    assert_agrees(csaem.loglik(model, table, seed=1), expected)


def test_many_effects_that_act_linearly_have_no_monte_carlo_error():
    """Seven correlated ones are beyond a grid, but the control variate is then exact."""
    d, times = 7, np.linspace(0, 3, 9)
    text = "".join(f"b{k} ~ Normal(0, 0.5)\n" for k in range(d)) + "corr(b0, b3) = 0.6\n"
    text += f"observe y ~ Normal({' + '.join(f'b{k}*cos({k}*t)' for k in range(d))}, 0.3)"
    model = csaem.Model(text)
    table = csaem.simulate(model, studies.design(8, times), seed=1)
    x, omega = np.cos(times[:, None] * np.arange(d)), 0.25 * np.eye(d)
    omega[0, 3] = omega[3, 0] = 0.15
    covariance = x @ omega @ x.T + 0.09 * np.eye(9)
    expected = exact.normal_logpdf(table.y.to_numpy().reshape(8, 9), covariance).sum()
    assert csaem.loglik(model, table, seed=1).value == pytest.approx(expected, abs=1e-6)


def test_the_monte_carlo_error_is_honest_with_many_effects():
    """Each of six effects is measured by itself, so the answer is a product of single integrals."""
    d, grid = 6, np.linspace(-8, 8, 4001)
    text = "".join(f"b{k} ~ Normal(0, 0.5)\n" for k in range(d))
    text += f"observe y ~ Normal({' + '.join(f'exp(b{k})*(t == {k})' for k in range(d))}, 0.4)"
    model = csaem.Model(text)
    table = csaem.simulate(model, studies.design(12, np.arange(d)), seed=1)
    densities = stats.norm.pdf(table.y.to_numpy()[:, None], np.exp(0.5 * grid), 0.4)
    expected = np.log(densities @ stats.norm.pdf(grid) * (grid[1] - grid[0])).sum()
    found = np.array([csaem.loglik(model, table, seed=seed) for seed in range(40)])
    z = (found[:, 0] - expected) / found[:, 1]
    assert abs(z.mean()) < 4 / np.sqrt(40)
    assert abs(z.std() - 1) < 4 / np.sqrt(80)


def test_a_subject_without_measurements_adds_nothing():
    model, table = studies.model("soybean"), studies.table("soybean")
    padded = pd.concat([table, pd.DataFrame({"id": "none", "time": [10, 20]})])
    assert csaem.loglik(model, padded).value == pytest.approx(csaem.loglik(model, table).value)


def test_a_scale_of_zero_has_no_density():
    assert csaem.loglik(studies.model("ou"), studies.table("ou"), {"sigma": 0}).value == -np.inf


def test_a_thin_curved_posterior():
    """Only the product a*exp(b) is measured, precisely; given b it is normal."""
    model = csaem.Model(
        "b ~ Normal(0, 0.3)\na ~ Normal(2, 0.5)\nobserve y ~ Normal(a*exp(b), 0.003)"
    )
    table = csaem.simulate(model, studies.design(20, [0]), seed=1)

    def given(eta, rows):
        factor = np.exp(0.3 * eta)
        return stats.norm.logpdf(rows.y, 2 * factor, np.hypot(0.5 * factor, 0.003))

    assert_agrees(csaem.loglik(model, table, seed=1), on_grid(table, given))


def test_correlations_do_not_depend_on_the_order_in_which_means_resolve():
    model = csaem.Model(
        "a ~ Normal(0, 1)\nb ~ Normal(m3, 1)\nc ~ Normal(0, 1)\nm3 = m2\nm2 = m1\nm1 = 0\n"
        "corr(a, b) = 0.6\ncorr(a, c) = 0.6\nobserve y ~ Normal(b + c, 1)"
    )
    found = csaem.loglik(model, studies.design(1, [0]).assign(y=2))
    assert_agrees(found, stats.norm.logpdf(2, 0, np.sqrt(3)))


@pytest.mark.parametrize("d", [2, 11, 40])
def test_sobol_points_are_as_evenly_spread_as_scipys(d):
    points = sobol(1024, d)
    assert (np.sort(points) == np.arange(1024) / 1024).all()
    theirs = stats.qmc.Sobol(d, scramble=False).random(1024)
    assert stats.qmc.discrepancy(points.T) < 2 * stats.qmc.discrepancy(theirs)


def test_copies_of_a_subject_share_one_integral_but_near_copies_do_not():
    model = studies.written("m = Real(0.5); b ~ Normal(m, 1); observe y ~ Poisson(x*exp(b))")
    counts, sizes = [[1, 3], [1, 3], [3, 1], [1, 3], [0, 9]], [1, 1, 1, 2, 1]
    table = studies.design(5, [1, 2]).assign(y=np.ravel(counts), x=np.repeat(sizes, 2))
    assert list(Problem(Binding(model, table), 1).originals) == [0, 0, 2, 3, 4]
    b = np.linspace(-9, 9, 2001)[:, None]
    masses = [
        stats.norm.pdf(b[:, 0], 0.5) @ stats.poisson.pmf(y, x * np.exp(b)).prod(axis=1) * 0.009
        for y, x in zip(counts, sizes)
    ]
    found = csaem.loglik(model, table, seed=1, precision=30)
    assert found.value == pytest.approx(np.log(masses).sum(), abs=0.003)
