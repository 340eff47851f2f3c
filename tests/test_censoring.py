"""Censored measurements, against SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
import studies
from scipy import integrate, special, stats

import csaem

FAMILIES = {
    "Normal(3, 2)": stats.norm(3, 2),
    "LogNormal(1, 0.5)": stats.lognorm(0.5, scale=np.e),
    "StudentT(3.5, 3, 2)": stats.t(3.5, 3, 2),
    "Poisson(4.5)": stats.poisson(4.5),
    "NegativeBinomial(4, 1.5)": stats.nbinom(1.5, 1.5 / 5.5),
    "Binomial(70, 0.1)": stats.binom(70, 0.1),
}


def one_row(y, cens, limit=np.nan):
    return pd.DataFrame({"id": [1], "time": 1.0, "y": y, "CENS": cens, "LIMIT": limit})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "y, cens, limit",
    [(2, 1, np.nan), (9, 1, -np.inf), (5, -1, np.nan), (60, -1, np.inf), (4, 1, 0), (40, -1, 45)],
)
def test_the_probability_of_the_interval(family, y, cens, limit):
    law, (lower, upper) = FAMILIES[family], (limit, y) if cens == 1 else (y, limit)
    lower, upper = np.nan_to_num(lower, nan=-1e9), np.nan_to_num(upper, nan=1e9)
    lower, upper = max(lower, -1e9) - hasattr(law.dist, "pmf"), min(upper, 1e9)
    wanted = law.cdf(upper) - law.cdf(lower) if cens == 1 else law.sf(lower) - law.sf(upper)
    found = csaem.loglik(csaem.Model(f"observe y ~ {family}"), one_row(y, cens, limit)).value
    assert found == pytest.approx(np.log(wanted), rel=1e-9)


@pytest.mark.parametrize("z", [-5, -29.9, -30.1, -40, -1e4])
@pytest.mark.parametrize(
    "dynamics", ["X(0) = 1; dX = 0*dt", "X(0) = 1; dX = (1 - X^2)*dt", "X(0) = 1; dX = 1e-12*dW"]
)
def test_a_value_far_out(dynamics, z):
    model = studies.written(f"{dynamics}; observe y ~ Normal(X, 2)")
    for side in 1, -1:
        found = csaem.loglik(model, one_row(1 + 2 * z * side, side), seed=1)
        assert found.value == pytest.approx(special.log_ndtr(z), rel=1e-9, abs=4 * found.se)


def test_a_limit_is_ignored_on_a_plain_row_and_nothing_is_renormalised():
    found = csaem.loglik(csaem.Model("observe y ~ Normal(0, 1)"), one_row(0.5, 0, 0)).value
    assert found == pytest.approx(stats.norm.logpdf(0.5))


def test_a_value_below_the_limit_before_any_dose():
    rows = pd.DataFrame({"id": 1, "time": [0, 0], "AMT": [0, 9], "y": [0.1, None], "CENS": [1, 0]})
    for measurement in "LogNormal(log(A), 0.2)", "Normal(A, 0.2*A)":
        model = studies.written(f"dose A; dA = -A*dt; observe y ~ {measurement}")
        assert (
            csaem.loglik(model, rows).value == csaem.loglik(model, rows.assign(LIMIT=0)).value == 0
        )


@pytest.mark.parametrize("extra", ["", " - 1e-9*X^3*dt"])
def test_a_noisy_path_against_the_multivariate_normal(extra):
    times, y, cens = (
        np.arange(1.0, 7),
        np.array([1.1, 0.3, 0.3, 0.9, 1.2, 0.3]),
        [0, 1, 1, 0, -1, 1],
    )
    apart, summed = np.abs(times - times[:, None]), times + times[:, None]
    mean = 2 * np.exp(-times / 2)
    covariance = 0.36 * (np.exp(-apart / 2) - np.exp(-summed / 2)) + 0.04 * np.eye(6)
    seen, side = np.equal(cens, 0), np.array(cens)[np.not_equal(cens, 0)]
    gain = covariance[~seen][:, seen] @ np.linalg.inv(covariance[seen][:, seen])
    rest = stats.multivariate_normal(
        side * (mean[~seen] + gain @ (y - mean)[seen]),
        np.outer(side, side) * (covariance[~seen][:, ~seen] - gain @ covariance[seen][:, ~seen]),
        seed=1,
    )
    wanted = stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(y[seen])
    wanted += rest.logcdf(side * y[~seen])
    model = studies.written(f"X(0) = 2; dX = -X/2*dt + 0.6*dW{extra}; observe y ~ Normal(X, 0.2)")
    rows = pd.DataFrame({"id": 1, "time": times, "y": y, "CENS": cens})
    found = csaem.loglik(model, rows, seed=1, precision=5)
    assert found.value == pytest.approx(wanted, abs=4 * found.se + 2e-3)


def test_a_censored_fit_is_the_maximum_of_the_integral():
    model = studies.written(
        "mu = Real(0); w = Positive(1); s = Positive(1); m ~ Normal(mu, w);observe y ~ Normal(m, s)"
    )
    rows = csaem.simulate(model, studies.design(30, [1, 2, 3, 4]), {"s": 0.7}, seed=1)
    rows = rows.assign(CENS=(rows.y < -0.3) * 1, y=rows.y.clip(-0.3))

    def exact(mu, w, s):
        z = np.linspace(-8, 8, 801)
        scaled = (rows.y.to_numpy()[:, None] - mu - w * z) / s
        terms = np.where(
            rows.CENS.to_numpy()[:, None],
            special.log_ndtr(scaled),
            stats.norm.logpdf(scaled) - np.log(s),
        )
        heights = np.exp(terms.reshape(30, 4, -1).sum(axis=1)) * stats.norm.pdf(z)
        return np.log(integrate.trapezoid(heights, z)).sum()

    fit = csaem.fit(model, rows, seed=1)
    assert fit.converged
    assert fit.loglik == pytest.approx(exact(**fit.estimates), abs=0.03)
    for name, value in fit.estimates.items():
        for side in 1, -1:
            moved = fit.estimates | {name: value + 0.2 * side * fit.se[name]}
            assert exact(**moved) < exact(**fit.estimates)
    assert (csaem.simulate(model, rows, seed=1).CENS == 0).all()


@pytest.mark.parametrize(
    "measurement, row, message",
    [
        ("~ Normal(X, 1)", (1, 2), "CENS must be"),
        ("~ Normal(X, 1)", (1, 1, 3), "LIMIT must lie below"),
        ("~ Normal(X, 1)", (np.nan, 1), "must hold the limit"),
        ("~ LogNormal(X, 1)", (0, 1), "must be positive"),
        ("~ Poisson(exp(X))", (-1, 1), "not negative"),
        ("= X", (1, 1), "exact, so it cannot be censored"),
    ],
)
def test_faulty_bounds(measurement, row, message):
    rows = pd.concat([one_row(1, 0), one_row(*row).assign(time=2)], ignore_index=True)
    with pytest.raises(csaem.DataError, match=f"row 1: .*{message}"):
        csaem.fit(studies.written(f"dX = dW; observe y {measurement}"), rows)
