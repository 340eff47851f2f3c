"""Nonlinear SDEs on both routes, against closed forms, grids and linear models in disguise."""

from dataclasses import replace

import exact
import grids
import numpy as np
import pandas as pd
import pytest
import studies
from scipy import stats

import csaem
from csaem.data.binding.roles import Binding
from csaem.engine.engine import Engine
from csaem.engine.problem import Problem
from csaem.engine.structs import Particles, Points, Proposal

# X = sinh(L) for an Ornstein-Uhlenbeck L, by Itô's formula.
DISGUISED = """
k = Positive(0.7); m = Real(1); w = Positive(0.4); g = Positive(0.5); s = Positive(0.15)
mu ~ Normal(m, w)
cosh_L = sqrt(1 + X^2); L = log(X + cosh_L)
dX = (k*(mu - L)*cosh_L + g^2*X/2)*dt + g*cosh_L*dW
observe y ~ Normal(L, s)
"""


def undisguised(table, p):
    t, y = grids.wide(table)
    grown = -np.expm1(-p["k"] * t)
    covariance = exact.ou_covariance(t, p["k"], p["g"]) + p["w"] ** 2 * np.outer(grown, grown)
    covariance += p["s"] ** 2 * np.eye(len(t))
    return exact.normal_logpdf(y[..., 0].T - p["m"] * grown, covariance[None]).sum()


@pytest.mark.parametrize("fixed", [{}, {"s": 1e-4}], ids=["noisy", "precise"])
def test_a_linear_model_in_disguise(fixed, either_route):
    model = studies.written(DISGUISED)
    table = csaem.simulate(model, studies.design(25, 0.4 * np.arange(1, 21)), fixed, seed=1)
    fit = csaem.fit(model, table, seed=1, fixed=fixed, start={"k": 2, "m": 0, "w": 1, "g": 1})
    assert fit.estimator == {"particles": "SaemDa", "quadrature": "Quadrature"}[either_route]
    grids.assert_near_maximum(fit, lambda p: undisguised(table, p))


@pytest.mark.usefixtures("instruction_set", "either_route")
def test_the_log_likelihood_has_its_stated_error():
    model = studies.written(DISGUISED)
    table = csaem.simulate(model, studies.design(6, np.arange(1, 9)), seed=1)
    found = [csaem.loglik(model, table, seed=seed) for seed in range(8)]
    z = [(value - undisguised(table, model.parameters)) / se for value, se in found]
    assert np.sum(np.square(z)) < stats.chi2(len(z)).isf(1e-3)


@pytest.mark.usefixtures("by_particles")
def test_precision_trades_time_for_error():
    model, table = studies.model("double_well"), studies.table("double_well").query("id <= 5")
    errors = [csaem.loglik(model, table, seed=1, precision=p).se for p in (1, 4)]
    assert errors[1] < min(errors[0], 0.05)


@pytest.mark.usefixtures("either_route")
def test_a_double_well_against_a_grid():
    table, x = (
        studies.table("double_well").query("id <= 20 and time <= 10"),
        np.arange(-45, 46) / 15,
    )
    y = grids.wide(table)[1]

    def loglik(p):
        densities = stats.norm.pdf(y, x, p["sigma"])

        def given(z):
            drift = p["a"] * (x - x**3) + p["b_pop"] + p["w_b"] * z
            move = grids.kernel(x, drift, np.full_like(x, p["gamma"]), 0.5)
            return grids.filtered(move, 1.0 * (x == 0)[None], densities)

        return grids.over_effect(given)

    grids.assert_near_maximum(csaem.fit(studies.model("double_well"), table, seed=1), loglik)


CIR = "k = Positive(0.8); m = Positive(2); g = Positive(0.6); dX = k*(m - X)*dt + g*sqrt(X)*dW;"


@pytest.mark.usefixtures("either_route")
def test_one_series_measured_exactly_against_its_closed_form():
    model = studies.written(CIR + "X(first) = y; observe y = X")
    generator, y = np.random.default_rng(1), [1.0]
    for _ in range(150):
        y.append(grids.cir_law(y[-1], 0.8, 2, 0.6, 0.5).rvs(random_state=generator))
    table, y = studies.design(1, 0.5 * np.arange(151)).assign(y=y), np.array(y)
    fit = csaem.fit(model, table, seed=1, start={"k": 3, "m": 1, "g": 0.2})
    grids.assert_near_maximum(
        fit, lambda p: grids.cir_law(y[:-1], *p.values(), 0.5).logpdf(y[1:]).sum()
    )


