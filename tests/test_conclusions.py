"""Tests, intervals, bootstraps and studies, on a model whose answers have closed forms."""

import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import optimize, special, stats
from studies import OU_TRUTH, design, model, written

import csaem
from csaem.inference import replicates
from csaem.inference.refits import Refit

PLAIN = written("m = Real(1); s = Positive(1); observe y ~ Normal(m, s)")
MIXED = written("m = Real(1); w = Positive(1); b ~ Normal(m, w); observe y ~ Normal(b, 1)")
N = 30
DATA = csaem.simulate(PLAIN, design(N, [1]), {"m": 3}, seed=1)


@pytest.fixture(scope="module")
def fit():
    return csaem.fit(PLAIN, DATA, seed=1)


def test_a_derived_quantity_has_the_delta_methods_error(fit):
    m, s = DATA.y.mean(), DATA.y.std(ddof=0)
    found = fit.derive("m/s")
    assert found[:2] == pytest.approx([m / s, np.sqrt((1 + m**2 / s**2 / 2) / N)], rel=1e-3)


@pytest.mark.parametrize("text, cause", [("mm", "'m'"), ("m +", "derive"), ("y", "no parameter")])
def test_a_wrong_expression_is_explained(fit, text, cause):
    with pytest.raises(csaem.ModelError, match=cause):
        fit.derive(text)


def test_profile_intervals_are_those_of_the_likelihood_ratio(fit):
    m, s, limit = DATA.y.mean(), DATA.y.std(ddof=0), stats.chi2.ppf(0.95, 1)
    half = s * np.sqrt(np.expm1(limit / N))
    ratios = [
        optimize.brentq(lambda r: N * (2 * np.log(r) + r**-2 - 1) - limit, *ends)
        for ends in ((0.1, 1), (1, 10))
    ]
    found = fit.profile().table[["lower", "upper"]].to_numpy()
    np.testing.assert_allclose(found, [[m - half, m + half], s * np.array(ratios)], atol=0.002)


def test_a_profile_may_reach_the_edge():
    fit = csaem.fit(MIXED, DATA.assign(y=DATA.y / 2), seed=1)
    squares = DATA.y.var(ddof=0) / 4
    fall = lambda w: N * (np.log1p(w * w) + squares / (1 + w * w) - squares) - 3.8415  # noqa: E731
    found = fit.profile("w").table.loc["w"]
    assert (found.lower, found.upper) == pytest.approx([0, optimize.brentq(fall, 0, 5)], abs=0.005)


@pytest.mark.parametrize("squares", [1.3, 1.52])
def test_a_profile_checks_a_wald_interval_that_begins_at_zero(squares):
    """With the larger mean square, an SD of 0 is rejected though the Wald interval holds it."""
    model = written("m = Real(0); w = Positive(0.7); b ~ Normal(m, w); observe y ~ Normal(b, 1)")
    data = design(40, [1]).assign(y=lambda x: (-1.0) ** x.id * np.sqrt(squares))
    fit = csaem.fit(model, data, seed=1)

    def fall(w):
        return 40 * (np.log((1 + w * w) / squares) + squares / (1 + w * w) - 1) - 3.8415

    lower = optimize.brentq(fall, 0, fit.estimates["w"]) if fall(0) > 0 else 0
    assert fit.table.lower.w == 0 and (lower > 0) == (squares > 1.5)
    found = fit.profile("w")
    assert found.table.lower.w**2 == pytest.approx(lower**2, abs=0.004) and not found.notes


def test_a_location_is_tested_by_chi_squared_and_a_variance_by_the_mixture():
    data = csaem.simulate(MIXED, design(N, [1, 2]), {"m": 0.3, "w": 0.7}, seed=1)
    held = {"full": {}, "no mean": {"m": 0}, "no effect": {"w": 0}}
    fits = {name: csaem.fit(MIXED, data, fixed=x, seed=1) for name, x in held.items()}
    found = csaem.compare(fits)
    for name, share in ("no mean", 1), ("no effect", 0.5):
        statistic = 2 * (fits["full"].loglik - fits[name].loglik)
        assert found.tests.set_index("null").p[name] == pytest.approx(
            share * stats.chi2.sf(statistic, 1)
        )
    assert found.table.AIC["full"] == 4 - 2 * fits["full"].loglik
    assert "mixture" in repr(found)


def test_models_that_are_not_nested_are_not_tested(fit):
    other = written("m = Real(1); s = Positive(1); k = Real(1); observe y ~ StudentT(3, m*k, s)")
    assert csaem.compare([fit, csaem.fit(other, DATA, seed=1)]).tests.empty


def test_fits_of_different_data_are_refused(fit):
    assert len(csaem.compare([fit, csaem.fit(PLAIN, DATA[::-1], seed=1)]).table) == 2
    for other in DATA[1:], DATA.assign(y=DATA.y + 1e-3):
        with pytest.raises(csaem.DataError, match="different data"):
            csaem.compare([fit, csaem.fit(PLAIN, other, seed=1)])


@pytest.mark.parametrize("kind", ["subjects", "parametric"])
def test_a_bootstrap_finds_the_standard_error_of_a_mean(fit, kind):
    found = fit.bootstrap(150, kind=kind).table.loc["m"]
    assert found.se == pytest.approx(DATA.y.std(ddof=0) / N**0.5, rel=4 / 300**0.5)
    assert abs(found.bias) < 4 * found.se / 150**0.5


def test_a_study_finds_the_bias_and_coverage_of_a_small_sample():
    found = csaem.study(PLAIN, design(4, [1]), replicates=300, seed=1).table
    covered = 1 - 2 * stats.t.sf(1.96 * (3 / 4) ** 0.5, 3)
    assert abs(found.coverage["m"] - covered) < 4 * (covered * (1 - covered) / 300) ** 0.5
    assert abs(found["mean"]["s"] - stats.chi.mean(3) / 2) < 4 * found["bias error"]["s"]


