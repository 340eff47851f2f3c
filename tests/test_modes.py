"""Posteriors with several modes, whose shares are known by quadrature or by symmetry."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import design, written

import csaem
from csaem.bayes import population
from csaem.bayes.mixing import effective_draws

TIMES = np.array([0.5, 1, 2, 4, 8, 12, 24])
ONE = {"seed": 1, "threads": 1}


def assert_share(is_in, wanted):
    """Within four standard errors."""
    effective = effective_draws(1.0 * is_in[..., None])[0]
    assert effective > 400
    assert is_in.mean() == pytest.approx(wanted, abs=4 * np.sqrt(wanted * (1 - wanted) / effective))


@pytest.mark.parametrize("centre", [-1, 2])
def test_absorption_and_elimination_trade_places(centre):
    log_y = np.log(10 * (np.exp(-0.1 * TIMES) - np.exp(-TIMES)))
    log_y += np.random.default_rng(1).normal(0, 0.05, 7)
    oral = written(
        "ka = Positive(1); ke = Positive(0.2); A(0) = 100; dA = -ka*A*dt; dB = (ka*A - ke*B)*dt;"
        "observe y ~ LogNormal(log(B*ke/1.111), 0.05);"
        f"prior ka ~ LogNormal({centre}, 2); prior ke ~ LogNormal(-1, 2)"
    )
    drawn = csaem.sample(oral, pd.DataFrame({"id": 1, "time": TIMES, "y": np.exp(log_y)}), **ONE)
    grid = np.arange(-3, 1, 0.004)
    a, e = (np.exp(x)[..., None] for x in np.meshgrid(grid, grid + 0.002))
    curve = 100 * a * e / (a - e) * (np.exp(-e * TIMES) - np.exp(-a * TIMES)) / 1.111
    height = -((np.log(curve) - log_y) ** 2).sum(axis=2, keepdims=True) / (2 * 0.05**2)
    weights = np.exp(height - ((np.log(a) - centre) ** 2 + (np.log(e) + 1) ** 2) / 8)
    assert drawn.converged
    assert_share(drawn.draws["ka"] > drawn.draws["ke"], weights[a > e].sum() / weights.sum())


@pytest.mark.parametrize(
    "formula, prior, law",
    [
        ("sin(a*a/4)", "Uniform(0.5, 8)", stats.uniform(0.5, 7.5)),
        ("a*a*a - 3*a", "Normal(1, 1.5)", stats.norm(1, 1.5)),
    ],
)
def test_many_modes_of_unequal_width_and_height(formula, prior, law):
    waves = written(f"a = Real(1); prior a ~ {prior}; observe y ~ Normal({formula}, 0.02)")
    drawn = csaem.sample(waves, design(1, [1]).assign(y=0.3), **ONE)
    a = np.linspace(-8, 8, 400_001)
    density = law.pdf(a) * stats.norm.pdf(eval(formula, {"a": a, "sin": np.sin}), 0.3, 0.02)
    starts = np.flatnonzero(np.diff(1 * (density > 1e-9 * density.max())) == 1)
    assert drawn.converged and len(starts) >= 3
    for k, mass in enumerate(np.add.reduceat(density, starts)):
        assert_share(np.digitize(drawn.draws["a"], a[starts]) == k + 1, mass / density.sum())


def test_signs_combine():
    squares = written(
        "a = Real(1); b = Real(2); c = Real(3); observe y ~ Normal(a*a + b*b*t + c*c*t*t, 0.05);"
        "prior a ~ Normal(0, 3); prior b ~ Normal(0, 3); prior c ~ Normal(0, 3)"
    )
    drawn = csaem.sample(squares, csaem.simulate(squares, design(1, range(6)), **ONE), **ONE)
    orthant = sum(2**k * (x > 0) for k, x in enumerate(drawn.draws.values()))
    assert drawn.converged
    for k in range(8):
        assert_share(orthant == k, 1 / 8)


def test_a_population_flips_as_a_whole():
    """The likelihood is symmetric, so the odds are the mean ratio of the priors in either mode."""
    oral = written(
        "a = Positive(1); e = Positive(0.1); c = Positive(1); s = Positive(0.15);"
        "wa = Positive(0.3); we = Positive(0.2); ka ~ LogNormal(log(a), wa);"
        "ke ~ LogNormal(log(e), we); CL ~ LogNormal(log(c), 0.2); A(0) = 100; dA = -ka*A*dt;"
        "dB = (ka*A - ke*B)*dt; observe y ~ LogNormal(log(B*ke/CL), s);"
        "prior a ~ LogNormal(1, 2); prior e ~ LogNormal(-1, 2); prior c ~ LogNormal(0, 2);"
        "prior wa ~ HalfNormal(0.5); prior we ~ HalfNormal(0.5); prior s ~ HalfNormal(1)"
    )
    drawn = csaem.sample(oral, csaem.simulate(oral, design(100, TIMES), **ONE), draws=1000, **ONE)
    ratio = drawn.draws["a"] / drawn.draws["e"]
    assert drawn.converged
    assert_share(ratio > 1, 1 / (1 + np.mean(ratio[ratio > 1] ** -0.5)))


@pytest.mark.parametrize(
    "law", ["Normal(f, 0.3)", "Normal(f + X, 0.2)", "StudentT(1e5, f + X, 0.2)"]
)
@pytest.mark.usefixtures("by_particles")
def test_modes_that_do_not_mirror_each_other_with_effects(law):
    """The last law is the second, by particles."""
    uneven = written(
        "m = Real(1); b ~ Normal(m, 0.1); f = b*b + 0.1*b*b*b; prior m ~ Normal(0.3, 1);"
        + "dX = sqrt(0.05)*dW;" * ("X" in law)
        + f"observe y ~ {law}"
    )
    data = csaem.simulate(uneven, design(12, [1]), {"m": 1.5}, **ONE)
    drawn = csaem.sample(uneven, data, **ONE)
    m = b = np.linspace(-4, 4, 1601)
    given = stats.norm.pdf(data.y.to_numpy(), (b * b + 0.1 * b**3)[:, None], 0.3)
    density = (stats.norm.pdf(b, m[:, None], 0.1) @ given).prod(axis=1) * stats.norm.pdf(m, 0.3, 1)
    assert drawn.converged
    assert_share(drawn.draws["m"] > 0, density[m > 0].sum() / density.sum())


MIRRORED = (
    "m = Real(1); w = Positive(0.1); b ~ Normal(m, w); dX = (b*b - X)*dt + 0.3*dW;"
    "prior m ~ Normal(0.5, 1); prior w ~ LogNormal(-2, 0.3); observe y ~ "
)


@pytest.mark.parametrize("law", ["Normal(X, 0.2)", "Poisson(10*exp(X))"])
@pytest.mark.kernels
def test_a_sign_under_system_noise(law):
    mirrored = written(MIRRORED + law)
    data = csaem.simulate(mirrored, design(10, [1, 2, 3, 4]), **ONE)
    drawn = csaem.sample(mirrored, data, draws=1000, **ONE)
    m = drawn.draws["m"]
    assert drawn.converged
    assert_share(m > 0, 1 / (1 + np.mean(np.exp(-m[m > 0]))))


@pytest.mark.parametrize("declared, share", [("Positive", 1), ("Real", 0.5)])
def test_the_false_maxima_of_a_poor_approximation_are_not_modes(declared, share):
    """The extended Kalman filter has many on a double well."""
    well = written(
        f"a = Positive(1); g = {declared}(0.6); X(0) = 1; dX = a*(X - X^3)*dt + g*dW;"
        "observe y ~ Normal(X, 0.3); prior a ~ LogNormal(0, 2); prior g ~ Normal(0, 3)"
    )
    data = csaem.simulate(well, design(4, range(1, 15)), **ONE)
    drawn = csaem.sample(well, data, draws=1000, chains=2, **ONE)
    assert drawn.converged
    assert (drawn.draws["g"] > 0).mean() == pytest.approx(share, abs=4 * 0.5 / 400**0.5)


@pytest.mark.kernels
def test_jumps_are_the_same_on_any_number_of_threads():
    mirrored = written(MIRRORED + "Normal(X, 0.2)")
    data = csaem.simulate(mirrored, design(70, [1, 2]), **ONE)
    one, three = (csaem.sample(mirrored, data, draws=100, seed=1, threads=k) for k in (1, 3))
    assert one.to_frame().equals(three.to_frame())


def test_chains_that_cannot_jump_have_not_converged(monkeypatch):
    """A single chain, so that R-hat has nothing to show."""
    restart = population.PopulationSampler.restart
    monkeypatch.setattr(population.PopulationSampler, "restart", lambda x, k: restart(x, k or 0))
    square = written("a = Real(1); prior a ~ Normal(0, 3); observe y ~ Normal(a*a, 0.05)")
    drawn = csaem.sample(square, design(1, [1]).assign(y=1.0), chains=1, **ONE)
    assert "2 modes" in drawn.failure


@pytest.mark.parametrize("method", ["consensus", "lisa"])
def test_shards_refuse_several_modes(method):
    mirrored = written(MIRRORED + "Normal(X, 0.2)")
    data = csaem.simulate(mirrored, design(40, [1, 2]), **ONE)
    with pytest.raises(csaem.DataError, match="several modes"):
        csaem.sample(mirrored, data, shards=2, combine=method, **ONE)