@pytest.mark.usefixtures("either_route")
def test_a_state_that_keeps_touching_zero():
    """Feller's condition fails, so steps overshoot and are truncated."""
    model, truth = (
        studies.written(CIR + "X(0) = 1; observe y ~ Normal(X, 0.1)"),
        {"m": 0.3, "g": 0.8},
    )
    table = csaem.simulate(model, studies.design(8, 0.5 * np.arange(1, 21)), truth, seed=1)
    edges = np.append(0, np.arange(0.002, 6, 0.004))
    x = (edges[1:] + edges[:-1]) / 2
    move = np.diff(grids.cir_law(x[:, None], 0.8, 0.3, 0.8, 0.5).cdf(edges))
    start = np.isclose(x, 1)[None] * 1.0
    expected = grids.filtered(move, start, stats.norm.pdf(grids.wide(table)[1], x, 0.1)).sum()
    grids.assert_loglik(csaem.loglik(model, table, truth, seed=1), expected)


def test_several_states_with_shared_noise_a_hidden_one_and_a_clock():
    """U = sinh(A), where A and B are linear. B is not measured, and C has no noise of its own."""
    model = studies.written(
        "a = Positive(0.8); g = Positive(0.4); s = Positive(0.1); cosh_A = sqrt(1 + U^2);"
        "A = log(U + cosh_A); B(0) ~ Normal(1, 0.5); dB = -0.5*B*dt + g*dW1 + 0.3*dW2;"
        "dU = ((B - a*A + sin(2*t))*cosh_A + g^2*U/2)*dt + g*cosh_A*dW1; dC = (A - C)*dt;"
        "observe y ~ Normal(C, s); observe z ~ Normal(A, 0.3)"
    )
    table = csaem.simulate(model, studies.design(15, 0.5 * np.arange(1, 13)), seed=1)
    y = np.concatenate([grids.wide(table, name)[1][..., 0].T for name in "yz"], axis=1)

    def loglik(p):
        # The states are A, B, C, sin(2 t) and cos(2 t).
        slope = np.diag([-p["a"], -0.5, -1, 0, 0])
        slope[0, [1, 3]] = slope[2, 0] = 1
        slope[3, 4], slope[4, 3] = 2, -2
        root = np.array([[p["g"], 0], [p["g"], 0.3], [0, 0], [0, 0], [0, 0]])
        steps = [exact.quick_transition(slope, root @ root.T, 0.5)] * 12
        start = np.array([0, 1, 0, 0, 1.0]), np.diag([0, 0.25, 0, 0, 0])
        mean, covariance = exact.path_moments(steps, *start)
        seen = np.append(np.arange(2, 60, 5), np.arange(0, 60, 5))
        errors = np.diag(np.repeat([p["s"] ** 2, 0.09], 12))
        return exact.normal_logpdf(y - mean[seen], covariance[np.ix_(seen, seen)] + errors).sum()

    grids.assert_near_maximum(
        csaem.fit(model, table, seed=1, start={"a": 2, "g": 1, "s": 0.4}), loglik
    )


@pytest.mark.parametrize("substeps", [10, 30, 100])
def test_finer_steps_do_not_freeze_the_system_noise(substeps):
    model = studies.model("ou")
    table = csaem.simulate(
        model, studies.design(20, 2 * np.arange(1, 16)), studies.OU_TRUTH, seed=1
    )
    fit = csaem.SaemDa(substeps=substeps).fit(model, table, seed=1, start={"log_tau": 1.1})
    best = csaem.fit(model, table, seed=1, start=studies.OU_TRUTH).estimates
    assert fit.substeps == substeps
    assert exact.ou(table, best) - exact.ou(table, fit.estimates) < 0.25


def test_steps_that_are_too_long_are_not_called_converged():
    fit = csaem.SaemDa(substeps=2).fit(
        studies.model("double_well"), studies.table("double_well"), seed=1
    )
    assert (fit.substeps, fit.converged) == (2, False)
    assert "sub-steps are too long" in fit.message


