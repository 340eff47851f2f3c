"""The particle filter and the chains on it, against the Kalman filter and a filter on a grid."""

import exact
import grids
import numpy as np
import pandas as pd
import pytest
import studies
from scipy import special, stats

import csaem
from csaem import samplers
from csaem.model.families.priors import LAWS, Prior

TWO_STATES = """
X(0) ~ Normal(1, 0.5)
dX = (WT*(t < 1.2) - X)*dt + 0.5*dW
dY = (X - 0.5*Y)*dt + 0.3*dW2
observe y ~ Normal(Y, 0.4)
observe z ~ LogNormal(X + Y, 0.6)
"""
LINEAR = {
    "two states": TWO_STATES,
    "effects": "k ~ LogNormal(0, 0.3)\ndX = (WT - k*X)*dt + 0.5*dW\nobserve y ~ Normal(X, 0.4)",
    "discrete": "X(0) ~ Normal(0, 1)\nnext X ~ Normal(0.5*X - 0.2*Z + WT, 0.5)\nnext Z = X\n"
    "observe y ~ Normal(X + Z, 0.6)",
    "no states": "k ~ Normal(0, 1)\nobserve y ~ Normal(k*t, 3)",
}


def drawn(text, times=(0, 1, 2, 2, 5, 6)):
    model, design = csaem.Model(text), studies.design(1, times)
    table = csaem.simulate(model, design.assign(WT=np.linspace(1, 2, len(times))), seed=1)
    table.loc[2, "y"] = np.nan
    return model, table


def copies(table, count):
    return pd.concat([table] * count).assign(id=np.arange(count).repeat(len(table)))


def assert_unbiased(logliks, expected):
    ratio = np.exp(logliks - expected)
    se = ratio.std() / np.sqrt(len(ratio))
    assert se < 0.02
    assert abs(ratio.mean() - 1) < 4 * se


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize(
    "proposal, resample, particles",
    [("bootstrap", "adaptive", 100), ("bootstrap", "always", 30), ("optimal", "adaptive", 13)],
)
def test_the_likelihood_is_unbiased(name, proposal, resample, particles):
    model, table = drawn(LINEAR[name])
    options = {"particles": particles, "proposal": proposal, "resample": resample}
    result = csaem.particle_filter(model, copies(table, 8000), seed=1, **options)
    assert_unbiased(result.by_subject, csaem.loglik(model, table, seed=1).value)


def test_linear_steps_in_discrete_time_are_exact():
    model, table = drawn(
        "X(0) = 2\nnext X ~ Normal(0.8*X + t, 0.5)\nobserve y ~ Normal(X, 0.3)", [0, 1, 2, 5]
    )
    steps = [(np.array([[0.8]]), np.array([t]), np.array([[0.25]])) for t in range(1, 6)]
    mean, covariance = exact.path_moments(steps, np.array([2.0]), np.zeros((1, 1)))
    y, seen = table.y.to_numpy(), np.ix_([0, 4], [0, 4])
    expected = exact.normal_logpdf(y[[1, 3]] - mean[[0, 4]], covariance[seen] + 0.09 * np.eye(2))
    assert csaem.loglik(model, table).value == pytest.approx(
        expected + stats.norm.logpdf(y[0], 2, 0.3)
    )


def test_the_optimal_proposal_is_exact_for_exact_measurements():
    model, table = drawn("dX = (1 - X)*dt + 0.5*dW\nobserve y = 2*X", [1, 2, 2.5, 4])
    table = table.dropna()
    found = csaem.particle_filter(model, table, particles=5, proposal="optimal")
    assert found.loglik == pytest.approx(csaem.loglik(model, table).value)


@pytest.fixture(scope="module")
def growth():
    model = studies.model("growth")
    table = csaem.simulate(model, studies.design(1, [1, 2, 3, 6, 7, 8, 9, 10]), seed=1)
    table["time"] = table.time.astype(int)
    return model, table, grids.growth(table, np.sqrt(10), np.sqrt(10))


def assert_averages(draws, expected):
    """Each row of `draws` is independent of the others."""
    assert (abs(draws.mean(axis=0) - expected) < 4 * draws.std(axis=0) / np.sqrt(len(draws))).all()


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("resample", ["adaptive", "always"])
def test_the_growth_model(growth, resample):
    model, table, (loglik, filtered, smoothed) = growth
    result = csaem.particle_filter(
        model, copies(table, 1000), particles=5000, resample=resample, path=True, seed=1
    )
    assert_unbiased(result.by_subject, loglik)
    # At the last row, and for paths, weighing by the estimate removes the filter's small bias.
    weight = np.exp(result.by_subject.to_numpy() - loglik)[:, None]
    assert_averages(weight * result.path.X.to_numpy().reshape(1000, -1), smoothed)
    means = result.means.X.to_numpy().reshape(1000, -1)
    assert_averages(weight * means[:, -1:], filtered[-1])
    assert (abs(means.mean(axis=0) - filtered) < means.std(axis=0)).all()


