"""The quadrature filter, against closed forms and grids; and as the oracle for the particles."""

import grids
import numpy as np
import pandas as pd
import pytest
import studies
from scipy import linalg, special, stats
from studies import design, written

import csaem

pytestmark = pytest.mark.usefixtures("by_quadrature")
ONE = {"seed": 1, "threads": 1}


def assert_value(model, table, wanted, slack=1e-3):
    """`slack` is the independent answer's own error."""
    found = csaem.loglik(model, table, **ONE)
    assert found.se < 0.1
    assert found.value == pytest.approx(wanted, abs=3 * found.se + slack)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("sd", [30, 1, 1e-2, 1e-5, 1e-14])
@pytest.mark.parametrize("level", [0, 5e4])
def test_it_finds_its_own_range_and_any_precision(sd, level):
    text = f"X(0) = {level}; dX = ({level} + 3*sin(t) - X)*dt + dW; observe y ~ "
    normal = written(text + f"Normal(X, {sd})")
    table = csaem.simulate(normal, design(2, np.cumsum(np.geomspace(0.01, 9, 12))), **ONE)
    wanted, error = csaem.loglik(normal, table, precision=30, **ONE)
    assert_value(written(text + f"StudentT(1e7, X, {sd})"), table, wanted, 3 * error)


def test_a_value_far_beyond_the_mesh_is_followed():
    text = "dX = -X*dt + dW; observe y ~ Normal({}, 0.05)"
    table = design(1, [1, 2, 3]).assign(y=[0.2, 9, -3])
    wanted = csaem.loglik(written(text.format("X")), table).value
    assert wanted < -100
    assert_value(written(text.format("X + 1e-12*X^2")), table, wanted)


@pytest.mark.parametrize("level", [2, 0.3, 0.03], ids=["far from 0", "touches 0", "stays near 0"])
def test_a_square_root_process_measured_exactly(level):
    generator, y = np.random.default_rng(1), [1.0]
    for _ in range(60):
        y.append(grids.cir_law(y[-1], 0.8, level, 0.8, 0.5).rvs(random_state=generator))
    wanted = grids.cir_law(np.array(y[:-1]), 0.8, level, 0.8, 0.5).logpdf(y[1:]).sum()
    model = written(f"X(0) = 1; dX = 0.8*({level} - X)*dt + 0.8*sqrt(X)*dW; observe y = X")
    assert_value(model, design(1, 0.5 * np.arange(1, 61)).assign(y=y[1:]), wanted)


def test_a_boundary_that_absorbs():
    """Feller's branching diffusion: a Poisson number of exponential families, perhaps none."""
    model = written("X(0) = 0.5; dX = sqrt(X)*dW; observe y ~ Poisson(2*X + 0.1)")
    x, families = np.arange(0.0005, 20, 0.001), np.arange(1, 40)[:, None]
    density = (stats.poisson.pmf(families, 1) * stats.gamma.pdf(x, families, scale=0.5)).sum(axis=0)
    chances = [
        np.exp(-1) * stats.poisson.pmf(y, 0.1) + 0.001 * density @ stats.poisson.pmf(y, 2 * x + 0.1)
        for y in (0, 1, 4)
    ]
    assert_value(model, design(3, [1]).assign(y=[0, 1, 4]), np.log(chances).sum(), 0.003)


@pytest.mark.parametrize("root", ["sqrt(X)", "sqrt(max(X, 0))", "sqrt(abs(X))", "X^0.5"])
def test_an_extinction_that_is_measured_exactly_has_its_probability(root):
    model = written(f"X(0) = 0.5; dX = {root}*dW; observe y = X")
    families = np.arange(1, 40)
    density = stats.poisson.pmf(families, 1) @ stats.gamma.pdf(0.8, families, scale=0.5)
    assert_value(model, design(1, [1, 2, 3]).assign(y=[0.8, 0, 0]), np.log(density) - 1.6)


def test_a_process_that_reaches_two_bounds_against_its_spectral_series():
    model = written("X(0) = 0.3; dX = 0.5*(0.4 - X)*dt + 0.9*sqrt(X*(1 - X))*dW; observe y = X")
    y = np.array([0.3, 0.05, 1e-4, 0.2, 0.7, 0.98, 0.9999, 0.6, 0.5, 0.01])
    a, b, n = 0.4 / 0.81, 0.6 / 0.81, np.arange(1, 30)[:, None]
    polynomials = special.eval_jacobi(n, b - 1, a - 1, 2 * y - 1)
    norms = special.poch(a, n) * special.poch(b, n) / special.poch(a + b, n - 1)
    norms /= special.factorial(n) * (2 * n + a + b - 1)
    terms = np.exp(-n * (0.5 + 0.81 * (n - 1) / 2)) * polynomials[:, 1:] * polynomials[:, :-1]
    wanted = np.log((1 + (terms / norms).sum(axis=0)) * stats.beta.pdf(y[1:], a, b)).sum()
    found = csaem.loglik(model, design(1, range(1, 10)).assign(y=y[1:]), precision=4, **ONE)
    assert found.value == pytest.approx(wanted, abs=3 * found.se) and found.se < 0.1


