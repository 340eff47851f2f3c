"""Derived quantities where the delta method fails, and fits that have no standard errors."""

import json
import zipfile

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import design, model, table, written

import csaem

ONE = {"seed": 1, "threads": 1}
Y = np.random.default_rng(1).normal(6, 1, 50)
SERIES = pd.DataFrame({"id": 1, "time": np.arange(50), "y": Y})


def reloaded(fit, folder):
    fit.save(folder / "a.fit")
    return csaem.load(folder / "a.fit")


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    """Whose means differ less than chance would make them, with the likelihood region on a grid."""
    y = np.random.default_rng(1).normal(0, 1, (20, 4))
    y += 3 - 0.3 * y.mean(axis=1, keepdims=True)
    mixed = written(
        "m = Real(1); w = Positive(1); s = Positive(1); b ~ Normal(m, w); observe y ~ Normal(b, s)"
    )
    fit = csaem.fit(mixed, design(20, range(4)).assign(y=y.ravel()), **ONE)
    m, w, s = np.meshgrid(*(np.linspace(*x, 150) for x in [(2.6, 3.3), (0, 0.5), (0.6, 1.2)]))
    total, means = s**2 + 4 * w**2, y.mean(axis=1)
    deviance = 60 * np.log(s**2) + 4 * y.var(axis=1).sum() / s**2
    deviance += 20 * np.log(total) + 80 * (means.var() + (means.mean() - m) ** 2) / total
    inside = deviance < deviance.min() + stats.chi2.ppf(0.95, 1)
    region = {"m": m[inside], "w": w[inside], "s": s[inside], "sqrt": np.sqrt}
    return reloaded(fit, tmp_path_factory.mktemp("groups")), region


@pytest.mark.parametrize("text", ["w", "w/s", "m + w", "m - 2*w", "sqrt(w*w + s*s)"])
def test_at_an_edge_the_interval_is_the_likelihood_ratios(groups, text):
    """The other parameters get Wald intervals, which on 80 values are a few percent off."""
    fit, region = groups
    found, values = fit.derive(text), eval(text, dict(region))
    assert fit.at_edge == {"w": 0} and np.isnan(found.se)
    assert found[2:] == pytest.approx([values.min(), values.max()], abs=0.05 * np.ptp(values))


def test_a_quantity_that_is_infinite_at_the_edge(groups):
    fit, region = groups
    lower = np.min(region["s"] / region["w"].clip(1e-9))
    assert fit.derive("s/w")[2:] == pytest.approx([lower, np.inf], rel=0.03)


def test_an_edge_at_infinity():
    y = np.random.default_rng(1).uniform(-1, 1, 50)
    tails = written("s = Positive(1); nu = Positive(5); observe y ~ StudentT(nu, 0, s)")
    fit = csaem.fit(tails, SERIES.assign(y=y), **ONE)
    found, s = fit.derive("1/nu"), np.linspace(0.3, 0.8, 2000)[:, None]
    fall = fit.loglik - stats.t.logpdf(y, 1 / found.upper, 0, s).sum(axis=1).max()
    assert found.lower == 0 and fall == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=0.02)


@pytest.mark.parametrize("start", [1, 6**0.5])
def test_only_a_determined_function_has_a_standard_error(start, tmp_path):
    """From equal starts, a + b has no slope along the ridge."""
    product = written(f"a = Positive({start}); b = Positive({6**0.5}); observe y ~ Normal(a*b, 1)")
    fit = reloaded(csaem.fit(product, SERIES, **ONE), tmp_path)
    assert fit.derive("a*b")[:2] == pytest.approx([Y.mean(), 50**-0.5], rel=1e-3)
    assert fit.derive("log(a) + log(b)").se == pytest.approx(50**-0.5 / Y.mean(), rel=1e-3)
    for text in "a", "a/b", "a + b", "a*b^1.05":
        assert np.isnan(fit.derive(text)[1:]).all()


def test_a_ridge_in_two_directions():
    total = written("a = Real(0); b = Real(1); c = Real(2); observe y ~ Normal(a + b + c, 1)")
    fit = csaem.fit(total, SERIES, **ONE)
    assert fit.derive("a + b + c").se == pytest.approx(50**-0.5, rel=1e-3)
    assert np.isnan([fit.derive(x).se for x in ("a + b", "b + c", "a + c", "a + b + 2*c")]).all()