def test_replicates_that_fail_are_counted_and_shown():
    risky = written("m = Real(1); b ~ Normal(m, 1); observe y ~ Normal(log(b), 1)")
    found = csaem.study(risky, design(4, [1]), replicates=8, seed=1)
    assert 0 < len(found.failures) < 8 == len(found.estimates)
    assert f"{len(found.failures)} failed" in repr(found)
    assert "cannot be drawn" in repr(found)


def ou_study(count=6, **options):
    rows = design(20, np.arange(1, 9))
    return csaem.study(model("ou"), rows, OU_TRUTH, replicates=count, seed=1, **options)


def test_the_result_does_not_depend_on_the_executor(fit):
    alone, profile = ou_study(), fit.profile().table
    for executor in ThreadPoolExecutor(3), ProcessPoolExecutor(2, get_context("spawn")):
        with executor:
            assert ou_study(executor=executor).estimates.equals(alone.estimates)
            assert fit.profile(executor=executor).table.equals(profile)


def test_killing_a_dask_worker_changes_no_result(tmp_path):
    path, options = tmp_path / "checkpoint", {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as background,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        running = background.submit(ou_study, 40, executor=client, checkpoint=path)
        while not (running.done() or (path.exists() and path.stat().st_size > 3000)):
            time.sleep(0.005)
        assert not running.done()
        os.kill(victim, signal.SIGKILL)
        pd.testing.assert_frame_equal(running.result().estimates, ou_study(40).estimates)
        client.wait_for_workers(2)


def test_a_study_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    path, whole = tmp_path / "checkpoint", ou_study()
    ou_study(4, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-10])
    calls, refit = [], Refit.__call__
    monkeypatch.setattr(Refit, "__call__", lambda *args: calls.append(1) or refit(*args))
    assert ou_study(checkpoint=path).estimates.equals(whole.estimates)
    assert len(calls) == 3


def test_a_positive_quantity_gets_an_interval_on_the_log_scale(fit):
    assert fit.derive("s")[2:] == pytest.approx(fit.intervals().loc["s"].tolist())
    assert fit.derive("s^2")[2:] == pytest.approx((fit.intervals().loc["s"] ** 2).tolist())
    with pytest.raises(csaem.ModelError, match="undefined"):
        fit.derive("log(-s)")


def test_no_test_is_given_where_a_parameter_vanishes():
    text = "m = Real(1); s = Positive(1); a = Real(0.5); k = Real(1); observe y ~ Normal(%s, s)"
    wave = written(text % "m + a*sin(k*t)")
    data = csaem.simulate(wave, design(10, np.arange(6)), {"a": 2}, seed=1)
    flat, full = csaem.fit(PLAIN, data, seed=1), csaem.fit(wave, data, seed=1)
    compared = csaem.compare([flat, full])
    assert compared.tests.empty and "do not determine a and k" in compared.notes[0]


def test_a_profile_needs_a_maximum():
    with pytest.raises(csaem.ModelError, match="starts from a maximum"):
        csaem.SaemMcmc(finish=False).fit(MIXED, DATA, seed=1).profile()


def test_a_design_of_intervals_is_not_simulated_as_another():
    binned = DATA.assign(y=np.ceil(DATA.y), limit=np.ceil(DATA.y) - 1, cens=1)
    with pytest.raises(csaem.DataError, match="within intervals"):
        csaem.fit(PLAIN, binned, seed=1).bootstrap(5, kind="parametric")


@pytest.mark.parametrize("share", [0.98, 1.02])
def test_an_sd_has_an_interval_from_zero_if_that_of_its_mean_square_holds_the_error(share):
    model = written("m = Real(0); w = Positive(0.7); b ~ Normal(m, w); observe y ~ Normal(b, 1)")
    data, reach = design(40, [1]), np.exp(stats.norm.ppf(0.975) * np.sqrt(2 / 40))
    data["y"] = (-1.0) ** data.id * np.sqrt(share * reach)
    assert (csaem.fit(model, data, seed=1).table.lower.w == 0) == (share < 1)


def test_a_bootstraps_replicates_are_the_maxima_of_their_data(monkeypatch):
    """Five effects need importance sampling, whose error a replicate may double."""
    names = "abcde"
    model = written(
        "; ".join(
            f"m{x} = Real(1); w{x} = Positive(1); u{x} ~ Normal(m{x}, w{x}); "
            f"observe {x} ~ Poisson(exp(u{x}))"
            for x in names
        )
    )
    fit = csaem.fit(model, csaem.simulate(model, design(40, [1, 2, 3]), seed=1), seed=1)
    tables, resampled = [], replicates._resampled
    monkeypatch.setattr(
        replicates, "_resampled", lambda *args: tables.append(resampled(*args)) or tables[-1]
    )
    found = fit.bootstrap(2, threads=1)
    nodes = np.linspace(-8, 8, 801)
    for table, (_, row) in zip(tables, found.estimates.iterrows(), strict=True):
        for x in names:
            total = table.frame[x].to_numpy().reshape(40, 3).sum(axis=1)[:, None]

            def loss(theta, total=total):
                u = theta[0] + theta[1] * nodes
                return -special.logsumexp(total * u - 3 * np.exp(u) - nodes**2 / 2, axis=1).sum()

            exact = optimize.minimize(loss, [1, 1], method="Nelder-Mead").x
            for name, value in zip([f"m{x}", f"w{x}"], exact):
                assert abs(row[name] - value) < 3 * 0.12 * fit.se[name]
