"""Default fits against exact likelihoods."""

import exact
import numpy as np
import pandas as pd
import pytest
import studies
from scipy import stats

import csaem


@pytest.fixture(scope="module")
def soybean():
    return csaem.fit(studies.model("soybean"), studies.table("soybean"), seed=1)


def test_system_noise_raises_the_soybean_likelihood(soybean):
    table = studies.table("soybean")
    ode = csaem.fit(studies.model("soybean"), table, seed=1, fixed={"gamma": 0})
    for fit in soybean, ode:
        exact.assert_is_maximum(fit, lambda p: exact.soybean(table, p))
    assert (round(ode.loglik, 2), round(soybean.loglik, 2)) == (-399.62, -365.91)
    assert (ode.estimates["gamma"], ode.fixed, ode.n_parameters) == (0, ["gamma"], 5)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("gap", [0.5, 2])
def test_ornstein_uhlenbeck(gap):
    model = studies.model("ou")
    table = csaem.simulate(
        model, studies.design(20, gap * np.arange(1, 16)), studies.OU_TRUTH, seed=1
    )
    exact.assert_is_maximum(csaem.fit(model, table, seed=1), lambda p: exact.ou(table, p))


def test_theophylline_has_no_system_noise():
    table = studies.table("theophylline")
    fit = csaem.fit(studies.model("theophylline"), table, seed=1)
    assert fit.converged
    assert fit.at_edge == {"gamma": 0}
    assert 0 < fit.estimates["gamma"] < 1e-6
    assert np.isnan(fit.se["gamma"])
    assert "The data put gamma at zero" in str(fit)
    assert fit.loglik == pytest.approx(-179.9501, abs=3 * fit.loglik_se)
    assert exact.theophylline_ode(table, fit.estimates) == pytest.approx(-179.9501, abs=0.01)


def test_scattered_starts_find_theophyllines_second_maximum():
    model, table = studies.model("theophylline"), studies.table("theophylline")
    fit = csaem.fit(model, table, seed=1, starts=12, fixed={"gamma": 0})
    assert fit.maxima.loglik.tolist() == pytest.approx([-178.11, -179.95], abs=0.03)
    assert fit.loglik == fit.maxima.loglik[0]
    assert "12 of 12 starts converged" in str(fit)


def test_exact_measurements():
    model = csaem.Model(
        "a_pop = Real(0.2)\nw = Positive(0.1)\nbeta = Positive(20)\ngamma = Positive(0.03)\n"
        "a ~ Normal(a_pop, w)\ndX = (a - beta*X)*dt + gamma*dW\nobserve v = X"
    )
    truth = {"a_pop": 0.4, "w": 0.06, "beta": 38, "gamma": 0.014}
    table = csaem.simulate(model, studies.design(12, 0.001 * np.arange(1, 301)), truth, seed=1)
    v = table.v.to_numpy().reshape(12, -1)

    def loglik(p):
        decay = np.exp(-0.001 * p["beta"])
        gain, variance = (1 - decay) / p["beta"], p["gamma"] ** 2 * (1 - decay**2) / (2 * p["beta"])
        residual = v - decay * np.pad(v[:, :-1], [(0, 0), (1, 0)]) - gain * p["a_pop"]
        covariance = variance * np.eye(300) + (gain * p["w"]) ** 2
        return stats.multivariate_normal(cov=covariance).logpdf(residual).sum()

    exact.assert_is_maximum(csaem.fit(model, table, seed=1), loglik)


def linear_mixed_model(d, pairs):
    """Effects that act linearly, with correlations and a covariate; and its exact likelihood."""
    times = np.linspace(0, 3, 12)
    text = "sigma = Positive(0.3)\nslope = Real(0.02)\n"
    for k in range(d):
        covariate = " + slope*WT" * (k == 0)
        text += f"m{k} = Real(1)\nw{k} = Positive(0.5)\nb{k} ~ Normal(m{k}{covariate}, w{k})\n"
    for (i, j), rho in pairs.items():
        text += f"r{i}{j} = Between(-1, 1, {rho})\ncorr(b{i}, b{j}) = r{i}{j}\n"
    text += f"observe y ~ Normal({' + '.join(f'b{k}*cos({k}*t)' for k in range(d))}, sigma)"
    model, weight = csaem.Model(text), np.linspace(50, 90, 40)
    table = csaem.simulate(model, studies.design(40, times).assign(WT=weight.repeat(12)), seed=2)
    x, y = np.cos(times[:, None] * np.arange(d)), table.y.to_numpy().reshape(40, 12)

    def loglik(p):
        correlation, sd = np.eye(d), np.array([p[f"w{k}"] for k in range(d)])
        for i, j in pairs:
            correlation[i, j] = correlation[j, i] = p[f"r{i}{j}"]
        mean = x @ [p[f"m{k}"] for k in range(d)] + p["slope"] * weight[:, None]
        covariance = (x * sd) @ correlation @ (x * sd).T + p["sigma"] ** 2 * np.eye(12)
        return exact.normal_logpdf(y - mean, covariance).sum()

    return model, table, loglik


