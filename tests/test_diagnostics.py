"""Residuals, bands and smoothed states: calibrated under the true model, on every route."""

from dataclasses import replace
from functools import cache, partial

import exact
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from studies import OU_TRUTH, design, model, table, written

import csaem
from csaem.diagnostics.scene import Scene
from csaem.diagnostics.weighing import even_points

EFFECT = "m = Real(1); w = Positive(0.4); b ~ Normal(m, w); s = Positive(0.3);"
WANDER = "g = Positive(0.5); dX = (b - X)*dt + g*dW;"
DECAY = "dose A; dA = -exp(b - 2)*A*dt;"
ROUTES = {
    "kalman": EFFECT + WANDER + "observe y ~ Normal(X, s)",
    "exact": EFFECT + WANDER + "observe y = X",
    "ode": EFFECT + "X(0) = 1; dX = b*X*(1 - X/4)*dt; observe y ~ LogNormal(log(X), s)",
    "doses": EFFECT + DECAY + "observe y ~ Normal(A, s); observe z ~ StudentT(4, A/2, s)",
    "counts": EFFECT + WANDER + "observe y ~ Poisson(3*exp(X))",
    "nonlinear": EFFECT + "g = Positive(0.5); dX = (b - X^3)*dt + g*dW; observe y ~ Normal(X, s)",
    "particles": EFFECT + WANDER + "observe y ~ Poisson(3*exp(X))",
    "censored": EFFECT + WANDER + "observe y ~ Normal(X, s)",
}
Z = 4  # standard errors; the file makes about 100 such checks


def at(sde, data, values=None, estimator=None):
    """A fit that stands at the declared values, or the given ones."""
    fit = estimator(precision=0.1).fit if estimator else partial(csaem.fit, precision=0.1)
    return fit(sde, data, fixed=sde.parameters | (values or {}), seed=1)


@cache
def true_fit(route):
    sde, rows = written(ROUTES[route]), design(250, [0.5, 1, 2, 2.5, 4, 5])
    if route == "doses":
        doses = design(250, [0.0, 2.2]).assign(amt=5.0)
        rows = pd.concat([rows, doses]).sort_values(["id", "time"])
    data = csaem.simulate(sde, rows, seed=7, hidden=True)
    if route == "censored":
        data = data.assign(cens=(data.y < 0.5) * 1, y=data.y.clip(0.5))
    estimator = csaem.SaemPmcmc if route == "particles" else None
    return at(sde, data.rename(columns={"X": "truth", "A": "truth"}), estimator=estimator)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["residual", "npde"])
def test_residuals_are_standard_normal_and_uncorrelated(route, kind):
    fit = true_fit(route)
    found = fit.residuals() if kind == "residual" else fit.npde()
    x, pairs = found[kind], (found[kind] * found.groupby("subject")[kind].shift()).dropna()
    assert len(x) == fit.n_measurements
    assert abs(x.mean()) < Z / len(x) ** 0.5
    assert abs(x.var() - 1) < Z * (2 / len(x)) ** 0.5
    assert abs(pairs.mean()) < Z / len(pairs) ** 0.5
    assert stats.kstest(x, "norm").pvalue > 2 * stats.norm.sf(Z)


def assert_covers(is_inside, subject, level=0.9):
    shares = is_inside.groupby(np.asarray(subject)).mean()
    assert abs(shares.mean() - level) < Z * shares.sem()


@pytest.mark.parametrize("route", [route for route in ROUTES if route != "exact"])
def test_bands_cover_the_hidden_states(route):
    fit = true_fit(route)
    truth = fit.data.frame.rename(columns={"id": "subject"}).dropna(subset="y")
    found = fit.states(draws=200).query("state != 'Z'").merge(truth, on=["subject", "time"])
    assert_covers(found.truth.between(found.lower, found.upper), found.subject)