def test_growth_on_its_natural_scale_is_the_linear_model_of_its_log():
    table = studies.table("soybean")
    fit = csaem.fit(studies.model("soybean_gompertz"), table, seed=1)
    p = fit.estimates
    top = np.log(p["K_pop"]) - p["gamma"] ** 2 / (2 * p["rate"])
    on_log = p | {"top_pop": top, "w_top": p["w_K"], "L0": np.log(p["X0"])}
    assert (fit.estimator, fit.converged) == ("SaemMcmc", True)
    assert fit.loglik == pytest.approx(exact.soybean(table, on_log), abs=1e-3)
    assert fit.loglik == pytest.approx(-365.91, abs=0.01)


def test_a_geometric_state_measured_exactly_keeps_its_sign():
    model = studies.written("X(0) = 2; dX = 0.1*X*dt + 0.8*X*dW; observe y = X/3")
    table = csaem.simulate(model, studies.design(3, np.arange(1, 9)), seed=1)
    y = grids.wide(table)[1][..., 0]
    before = np.vstack([np.full(3, 2 / 3), y[:-1]])
    expected = stats.lognorm.logpdf(y, 0.8, scale=before * np.exp(0.1 - 0.32)).sum()
    assert csaem.loglik(model, table).value == pytest.approx(expected)


@pytest.mark.usefixtures("either_route")
def test_a_path_that_blows_up_costs_only_its_own_weight():
    """Beyond 1 the drift runs away, and in these times about one path in six does."""
    model = studies.written("dX = (X^3 - X)*dt + 0.8*dW; observe y ~ Normal(X, 0.5)")
    table, x = studies.design(2, [1, 2]).assign(y=[0.5, 0.9, -1.2, 0.1]), np.arange(-200, 201) / 50
    move = grids.kernel(x, x**3 - x, np.full_like(x, 0.8), 1)
    densities = stats.norm.pdf(grids.wide(table)[1], x, 0.5)
    expected = grids.filtered(move, 1.0 * (x == 0)[None], densities).sum()
    grids.assert_loglik(csaem.loglik(model, table, seed=1, precision=5), expected)


@pytest.mark.usefixtures("either_route")
def test_a_measurement_that_cannot_tell_the_sign():
    """The twisted proposal can follow only one sign, which would halve the likelihood."""
    model = studies.written("dX = -X*dt + dW; observe y ~ Normal(X^2, 0.4)")
    table, x = (
        csaem.simulate(model, studies.design(6, np.arange(1, 9)), seed=1),
        np.arange(-80, 81) / 20,
    )
    move = grids.kernel(x, -x, np.ones_like(x), 1)
    densities = stats.norm.pdf(grids.wide(table)[1], x * x, 0.4)
    expected = grids.filtered(move, 1.0 * (x == 0)[None], densities).sum()
    grids.assert_loglik(csaem.loglik(model, table, seed=1), expected)


@pytest.mark.usefixtures("either_route")
def test_the_growth_model_against_a_grid():
    model = studies.model("growth")
    table = csaem.simulate(model, studies.design(1, np.arange(1, 41)), seed=1).astype({"time": int})
    fit = csaem.fit(model, table, seed=1, start={"sigma_v": 8, "sigma_w": 1})
    grids.assert_near_maximum(fit, lambda p: grids.growth(table, *p.values())[0])


@pytest.mark.usefixtures("either_route")
def test_noise_that_the_data_put_at_zero_is_an_edge():
    model = studies.written(
        "v = Positive(1); g = Positive(0.3); s = Positive(0.2); C(0) = 10;"
        "dC = -v*C/(3 + C)*dt + g*dW; observe y ~ Normal(C, s)"
    )
    table = csaem.simulate(model, studies.design(8, np.arange(1, 13)), {"g": 0, "s": 1e-9}, seed=1)
    table["y"] += 0.2 * (-1) ** table.time  # errors that no system noise could make
    fit, ode = (csaem.fit(model, table, seed=1, fixed=fixed) for fixed in ({}, {"g": 0}))
    assert (fit.converged, fit.at_edge) == (True, {"g": 0})
    assert (ode.estimator, ode.fixed) == ("SaemMcmc", ["g"])
    assert fit.loglik == pytest.approx(ode.loglik, abs=0.1)


