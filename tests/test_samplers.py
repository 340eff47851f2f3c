"""Each sampler against the distribution that it should leave invariant."""

import ctypes

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import LowLevelCallable, special, stats

from csaem import samplers
from csaem.samplers import RandomWalk

DOUBLES = ctypes.POINTER(ctypes.c_double)


def log_density(x):
    """x[0] is Gamma(3), and given it x[1] is normal with precision x[0]."""
    return 2.5 * np.log(x[0]) - x[0] * (1 + x[1] ** 2 / 2) if x[0] > 0 else np.nan


def draw_precision(x, generator):
    return generator.gamma(3.5) / (1 + x[1] ** 2 / 2)


def draw_value(x, generator):
    return generator.normal() / np.sqrt(x[0])


def low_level(function, *extra):
    kind = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, DOUBLES, *extra, ctypes.c_void_p)
    return LowLevelCallable(kind(function))


def assert_is_the_target(values):
    for sample, law in [
        (values[:, 0], stats.gamma(3)),
        (values[:, 1], stats.t(6, scale=3**-0.5)),
        (values[:, 1] * np.sqrt(values[:, 0]), stats.norm),
    ]:
        assert stats.kstest(sample, law.cdf).pvalue > 1e-3


LOW_LEVEL_VALUE = low_level(lambda n, x, u, _: special.ndtri(u) / np.sqrt(x[0]), ctypes.c_double)
THINNED = {"draws": 3000, "burn_in": 100, "thin": 40, "seed": 1}  # until nearly independent


@pytest.mark.parametrize("step", [1.5, [2.5, 1], [[6, 0.5], [0.5, 1]]])
def test_metropolis(step):
    assert_is_the_target(samplers.metropolis(log_density, [1, 0], step=step, **THINNED).values)


@pytest.mark.parametrize(
    "updates",
    [
        [draw_precision, draw_value],
        [RandomWalk(3), draw_value],
        [draw_precision, RandomWalk(1.5)],
        [RandomWalk(3), LOW_LEVEL_VALUE],
    ],
)
def test_gibbs(updates):
    assert_is_the_target(samplers.gibbs(updates, [1, 0], log_density=log_density, **THINNED).values)


def test_the_acceptance_rate_on_a_normal_density():
    result = samplers.metropolis(lambda x: -(x[0] ** 2) / 2, 0, step=2.4, draws=100_000, seed=1)
    # Acceptances are nearly independent; their variance is allowed to be twice that.
    assert result.acceptance == pytest.approx(
        [2 / np.pi * np.arctan(2 / 2.4)], abs=4 * np.sqrt(0.5e-5)
    )


def test_burn_in_and_thinning_pick_from_one_chain_whatever_calls_the_density():
    whole = samplers.metropolis(log_density, [1, 0], step=1, draws=70, seed=1).values
    compiled = low_level(lambda n, x, _: log_density(x))
    part = samplers.metropolis(
        compiled, [1, 0], step=1, draws=20, burn_in=10, thin=3, seed=1
    ).values
    np.testing.assert_array_equal(part, whole[12::3])


def test_a_functions_exception_comes_through():
    def fails_far_out(x):
        return -1 / int(abs(x[0]) < 3)

    with pytest.raises(ZeroDivisionError):
        samplers.metropolis(fails_far_out, 0, step=1, draws=10_000, seed=1)


@pytest.mark.parametrize(
    "updates, start, message",
    [
        ([RandomWalk([1, 1])], [-1, 0], "zero or undefined at the start"),
        ([draw_precision], [1, 0], "2 coordinates, but the updates cover 1"),
        ([RandomWalk([[1, 2], [2, 1]])], [1, 0], "positive definite"),
        ([draw_precision, lambda x, generator: np.nan], [1, 0], "coordinate 1 drew nan"),
        ([draw_precision, low_level(lambda n, x, _: 0)], [1, 0], "LowLevelCallable of type"),
    ],
)
def test_bad_chains(updates, start, message):
    with pytest.raises((ValueError, TypeError), match=message):
        samplers.gibbs(updates, start, log_density=log_density, draws=10)


def test_importance_sampling_and_resampling():
    proposal = stats.multivariate_t([3, 0], [[3, 0], [0, 0.5]], df=3)
    result = samplers.importance_sampling(log_density, proposal, draws=100_000, seed=1)
    se = np.sqrt(1 / result.effective_size - 1e-5)
    assert result.log_integral == pytest.approx(np.log(2 * np.sqrt(2 * np.pi)), abs=4 * se)
    assert_is_the_target(result.resample(2000, scheme="multinomial", seed=1))


@given(
    st.lists(st.sampled_from([0, 0, 1e-300, 0.1, 1, 7.3]), min_size=1, max_size=30).filter(any),
    st.integers(1, 200),
    st.integers(0, 100),
)
def test_systematic_offspring_are_within_one_of_their_expectation(weights, count, seed):
    offspring = np.bincount(samplers.resample(weights, count, seed=seed), minlength=len(weights))
    assert (abs(offspring - count * np.array(weights) / sum(weights)) < 1 + 1e-9).all()
    assert not offspring[np.equal(weights, 0)].any()


@pytest.mark.parametrize("scheme", ["systematic", "multinomial"])
def test_resampling_is_unbiased(scheme):
    weights = np.array([0, 0.05, 0.5, 0, 0.3, 0.15, 0])
    draws = [samplers.resample(weights, 3, scheme=scheme, seed=seed) for seed in range(5000)]
    offspring = np.array([np.bincount(d, minlength=7) for d in draws])
    assert (
        abs(offspring.mean(axis=0) - 3 * weights) <= 4 * offspring.std(axis=0) / np.sqrt(5000)
    ).all()
    if scheme == "multinomial":
        expected = 5000 * stats.binom.pmf(range(4), 3, 0.5)
        assert stats.chisquare(np.bincount(offspring[:, 2]), expected).pvalue > 1e-3