@pytest.mark.parametrize("route", ["kalman", "exact", "ode", "nonlinear"])
def test_forecasts_cover_later_measurements(route):
    fit = true_fit(route)
    rows = fit.data.frame[["id", "time", "y"]]
    found = fit.predict(rows[rows.time < 3], times=[4, 5], draws=200)
    later = rows[rows.time > 3].y.to_numpy()
    assert_covers((found.measured_lower < later) & (later < found.measured_upper), found.subject)


@pytest.mark.parametrize("route", ["kalman", "doses", "censored"])
def test_the_predictive_check_holds_the_true_model(route):
    check = true_fit(route).vpc(replicates=200)
    misses = ~check.observed.between(check.lower, check.upper)
    # A subject's percentiles move together, so misses are counted by output.
    assert misses.mean() < 0.3
    assert check[check.percentile == 50]["count"].sum() == true_fit(route).n_measurements
    gaps = (check.observed - check.simulated) / (check.upper - check.lower) * 2 * 1.96
    assert gaps.abs().max() < Z


def test_the_predictive_check_shows_a_wrong_model_and_takes_strata():
    fit = true_fit("kalman")
    wrong = at(fit.model, fit.data.frame.assign(arm=fit.data.frame.id % 2), {"m": 1.5})
    check = wrong.vpc(by="arm", corrected=True, bins=[0, 2.2, 6], replicates=100)
    assert (check.observed < check.lower).all()
    assert check.groupby("stratum")["count"].sum().to_dict() == {"0": 2250, "1": 2250}


@pytest.mark.parametrize("estimator", ["SaemMcmc", "SaemPmcmc", "Quadrature"])
def test_smoothed_states_are_the_kalman_smoothers(estimator, request):
    # A Student's t of a million degrees of freedom is normal, but the Kalman filter cannot know.
    error = "Normal(X, 0.3)" if estimator == "SaemMcmc" else "StudentT(1e6, X, 0.3)"
    request.getfixturevalue("by_particles" if estimator == "SaemPmcmc" else "by_quadrature")
    sde = written(f"g = Positive(0.5); dX = -X*dt + g*dW; observe y ~ {error}")
    seen, times, draws = np.array([1, 2, 2.5, 4]), np.array([0.5, 1, 2.2, 4, 6]), 4000
    data = csaem.simulate(sde, design(1, seen), seed=3)
    fit = at(sde, data)
    assert fit.estimator == estimator
    joint = exact.ou_covariance(np.append(times, seen), 1, 0.5)
    gain = joint[:5, 5:] @ np.linalg.inv(joint[5:, 5:] + 0.09 * np.eye(4))
    sd = np.sqrt((joint[:5, :5] - gain @ joint[5:, :5]).diagonal())
    found = fit.states(times=times, draws=draws)
    assert (abs(found["mean"] - gain @ data.y) < Z * sd / draws**0.5).all()
    np.testing.assert_allclose(found.sd, sd, rtol=Z / (2 * draws) ** 0.5)


def test_new_subjects_follow_the_population_and_uncertainty_widens_them():
    sde = written("m = Real(0); w = Positive(1); b ~ Normal(m, w); observe y ~ Normal(b, 0.5)")
    fit = csaem.fit(sde, csaem.simulate(sde, design(6, [1, 2, 3]), seed=2), seed=1)
    sure = replace(fit, covariance=pd.DataFrame(np.diag([4, 1e-12]), ["m", "w"], ["m", "w"]))
    m, w = fit.estimates.values()
    for uncertainty, sd in (False, w), (True, np.hypot(w, 2)):
        found = sure.predict(design(1, [1]), uncertainty=uncertainty, draws=4000).iloc[0]
        error = 2.1 * sd / (1000 if uncertainty else 4000) ** 0.5  # of a 5% quantile
        assert found.population == pytest.approx(m)
        assert found.upper == pytest.approx(m + 1.645 * sd, abs=Z * error)
    drawn = sure.simulate(design(1, [1]), replicates=300, uncertainty=True)
    assert drawn.y.var() == pytest.approx(4.25 + w**2, rel=Z * (2 / 300) ** 0.5)