@pytest.mark.usefixtures("either_route")
def test_the_same_bits_on_any_number_of_threads():
    model = studies.written(DISGUISED)
    table = csaem.simulate(model, studies.design(14, np.arange(1, 9)), seed=1).sample(
        frac=0.8, random_state=1
    )
    options = {"seed": 1, "fixed": {"s": 0.15}, "precision": 0.5, "max_iterations": 5}
    first, *others = (csaem.fit(model, table, threads=n, **options) for n in (1, 2, 7))
    for other in others:
        for name in "trace", "covariance", "individuals":
            pd.testing.assert_frame_equal(
                getattr(first, name), getattr(other, name), check_exact=True
            )


@pytest.mark.usefixtures("either_route")
def test_individuals_are_posterior_means():
    model = studies.written(DISGUISED)
    table = csaem.simulate(model, studies.design(12, np.arange(1, 9)), seed=1)
    fit, (t, y) = csaem.fit(model, table, seed=1, fixed=model.parameters), grids.wide(table)
    grown = -np.expm1(-0.7 * t)
    weight = np.linalg.solve(exact.ou_covariance(t, 0.7, 0.5) + 0.15**2 * np.eye(8), grown)
    precision = 1 / 0.16 + weight @ grown
    expected = (1 / 0.16 + weight @ y[..., 0]) / precision
    # Each subject has at least 64 nodes.
    np.testing.assert_allclose(fit.individuals.mu, expected, atol=4 / np.sqrt(64 * precision))


def test_settings_and_limits_are_checked():
    model, table = studies.model("double_well"), studies.table("double_well")
    with pytest.raises(csaem.ModelError, match="needs particles"):
        csaem.SaemMcmc().fit(model, table)
    with pytest.raises(csaem.DataError, match="steps, which is more than"):
        csaem.SaemDa(substeps=10**6).fit(model, table)
    with pytest.raises(ValueError, match="precision must be a positive number"):
        csaem.fit(model, table, precision=0)
    with pytest.raises(csaem.ModelError, match=r"line 4: .*noise of its own"):
        csaem.fit(
            studies.written("dX = -X^3*dt + dW; dZ = X*dt; observe y = X; observe z = Z"),
            table.assign(z=1),
        )


def test_replayed_scores_do_not_depend_on_the_neighbours_steps():
    model = studies.model("double_well")
    table = studies.table("double_well").query("id == 1 and time <= 3")
    copies = pd.concat([table] * 4000).assign(id=np.arange(4000).repeat(6))
    problem = Problem(Binding(model, copies), None)
    theta = problem.theta({"a": 3, "gamma": 1, "sigma": 0.2}) * [[1] * 5, [1, 1, 1, 1.01, 1]]
    points = Points(theta, np.arange(2, dtype=np.int32), theta)
    scores = []
    for others in 8, 32:
        is_odd = problem.timeline.subject % 2 == 1
        events = replace(
            problem.with_substeps(np.where(is_odd, others, 8)).engine.events,
            values=np.where(is_odd[:, None], np.nan, problem.engine.events.values),
        )
        engine = Engine(problem.engine.program, events, 2)
        particles = [
            Particles(Proposal.TWISTED, np.full(4000, 64), np.ones(4000), 0.8, k) for k in range(6)
        ]
        scores.append(
            [np.diff(engine.using(s).complete(points, np.zeros((4000, 1, 1)))) for s in particles]
        )
    assert stats.ttest_ind(*scores).pvalue > 1e-3


def test_exact_measurements_at_one_time_may_have_rows_of_their_own():
    model = studies.written(
        "dX = -X^3*dt + dW1; dZ = (X - Z)*dt + dW2; observe x = X; observe z = Z"
    )
    wide = csaem.simulate(model, studies.design(2, [0.5, 1, 2]), seed=1)
    long = pd.concat([wide.assign(z=np.nan), wide.assign(x=np.nan)], ignore_index=True)
    first, second = (csaem.loglik(model, table, seed=1) for table in (wide, long))
    assert abs(first.value - second.value) < 4 * np.hypot(first.se, second.se)


