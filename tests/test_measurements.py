"""Each measurement distribution's density, draws, and likelihood over a hidden state."""

import exact
import grids
import numpy as np
import pytest
import studies
from scipy import special, stats

import csaem

LAWS = {
    "StudentT(3, X, 0.2)": lambda x: stats.t(3, x, 0.2),
    "Poisson(exp(X))": lambda x: stats.poisson(np.exp(x)),
    "Poisson(4*X + 16)": lambda x: stats.poisson(4 * x + 16),
    "Poisson(300*exp(X))": lambda x: stats.poisson(300 * np.exp(x)),
    "NegativeBinomial(exp(X), 3)": lambda x: stats.nbinom(3, 3 / (3 + np.exp(x))),
    "Bernoulli(expit(2*X - 2))": lambda x: stats.bernoulli(special.expit(2 * x - 2)),
    "Binomial(20, expit(2*X - 2))": lambda x: stats.binom(20, special.expit(2 * x - 2)),
    "Normal(exp(X), 0.2*exp(X))": lambda x: stats.norm(np.exp(x), 0.2 * np.exp(x)),
    "Normal(X, sqrt(0.01 + 0.09*X^2))": lambda x: stats.norm(x, np.sqrt(0.01 + 0.09 * x * x)),
    "Normal(max(X, 1), 0.1)": lambda x: stats.norm(np.maximum(x, 1), 0.1),
    "Normal(expit(4*X - 4), 0.05)": lambda x: stats.norm(special.expit(4 * x - 4), 0.05),
    "Normal(0, exp(X))": lambda x: stats.norm(0, np.exp(x)),
    "LogNormal(X, 0.1 + 0.1*X^2)": lambda x: stats.lognorm(0.1 + 0.1 * x * x, scale=np.exp(x)),
}
GRID = np.arange(-100, 201) / 50


def density(law, y):
    return law.pmf(y) if hasattr(law, "pmf") else law.pdf(y)


def on_the_grid(law, table, k=0.7, g=0.6):
    sd = g * np.sqrt(-np.expm1(-k) / (2 * k))
    move = stats.norm.pdf(GRID, 1 + (GRID[:, None] - 1) * np.exp(-k / 2), sd) / 50
    densities = density(law(GRID), grids.wide(table)[1])
    return grids.filtered(move, 1.0 * (GRID == 1)[None], densities).sum()


def hidden_state(form, subjects):
    model = studies.written(
        f"k = Positive(0.7); g = Positive(0.6); X(0) = 1; dX = k*(1 - X)*dt + g*dW;"
        f"observe y ~ {form}"
    )
    return model, csaem.simulate(model, studies.design(subjects, 0.5 * np.arange(1, 21)), seed=1)


@pytest.mark.parametrize("form", LAWS)
def test_densities_and_draws_match_scipy(form):
    model = csaem.Model(f"observe y ~ {form}")
    design = studies.design(1, np.arange(4000)).assign(X=np.tile([-1, 0.3, 2, 3.5], 1000))
    table = csaem.simulate(model, design, seed=1)
    law = LAWS[form](table.X)
    assert csaem.loglik(model, table).value == pytest.approx(np.log(density(law, table.y)).sum())
    below = law.cdf(table.y)
    if hasattr(law, "pmf"):
        below -= law.pmf(table.y) * np.random.default_rng(1).random(len(table))
    assert stats.kstest(below, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("form", LAWS)
@pytest.mark.usefixtures("either_route")
def test_the_likelihood_over_a_hidden_state(form):
    model, table = hidden_state(form, 10)
    grids.assert_loglik(csaem.loglik(model, table, seed=1), on_the_grid(LAWS[form], table))


def test_outliers_do_not_mislead(either_route):
    model, table = hidden_state("StudentT(3, X, 0.2)", 20)
    table.loc[::17, "y"] += np.resize([3, -8, 50, 1.5], len(table.y[::17]))
    fit = csaem.fit(model, table, seed=1, start={"k": 2, "g": 2})
    assert fit.estimator == {"particles": "SaemPmcmc", "quadrature": "Quadrature"}[either_route]
    grids.assert_near_maximum(fit, lambda p: on_the_grid(LAWS["StudentT(3, X, 0.2)"], table, **p))


@pytest.mark.parametrize("particles", [None, 20])
def test_a_fit_of_counts(particles):
    model, table = hidden_state("Poisson(exp(X))", 30)
    fit = csaem.SaemPmcmc(particles=particles).fit(model, table, seed=1, start={"k": 3, "g": 0.1})
    grids.assert_near_maximum(fit, lambda p: on_the_grid(LAWS["Poisson(exp(X))"], table, **p))


def test_counts_without_a_hidden_state_need_no_particles():
    model = studies.written(
        "a = Real(1); w = Positive(0.5); size = Positive(4); u ~ Normal(a, w);"
        "observe y ~ NegativeBinomial(exp(u), size)"
    )
    table = csaem.simulate(model, studies.design(60, np.arange(8)), seed=1)
    y = grids.wide(table)[1][..., 0]

    def loglik(p):
        def given(z):
            chance = p["size"] / (p["size"] + np.exp(p["a"] + p["w"] * z))
            return stats.nbinom.logpmf(y, p["size"], chance).sum(axis=0)

        return grids.over_effect(given, 81, 8)

    exact.assert_is_maximum(csaem.fit(model, table, seed=1), loglik)


@pytest.mark.parametrize(
    "form, value, cause",
    [
        ("Poisson(2)", -1, "must be a whole number that is not negative"),
        ("NegativeBinomial(2, 1)", 1.5, "must be a whole number"),
        ("Bernoulli(0.5)", 2, "must be 0 or 1"),
        ("Binomial(3, 0.5)", 4, r"Binomial\(n, p\) cannot give this value"),
        ("Binomial(3, expit(X)); dX = dW", 4, r"Binomial\(n, p\) cannot give this value"),
    ],
)
def test_an_impossible_measurement_is_named(form, value, cause):
    table = studies.design(1, [1, 2, 3]).assign(y=[1, value, 0])
    with pytest.raises(csaem.DataError, match=f"row 1: .*{cause}"):
        csaem.fit(studies.written(f"observe y ~ {form}"), table)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(
    "estimator", [csaem.SaemMcmc(), csaem.SaemDa(substeps=16)], ids=["exact", "particles"]
)
def test_a_reset_counts_anew_after_each_row_even_a_missing_one(estimator):
    model = studies.written(
        "X(0) = 3; dX = -0.5*X*dt + 0.4*dW; dH = X*dt; reset H after y; observe y ~ Normal(H, 0.1)"
    )
    table = csaem.simulate(model, studies.design(1, np.arange(1, 9)), seed=1)
    table.loc[2, "y"] = np.nan
    f, c, q = exact.quick_transition(np.array([[-0.5, 0], [1, 0]]), np.diag([0.16, 0]), 1)
    mean, covariance = exact.path_moments([(f * [1, 0], c, q)] * 8, np.array([3.0, 0]), 0 * q)
    seen = 1 + 2 * np.flatnonzero(table.y.notna())
    covariance = covariance[np.ix_(seen, seen)] + 0.01 * np.eye(7)
    expected = exact.normal_logpdf(table.y.dropna().to_numpy() - mean[seen], covariance)
    assert estimator.fit(model, table, seed=1).loglik == pytest.approx(expected, abs=0.01)
