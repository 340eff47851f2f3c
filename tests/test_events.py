"""Events: their likelihoods against quadrature, their simulation, and their predictions."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from studies import assert_loglik, design, normal_rule, recovered, written

import csaem
from csaem.diagnostics.outcomes import kaplan_meier, survival_check
from csaem.diagnostics.scene import Scene

ROWS = pd.DataFrame(
    {
        "id": [1, 1, 1, 2, 2, 3, 3, 3],
        "time": [0.02, 1.5, 4, 0.7, 3, 0, 2, 5],
        "e": [1, np.nan, 0, 1, 1, 0, 1, 0],
        "x": [0, 1, 1, 2, 2, 1, 0, 3],
    }
)
HAZARDS = {
    "0.3": lambda t, x: 0.3,
    "0.4*t^-0.6": lambda t, x: 0.4 * t**-0.6,
    "exp(-1 + 0.5*log(t))": lambda t, x: np.exp(-1) * t**0.5,
    "0.2*exp(0.3*t)": lambda t, x: 0.2 * np.exp(0.3 * t),
    "0.2*exp(0.4*x)": lambda t, x: 0.2 * np.exp(0.4 * x),
    "0.4*t^-0.7*exp(0.4*x)": lambda t, x: 0.4 * t**-0.7 * np.exp(0.4 * x),
    "0.5*t^-0.5/(1 + t^0.5)": lambda t, x: 0.5 * t**-0.5 / (1 + t**0.5),
    "0.1 + 0.5*(t > 1)": lambda t, x: 0.1 + 0.5 * (t > 1),
}


def by_quadrature(hazard, table):
    total = 0.0
    for _, rows in table.groupby("id"):
        before, x, since = 0, rows.x.iloc[0], 0.0
        for row in rows.itertuples():
            edges = np.unique(np.clip([before, 1, row.time], before, row.time))
            since += sum(integrate.quad(hazard, a, b, (x,))[0] for a, b in pairwise(edges))
            if row.e == 1 and getattr(row, "cens", 0):
                total += np.log(-np.expm1(-since))
            elif row.e in (0, 1):
                total += (np.log(hazard(row.time, x)) if row.e else 0) - since
            before, x, since = row.time, row.x, since * np.isnan(row.e)
    return total


@pytest.mark.parametrize("cens", [0, 1])
@pytest.mark.parametrize("hazard", HAZARDS)
def test_likelihood_of_any_hazard(hazard, cens):
    table = ROWS.assign(cens=cens * (ROWS.e == 1))
    found = csaem.loglik(written(f"observe e ~ Events({hazard})"), table)
    assert_loglik(found, by_quadrature(HAZARDS[hazard], table), 1e-5)


@pytest.mark.parametrize("hazard", ["0.4*t^-0.7*exp(0.4*x)", "0.5*t^-0.5/(1 + t^0.5)"])
def test_an_infinite_hazard_beside_a_noisy_marker(hazard):
    marker = "dX = -X*dt + dW; observe y ~ Normal(X, 0.5)"
    table = ROWS.assign(y=np.linspace(-1, 1, len(ROWS)))
    both = csaem.loglik(written(f"{marker}; observe e ~ Events({hazard})"), table, precision=10)
    alone = csaem.loglik(written(marker), table).value
    assert_loglik(both, alone + by_quadrature(HAZARDS[hazard], table), 1e-3)


def test_a_hazard_that_follows_a_dosed_state():
    table = pd.DataFrame(
        {"id": 1, "time": [0, 2, 3, 6], "amt": [4, 0, 4, 0], "e": [np.nan, 1, np.nan, 0]}
    )
    found = csaem.loglik(written("dose A; dA = -A/2*dt; observe e ~ Events(0.1*A)"), table)
    total = 0.8 * (2 - np.exp(-3) - np.exp(-1.5))
    assert_loglik(found, np.log(0.4 * np.exp(-1)) - total)


FRAILTY = """rate = Positive(0.5); shape = Positive(0.6); w = Positive(0.6); u ~ Normal(0, w)
observe e ~ Events(rate*exp(u)*shape*t^(shape - 1))"""


def test_repeated_events_with_a_frailty():
    fit = recovered(written(FRAILTY), design(400, [10]))
    (rate, shape, w), (z, weights) = fit.estimates.values(), normal_rule()
    exact = 0.0
    for _, rows in fit.data.frame.groupby("id"):
        own, times = rate * np.exp(w * z), rows.time[rows.e == 1].to_numpy()
        terms = np.log(np.outer(own, shape * times ** (shape - 1))).sum(axis=1) - own * 10**shape
        exact += special.logsumexp(terms, b=weights)
    assert abs(fit.loglik - exact) < 4 * fit.loglik_se + 1e-3
    assert stats.kstest(fit.residuals()["residual"], "norm").pvalue > 0.001


@pytest.mark.parametrize(
    ("hazard", "total"),
    [
        ("0.2*t^-0.6", lambda t: 0.5 * t**0.4),
        ("0.05*exp(0.4*t)", lambda t: 0.125 * np.expm1(0.4 * t)),
        ("0.3*(t > 2.01)", lambda t: 0.3 * np.maximum(t - 2.01, 0)),
    ],
)
def test_simulated_times_have_their_law(hazard, total):
    table = csaem.simulate(written(f"observe e ~ Event({hazard})"), design(6000, [3, 8]), seed=1)
    last = table.groupby("id").last()
    assert (last.time[last.e == 0] == 8).all() and (table.groupby("id").e.sum() == last.e).all()
    chance, times = -np.expm1(-total(8)), last.time[last.e == 1]
    assert stats.binomtest(len(times), 6000, chance).pvalue > 0.001
    assert (total(times) > 0).all()
    assert stats.kstest(-np.expm1(-total(times)) / chance, "uniform").pvalue > 0.001


def test_competing_risks_end_each_other():
    model = written(
        "a = Positive(0.2); b = Positive(0.1); observe x ~ Event(a); observe y ~ Event(b)"
    )
    table = recovered(model, design(1000, [5])).data.frame
    assert (table.x.fillna(0) + table.y.fillna(0)).groupby(table.id).sum().max() == 1
    assert (table.groupby("id").time.nunique() == 1).all()


def test_events_known_only_to_an_interval():
    visits = design(800, [1, 2, 3, 4]).assign(e=0, cens=0)
    visits.loc[3, ["e", "cens"]] = 1
    model = written("k = Positive(0.3); p = Positive(0.7); observe e ~ Event(k*p*t^(p - 1))")
    table = (fit := recovered(model, visits, censor=True)).data.frame
    curve = survival_check(Scene(fit), 0, 200)
    assert curve.observed.between(curve.lower, curve.upper).mean() > 0.7
    assert set(table.time) == {1, 2, 3, 4} and (table.cens == table.e).all()


JOINT = """rate = Positive(0.5); gamma = Positive(0.6); h0 = Positive(0.08); beta = Real(1)
dX = rate*(1 - X)*dt + gamma*dW; observe y ~ Normal(X, 0.3); observe e ~ Event(h0*exp(beta*X))"""


def on_a_grid(rows, rate, gamma, h0, beta, step=0.01):
    """The likelihood, by the forward equation with killing."""
    x = np.linspace(-3, 5, 641)
    decay = np.exp(-rate * step)
    move = stats.norm.pdf(
        x[:, None], 1 + (x - 1) * decay, gamma * np.sqrt((1 - decay**2) / (2 * rate))
    )
    hazard, mass, now = h0 * np.exp(beta * x), 1.0 * (np.abs(x) < 1e-9), 0
    half = np.exp(-hazard * step / 2)
    move = half[:, None] * move / move.sum(axis=0) * half
    for row in rows.itertuples():
        for _ in range(round((row.time - now) / step)):
            mass = move @ mass
        now = row.time
        mass = mass * (stats.norm.pdf(row.y, x, 0.3) if row.y == row.y else 1)
        mass = mass * (hazard if row.e == 1 else 1)
    return mass.sum()


@pytest.fixture(scope="module")
def joint():
    return recovered(written(JOINT), design(120, [1, 2, 3, 4]))


def test_a_joint_model_has_the_likelihood_of_a_killed_diffusion():
    table = csaem.simulate(model := written(JOINT), design(8, [1, 2, 3]), seed=2)
    table["time"] = np.ceil(table.time * 100) / 100
    exact = sum(
        np.log(on_a_grid(rows, *model.parameters.values())) for _, rows in table.groupby("id")
    )
    assert_loglik(csaem.loglik(model, table, seed=1, precision=3), exact, 0.005)


def test_the_chance_of_no_event_given_the_markers(joint):
    seen = pd.DataFrame({"id": 1, "time": [1, 2], "y": [1.2, 2.1], "e": [np.nan, 0]})
    found = joint.predict(seen, times=[3.5], draws=4000).query("output == 'e'").iloc[0]
    later = pd.concat([seen, pd.DataFrame({"time": [3.5], "e": [0]})])
    exact = on_a_grid(later, *joint.estimates.values()) / on_a_grid(seen, *joint.estimates.values())
    assert found.individual == pytest.approx(exact, abs=4 * 0.2 / 4000**0.5)
    dead = joint.predict(seen.assign(e=[np.nan, 1]), times=[3.5]).query("output == 'e'")
    assert dead.individual.item() == 0


def test_a_joint_model_has_every_diagnostic(joint, tmp_path):
    curve = survival_check(Scene(joint), 1, 200)
    assert curve.observed.between(curve.lower, curve.upper).mean() > 0.8
    assert set(joint.states(subjects=[1])["state"]) == {"X"}
    assert joint.npde(replicates=200).groupby("output").npde.count().to_dict()["e"] == 0
    assert joint.simulate(replicates=2).id.nunique() == 240
    joint.save(tmp_path / "joint.fit")
    csaem.load(tmp_path / "joint.fit").report(tmp_path / "joint.html")
    assert "Kaplan-Meier" in (tmp_path / "joint.html").read_text()


def test_the_predictive_check_allows_for_dropout():
    text = (
        "w = Positive(1); u ~ Normal(0, w); observe y ~ Normal(u, 0.1); observe e ~ "
        "Event(0.3*exp(2*u))"
    )
    fit = recovered(written(text), design(600, [0, 2, 4]))
    table = fit.vpc(replicates=200)
    late = table.query("x == 4 and percentile == 50").iloc[0]
    assert late.lower < late.observed < late.upper < -0.3


def test_kaplan_meier_agrees_with_scipy():
    times, happened = np.array([1.0, 2, 2, 2, 3, 5, 6]), np.array([1, 1, 0, 1, 0, 1, 0], bool)
    exact = stats.ecdf(stats.CensoredData.right_censored(times, ~happened)).sf
    np.testing.assert_allclose(
        kaplan_meier(times, happened, np.arange(7.0)), exact.evaluate(np.arange(7.0))
    )


@pytest.mark.parametrize(
    ("text", "table", "message"),
    [
        ("observe e ~ Event(1)", ROWS, "already had its e"),
        ("observe e ~ Events(1)", ROWS.assign(e=2), "0 or 1"),
        ("observe e ~ Events(1)", ROWS.assign(time=ROWS.time - 1), "before"),
        ("observe e ~ Events(1)", ROWS.assign(e=0, cens=-1), "CENS is 1 if it happened"),
        ("k = Real(1); observe e ~ Events(k*(1.5 - x))", ROWS, "hazard .* is negative"),
        (
            "observe e ~ Events(1)",
            ROWS.assign(evid=[0, 3, 0, 0, 0, 0, 0, 0]),
            "would lose the risk",
        ),
        (
            "observe e ~ Events(1); observe f ~ Event(1)",
            ROWS.assign(f=[0] + [None] * 7),
            "whether it had its f",
        ),
        ("observe e ~ Events(-1)", ROWS, "cannot be -1"),
        ("next X = X; observe e ~ Events(1)", ROWS, "needs continuous time"),
    ],
)
def test_bad_events_are_named(text, table, message):
    with pytest.raises((csaem.DataError, csaem.ModelError), match=message):
        csaem.fit(written(text), table)


def test_a_clock_that_each_event_resets():
    model = written("dH = dt; reset H after e; observe e ~ Events(H)")
    table = design(1, [1, 2, 5]).assign(e=[0, 1, 0])
    assert_loglik(csaem.loglik(model, table), np.log(2) - 2 - 4.5)
    with pytest.raises(csaem.ModelError, match="not simulated"):
        csaem.simulate(model, table)


def test_an_events_row_does_not_reset_a_count():
    model = written("dH = dt; reset H after c; observe c ~ Normal(H, 0.01); observe e ~ Events(1)")
    table = csaem.simulate(model, design(5, [3, 6]), seed=1)
    exact = stats.norm.logpdf(table.c.dropna(), 3, 0.01).sum() - 30
    assert_loglik(csaem.loglik(model, table), exact)


def test_an_events_row_lies_on_the_line_of_a_covariate():
    rows = csaem.read_data(design(20, [0, 10]).assign(W=lambda x: x.time), covariates="linear")
    table = csaem.simulate(written("observe e ~ Event(0.1*W)"), rows, seed=1)
    np.testing.assert_allclose(table.W, table.time)


def test_a_hazard_whose_integral_is_a_log():
    model = written("a = Real(-1); dX = 0*dt; X(1) = 0; observe e ~ Event(t^a)")
    assert_loglik(csaem.loglik(model, design(1, [3]).assign(e=1)), -2 * np.log(3))


DOSED = design(1, [0, 5]).assign(amt=[2, 0], e=[np.nan, 1])


@pytest.mark.parametrize("marker", ["", "dX = -X*dt + dW; observe y ~ Normal(X, 1)"])
@pytest.mark.parametrize(
    ("hazard", "columns", "exact"),
    [
        ("0.1*tad^-0.5", {"addl": [2, 0], "ii": [2, 0]}, np.log(0.1) - 0.2 * (1 + 2 * 2**0.5)),
        ("where(t > 1, 0.1*(t - 1)^-0.5, 0)", {}, np.log(0.05) - 0.4),
        (
            "t^0.5*A",
            {"ss": [1, 0], "ii": [50, 0]},
            np.log(5**0.5 * 2) - 5 - np.pi**0.5 * special.gammainc(1.5, 5),
        ),
    ],
)
def test_hazards_that_are_singular_elsewhere(hazard, columns, exact, marker):
    model = written(f"dose A; dA = -A*dt; observe e ~ Event({hazard}); {marker}")
    table = DOSED.assign(y=[np.nan, 0], **columns)
    rest = csaem.loglik(written(f"dose A; dA = -A*dt; {marker}"), table).value if marker else 0
    assert_loglik(csaem.loglik(model, table, precision=10), exact + rest, 1e-3)