def test_states_may_be_negative_throughout():
    text = "c = Real({}); X(0) = c/2; dX = -X*log(X/c)*dt{}; observe y {}"
    design = studies.design(2, [1, 2, 3])
    for rest in ("", "~ Normal(X, 0.1)"), (" + 0.3*X*dW", "= X"):
        up, down = (studies.written(text.format(c, *rest)) for c in (2, -2))
        table = csaem.simulate(up, design, seed=1)
        mirrored = csaem.loglik(down, table.assign(y=-table.y))
        assert mirrored.value == pytest.approx(csaem.loglik(up, table).value)


def test_a_start_with_no_spread_leaves_the_others_alone():
    model = studies.written(
        "X(0) ~ Normal(0, 0); Z(0) ~ Normal(0, 1); dX = -X*dt; dZ = X*dt;"
        "observe y ~ Normal(X + Z, 1)"
    )
    found = csaem.loglik(model, studies.design(1, [1]).assign(y=1.0))
    assert found.value == pytest.approx(stats.norm.logpdf(1, 0, np.sqrt(2)), abs=1e-6)


@pytest.mark.parametrize(
    "rate, times", [(30, [1, 2, 3, 4, 5]), (1, [1, 2, 3, 4, 500])], ids=["fast", "a long gap"]
)
def test_default_steps_are_stable(rate, times):
    text = f"dX = -{rate}*(X + {{}})*dt + 0.5*dW; observe y ~ Normal(X, 0.2)"
    model, linear = studies.written(text.format("1e-9*tanh(X)")), studies.written(text.format(0))
    table = csaem.simulate(model, studies.design(1, times), seed=1)
    assert table.y.abs().max() < 2
    found = csaem.particle_filter(model, table, particles=4000, seed=1).loglik
    assert found == pytest.approx(csaem.loglik(linear, table).value, abs=0.2)


@pytest.mark.parametrize(
    "equations",
    ["next X ~ Normal(sin(X), 1); next Z = X", "dX = -X^3*dt + dW; dV = X*dt; dZ = V*dt"],
)
def test_an_exact_measurement_that_the_last_step_cannot_meet_is_refused(equations):
    with pytest.raises(csaem.ModelError, match="noise of its own"):
        csaem.loglik(
            studies.written(f"{equations}; observe y = Z"), studies.design(1, [3]).assign(y=1)
        )


@pytest.mark.usefixtures("either_route")
def test_impossible_data_have_no_likelihood():
    model = studies.written("dX = -X^3*dt + dW; observe y ~ Binomial(5, expit(X))")
    assert csaem.loglik(model, studies.design(1, [1, 2]).assign(y=[2, 7])).value == -np.inf


@pytest.mark.parametrize("share", [0.05, 1e-6])
def test_the_gaussian_filter_is_close_under_proportional_error(share):
    """It leads the search, so it must not reward a small error. Laplace's method errs by about
    share^2 here; a variance that was twice too large would give log(2) / 2."""
    model = csaem.Model(f"X(0) = 10\ndX = dW\nobserve y ~ Normal(X, {share}*X)")
    engine = Problem(Binding(model, studies.design(1, [4]).assign(y=12)), 1).engine
    x = 12 * (1 + share * np.linspace(-8, 8, 2001))
    expected = stats.norm.pdf(x, 10, 2) @ stats.norm.pdf(12, x, share * x) * (x[1] - x[0])
    found = engine.conditional(np.empty(0), np.empty((1, 1, 0)))[0, 0]
    assert found == pytest.approx(np.log(expected), abs=0.025)


@pytest.mark.usefixtures("either_route")
def test_standard_errors_when_a_precise_measurement_is_nonlinear_in_the_state():
    """The path is as good as seen, so its increments are a normal sample."""
    model = studies.written(
        "b = Real(0.01); g = Positive(0.2); dX = b*dt + g*dW; observe y ~ Normal(exp(X), 1e-4)"
    )
    table = csaem.simulate(model, studies.design(1, np.arange(1, 41)), seed=1)
    sd = np.diff(np.log(table.y), prepend=0).std()
    fit = csaem.fit(model, table, seed=1)
    assert fit.se == pytest.approx({"b": sd / np.sqrt(40), "g": sd / np.sqrt(80)}, rel=0.075)
