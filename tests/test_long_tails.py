"""Posteriors that curve round a corner, since the data fix only a sum of effects."""

from functools import reduce

import numpy as np
import pytest
import studies
from scipy import optimize, special, stats

import csaem

TABLE = studies.design(12, [0]).assign(y=np.linspace(3, 9, 12), z=0.5)


def summed(error, n_others):
    others = [f"c{k}" for k in range(n_others)]
    return csaem.Model(
        "m = Real(-1.3)\na ~ LogNormal(0, 1)\nb ~ LogNormal(m, 1)\n"
        + "".join(f"{name} ~ Normal(0, 1)\n" for name in others)
        + f"observe y ~ Normal(a + b, {error})\n"
        + f"observe z ~ Normal({' + '.join(['0', *others])}, 1)"
    )


def by_quadrature(m, error, n_others):
    x = np.linspace(-6, 6, 1201)
    weight, sums = stats.norm.pdf(x) * (x[1] - x[0]), np.exp(x)[:, None] + np.exp(m + x)
    densities = [weight @ np.exp(-0.5 * ((y - sums) / error) ** 2) @ weight for y in TABLE.y]
    rest = stats.norm.logpdf(TABLE.z, 0, np.sqrt(1 + n_others))
    return np.sum(np.log(densities) - np.log(error * np.sqrt(2 * np.pi)) + rest)


@pytest.mark.parametrize("error, n_others", [(0.1, 0), (0.8, 0), (0.3, 1), (0.3, 3)])
def test_no_mass_is_missed(error, n_others):
    found = csaem.loglik(summed(error, n_others), TABLE, seed=1, precision=1.5)
    assert found.se < 0.03
    assert abs(found.value - by_quadrature(-1.3, error, n_others)) < 4 * found.se


@pytest.mark.parametrize("n_others", [0, 3])
def test_a_fit_finds_the_maximum(n_others):
    def cost(m):
        return -by_quadrature(m, 0.3, n_others)

    best = optimize.minimize_scalar(cost, (0.5, 1), tol=1e-3)
    se = 0.05 / np.sqrt(cost(best.x + 0.05) + cost(best.x - 0.05) - 2 * best.fun)
    fit = csaem.fit(summed(0.3, n_others), TABLE, seed=1)
    assert fit.converged
    assert abs(fit.loglik + best.fun) < 4 * fit.loglik_se + 0.004  # which may be left to gain
    # Three times the errors that are aimed at.
    assert abs(fit.estimates["m"] - best.x) < 0.15 * se
    assert fit.se["m"] == pytest.approx(se, rel=0.15)


def test_a_sum_of_three_effects_lies_on_a_curved_sheet():
    shapes, step = {"a": (0, 1), "b": (-1.3, 1), "c": (-1.3, 1.5)}, 0.004
    text = "".join(f"{name} ~ LogNormal{shape}\n" for name, shape in shapes.items())
    model, table = csaem.Model(text + "observe y ~ Normal(a + b + c, 0.15)"), TABLE.iloc[::3]
    x = (np.arange(4000) + 0.5) * step
    masses = [stats.lognorm.pdf(x, sd, scale=np.exp(mean)) * step for mean, sd in shapes.values()]
    mass = reduce(np.convolve, masses)
    sums = (np.arange(len(mass)) + 1.5) * step
    expected = sum(np.log(mass @ stats.norm.pdf(y, sums, 0.15)) for y in table.y)
    found = csaem.loglik(model, table, seed=1)
    assert found.se < 0.03
    assert abs(found.value - expected) < 4 * found.se


@pytest.mark.parametrize("error, is_within_reach", [(0.02, True), (2e-4, False)])
def test_a_very_thin_ridge_is_covered_or_else_the_error_says_so(error, is_within_reach):
    model = csaem.Model(
        f"a ~ LogNormal(0.7, 1)\nb ~ LogNormal(0, 1)\nobserve y ~ Normal(a + b, {error})"
    )
    total, step = 12 + error * np.linspace(-7, 7, 57)[:, None], 0.02
    part = special.expit(np.arange(-14, 14, step))
    density = stats.norm.pdf(np.log(total * part), 0.7) * stats.norm.pdf(np.log(total * (1 - part)))
    weight = stats.norm.pdf(total, 12, error) * error / 4
    expected = np.log((density / total * weight).sum() * step)
    found = csaem.loglik(model, studies.design(1, [0]).assign(y=12), seed=1)
    assert (found.se < 0.01) == is_within_reach
    assert abs(found.value - expected) < 4 * found.se


@pytest.mark.parametrize("seed", range(5))
def test_a_mode_that_lies_far_out_in_one_effect_is_found(seed):
    """The first subject fits only if its lag passes a sample. Three more effects are measured
    precisely and apart, so random starts are of no use, and the integrals factor."""
    curve = "(t > lag)*(t < 10)*10*(1 - exp(lag - t))"
    model = studies.written(
        "lag ~ LogNormal(0, 0.3); a ~ Normal(0, 9); b ~ Normal(0, 9); c ~ Normal(0, 9);"
        f"observe y ~ Normal({curve} + a*(t == 11) + b*(t == 12) + c*(t == 13), 0.1)"
    )
    times, grid = np.array([1.5, 3]), np.linspace(-6, 6, 24001)
    table = csaem.simulate(model, studies.design(20, [*times, 11, 12, 13]), seed=1)
    table.loc[:1, "y"] = [0, 2.0]
    y, lags = table.y.to_numpy().reshape(20, 5), np.exp(0.3 * grid)[:, None]
    means = 10 * (1 - np.exp(lags - times)).clip(0)
    densities = stats.norm.pdf(y[:, None, :2], means, 0.1).prod(axis=2)
    expected = np.log(densities @ stats.norm.pdf(grid) * (grid[1] - grid[0])).sum()
    expected += stats.norm.logpdf(y[:, 2:], 0, np.hypot(9, 0.1)).sum()
    found = csaem.loglik(model, table, seed=seed)
    assert abs(found.value - expected) < 0.01 + 4 * found.se