@pytest.mark.usefixtures("instruction_set")
def test_alleles_that_are_lost_or_fixed():
    """Against Moran's chain on ever more individuals, extrapolated."""
    model = written(
        "X(0) = 0.3; dX = 0.5*X*(1 - X)*dt + sqrt(X*(1 - X))*dW; observe y ~ Binomial(10, X)"
    )
    table = design(3, [0.5, 1, 1.5]).assign(y=[1, 0, 0, 7, 10, 10, 3, 6, 2])

    def chain(size):
        x = np.arange(size + 1) / size
        up, down = (x * (1 - x) * size * (size + side * 0.5) / 2 for side in (1, -1))
        move = linalg.expm(0.5 * (np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down)))
        densities = stats.binom.pmf(grids.wide(table)[1], 10, x)
        return grids.filtered(move, 1.0 * np.isclose(x, 0.3)[None], densities).sum()

    assert_value(model, table, 2 * chain(200) - chain(100), 0.003)
    paths = csaem.fit(model, table, **ONE).states(times=[0.7, 1.5], draws=200)
    assert (paths.lower >= 0).all() and (paths.upper <= 1).all() and paths.upper.max() > 0.999


@pytest.mark.parametrize(
    "equations",
    [
        "X(0) = 1; dX = -0.8*dt + sqrt(X)*dW",
        "X(0) ~ Normal(0.1, 1); dX = (0.5 - X)*dt + sqrt(X)*dW",
    ],
)
def test_a_state_that_passes_its_bound_is_left_to_particles(equations, monkeypatch):
    monkeypatch.undo()
    model, table = written(f"{equations}; observe y ~ Normal(X, 0.3)"), design(1, [0.5, 2])
    sharp = written(f"{equations}; observe y ~ Normal(X, 1e-9)")
    paths = csaem.simulate(sharp, design(20_000, [0.5, 2]), **ONE).y.to_numpy()
    chances = stats.norm.pdf([0.3, 0], paths.reshape(-1, 2), 0.3).prod(axis=1)
    found = csaem.loglik(model, table.assign(y=[0.3, 0]), **ONE)
    error = np.hypot(found.se, stats.sem(chances) / chances.mean())
    assert found.value == pytest.approx(np.log(chances.mean()), abs=4 * error)


def test_a_square_root_noise_that_is_switched_off():
    model = written("X(0) = 1; dX = (0.5 - X)*dt + on*sqrt(X)*dW; observe y ~ Normal(X, 0.3)")
    table = design(1, [1]).assign(y=0.5, on=0)
    assert_value(model, table, stats.norm.logpdf(0.5, 0.5 + 0.5 / np.e, 0.3))


def test_paths_that_are_undefined_are_lost_at_a_steady_rate():
    model = written("next X ~ Normal(X/2 + 1e-9*log(X + 3), 1); observe y ~ Normal(X, 0.3)")
    x = np.arange(-7, 7, 0.02) + 0.01
    move = 0.02 * stats.norm.pdf(x, x[:, None] / 2) * (x > -3)[:, None]
    belief = 0.02 * stats.norm.pdf(x) @ np.linalg.matrix_power(move, 299)
    wanted = np.log(belief @ stats.norm.pdf(0, x, 0.3))
    assert wanted < -2
    assert_value(model, design(1, [300]).assign(y=0), wanted, 0.01)


def test_a_stiff_double_well():
    model = written("X(0) = 1; dX = 20*(X - X^3)*dt + 3*dW; observe y ~ Normal(X, 0.2)")
    table, x = csaem.simulate(model, design(3, np.arange(1, 11)), **ONE), np.arange(-110, 111) / 50
    move = grids.kernel(x, 20 * (x - x**3), np.full_like(x, 3), 1)
    densities = stats.norm.pdf(grids.wide(table)[1], x, 0.2)
    assert_value(model, table, grids.filtered(move, 1.0 * (x == 1)[None], densities).sum())


def test_censored_rows_and_a_state_free_of_noise():
    """Z feeds the noisy state, and on the grid is a function of time."""
    model = written(
        "Z(0) = 3; dZ = -Z*dt; dX = (Z - X - X^3)*dt + 0.7*dW; observe y ~ Normal(X, 0.2)"
    )
    table = csaem.simulate(model, design(3, 0.5 * np.arange(1, 9)), **ONE)
    table = table.assign(cens=1 * (table.y < 0.3), y=table.y.clip(0.3))
    x, y = np.arange(-60, 61) / 20, grids.wide(table)[1]
    densities = np.where(y == 0.3, stats.norm.cdf(0.3, x, 0.2), stats.norm.pdf(y, x, 0.2))
    belief = 1.0 * (x == 0)[None]
    for row, density in enumerate(densities):
        for t in 0.5 * row + (np.arange(20) + 0.5) / 40:
            belief = belief @ grids.kernel(x, 3 * np.exp(-t) - x - x**3, 0 * x + 0.7, 1 / 40)
        belief = belief * density
    assert_value(model, table, np.log(belief.sum(axis=1)).sum(), 0.003)


