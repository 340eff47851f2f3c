import numpy as np
import pytest
from scipy import stats
from studies import design

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.problem import Problem
from csaem.engine.structs import Chains

pytestmark = pytest.mark.usefixtures("instruction_set")


def run(text, y, count, stages):
    engine = Problem(Binding(csaem.Model(text), design(1, np.arange(len(y))).assign(y=y)), 2).engine
    d = engine.n_effects
    chains = Chains(
        np.zeros((1, count, d)), np.tile(np.eye(d), (1, count, 1, 1)), np.empty((1, count))
    )
    for key, (steps, adaptation) in enumerate(stages):
        engine.metropolis(np.empty(0), chains, steps, 1, adaptation, key)
    np.testing.assert_allclose(chains.loglik, engine.conditional(np.empty(0), chains.eta))
    return chains.eta[0]


def test_chains_adapt_to_a_narrow_correlated_posterior():
    text = "a ~ Normal(0, 1)\nb ~ Normal(0, 1)\nobserve y ~ Normal(a + b*(t + 20), 0.01)"
    y = np.array([10.0, 10.5, 11.0])
    x = np.column_stack([np.ones(3), np.arange(3) + 20]) / 0.01
    precision = np.eye(2) + x.T @ x
    mean = np.linalg.solve(precision, x.T @ y / 0.01)
    z = (run(text, y, 4001, [(400, 0.8), (300, 0.1), (300, 0)]) - mean) @ np.linalg.cholesky(
        precision
    )
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3


def test_chains_weigh_two_modes_rightly_and_avoid_the_impossible():
    text = "a ~ Normal(0, 1)\nobserve y ~ Normal(log(a + 1.5)^2, 0.2)"
    draws = run(text, [0.6], 4000, [(4, 0)] * 100)[:, 0]
    grid = np.linspace(-1.5, 6, 20001)[1:]
    mass = np.cumsum(stats.norm.pdf(grid) * stats.norm.pdf(0.6, np.log(grid + 1.5) ** 2, 0.2))
    assert stats.kstest(draws, lambda a: np.interp(a, grid, mass / mass[-1])).pvalue > 1e-3