def test_pimh_is_exact_with_very_few_particles(growth):
    model, table, (_, _, smoothed) = growth
    bound = csaem.ParticleFilter(model, copies(table, 1000), particles=10)
    paths = samplers.pimh(bound, draws=20, burn_in=200, thin=2, seed=1)
    assert_averages(paths.states["X"].mean(axis=1).to_numpy().reshape(1000, -1), smoothed)
    assert 0.05 < paths.acceptance < 0.9


def test_pmmh_matches_a_posterior_on_a_grid():
    model, table = drawn(
        "s = Positive(1)\nnext X ~ Normal(X/2, s)\nobserve y ~ Normal(X, 0.7)\n"
        "prior s**2 ~ InverseGamma(3, 2)",
        range(1, 13),
    )
    grid = np.linspace(0.1, 4, 196)
    height = [csaem.loglik(model, table, {"s": s}).value for s in grid]
    posterior = special.softmax(height + stats.invgamma(3, scale=2).logpdf(grid**2) + np.log(grid))
    bound = csaem.ParticleFilter(model, table, particles=30)
    chain = samplers.pmmh(bound, {"s": 0.5}, draws=40_000, burn_in=500, seed=1).values.s.to_numpy()
    batches = np.column_stack([chain, chain**2]).reshape(50, -1, 2).mean(axis=1)
    assert_averages(batches, [posterior @ grid, posterior @ grid**2])


@pytest.mark.parametrize(
    "form, arguments, law",
    [
        ("Normal", (1, 2), stats.norm(1, 2)),
        ("LogNormal", (1, 2), stats.lognorm(2, scale=np.e)),
        ("HalfNormal", (2,), stats.halfnorm(0, 2)),
        ("Uniform", (0.1, 0.8), stats.uniform(0.1, 0.7)),
        ("Beta", (2, 3), stats.beta(2, 3)),
        ("Gamma", (2, 3), stats.gamma(2, scale=1 / 3)),
        ("InverseGamma", (2, 3), stats.invgamma(2, scale=3)),
    ],
)
def test_priors_match_scipy_up_to_a_constant(form, arguments, law):
    x = np.array([0.5, 0.2, 0.7, 3, -1])
    found = np.array([Prior(LAWS[form], arguments, 1).log_density(value) for value in x.tolist()])
    np.testing.assert_allclose(found - found[0], law.logpdf(x) - law.logpdf(x[0]))


def test_a_wild_measurement_leaves_the_likelihood_finite(growth):
    model, table, _ = growth
    assert -1e6 < csaem.particle_filter(model, table.assign(y=500), seed=1).loglik < -1e4


def test_impossible_particles_cost_only_their_own_weight():
    model = csaem.Model("next X ~ Normal(0, 1)\nobserve y ~ Normal(1, sign(X))")
    result = csaem.particle_filter(
        model, studies.design(1, [1]).assign(y=1), particles=40_000, seed=1
    )
    assert result.loglik == pytest.approx(np.log(0.5) + stats.norm.logpdf(0), abs=4 / 200)
    assert result.means.X.iloc[0] == pytest.approx(
        np.sqrt(2 / np.pi), abs=4 * 0.61 / np.sqrt(20_000)
    )


def test_the_same_bits_on_any_number_of_threads(growth):
    model, table, _ = growth
    first, *others = (
        csaem.particle_filter(model, copies(table, 50), path=True, seed=1, threads=n)
        for n in (1, 2, 7)
    )
    for other in others:
        assert other.loglik == first.loglik
        assert other.path.equals(first.path)


def test_what_cannot_be_run_is_explained(growth):
    model, table, _ = growth
    with pytest.raises(csaem.ModelError, match=r"line 8: .*no optimal proposal"):
        csaem.particle_filter(model, table, proposal="optimal")
    with pytest.raises(csaem.ModelError, match="Use proposal='optimal'"):
        csaem.particle_filter(csaem.Model("dX = dW\nobserve y = X"), table)
    with pytest.raises(csaem.DataError, match=r"row 0: .*whole number"):
        csaem.particle_filter(model, table.assign(time=table.time + 0.5))
    with pytest.raises(csaem.DataError, match="4 GB"):
        csaem.particle_filter(model, table, particles=10**10)
    with pytest.raises(csaem.ModelError, match="'k' needs a prior"):
        samplers.pmmh(csaem.ParticleFilter(studies.model("ou"), table), {"k": 1}, draws=1)