@pytest.mark.parametrize(
    "d, pairs",
    [
        (3, {(0, 1): 0.8, (0, 2): -0.7, (1, 2): -0.6}),
        (3, {(0, 1): 0.6, (1, 2): -0.6}),
        (6, {(1, 4): 0.5}),
    ],
    ids=["full block", "band", "beyond a grid"],
)
def test_correlated_effects(d, pairs):
    model, table, loglik = linear_mixed_model(d, pairs)
    start = {name: 0 if name[0] == "r" else 3 * value for name, value in model.parameters.items()}
    exact.assert_is_maximum(csaem.fit(model, table, seed=1, start=start), loglik)


def test_effects_written_as_in_nonmem_give_the_same_fit(soybean):
    model = studies.model(
        "soybean",
        ("top ~ Normal(top_pop, w_top)", "top = top_pop + w_top*eta"),
        add="eta ~ Normal(0, 1)",
    )
    fit = csaem.fit(model, studies.table("soybean"), seed=1)
    pd.testing.assert_frame_equal(fit.table, soybean.table, rtol=2e-3)


def test_a_single_series_without_effects():
    model = csaem.Model(
        "m = Real(4)\nr = Positive(0.5)\ng = Positive(1)\ns = Positive(0.5)\n"
        "X(first) ~ Normal(m, g/sqrt(2*r))\ndX = r*(m - X)*dt + g*dW\nobserve y ~ Normal(X, s)"
    )
    t = 100 + np.sort(np.random.default_rng(1).uniform(0, 60, 150))
    y = csaem.simulate(model, csaem.read_data(pd.DataFrame({"time": t}), id=False), seed=1).y

    def loglik(p):
        covariance = p["g"] ** 2 / (2 * p["r"]) * np.exp(-p["r"] * abs(t - t[:, None]))
        return exact.normal_logpdf(y.to_numpy() - p["m"], covariance + p["s"] ** 2 * np.eye(150))

    fit = csaem.fit(model, csaem.read_data(pd.DataFrame({"t": t, "y": y}), id=False), seed=1)
    exact.assert_is_maximum(fit, loglik)
    assert fit.bic == pytest.approx(4 * np.log(150) - 2 * fit.loglik)


def test_individuals_are_the_posterior_modes(soybean):
    p, table = soybean.estimates, studies.table("soybean")
    assert soybean.individuals.loglik.sum() == pytest.approx(soybean.loglik)
    for name, plot in table.groupby("id"):
        t = plot.time.to_numpy(float)
        grown = -np.expm1(-p["rate"] * t)
        noise = exact.ou_covariance(t, p["rate"], p["gamma"]) + p["sigma"] ** 2 * np.eye(len(t))
        weights, prior = np.linalg.solve(noise, grown), p["w_top"] ** -2
        evidence = weights @ (np.log(plot.weight) - p["L0"] * (1 - grown))
        mode = (evidence + prior * p["top_pop"]) / (weights @ grown + prior)
        assert soybean.individuals.top[name] == pytest.approx(mode, abs=1e-6)
        assert soybean.individuals.measurements[name] == len(t)


def test_criteria_intervals_and_trace(soybean):
    assert soybean.aic == pytest.approx(12 - 2 * soybean.loglik)
    assert soybean.bic == pytest.approx(6 * np.log(48) - 2 * soybean.loglik)
    x, se, z = soybean.estimates, soybean.se, stats.norm.ppf([0.05, 0.95])
    intervals = soybean.intervals(0.9)
    np.testing.assert_allclose(intervals.loc["L0"], x["L0"] + z * se["L0"])
    np.testing.assert_allclose(
        intervals.loc["rate"], x["rate"] * np.exp(z * se["rate"] / x["rate"])
    )
    trace = soybean.trace
    assert trace.phase.unique().tolist() == ["start", "laplace", "saem", "finish"]
    assert trace.iloc[0, 2:].to_dict() == pytest.approx(soybean.model.parameters)
    assert trace.iloc[-1, 2:].to_dict() == x


def test_with_every_parameter_fixed_only_the_individuals_are_estimated():
    model, table = studies.model("soybean"), studies.table("soybean")
    fit = csaem.fit(model, table, seed=1, fixed=model.parameters)
    assert fit.converged
    assert fit.loglik == pytest.approx(exact.soybean(table, model.parameters))


def test_an_unused_parameter_is_named_and_not_counted():
    model = studies.model("soybean", (" + gamma*dW", ""))
    fit = csaem.fit(model, studies.table("soybean"), seed=1)
    assert (fit.converged, fit.unused, fit.n_parameters) == (True, ["gamma"], 5)
    assert "No measurement depends on gamma" in str(fit)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"start": {"sigam": 1}}, "no parameter 'sigam'. Did you mean 'sigma'"),
        ({"start": {"sigma": 0}}, "'sigma' must be positive"),
        ({"fixed": {"rate": -1}}, "'rate' must be positive"),
        ({"fixed": {"rate": "1"}}, "must be a finite number"),
        ({"fixed": ["rate"]}, "must map"),
        ({"starts": 0}, "starts must be a whole number"),
        ({"threads": 0}, "threads must be a whole number"),
        ({"seed": 1.5}, "seed must be a whole number"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        csaem.fit(studies.model("soybean"), studies.table("soybean"), **options)


def test_progress_is_shown_only_when_wanted(capsys):
    model, table = studies.model("soybean"), studies.table("soybean")
    csaem.fit(model, table, seed=1)
    assert capsys.readouterr() == ("", "")
    csaem.fit(model, table, seed=1, progress=True)
    assert "csaem |" in capsys.readouterr().err