def test_a_random_effect_on_counts_in_discrete_time():
    model = written(
        "r ~ Normal(0.5, 0.3); next X ~ Normal(r + X - 0.5*exp(X), 0.4);"
        "observe y ~ Poisson(5*exp(X))"
    )
    table, x = csaem.simulate(model, design(5, np.arange(1, 9)), **ONE), np.arange(-120, 61) / 20
    densities = stats.poisson.pmf(grids.wide(table)[1], 5 * np.exp(x))

    def given(z):
        move = stats.norm.pdf(x, (0.5 + 0.3 * z + x - 0.5 * np.exp(x))[:, None], 0.4) / 20
        return grids.filtered(move, 1.0 * (x == 0)[None], densities)

    assert_value(model, table, grids.over_effect(given, 61, 6))


def test_smoothed_paths_keep_both_signs():
    """The data tell only the size, so the chance of a sign comes from the start alone."""
    model = written("X(0) = 0.3; dX = dW; observe y ~ Normal(X^2, 1e-3)")
    fit = csaem.fit(model, design(1, [1]).assign(y=4), **ONE)
    assert fit.estimator == "Quadrature"
    chance, found = special.expit(2 * 2 * 0.3), fit.states(times=[1], draws=4000)
    error = 4 * np.sqrt(chance * (1 - chance) / 4000)
    assert found["mean"][0] == pytest.approx(2 * (2 * chance - 1), abs=4 * error)


def test_a_likelihood_with_no_maximum_is_named():
    model = written(
        "x0 = Real(1); g = Positive(0.5); s = Positive(0.05); X(0) = x0; dX = -X^3*dt + g*dW;"
        "observe y ~ Normal(X, s)"
    )
    fit = csaem.fit(model, csaem.simulate(model, design(1, range(12)), {"s": 1e-3}, **ONE), **ONE)
    assert not fit.converged and "no maximum" in fit.message


def test_an_error_that_is_swamped_ends_at_zero_or_has_an_interval_that_reaches_it():
    model = written(
        "g = Positive(0.5); s = Positive(1e-3); X(0) = 1; dX = (X - X^3)*dt + g*dW;"
        "observe y ~ Normal(X, s)"
    )
    tables = [csaem.simulate(model, design(4, np.arange(1, 16) / 4), seed=k) for k in range(12)]
    fits = [csaem.fit(model, table, **ONE) for table in tables]
    assert all(fit.converged for fit in fits)
    assert sum(fit.table.lower.s > 1e-3 for fit in fits) <= stats.binom(12, 0.025).isf(1e-3)


def test_it_is_refused_for_two_noisy_states():
    model = written("dX = -X^3*dt + dW1; dZ = (X - Z)*dt + dW2; observe y ~ Normal(Z, 1)")
    with pytest.raises(csaem.ModelError, match="one noisy state"):
        csaem.Quadrature().fit(model, design(1, [1]).assign(y=1))


@pytest.mark.parametrize(
    "estimator, rest",
    [
        (csaem.SaemDa(), "dX = k*(X - X^3)*dt + g*dW; observe y ~ Normal(exp(X), 0.01)"),
        (csaem.SaemPmcmc(), "dX = -k*X*dt + g*dW; observe y ~ Binomial(30, expit(X))"),
    ],
    ids=["SaemDa", "SaemPmcmc"],
)
def test_the_particle_methods_agree_with_it(estimator, rest):
    model = written(f"k = Positive(1); g = Positive(0.7); {rest}")
    table = csaem.simulate(model, design(5, np.arange(1, 21) / 2), **ONE)
    fit, oracle = (x.fit(model, table, **ONE) for x in (estimator, csaem.Quadrature()))
    assert (fit.estimator, fit.converged) == (type(estimator).__name__, True)
    assert abs(fit.loglik - oracle.loglik) < 4 * np.hypot(fit.loglik_se, oracle.loglik_se)
    assert (abs(fit.table.estimate - oracle.table.estimate) < 0.35 * oracle.table.se).all()
    pd.testing.assert_series_equal(fit.table.se, oracle.table.se, rtol=0.15)


def test_more_precision_shortens_the_steps_and_spares_the_nodes():
    model, table = studies.model("double_well"), studies.table("double_well").query("id <= 12")
    fit = csaem.fit(model, table, **ONE)
    closer = csaem.fit(model, table, start=fit.estimates, precision=6, **ONE)
    assert closer.converged and closer.loglik_se < fit.loglik_se / 3
    assert closer.loglik == pytest.approx(fit.loglik, abs=3 * fit.loglik_se)
