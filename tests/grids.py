"""Independent answers for nonlinear models: one state on a grid, with no particles and no csaem."""

import exact
import numpy as np
from scipy import linalg, special, stats


def kernel(x, drift, noise, gap):
    """Transition probabilities on an even grid, from fourth-order differences of the generator."""
    n, dx = len(x), x[1] - x[0]

    def stencil(weights):
        matrix = sum(w * np.eye(n, k=k) for k, w in zip(range(-2, 3), weights)) / 12
        matrix[:2] = matrix[-2:] = 0
        return matrix

    first, second = stencil([1, -8, 0, 8, -1]) / dx, stencil([-1, 16, -30, 16, -1]) / dx**2
    return linalg.expm(gap * (drift[:, None] * first + (noise**2 / 2)[:, None] * second))


def filtered(move, start, densities):
    """Each subject's log-likelihood, from densities[times][subjects][grid]."""
    belief, total = start, 0
    for density in densities:
        belief = belief @ move * density
        total = total + np.log(np.maximum(belief.sum(axis=1), 1e-300))
        belief = belief / belief.sum(axis=1, keepdims=True)
    return total


def over_effect(given, nodes=17, reach=4):
    """Integrates `given(deviate)`, each subject's log-likelihood, over a standard normal."""
    eta = np.linspace(-reach, reach, nodes)
    weight = stats.norm.logpdf(eta) + np.log(eta[1] - eta[0])
    return special.logsumexp([given(z) + w for z, w in zip(eta, weight)], axis=0).sum()


def wide(table, column="y"):
    """The times that all subjects share, and values[times][subjects][1]."""
    frame = table.pivot(index="time", columns="id", values=column)
    return frame.index.to_numpy(float), frame.to_numpy()[..., None]


def cir_law(x, k, m, g, gap):
    """The Cox-Ingersoll-Ross transition from x."""
    scale = g * g * -np.expm1(-k * gap) / (4 * k)
    return stats.ncx2(4 * k * m / g**2, x * np.exp(-k * gap) / scale, scale=scale)


def growth(table, sigma_v, sigma_w):
    """For the growth model: the log-likelihood, and the filtered and smoothed means at each row."""
    x = np.linspace(-35, 35, 701)
    y = table.set_index("time").y.reindex(range(1, table.time.max() + 1))
    belief, loglik, filtered, moves = 0.1 * stats.norm.pdf(x, 0, np.sqrt(5)), 0, [], []
    for t, value in y.items():
        if t > 1:
            mean = x / 2 + 25 * x / (1 + x * x) + 8 * np.cos(1.2 * t)
            moves.append(0.1 * stats.norm.pdf(x, mean[:, None], sigma_v))
            belief = belief @ moves[-1]
        belief = belief * (1 if np.isnan(value) else stats.norm.pdf(value, x * x / 20, sigma_w))
        loglik += np.log(belief.sum())
        filtered.append(belief := belief / belief.sum())
    smoothed = [belief]
    for earlier, move in zip(filtered[-2::-1], moves[::-1]):
        smoothed.insert(0, earlier * (move @ (smoothed[0] / (earlier @ move + 1e-300))))
    return loglik, (filtered @ x)[table.time - 1], (smoothed @ x)[table.time - 1]


def assert_loglik(found, expected):
    """Four standard errors, and a little for the grid's own error."""
    assert found.se < 0.2
    assert abs(found.value - expected) < 4 * found.se + 0.01


def assert_near_maximum(fit, loglik):
    """Holds a fit by particles to `loglik(params)`: its value, shortfall and standard errors."""
    names = [name for name, se in fit.se.items() if np.isfinite(se)]
    x, se = (np.array([values[name] for name in names]) for values in (fit.estimates, fit.se))

    def function(values):
        return loglik(fit.estimates | dict(zip(names, values)))

    steps = 0.01 * se
    slope = np.array([function(x + e) - function(x - e) for e in np.diag(steps)]) / (2 * steps)
    covariance = np.linalg.inv(-exact.hessian(function, x, steps))
    assert fit.converged, fit.message
    assert abs(fit.loglik - function(x)) < 0.4
    assert 0 <= slope @ covariance @ slope / 2 < 0.1
    np.testing.assert_allclose(se, np.sqrt(covariance.diagonal()), rtol=0.15)
