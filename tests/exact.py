"""Independent answers: dense normal densities and plain grids, with no filter and no csaem."""

from itertools import product

import mpmath
import numpy as np
from scipy import linalg, optimize, special, stats


def transition(slope, offset, diffusion, gap, digits=60):
    """F, c and Q from high-precision exponentials of the mean's and covariance's equations."""
    n = len(offset)
    with mpmath.workdps(digits):
        lyapunov = np.kron(slope, np.eye(n)) + np.kron(np.eye(n), slope)
        parts = []
        for matrix, source in (slope, offset), (lyapunov, np.ravel(diffusion)):
            size = len(source)
            augmented = np.zeros((size + 1, size + 1))
            augmented[:size] = np.column_stack([matrix, source])
            whole = mpmath.expm(mpmath.matrix(augmented.tolist()) * gap)
            parts.append(np.array(whole.tolist(), dtype=float)[:size])
    return parts[0][:, :n], parts[0][:, n], parts[1][:, -1].reshape(n, n)


def quick_transition(slope, diffusion, gap):
    """The same in doubles, with no offset, by Van Loan's block exponential."""
    n = len(slope)
    whole = linalg.expm(np.block([[-slope, diffusion], [np.zeros((n, n)), slope.T]]) * gap)
    return whole[n:, n:].T, np.zeros(n), whole[n:, n:].T @ whole[:n, n:]


def path_moments(steps, mean, covariance):
    """The joint mean and covariance of the states after each of the transitions (F, c, Q)."""
    n, means = len(mean), []
    joint = np.zeros((len(steps), n, len(steps), n))
    for j, (f, c, q) in enumerate(steps):
        mean, covariance = f @ mean + c, f @ covariance @ f.T + q
        means.append(mean)
        joint[j, :, j] = covariance
        for earlier in range(j):
            joint[j, :, earlier] = f @ joint[j - 1, :, earlier]
            joint[earlier, :, j] = joint[j, :, earlier].T
    return np.concatenate(means), joint.reshape(len(steps) * n, -1)


def normal_logpdf(residual, covariance):
    """For stacks of residuals and covariances."""
    root = np.linalg.cholesky(covariance)
    z = np.linalg.solve(root, residual[..., None])[..., 0]
    log_determinant = np.log(root.diagonal(axis1=-2, axis2=-1)).sum(-1)
    return stats.norm.logpdf(z).sum(-1) - log_determinant


def ou_covariance(times, rate, gamma):
    s, t = times[:, None], times
    return gamma**2 / (2 * rate) * (np.exp(-rate * abs(s - t)) - np.exp(-rate * (s + t)))


def soybean(table, p):
    total = 0
    for _, plot in table.groupby("id"):
        t, y = plot.time.to_numpy(float), np.log(plot.weight.to_numpy())
        grown = -np.expm1(-p["rate"] * t)
        covariance = ou_covariance(t, p["rate"], p["gamma"]) + p["sigma"] ** 2 * np.eye(len(t))
        covariance += p["w_top"] ** 2 * np.outer(grown, grown)
        total += (
            normal_logpdf(y - p["L0"] * (1 - grown) - p["top_pop"] * grown, covariance) - y.sum()
        )
    return total


def ou(table, p):
    """For subjects that share their times: kappa is integrated in closed form, tau on a grid."""
    wide = table.pivot(index="id", columns="time", values="y")
    t, y = wide.columns.to_numpy(float), wide.to_numpy()
    eta = np.linspace(-6, 6, 121)
    tau = np.exp(p["log_tau"] + p["w_tau"] * eta)[:, None]
    gain = -tau * np.expm1(-t / tau)
    covariance = ou_covariance(t, 1 / tau[..., None], p["gamma"]) + p["sigma"] ** 2 * np.eye(len(t))
    covariance += p["w_k"] ** 2 * gain[:, None] * gain[..., None]
    root = np.linalg.cholesky(covariance)
    z = np.linalg.solve(root, y.T - p["k"] * gain[..., None])
    given = stats.norm.logpdf(z).sum(1) - np.log(root.diagonal(axis1=1, axis2=2)).sum(1)[:, None]
    weight = stats.norm.logpdf(eta) + np.log(eta[1] - eta[0])
    return special.logsumexp(given + weight[:, None], axis=0).sum()


def theophylline_ode(table, p):
    """The closed-form curve, integrated on an even grid around each subject's mode."""
    typical = np.log([p["ka_pop"], p["V_pop"], p["CL_pop"]])
    spread = np.array([p["w_ka"], p["w_V"], p["w_CL"]])
    grid = np.array(list(product(np.arange(-7, 7.1, 0.7), repeat=3)))
    total = 0
    for _, subject in table.groupby("id"):
        t, y, dose = subject.time.to_numpy(), subject.conc.to_numpy(), subject.Dose.iloc[0]

        def joint(eta, t=t, y=y, dose=dose):
            ka, v, cl = np.exp(typical + spread * eta).T[..., None]
            curve = dose * ka / (ka * v - cl) * (np.exp(-cl / v * t) - np.exp(-ka * t))
            return stats.norm.logpdf(y, curve, p["sigma"]).sum(-1) + stats.norm.logpdf(eta).sum(-1)

        mode = optimize.minimize(lambda eta: -joint(eta), np.zeros(3)).x
        root = np.linalg.cholesky(np.linalg.inv(-hessian(joint, mode, np.full(3, 1e-3))))
        total += special.logsumexp(joint(mode + grid @ root.T)) + np.log(np.linalg.det(0.7 * root))
    return total


def hessian(function, x, steps):
    e, result = np.diag(steps), np.zeros((len(x), len(x)))
    for i, j in zip(*np.triu_indices(len(x))):
        corners = [a * b * function(x + a * e[i] + b * e[j]) for a, b in product((1, -1), repeat=2)]
        result[i, j] = result[j, i] = sum(corners) / (4 * steps[i] * steps[j])
    return result


def assert_is_maximum(fit, loglik):
    """Holds a fit to `loglik(params)`: its value, its shortfall, and its standard errors.

    The limits are the errors that the finish allows itself, taken three times.
    """
    names = [name for name, se in fit.se.items() if np.isfinite(se)]
    x, se = (np.array([values[name] for name in names]) for values in (fit.estimates, fit.se))

    def function(values):
        return loglik(fit.estimates | dict(zip(names, values)))

    steps = 1e-3 * se
    slope = np.array([function(x + e) - function(x - e) for e in np.diag(steps)]) / (2 * steps)
    covariance = np.linalg.inv(-hessian(function, x, 10 * steps))
    assert fit.converged, fit.message
    assert abs(fit.loglik - function(x)) < 1e-6 + 3 * fit.loglik_se
    assert fit.loglik_se < 0.03
    assert 0 <= slope @ covariance @ slope / 2 < 0.5 * 9 * 0.05**2 + 0.5 * len(x) * 0.05**2
    np.testing.assert_allclose(se, np.sqrt(covariance.diagonal()), rtol=0.075)
