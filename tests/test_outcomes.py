"""Scores, angles, further families, a density of one's own, and functions that look back."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from studies import assert_loglik, design, normal_rule, recovered, written

import csaem


def ordinal(y, x):
    cuts = np.array([-np.inf, -1, 0.5, np.inf])
    return special.expit(cuts[int(y) + 1] - x) - special.expit(cuts[int(y)] - x)


def angle(y, x):
    along = lambda r: r * stats.norm.pdf(r * np.cos(y), 1 + x) * stats.norm.pdf(r * np.sin(y), 0.5)  # noqa: E731
    return integrate.quad_vec(along, 0, 30)[0]


FAMILIES = {
    "Ordinal(X, -1, 0.5)": ordinal,
    "Ordinal(X, -1, 0.5, first=1)": lambda y, x: ordinal(y - 1, x),
    "Categorical(1, exp(X), 2)": lambda y, x: [1, np.exp(x), 2][int(y)] / (3 + np.exp(x)),
    "Gamma(3, 3/exp(X))": lambda y, x: stats.gamma.pdf(y, 3, scale=np.exp(x) / 3),
    "Beta(6*expit(X), 6*expit(-X))": lambda y, x: stats.beta.pdf(
        y, 6 * special.expit(x), 6 * special.expit(-x)
    ),
    "Laplace(X, 0.7)": lambda y, x: stats.laplace.pdf(y, x, 0.7),
    "ProjectedNormal(1 + X, 0.5)": angle,
}
EFFECT = "m = Real(0.3); w = Positive(0.8); X ~ Normal(m, w)"
GRID = np.linspace(-6, 6, 2401)


def with_effect(density, table):
    weights = stats.norm.pdf(GRID, 0.3, 0.8) * 0.005
    each = (np.prod([density(y, GRID) for y in rows.y], axis=0) for _, rows in table.groupby("id"))
    return sum(np.log(x @ weights) for x in each)


def with_path(density, table):
    """For dX = -X dt + dW from 0, on rows one apart."""
    x, total = GRID[::4], 0.0
    move = stats.norm.pdf(x[:, None], x / np.e, np.sqrt((1 - np.exp(-2)) / 2)) * 0.02
    for _, rows in table.groupby("id"):
        mass = 1.0 * (np.abs(x) < 1e-9)
        for y in rows.y:
            mass = move @ mass * density(y, x)
        total += np.log(mass.sum())
    return total


@pytest.mark.parametrize("family", FAMILIES)
def test_likelihood_with_an_effect(family):
    model = written(f"{EFFECT}; observe y ~ {family}")
    table = csaem.simulate(model, design(6, [1, 2, 3]), seed=1)
    assert_loglik(csaem.loglik(model, table, seed=1), with_effect(FAMILIES[family], table), 1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_likelihood_with_a_path(family, either_route):
    model = written(f"dX = -X*dt + dW; observe y ~ {family}")
    table = csaem.simulate(model, design(3, [1, 2, 3, 4]), seed=1)
    assert_loglik(csaem.loglik(model, table, seed=1), with_path(FAMILIES[family], table), 1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_recovery_and_residuals(family):
    fit = recovered(written(f"{EFFECT}; observe y ~ {family}"), design(100, np.arange(6)))
    assert stats.kstest(fit.residuals()["residual"], "norm").pvalue > 0.001


def test_the_report_has_the_share_of_each_level(tmp_path):
    text = f"{EFFECT}; gap = Positive(1); observe y ~ Ordinal(X - t/3, 0, gap, first=1)"
    recovered(written(text), design(80, np.arange(4))).report(tmp_path / "score.html")
    assert "share of each level" in (tmp_path / "score.html").read_text()


OWN = "observe y ~ LogDensity(X - y - exp(X - y))"


def test_a_density_of_ones_own(either_route):
    table = design(3, [1, 2, 3]).assign(y=stats.gumbel_r.rvs(size=9, random_state=1))
    found = csaem.loglik(written(f"dX = -X*dt + dW; {OWN}"), table, seed=1)
    assert_loglik(found, with_path(stats.gumbel_r.pdf, table), 1e-3)


def test_a_density_of_ones_own_fits_and_says_what_it_lacks(tmp_path):
    generator, table = np.random.default_rng(1), design(100, np.arange(5))
    table["DV"] = generator.gumbel(generator.normal(0.3, 0.8, 100).repeat(5))
    fit = csaem.fit(model := written(f"{EFFECT}; {OWN}"), table, seed=1)
    assert fit.converged and all(
        abs(fit.estimates[k] - x) < 4 * fit.se[k] for k, x in model.parameters.items()
    )
    for call, part in (fit.simulate, "draws"), (fit.npde, "draws"), (fit.residuals, "tails"):
        with pytest.raises(csaem.ModelError, match=f"no {part}"):
            call()
    fit.report(tmp_path / "own.html")


def test_previous_in_a_measurement_and_in_a_drift():
    table = pd.DataFrame(
        {"id": [1, 1, 1, 1, 2], "time": [1, 2, 3, 4, 1], "y": [2, np.nan, 3, 1, 5]}
    )
    y = table.y.dropna()
    found = csaem.loglik(written("observe y ~ Normal(previous(y, 7), 1)"), table)
    assert_loglik(found, stats.norm.logpdf(y, [7, 2, 3, 7]).sum())
    found = csaem.loglik(written("dX = previous(y)*dt; observe y ~ Normal(X, 1)"), table)
    assert_loglik(found, stats.norm.logpdf(y, [0, 4, 7, 0]).sum())


def test_a_markov_chain_is_simulated_in_turn():
    text = "a = Real(-1); b = Real(2); w = Positive(0.7); u ~ Normal(a, w)"
    model = written(f"{text}; observe y ~ Bernoulli(expit(u + b*previous(y)))")
    fit = recovered(model, design(150, np.arange(15)))
    assert abs(fit.npde(replicates=300).npde.mean()) < 4 / 2250**0.5


def test_the_time_and_amount_of_a_states_last_dose():
    table = pd.DataFrame(
        {"id": 1, "time": [1, 2, 3, 4, 6, 7], "amt": [0, 5, 9, 0, 2, 0], "cmt": [1, 1, 2, 1, 1, 1]}
    )
    table["y"] = np.where(table.amt, np.nan, 0)
    text = "dose G(cmt=1); dose A(cmt=2); dG = -G*dt; dA = -A*dt"
    found = csaem.loglik(
        written(f"{text}; observe y ~ Normal(tad(G) + dosed(G) - dosed(A), 1)"), table
    )
    assert_loglik(found, stats.norm.logpdf([1, 2 + 5 - 9, 1 + 2 - 9]).sum())


def test_transit_compartments_in_closed_form():
    text = """n = Positive(3.5); k = Positive(2); s = Positive(0.1); dose A(fraction=0)
    x = max(k*tad(A), 1e-12)
    dA = (dosed(A)*k*exp(n*log(x) - x - lgamma(n + 1)) - 0.2*A)*dt; observe y ~ Normal(A, s)"""
    table = design(10, [0, 0.5, 1, 2, 3, 5, 8]).assign(amt=lambda x: 10 * (x.time == 0))
    fit = recovered(written(text), table)
    n, k, s = fit.estimates.values()
    rows = fit.data.frame.dropna()
    mean = (
        10
        * np.exp(-0.2 * rows.time)
        * (k / (k - 0.2)) ** (n + 1)
        * special.gammainc(n + 1, (k - 0.2) * rows.time)
    )
    assert fit.loglik == pytest.approx(stats.norm.logpdf(rows.y, mean, s).sum(), abs=0.01)


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("lgamma(x*x + 1)", lambda x: special.gammaln(x * x + 1)),
        ("atan2(x, x - 1)", lambda x: np.arctan2(x, x - 1)),
        ("normal_cdf(x)", special.ndtr),
    ],
)
def test_further_functions(formula, exact):
    z, weights = normal_rule()
    table = design(1, np.arange(len(z))).assign(x=z, y=exact(z))
    found = csaem.loglik(written(f"observe y ~ Normal({formula}, 1e-6)"), table)
    assert_loglik(found, len(weights) * stats.norm.logpdf(0, 0, 1e-6), 1e-3)


@pytest.mark.parametrize(
    ("prior", "law"),
    [("HalfCauchy(2)", stats.halfcauchy(0, 2)), ("StudentT(3, 1, 0.5)", stats.t(3, 1, 0.5))],
)
def test_further_priors(prior, law):
    table = design(1, [1, 2, 3]).assign(y=[0.5, 2.0, 1.4])
    text = f"m = Positive(1); prior m ~ {prior}; observe y ~ Normal(m, 2)"
    m = np.linspace(0, 15, 15001)
    density = law.pdf(m) * stats.norm.pdf(table.y.to_numpy()[:, None], m, 2).prod(axis=0)
    row = csaem.sample(written(text), table, seed=1).summary().loc["m"]
    assert row["mean"] == pytest.approx(m @ density / density.sum(), abs=4 * row["sd"] / 1000**0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("observe y ~ Ordinal(0, 1)", "a level from 0 to 1"),
        ("observe y ~ Ordinal(0, 2, 1)", "out of order"),
        ("c = Real(2); observe y ~ Ordinal(0, c, 1)", "below the threshold before it"),
        ("observe y ~ Ordinal(0)", r"write Ordinal\(eta, c1, ...\)"),
        ("observe y ~ Normal(0, sd=1)", "in order"),
        ("observe y ~ LogDensity(1)", "does not use the measurement"),
        ("observe y ~ Normal(lag(y), 1)", "Did you mean 'previous'"),
        ("observe y ~ Normal(lug(y), 1)", "The functions are"),
        ("observe y ~ Normal(previous(z), 1)", "takes an output"),
        ("dA = -A*dt; observe y ~ Normal(tad(A), 1)", "needs a line: dose A"),
        ("u ~ Gamma(1, 1); observe y ~ Normal(u, 1)", "There are Normal, LogNormal"),
    ],
)
def test_bad_input_is_named(text, message):
    with pytest.raises((csaem.DataError, csaem.ModelError), match=message):
        csaem.check(written(text), design(1, [1, 2]).assign(y=[1, 2]))


def test_looking_back_leaves_the_covariates_alone():
    table = csaem.read_data(design(1, [1, 2]).assign(W=[1, 10], y=[1, 12]), covariates="next")
    found = csaem.loglik(written("dX = (W + previous(y))*dt; observe y ~ Normal(X, 1)"), table)
    assert_loglik(found, 2 * stats.norm.logpdf(0))


def test_an_added_steady_state_leaves_other_states_doses():
    table = design(1, [0, 3, 5]).assign(
        amt=[7, 1, 0], cmt=[1, 2, 1], ss=[0, 2, 0], ii=[0, 12, 0], y=[np.nan, np.nan, 12]
    )
    text = "dose A(cmt=1); dose B(cmt=2); dA = -A*dt; dB = -B*dt"
    found = csaem.loglik(written(f"{text}; observe y ~ Normal(tad(A) + dosed(A), 1)"), table)
    assert_loglik(found, stats.norm.logpdf(0))


def test_the_time_after_dose_counts_from_the_start_until_a_late_first_dose():
    table = design(1, [4, 5]).assign(amt=[1, 0], y=[np.nan, 8.5])
    found = csaem.loglik(
        written("dose A; A(0) = 0; dA = -A*dt; dX = tad*dt; observe y ~ Normal(X, 1)"), table
    )
    assert_loglik(found, stats.norm.logpdf(0))