@pytest.mark.parametrize("fraction", [0.1, 0.7, 0.97])
def test_a_rate_is_known_without_the_bioavailability(fraction):
    """The ridge ends where the fraction is 1."""
    text = (
        "CL = Positive(1); V = Positive(10); F = Between(0, 1, 0.7); w = Positive(0.3);"
        "s = Positive(0.1); e ~ Normal(0, w); observe y ~ LogNormal(log(100*F/V) - CL/V*t + e, s)"
    )
    times = np.array([1.0, 2, 4, 8, 12])
    data = csaem.simulate(written(text), design(20, times), **ONE)
    start = {"F": fraction, "CL": fraction / 0.7, "V": fraction / 0.07}
    fit = csaem.fit(written(text), data, start=start, **ONE)
    se = fit.estimates["s"] / np.sqrt(20 * 5 * times.var())  # of the slope in a balanced design
    assert fit.inseparable == [["CL", "V", "F"]]
    assert fit.derive("CL/V").se == pytest.approx(se, rel=0.01)
    assert fit.derive("CL/F").se > 0 and np.isnan(fit.derive("CL*F").se)


@pytest.mark.parametrize("seed", range(5))
def test_the_bioavailability_does_not_drift_to_the_end_of_its_ridge(seed):
    oral = written(
        "ka = Positive(1); CL = Positive(1); V = Positive(10); F = Between(0, 1, 0.8);"
        "s = Positive(0.1); u = Positive(0.2); w = Positive(0.2); C ~ LogNormal(log(CL), u);"
        "W ~ LogNormal(log(V), w); A(0) = 100*F; dA = -ka*A*dt; dB = (ka*A - C/W*B)*dt;"
        "observe y ~ LogNormal(log(B/W), s)"
    )
    data = csaem.simulate(oral, design(20, [0.5, 1, 2, 4, 8, 12, 24]), seed=seed)
    free, held = (csaem.fit(oral, data, fixed=x, seed=seed) for x in ({}, {"F": 1}))
    assert free.inseparable == [["CL", "V", "F"]] and np.isnan(free.derive("CL*V").se)
    for text in "CL/V", "CL/F":
        assert free.derive(text).se == pytest.approx(held.derive(text).se, rel=0.05)


def test_the_end_of_a_ridge_is_not_an_edge():
    bolus = written(
        "CL = Positive(1); V = Positive(10); F = Between(0, 1, 0.9999); s = Positive(0.1);"
        "observe y ~ LogNormal(log(100*F/V) - CL/V*t, s)"
    )
    for seed in range(8):
        data = csaem.simulate(bolus, design(20, [1, 2, 4, 8, 12]), seed=seed)
        assert csaem.fit(bolus, data, seed=seed).inseparable == [["CL", "V", "F"]]


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_fit_that_has_not_converged_has_no_intervals(steps, tmp_path):
    fit = csaem.fit(model("ou"), table("ou"), max_iterations=steps, start={"k": 30}, **ONE)
    assert not fit.converged and "no standard errors" in repr(fit)
    assert fit.table.drop(columns="estimate").isna().all(axis=None)
    assert np.isnan(fit.derive("k/sigma")[1:]).all()
    with pytest.raises(csaem.ModelError, match="Not converged"):
        fit.simulate(uncertainty=True)
    assert bool(csaem.plots.convergence(fit).lines) == (steps > 0)
    plt.close("all")


def test_nor_has_one_that_an_earlier_version_saved(groups, tmp_path):
    groups[0].save(tmp_path / "new.fit")
    with (
        zipfile.ZipFile(tmp_path / "new.fit") as new,
        zipfile.ZipFile(tmp_path / "old", "w") as old,
    ):
        head = json.loads(new.read("csaem.json"))
        del head["content"]["fit"]["is_near_maximum"]
        head["content"]["fit"]["failure"] = "it reached its limit"
        for name in new.namelist():
            old.writestr(name, json.dumps(head) if name == "csaem.json" else new.read(name))
    assert csaem.load(tmp_path / "old").covariance.isna().all(axis=None)


def test_without_the_finish_standard_errors_need_evidence():
    mixed = written("m = Real(1); w = Positive(1); b ~ Normal(m, w); observe y ~ Normal(b, 0.1)")
    data = csaem.simulate(mixed, design(50, [1]), **ONE)
    near = csaem.SaemMcmc(finish=False).fit(mixed, data, **ONE)
    assert not near.converged
    assert near.se["m"] == pytest.approx(data.y.std(ddof=0) / 50**0.5, rel=0.05)
    biased = csaem.SaemDa.published("da1+gs").fit(model("ou"), table("ou"), **ONE)
    assert biased.covariance.isna().all(axis=None)