def test_shrinkage_is_that_of_a_normal_mean():
    sde = written("w = Positive(1); b ~ Normal(0, w); observe y ~ Normal(b, 2)")
    data = csaem.simulate(sde, design(50, [1, 2]), seed=2)
    modes = data.groupby("id").y.mean() / 3
    assert at(sde, data).shrinkage()["b"] == pytest.approx(1 - (modes**2).mean() ** 0.5)


def test_the_likelihood_grid_is_the_likelihood():
    fit = csaem.fit(model("ou"), table("ou"), start=OU_TRUTH, seed=1)
    grid = fit.likelihood_grid("gamma", "sigma", points=3)
    for (sigma, gamma), value in grid.stack().items():
        values = fit.estimates | {"gamma": gamma, "sigma": sigma}
        assert value == pytest.approx(exact.ou(table("ou"), values), abs=0.1)


@pytest.mark.parametrize("name, is_noisy", [("soybean", True), ("theophylline", False)])
def test_system_noise_shows_in_soybeans_but_not_in_theophylline(name, is_noisy):
    sde = csaem.fit(model(name), table(name), seed=1)
    ode = csaem.fit(model(name), table(name), fixed={"gamma": 0}, seed=1)
    found = ode.residuals()
    pairs = (found.residual * found.groupby("subject").residual.shift()).dropna()
    assert (pairs.mean() > 1.96 / len(pairs) ** 0.5) == is_noisy
    (p,) = csaem.compare([ode, sde]).tests.p
    assert p < 1e-10 if is_noisy else p == 1


def test_bands_of_a_gaussian_path_are_those_of_the_conditional_normal_with_no_draws():
    """Two coupled states, of which a sum is measured; and a third that is carried by its log."""
    sde = written(
        "s = Positive(0.3); dX = (Y - X)*dt + 0.4*dW1; dY = -Y/2*dt + 0.5*dW2; G(0) = -2;"
        "dG = 0.1*G*dt + 0.2*G*dW3; observe y ~ Normal(X + Y/2, s)"
    )
    rows = pd.DataFrame({"id": 1, "time": [1.0, 2, 3, 4], "y": [0.3, np.nan, -0.6, 0.1]})
    fit = csaem.fit(sde, rows, fixed=sde.parameters)
    drift = np.array([[-1, 1], [0, -0.5]])
    steady = linalg.solve_continuous_lyapunov(drift, -np.diag([0.16, 0.25]))
    step = [linalg.expm(drift * k) for k in range(5)]
    own = [steady - x @ steady @ x.T for x in step]
    times = range(1, 5)
    joint = np.block(
        [[step[i - j] @ own[j] if i >= j else own[i] @ step[j - i].T for j in times] for i in times]
    )
    loads = np.kron(np.eye(4), [1, 0.5])
    seen = loads[[0, 2, 3]]
    gain = joint @ seen.T @ np.linalg.inv(seen @ joint @ seen.T + 0.09 * np.eye(3))
    mean, covariance = gain @ rows.y.dropna(), joint - gain @ seen @ joint
    states, z = fit.states(draws=2), stats.norm.ppf(0.95)
    linear, grown = states[states.state != "G"], states[states.state == "G"]
    np.testing.assert_allclose(linear[["mean", "sd"]].T, [mean, covariance.diagonal() ** 0.5], 1e-7)
    law = stats.lognorm(0.2 * rows.time**0.5, scale=2 * np.exp(0.08 * rows.time))
    exact = [-law.mean(), law.std(), -law.ppf(0.95)]
    np.testing.assert_allclose(grown[["mean", "sd", "lower"]].T, exact, 1e-7)
    variance = (loads @ covariance @ loads.T).diagonal()
    exact = loads @ mean + z * np.sqrt([variance, variance + 0.09])
    np.testing.assert_allclose(fit.predict(draws=2)[["upper", "measured_upper"]].T, exact, 1e-7)


