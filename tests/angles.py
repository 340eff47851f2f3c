"""The projected normal from its definition, and its posterior on a grid."""

import numpy as np
import pandas as pd
from scipy import integrate, stats
from studies import EXAMPLES

TURTLES = np.radians(pd.read_csv(EXAMPLES / "turtles.csv").degrees.to_numpy())


def density(angle, mu, cov):
    """The normal's mass along a ray."""
    ray, law = np.array([np.cos(angle), np.sin(angle)]), stats.multivariate_normal(mu, cov)
    return integrate.quad(lambda r: r * law.pdf(r * ray), 0, 40, epsabs=0)[0]


def loglik(angles, mu1, mu2, s=1.0, rho=0.0):
    """For arrays of parameters, by the closed form written plainly."""
    mu1, mu2, s, rho = (np.asarray(x, float)[..., None] for x in (mu1, mu2, s, rho))
    determinant = s**2 * (1 - rho**2)

    def form(a, b):
        return (
            a[0] * b[0] - rho * s * (a[0] * b[1] + a[1] * b[0]) + s**2 * a[1] * b[1]
        ) / determinant

    u, mu = (np.cos(angles), np.sin(angles)), (mu1, mu2)
    d = form(u, mu) / np.sqrt(form(u, u))
    reach = np.log1p(d * np.exp(stats.norm.logcdf(d) - stats.norm.logpdf(d)))
    return (reach - form(mu, mu) / 2 - np.log(2 * np.pi * form(u, u) * determinant**0.5)).sum(-1)


def grid_posterior(angles, centre, reach, prior_sd=10):
    """The means and SDs of mu, under the identity."""
    mu = np.array(np.meshgrid(*(x + reach * np.linspace(-1, 1, 41) for x in centre))).reshape(2, -1)
    height = loglik(angles, *mu) - (mu**2).sum(axis=0) / (2 * prior_sd**2)
    weights = np.exp(height - height.max())
    mean = np.average(mu, 1, weights)
    return mean, np.sqrt(np.average((mu - mean[:, None]) ** 2, 1, weights))
