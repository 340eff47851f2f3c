"""Independent answers for the thesis's methods, by dense algebra and grids, with no csaem."""

from itertools import product

import exact
import numpy as np
from scipy import optimize, special, stats


def maximum(loglik, start):
    """The highest value of `loglik(params)`. It must take negative SDs for positive ones."""
    scale = np.array(list(start.values()), dtype=float)
    found = optimize.minimize(lambda x: -loglik(dict(zip(start, x * scale))), np.ones(len(scale)))
    assert np.abs(found.jac).max() < 0.01
    return -found.fun


def ou_path(tau, gamma, step, count, *, euler):
    """The mean for kappa = 1, and the covariance, at `count` points `step` apart."""
    if euler:
        decay, gain, variance = 1 - step / tau, step, gamma**2 * step
    else:
        decay = np.exp(-step / tau)
        gain, variance = tau * (1 - decay), gamma**2 * tau * (1 - decay**2) / 2
    lag = np.subtract.outer(np.arange(count), np.arange(count))
    reach = np.tril(decay ** np.abs(lag))
    return gain * reach.sum(axis=1), variance * reach @ reach.T


def ou_euler(table, substeps):
    """The log-likelihood, as a function, of subjects that share evenly spaced times."""
    wide = table.pivot(index="id", columns="time", values="y")
    y, gap, count = wide.to_numpy(), wide.columns[0], wide.shape[1]
    eta, seen = np.linspace(-6, 6, 121), slice(substeps - 1, None, substeps)

    def given_tau(tau, p):
        mean, covariance = ou_path(tau, p["gamma"], gap / substeps, count * substeps, euler=True)
        mean, covariance = mean[seen], covariance[seen, seen] + p["sigma"] ** 2 * np.eye(count)
        root = np.linalg.cholesky(covariance + p["w_k"] ** 2 * np.outer(mean, mean))
        z = np.linalg.solve(root, (y - p["k"] * mean).T)
        return -(z**2).sum(axis=0) / 2 - np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum()

    def loglik(p):
        given = [given_tau(tau, p) for tau in np.exp(p["log_tau"] + p["w_tau"] * eta)]
        weight = 0.1 * stats.norm.pdf(eta)
        return special.logsumexp(given, b=weight[:, None], axis=0).sum()

    return loglik


def conditioned(mean, covariance, loadings, errors, y):
    """The mean and covariance of x, given that y = loadings @ x plus errors with those SDs."""
    total = loadings @ covariance @ loadings.T + np.diag(np.square(errors))
    gain = np.linalg.solve(total, loadings @ covariance).T
    loglik = exact.normal_logpdf(y - loadings @ mean, total)
    return mean + gain @ (y - loadings @ mean), covariance - gain @ loadings @ covariance, loglik


def ou_posterior(y, gap, p, substeps=None):
    """For one subject: the first and second moments of both deviates and then the path."""
    each, seen = substeps or 1, ~np.isnan(y)
    loadings, errors = np.eye(len(y) * each)[each - 1 :: each][seen], [p["sigma"]] * seen.sum()
    heights, firsts, seconds = [], [], []
    for eta in product(np.linspace(-5, 5, 51), repeat=2):
        tau, kappa = np.exp(p["log_tau"] + p["w_tau"] * eta[0]), p["k"] + p["w_k"] * eta[1]
        unit, prior = ou_path(tau, p["gamma"], gap / each, len(y) * each, euler=bool(substeps))
        mean, covariance, loglik = conditioned(kappa * unit, prior, loadings, errors, y[seen])
        heights.append(loglik - np.dot(eta, eta) / 2)
        firsts.append(first := np.r_[eta, mean])
        seconds.append(np.outer(first, first) + np.pad(covariance, (2, 0)))
    weights = special.softmax(heights)
    return weights @ firsts, np.tensordot(weights, seconds, 1)


def assert_moments(draws, first, second):
    """Independent draws[count][size] have these moments, about the known mean.

    The limit is 4 standard errors, shared out among the comparisons.
    """
    centred, (i, j) = draws - first, np.triu_indices(len(first))
    covariance = second - np.outer(first, first)
    misses = np.column_stack([centred, centred[:, i] * centred[:, j] - covariance[i, j]])
    se = misses.std(axis=0) / np.sqrt(len(draws))
    limit = stats.norm.isf(stats.norm.sf(4) / misses.shape[1])
    np.testing.assert_array_less(np.abs(misses.mean(axis=0)), limit * se + 1e-7)