def test_residuals_of_a_long_series_by_particles_are_the_kalman_filters(by_particles):
    text = "s = Positive(0.5); dX = -X*dt + dW; observe y ~ {}"
    linear = written(text.format("Normal(X, s)"))
    table = csaem.simulate(linear, design(1, np.arange(1, 1001)), seed=1)
    exact, found = (
        csaem.fit(x, table, fixed={"s": 0.5}, seed=1).residuals().residual
        for x in (linear, written(text.format("StudentT(100000, X, s)")))
    )
    assert (found - exact).std() < 2 / 4096**0.5


def test_a_series_of_300_000_rows_has_residuals():
    model = written("s = Positive(2); observe y ~ Normal(0, s)")
    table = csaem.simulate(model, design(1, np.arange(300_000)), seed=1)
    found = csaem.fit(model, table, fixed={"s": 2}, seed=1).residuals().residual
    assert np.abs(found - table.y / 2).max() < 1e-6


@pytest.mark.parametrize("sd", [1, 1e-6])
def test_draws_keep_the_solver_within_the_measurements_error(sd):
    model = written(
        "m = Real(0); r ~ LogNormal(m, 0.2); X(0) = 1; dX = r*X*(1 - X/10)*dt; "
        f"observe y ~ Normal(X, {sd})"
    )
    table = csaem.simulate(model, design(5, times := np.array([1.0, 3, 6])), seed=1)
    scene = Scene(csaem.fit(model, table, fixed={"m": 0}, seed=1))
    eta = np.linspace(-2, 2, 5)[:, None]
    found = scene.engine_of(np.arange(5)).noiseless(scene.theta, eta)[0].reshape(5, 3)
    exact = 10 / (1 + 9 * np.exp(-np.exp(0.2 * eta) * times))
    assert np.abs(found - exact).max() < min(2e-3, sd / 10)


@pytest.mark.parametrize("count", [5, 16, 37])
def test_even_points_are_uniform_and_stratified(count):
    points = even_points(np.random.default_rng(1), sets := 2000, count, 4)
    assert (np.floor(points[..., 0] * count) == np.arange(count)).all()
    means = np.prod(2 * points, axis=2).mean(axis=1)
    assert abs(means.mean() - 1) < Z * means.std() / sets**0.5
    assert means.var() < ((4 / 3) ** 4 - 1) / count  # that of independent points


def test_bands_weigh_both_modes_of_two_effects_on_the_mesh(by_quadrature):
    """Given `a`, the measurements are jointly normal, so a grid over `a` gives the posterior."""
    sde = written(
        "s = Positive(0.3); a ~ Normal(0.2, 1); b ~ Normal(0, 0.3); dX = -X*dt + 0.4*dW;"
        "observe y ~ StudentT(1e6, a^2 + b + X, s)"
    )
    rows = pd.DataFrame({"id": 1, "time": [1.0, 2, 3], "y": [2.3, 1.8, 2.4]})
    fit, a, draws = at(sde, rows), np.linspace(-4, 4, 8001), 4000
    assert fit.estimator == "Quadrature"
    joint = exact.ou_covariance(rows.time.to_numpy(), 1, 0.4) + 0.09 + 0.09 * np.eye(3)
    misses = rows.y.to_numpy() - a[:, None] ** 2
    weights = stats.multivariate_normal(cov=joint).pdf(misses) * stats.norm.pdf(a, 0.2)
    found = fit.predict(expressions="a", level=0.5, draws=draws).iloc[0]
    shares = np.interp([found.lower, found.upper], a, np.cumsum(weights) / weights.sum())
    assert found.lower < 0 < found.upper
    assert shares == pytest.approx([0.25, 0.75], abs=Z * (0.25 * 0.75 / draws) ** 0.5)


def test_bands_that_are_nearly_all_effect_are_as_precise_as_independent_draws(by_quadrature):
    sde = written(
        "s = Positive(1); b ~ Normal(0, 1); dX = 0.01*dW; observe y ~ StudentT(1e6, b + X, s)"
    )
    rows = design(30, [1.0]).assign(y=np.linspace(-2, 2, 30))
    fit, prior = at(sde, rows), 1 + 0.01**2
    assert fit.estimator == "Quadrature"
    share, ends = prior / (prior + 1), fit.predict(draws=1000)[["lower", "upper"]].to_numpy()
    errors = (ends - share * rows[["y"]].to_numpy()) / share**0.5 - stats.norm.ppf([0.05, 0.95])
    assert np.mean(errors**2) < 2.1**2 / 1000 * (1 + Z * (2 / errors.size) ** 0.5)


