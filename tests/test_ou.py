import mpmath
import numpy as np
import pytest
from scipy import stats

from csaem import ou

pytestmark = pytest.mark.usefixtures("instruction_set")

TIMES = np.array([0.4, 3, 0.1, 1.5, 7])


@pytest.mark.parametrize("tau", [1e-6, 0.01, 1.8, 1e9])
def test_moments_match_the_closed_form_in_high_precision(tau):
    times = [0, 1e-7, 2e-6, 0.5, 3]
    with mpmath.workdps(60):
        decay = lambda t: mpmath.exp(-t / mpmath.mpf(tau))  # noqa: E731
        exact = [mpmath.mpf(t) for t in times]
        mean = [float(2 * decay(t) + 0.7 * mpmath.mpf(tau) * (1 - decay(t))) for t in exact]
        covariance = [
            [float(tau * (decay(abs(s - t)) - decay(s + t)) / 8) for s in exact] for t in exact
        ]
    np.testing.assert_allclose(ou.mean(times, 0.7, tau, start=2), mean, rtol=1e-13)
    np.testing.assert_allclose(ou.covariance(times, tau, 0.5), covariance, rtol=1e-12)


def test_an_infinite_time_constant_is_brownian_motion():
    np.testing.assert_allclose(ou.covariance(TIMES, np.inf, 2), 4 * np.minimum.outer(TIMES, TIMES))


def assert_drawn_from(paths, mean, covariance):
    z = np.linalg.solve(np.linalg.cholesky(covariance), (paths - mean).T)
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs(z.mean(axis=1)).max() < 4 / np.sqrt(len(paths))
    assert abs(np.cov(z) - np.eye(len(z))).max() < 4 * np.sqrt(2 / len(paths))


def test_exact_paths_have_the_stated_moments():
    paths = ou.simulate(TIMES, 1, 1.8, 0.3, start=-1, paths=50_001, seed=1)
    assert_drawn_from(paths, ou.mean(TIMES, 1, 1.8, start=-1), ou.covariance(TIMES, 1.8, 0.3))
    np.testing.assert_array_equal(paths[0], ou.simulate(TIMES, 1, 1.8, 0.3, start=-1, seed=1))


def test_euler_paths_match_the_scheme_written_out():
    """Each value is a constant plus a linear form in the sub-steps' normals."""
    times, form, forms = np.sort(TIMES), np.zeros(16), []
    for j, h in enumerate(np.diff(times, prepend=0).repeat(3) / 3):
        form = form * (1 - h / 1.8) + h * np.eye(16)[0] + 0.3 * np.sqrt(h) * np.eye(16)[j + 1]
        forms.append(form)
    mean, loading = np.array(forms)[2::3, 0], np.array(forms)[2::3, 1:]
    paths = ou.simulate(times, 1, 1.8, 0.3, paths=50_000, euler_steps=3, seed=1)
    assert_drawn_from(paths, mean, loading @ loading.T)


def test_transition_densities_multiply_to_the_joint_density():
    times, x = np.sort(TIMES), np.array([0.1, 0.5, 0.9, 1.6, 1.7])
    steps = ou.transition_logpdf(x, np.append(0, x[:-1]), np.diff(times, prepend=0), 1, 1.8, 0.3)
    joint = stats.multivariate_normal(ou.mean(times, 1, 1.8), ou.covariance(times, 1.8, 0.3))
    assert steps.sum() == pytest.approx(joint.logpdf(x))


@pytest.mark.parametrize(
    "times, tau, message", [([-1], 1, "not negative"), ([1], 0, "tau must be positive")]
)
def test_bad_arguments(times, tau, message):
    with pytest.raises(ValueError, match=message):
        ou.simulate(times, 1, tau, 1)
