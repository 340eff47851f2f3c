"""Poor starts, other units, edges, ridges, and fits that must not claim to have converged."""

import exact
import numpy as np
import pytest
import studies

import csaem
from csaem.model.builtin import builtin_text

MAXIMA = {"soybean": [-365.9141], "ou": [355.9898], "theophylline": [-179.9501, -178.11]}


def assert_reaches(fit, maxima, shift=0):
    assert fit.converged, fit.message
    assert not fit.inseparable
    assert min(abs(fit.loglik + shift - maximum) for maximum in maxima) < 0.01 + 3 * fit.loglik_se


@pytest.mark.parametrize("name", MAXIMA)
@pytest.mark.parametrize("pattern", [[5], [0.2], [5, 0.2], [0.2, 5], [5, 5, 0.2], [0.2, 0.2, 5]])
def test_starts_five_times_off(name, pattern):
    model = studies.model(name)
    start = {k: v * f for (k, v), f in zip(model.parameters.items(), pattern * 8)}
    assert_reaches(csaem.fit(model, studies.table(name), seed=1, start=start), MAXIMA[name])


@pytest.mark.parametrize("factor", [1e6, 1e-6])
@pytest.mark.parametrize(
    "name, columns, powers",
    [
        ("ou", ["y"], {"k": 1, "w_k": 1, "gamma": 1, "sigma": 1}),
        ("soybean", ["time"], {"rate": -1, "gamma": -0.5}),
        ("theophylline", ["conc"], {"V_pop": -1, "CL_pop": -1, "gamma": 1, "sigma": 1}),
    ],
)
def test_units_do_not_matter(name, columns, powers, factor):
    model, table = studies.model(name), studies.table(name)
    plain = csaem.fit(model, table, seed=1)
    table[columns] *= factor
    start = {k: model.parameters[k] * factor**power for k, power in powers.items()}
    fit = csaem.fit(model, table, seed=1, start=start)
    assert_reaches(fit, MAXIMA[name], shift=len(table) * np.log(factor) * (columns != ["time"]))
    unit = np.array([factor ** powers.get(k, 0) for k in fit.estimates])
    np.testing.assert_allclose(fit.table.se / unit, plain.table.se, rtol=0.02)
    assert not (abs(fit.table.estimate / unit - plain.table.estimate) > 0.05 * plain.table.se).any()


@pytest.mark.parametrize("variance", ["gamma", "sigma", "w_top"])
def test_a_variance_started_near_zero_does_not_stay_there(variance):
    fit = csaem.fit(
        studies.model("soybean"), studies.table("soybean"), seed=1, start={variance: 1e-9}
    )
    assert_reaches(fit, MAXIMA["soybean"])


def test_a_plateau_is_not_taken_for_the_maximum():
    """From this start the time constant sinks until the path is white noise."""
    model = studies.model("ou")
    table = csaem.simulate(
        model, studies.design(20, 2.0 * np.arange(1, 16)), studies.OU_TRUTH, seed=1
    )
    start = {"log_tau": -3, "k": 36, "w_k": 5, "gamma": 1}
    assert_reaches(
        csaem.fit(model, table, seed=1, start=start), [csaem.fit(model, table, seed=1).loglik]
    )


def test_subjects_that_are_all_alike_put_the_effects_sd_at_zero():
    model = csaem.Model(
        "m = Real(0)\nw = Positive(1)\ns = Positive(1)\nb ~ Normal(m, w)\nobserve y ~ Normal(b, s)"
    )
    table = studies.design(10, [1, 2, 3]).assign(y=np.tile([1.0, 2, 6], 10))
    fit = csaem.fit(model, table, seed=1)
    sd = np.std([1, 2, 6])
    assert (fit.converged, fit.at_edge) == (True, {"w": 0})
    assert fit.estimates == pytest.approx({"m": 3, "w": 0, "s": sd}, abs=1e-3)
    assert fit.se["m"] == pytest.approx(sd / np.sqrt(30), rel=1e-3)


def test_a_correlation_of_one_is_an_edge():
    model = studies.model("theophylline", add="rho = Between(-1, 1, 0)\ncorr(CL, V) = rho")
    fit = csaem.fit(model, studies.table("theophylline"), seed=1, fixed={"gamma": 0})
    assert (fit.converged, fit.at_edge) == (True, {"rho": 1})
    assert fit.loglik > MAXIMA["theophylline"][0]