def test_paths_from_one_run_of_the_quadrature_filter_have_the_joint_law(by_quadrature):
    sde = written("s = Positive(0.3); dX = -X*dt + 0.5*dW; observe y ~ StudentT(1e6, X, s)")
    times, y, runs = np.array([0.3, 0.5, 0.6, 1]), np.array([0.4, 0.1, 0.6, -0.2]), 200
    scene = Scene(at(sde, pd.DataFrame({"id": 1, "time": times, "y": y})))
    engine = scene.engine_of(np.zeros(runs, np.int64))
    assert engine.events.mesh
    paths = engine.draw_paths(scene.theta, np.empty((runs, 0)), 1, 64)[1].reshape(64, runs, 4)
    prior = exact.ou_covariance(times, 1, 0.5)
    gain = prior @ np.linalg.inv(prior + 0.09 * np.eye(4))
    away = paths - gain @ y
    products = np.einsum("pri,prj->rij", away, away) / 64
    assert (abs(products.mean(0) - prior + gain @ prior) < Z * stats.sem(products)).all()


def test_npde_are_the_same_from_a_temporary_file(monkeypatch):
    fit = true_fit("doses")
    in_memory = fit.npde(subjects=fit.data.subjects[:20])
    monkeypatch.setattr("csaem.diagnostics.npde.MOST_BYTES", 1)
    pd.testing.assert_frame_equal(fit.npde(subjects=fit.data.subjects[:20]), in_memory)


def test_an_effect_whose_sd_is_held_at_zero_takes_no_draws():
    rows = pd.DataFrame({"id": 1, "time": [1.0, 2, 3], "y": [0.3, 1.2, 0.8]})
    held = at(written(ROUTES["kalman"]), rows, {"w": 0})
    plain = at(written(f"b = Real(1); {WANDER} observe y ~ Normal(X, 0.3)"), rows)
    for call in "predict", "states", "residuals":
        pd.testing.assert_frame_equal(getattr(held, call)(), getattr(plain, call)())


@pytest.mark.parametrize("subjects", [4, 300])
def test_a_finer_likelihood_grid_is_the_likelihood_too(subjects):
    """A polynomial gives half of the large study's grid, but does not fit the small one's."""
    sde = written("m = Real(0); s = Positive(1); observe y ~ Normal(m, s)")
    rows = csaem.simulate(sde, design(subjects, [1, 2, 3]), seed=1)
    grid = csaem.fit(sde, rows, seed=1).likelihood_grid("m", "s", points=5)
    for (s, m), value in grid.stack().items():
        assert value == pytest.approx(stats.norm.logpdf(rows.y, m, s).sum(), abs=0.1)


def test_a_band_that_reaches_a_level_of_zero_has_its_log_normal_quantiles():
    """Half of the subjects have not yet absorbed their dose."""
    model = written(
        "s = Positive(0.1); lag ~ LogNormal(0, 0.3); dose A(lag=lag); dA = -0.1*A*dt;"
        "observe y ~ LogNormal(log(A), s)"
    )
    table = pd.DataFrame({"ID": 1, "TIME": [0, 4], "AMT": [100, 0], "y": [None, 70]})
    fit = csaem.fit(model, table, fixed=model.parameters, seed=1)
    times = np.linspace(0.5, 1.8, 400)
    found = fit.predict(table[:1], times=times)
    bands = found[["lower", "individual", "upper", "measured_lower", "measured_upper"]]
    assert bands.notna().all(axis=None) and (found.lower <= found.upper).all()
    absorbed = stats.lognorm.cdf(times, 0.3)
    clear = np.abs(absorbed - 0.5) > 0.01
    np.testing.assert_array_equal((found.individual > 0)[clear], (absorbed > 0.5)[clear])
