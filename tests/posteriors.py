"""Independent answers for posteriors, and checks against them."""

import numpy as np
from scipy import stats
from studies import model

OU = model("ou_priors")


def importance(log_density, near, count):
    """Means, SDs and the effective count, from a wide Student's t about the draws `near`."""
    x = near.to_frame().to_numpy()
    proposal = stats.multivariate_t(np.zeros(x.shape[1]), df=5, seed=0)
    z = proposal.rvs(count).reshape(count, -1)
    drawn = x.mean(axis=0) + z @ np.linalg.cholesky(1.3 * np.cov(x.T)).T
    heights = log_density(drawn) - proposal.logpdf(z)
    weights = np.exp(heights - heights.max())
    mean = np.average(drawn, 0, weights)
    sd = np.sqrt(np.average((drawn - mean) ** 2, 0, weights))
    return mean, sd, weights.sum() ** 2 / (weights**2).sum()


def assert_matches(posterior, mean, sd, effective=np.inf):
    """Within four standard errors of both Monte Carlo samples."""
    table = posterior.summary()
    error = np.sqrt((table.mcse / table.sd) ** 2 + 1 / effective)
    assert (np.abs(table["mean"] - mean) / sd < 4 * error).all(), table
    values = posterior.to_frame()
    fourth = (((values - mean) / sd) ** 4).mean()
    error = np.sqrt((fourth - 1) / 4 * (1 / table[["ess", "ess_tail"]].min(axis=1) + 1 / effective))
    assert (np.abs(table.sd / sd - 1) < 4 * error).all(), table


def assert_calibrated(shares):
    """shares[replicates][parameters]: of the draws that lie below the value that made the data."""
    for column in np.transpose(shares):
        assert stats.kstest(column, "uniform").pvalue > 0.001 / len(shares[0])


def shares_below(posterior, truth):
    return [(posterior.draws[name] < value).mean() for name, value in truth.items()]
