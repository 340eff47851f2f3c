"""Discrete effects, against sums over their levels."""

import numpy as np
import pytest
from scipy import special, stats
from studies import assert_loglik, design, recovered, written

import csaem

THREE = """a = Positive(2); b = Positive(0.7); gap = Positive(2)
w = Positive(0.4); s = Positive(0.5)
g ~ Categorical(1, a, b, first=1); m ~ Normal(gap*(g - 2), w); observe y ~ Normal(m, s)"""


def by_level(table, a, b, gap, w, s):
    """[levels][subjects]"""
    y = table.y.to_numpy().reshape(-1, 3)
    each = [
        stats.multivariate_normal(np.full(3, gap * k), w**2 + s**2 * np.eye(3)) for k in (-1, 0, 1)
    ]
    return np.array([np.log(x / (1 + a + b)) + law.logpdf(y) for x, law in zip((1, a, b), each)])


@pytest.fixture(scope="module")
def three():
    return recovered(written(THREE), design(200, [1, 2, 3]))


def test_three_groups_are_summed_over(three):
    terms = by_level(three.data.frame, *three.estimates.values())
    assert abs(three.loglik - special.logsumexp(terms, axis=0).sum()) < 4 * three.loglik_se + 1e-3
    chances = three.individuals[["P(g=1)", "P(g=2)", "P(g=3)"]].to_numpy().T
    np.testing.assert_allclose(chances, special.softmax(terms, axis=0), atol=1e-3)
    assert (three.individuals.g == terms.argmax(axis=0) + 1).all() and three.n_measurements == 600


def test_groups_have_every_diagnostic(three, tmp_path):
    scores = three.residuals()
    assert stats.kstest(scores["residual"], "norm").pvalue > 0.001
    assert stats.kstest(scores["residual"][::3], "norm").pvalue > 0.001
    found = three.predict(draws=400).groupby("subject").first()
    assert np.corrcoef(found.individual, three.individuals.m)[0, 1] > 0.99
    assert set(three.simulate(hidden=True).g) == {1, 2, 3}
    three.save(tmp_path / "three.fit")
    csaem.load(tmp_path / "three.fit").report(tmp_path / "three.html")


def test_the_number_of_groups_has_no_test(three):
    one = csaem.fit(three.model, three.data, fixed={"a": 0, "b": 0}, seed=1)
    found = csaem.compare([one, three])
    assert found.tests.empty and "more groups" in str(found)


@pytest.mark.parametrize("equation", ["-k*X*dt + dW", "-k*X^3*dt + dW", "(1 - k*X^2)*dt"])
def test_every_route_sums_over_the_levels(equation, either_route):
    rest = f"dX = {equation}; observe y ~ Normal(X, 0.3)"
    model = written(f"fast ~ Bernoulli(0.3); k = 0.5 + 2*fast; {rest}")
    table = csaem.simulate(model, design(1, [1, 2, 3, 4]), seed=1)
    parts = [
        csaem.loglik(written(f"k = {k}; {rest}"), table, seed=1, precision=3) for k in (0.5, 2.5)
    ]
    exact = special.logsumexp([x.value for x in parts], b=[0.7, 0.3])
    assert_loglik(csaem.loglik(model, table, seed=2), exact, 4 * max(x.se for x in parts))


def test_a_cured_share_whose_chance_follows_a_covariate():
    text = """a = Real(-0.5); b = Real(1); h = Positive(0.5); cured ~ Bernoulli(expit(a + b*arm))
    observe e ~ Event(h*(1 - cured))"""
    fit = recovered(written(text), design(500, [8]).assign(arm=lambda x: x.id % 2))
    (a, b, h), rows = fit.estimates.values(), fit.data.frame
    p = special.expit(a + b * rows.arm)
    each = (1 - p) * h**rows.e * np.exp(-h * rows.time) + p * (1 - rows.e)
    assert fit.loglik == pytest.approx(np.log(each).sum())
    np.testing.assert_allclose(fit.individuals["P(cured=1)"], p * (1 - rows.e) / each, atol=1e-9)


def test_the_posterior_of_a_share():
    text = (
        "p = Between(0, 1, 0.5); prior p ~ Beta(2, 2); g ~ Bernoulli(p); m ~ Normal(3*g, 0.6); "
        "observe y ~ Normal(m, 0.4)"
    )
    table = csaem.simulate(model := written(text), design(30, [1]), {"p": 0.3}, seed=1)
    p = np.linspace(0, 1, 1001)[:, None]
    low, high = (stats.norm.pdf(table.y, mean, np.hypot(0.6, 0.4)) for mean in (0, 3))
    density = (p * (1 - p))[:, 0] * ((1 - p) * low + p * high).prod(axis=1)
    row = csaem.sample(model, table, seed=1).summary().loc["p"]
    assert row["mean"] == pytest.approx(p[:, 0] @ density / density.sum(), abs=4 * row["sd"] / 20)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("g ~ Bernoulli(0.5) per OCC", "once for each subject"),
        ("g ~ Bernoulli(2)", "cannot be 2"),
        ("p = Real(2); g ~ Bernoulli(p)", "is above 1"),
        ("g ~ Bernoulli(0.5); u ~ Normal(0, 1); corr(g, u)", "continuous distribution"),
    ],
)
def test_bad_groups_are_named(line, message):
    with pytest.raises((csaem.DataError, csaem.ModelError), match=message):
        csaem.check(written(f"{line}; observe y ~ Normal(g, 1)"), design(2, [1]).assign(y=1))