@pytest.mark.parametrize("kind", ["Positive", "Real"])
@pytest.mark.parametrize(
    "declared, name", [("rate    = Positive(0.05)", "rate"), ("top_pop = Real(3)", "top_pop")]
)
def test_only_a_product_matters(declared, name, kind):
    model = studies.model(
        "soybean", (declared, f"{name} = a*b"), add=f"a = {kind}(0.3)\nb = {kind}(0.5)"
    )
    table = studies.table("soybean")
    fit, plain = csaem.fit(model, table, seed=1), csaem.fit(studies.model("soybean"), table, seed=1)
    assert (fit.converged, fit.inseparable) == (True, [["a", "b"]])
    assert "The data cannot separate a and b" in str(fit)
    assert fit.estimates["a"] * fit.estimates["b"] == pytest.approx(plain.estimates[name], rel=1e-3)
    assert np.isnan([fit.se["a"], fit.se["b"]]).all()
    assert fit.se["L0"] == pytest.approx(plain.se["L0"], rel=0.01)


def test_only_a_sum_of_variances_matters():
    model = csaem.Model(
        "m = Real(0)\nw = Positive(1)\ns = Positive(2)\nb ~ Normal(m, w)\nobserve y ~ Normal(b, s)"
    )
    table = csaem.simulate(model, studies.design(50, [1]), seed=1)
    fit = csaem.fit(model, table, seed=1)
    assert fit.inseparable == [["w", "s"]]
    assert np.hypot(fit.estimates["w"], fit.estimates["s"]) == pytest.approx(
        table.y.std(ddof=0), rel=1e-3
    )


def test_a_covariate_that_never_varies_leaves_its_coefficient_undetermined():
    model = studies.model(
        "soybean", ("(top_pop,", "(top_pop + b*(Year > 2000),"), add="b = Real(0)"
    )
    fit = csaem.fit(model, studies.table("soybean"), seed=1)
    assert (fit.inseparable, fit.estimates["b"]) == ([["b"]], 0)
    assert "do not determine b" in str(fit)


def test_a_narrow_peak_is_not_taken_for_a_ridge():
    """With years near 1989 the intercept and slope correlate at -0.9999999."""
    model = studies.model("soybean", ("(top_pop,", "(top_pop + b*Year,"), add="b = Real(0)")
    table = studies.table("soybean")
    fit = csaem.fit(model, table, seed=1)
    assert not fit.inseparable

    def loglik(p):
        years = table.groupby("Year")
        return sum(
            exact.soybean(rows, p | {"top_pop": p["top_pop"] + p["b"] * y}) for y, rows in years
        )

    centred = csaem.fit(model, table.assign(Year=table.Year - 1989), seed=1)
    assert fit.loglik == pytest.approx(loglik(fit.estimates), abs=1e-6)
    assert fit.loglik == pytest.approx(centred.loglik, abs=1e-4)
    assert fit.se["b"] == pytest.approx(centred.se["b"], rel=0.02)


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_a_fit_that_is_cut_short_says_so(limit):
    fit = csaem.fit(studies.model("ou"), studies.table("ou"), seed=1, max_iterations=limit)
    assert not fit.converged
    assert f"limit of {limit} steps" in fit.message
    assert "Not converged" in str(fit)


def test_an_unbounded_likelihood_never_converges():
    model = csaem.Model("m = Real(5)\ns = Positive(1)\nobserve y ~ Normal(m, s)")
    assert not csaem.fit(model, studies.design(5, [1, 2]).assign(y=2.0), seed=1).converged


def test_an_effect_that_only_some_subjects_have():
    model = csaem.Model(
        "m = Real(1)\nw = Positive(1)\ns = Positive(0.3)\n"
        "a ~ Normal(m, w*G)\nobserve y ~ Normal(a, s)"
    )
    table = csaem.simulate(
        model, studies.design(30, [1, 2, 3]).assign(G=lambda d: d.id % 2), seed=1
    )
    y, g = table.y.to_numpy().reshape(30, 3), np.arange(30)[:, None, None] % 2

    def loglik(p):
        return exact.normal_logpdf(y - p["m"], p["w"] ** 2 * g + p["s"] ** 2 * np.eye(3)).sum()

    exact.assert_is_maximum(csaem.fit(model, table, seed=1), loglik)


def assert_gets_as_high_as_from_the_truth(model, table, start):
    best = csaem.fit(model, table, seed=1)
    fit = csaem.fit(model, table, seed=1, start=start)
    assert fit.converged, fit.message
    assert fit.loglik > best.loglik - 0.01 - 4 * np.hypot(fit.loglik_se, best.loglik_se)
    return fit


def test_a_compartment_that_merges_with_another_is_found_again():
    model = csaem.Model.builtin("two_compartment_bolus")
    design = studies.design(15, np.append(0, np.geomspace(0.25, 72, 10)))
    table = csaem.simulate(model, design.eval("amt = 100*(time == 0)"), seed=1)
    assert_gets_as_high_as_from_the_truth(model, table, {"Q2": 1e4, "V2": 2})


def test_a_wide_effect_does_not_make_up_for_a_start_that_is_far_off():
    text = builtin_text("one_compartment_infusion").replace("\ngamma = 0", "\ngamma = Positive(1)")
    model = csaem.Model(text.replace("\nb = Positive(0.1)", "\nb = 0"))
    design = studies.design(20, np.append(0, np.geomspace(0.25, 24, 8))).assign(dur=1)
    table = csaem.simulate(model, design.eval("amt = 100*(time == 0)"), seed=1)
    assert_gets_as_high_as_from_the_truth(model, table, {"V_pop": 0.04})


def test_a_fit_leaves_a_plateau_where_the_process_is_white_noise(either_route):
    model = csaem.Model.builtin("cir")
    table = csaem.simulate(model, studies.design(12, np.arange(1, 11)), seed=1)
    fit = assert_gets_as_high_as_from_the_truth(model, table, {"rate": 30, "X0": 10, "gamma": 0.1})
    assert fit.estimator == {"particles": "SaemDa", "quadrature": "Quadrature"}[either_route]


def test_standard_errors_with_many_parameters_that_have_no_effects():
    """Their interactions are taken from a few of the nodes."""
    model = studies.written("""
        p = Positive(2); q = Positive(0.2); r = Positive(1); lag = Real(0.5); s = Positive(0.1)
        m = Real(2); w = Positive(0.5); a ~ Normal(m, w); b ~ Normal(m, w); c ~ Normal(m, w)
        observe y ~ Normal(a*exp(-p*t) + b*exp(-q*t) + c*sin(r*t + lag), s)
    """)
    t = np.geomspace(0.1, 10, 12)
    table = csaem.simulate(model, studies.design(20, t), seed=1)

    def loglik(p):
        shapes = np.array([np.exp(-p["p"] * t), np.exp(-p["q"] * t), np.sin(p["r"] * t + p["lag"])])
        covariance = p["w"] ** 2 * shapes.T @ shapes + p["s"] ** 2 * np.eye(len(t))
        residual = table.y.to_numpy().reshape(-1, len(t)) - p["m"] * shapes.sum(axis=0)
        return exact.normal_logpdf(residual, covariance[None]).sum()

    exact.assert_is_maximum(csaem.fit(model, table, seed=1), loglik)


def test_saem_alone_is_not_held_back_by_its_start():
    model = studies.written(
        "m = Positive(1); w = Positive(0.3); s = Positive(0.1); x ~ LogNormal(log(m), w);"
        "observe y ~ LogNormal(log(x), s)"
    )
    table = csaem.simulate(model, studies.design(8, np.arange(5)), seed=1)
    best = csaem.fit(model, table, seed=1)
    fit = csaem.SaemMcmc(finish=False).fit(model, table, seed=1, start={"m": 1000})
    assert abs(fit.estimates["m"] - best.estimates["m"]) < best.se["m"]


def test_two_equal_spreads_of_which_only_the_sum_matters_are_both_named():
    model = studies.written(
        "m = Real(1); v = Positive(0.5); w = Positive(0.5); s = Positive(0.3);"
        "a ~ Normal(0, v); b ~ Normal(0, w); observe y ~ Normal(m + a + b, s)"
    )
    fit = csaem.fit(model, csaem.simulate(model, studies.design(16, np.arange(5)), seed=1), seed=1)
    assert fit.inseparable == [["v", "w"]]
    assert np.isfinite([fit.se["m"], fit.se["s"]]).all()
