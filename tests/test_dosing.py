"""Exposure, new subjects and the choice of a dose, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, optimize, stats
from studies import normal_rule, written

import csaem

BOLUS = "k = Positive(0.1); V = Positive(10); s = Positive(1); dose A; dA = -k*A*dt; C = A/V"
SEEN = "; observe y ~ Normal(C, s)"
ORAL = (
    "CL = 2; V = 10; s = Positive(1); ka ~ LogNormal(0.3, 0.4); L ~ LogNormal(-0.5, 0.5); "
    "dose G(lag=L); dG = -ka*G*dt; dA = (ka*G - CL/V*A)*dt; C = A/V"
)
NOISY = "k = 0.1; V = 10; s = Positive(0.5); dose A; dA = -k*A*dt + 4*dW; C = A/V"


def known(text, **columns):
    """A fit that holds the declared values."""
    model = written(text + SEEN)
    rows = {"ID": 1, "TIME": [0, 5, 6], "AMT": [100, 0, 0], "y": [None, 5, 4], **columns}
    return csaem.fit(model, pd.DataFrame(rows), fixed=model.parameters, seed=1)


def assert_mean(values, exact):
    assert abs(np.mean(values) - exact) < 4 * stats.sem(values) + 1e-4 * abs(exact)


def test_a_regimen_has_a_row_for_each_dose_and_a_subject_for_each_value():
    plan = csaem.regimen([100, 200], every=12, doses=2, start=6, duration=2, WT=[60, 80], SEX="F")
    assert plan.to_dict("list") == {
        **{"ID": [1, 1, 2, 2], "TIME": [6, 18, 6, 18], "AMT": [100, 100, 200, 200]},
        **{"EVID": [1] * 4, "DUR": [2] * 4, "WT": [60, 60, 80, 80], "SEX": ["F"] * 4},
    }


@pytest.mark.parametrize("as_one_row", [False, True])
@pytest.mark.parametrize("start", [0, 156, 150.5])
def test_repeated_boluses(start, as_one_row):
    plan = csaem.regimen(100, every=12, doses=15)
    plan = plan.head(1).assign(ADDL=14, II=12) if as_one_row else plan
    found = known(BOLUS).exposure(plan, "A/V", start=start, end=168, draws=2).iloc[0]
    doses = np.arange(0, 168, 12)
    area = 100 * (np.exp(-0.1 * (start - doses).clip(0)) - np.exp(-0.1 * (168 - doses))).sum()
    trough = 10 * np.exp(-0.1 * (168 - doses)).sum()
    least = 10 * np.exp(-0.1 * ((until := 12 * (start // 12 + 1)) - doses[doses < until])).sum()
    exact = [area, trough * np.exp(1.2), 156, least, trough]
    np.testing.assert_allclose(
        found[["auc", "max", "time_of_max", "min", "last"]].tolist(), exact, 5e-4
    )


def test_the_peak_after_a_lag_is_found_between_rows_in_every_draw():
    fit, plan = known(ORAL), csaem.regimen(100)
    found, ka, lag = (fit.exposure(plan, x, end=48, draws=300) for x in ("C", "ka", "L"))
    ka, lag = ka["last"], lag["last"]
    delay = np.log(ka / 0.2) / (ka - 0.2)
    left = (np.exp(-0.2 * (48 - lag)) / 0.2 - np.exp(-ka * (48 - lag)) / ka) * ka / (ka - 0.2)
    np.testing.assert_allclose(found["max"], 10 * np.exp(-0.2 * delay), 5e-4)
    np.testing.assert_allclose(found["auc"], 50 - 10 * left, 5e-4)
    np.testing.assert_allclose(found["time_of_max"], lag + delay, 0.01)


@pytest.mark.parametrize(
    "text",
    [
        BOLUS.replace("dose A", "D ~ LogNormal(1, 0.5); dose A(duration=D)"),
        BOLUS.replace("-k*A", "(100/D*(t < D) - k*A)") + "; D ~ LogNormal(1, 0.5)",
    ],
)
def test_the_peak_at_the_end_of_an_infusion(text):
    fit, plan = known(text), csaem.regimen(100 * ("duration" in text))
    found, span = (fit.exposure(plan, x, end=48, draws=200) for x in ("C", "D"))
    span = span["last"]
    np.testing.assert_allclose(found["max"], -100 / span * np.expm1(-0.1 * span), 1e-4)
    np.testing.assert_allclose(found["time_of_max"], span, 1e-4)


def test_a_rhythm_and_a_threshold_get_more_points():
    fit, plan = known(BOLUS), csaem.regimen(100)
    wave = fit.exposure(plan, "2 + t/200 + sin(t)", end=200, draws=1).iloc[0]
    assert wave["auc"] == pytest.approx(501 - np.cos(200), rel=5e-4)
    assert wave["max"] == pytest.approx(3 + 62.5 * np.pi / 200, rel=2e-3)
    above = fit.exposure(plan, "C > 2", end=48, draws=1).iloc[0]
    assert above["auc"] == pytest.approx(10 * np.log(5), rel=5e-3)


def test_a_window_that_is_far_longer_than_the_curve():
    found = known(ORAL).exposure(csaem.regimen(100), "C", end=1e5, draws=50)
    np.testing.assert_allclose(found["auc"], 50, 2e-3)


def test_a_dose_is_not_chosen_on_a_table_that_would_be_misread():
    target = {"between": (3, 5), "at": 60, "since": 48, "amounts": [50]}
    with pytest.raises(csaem.DataError, match=r"write dosed\(A\) in its place"):
        known(BOLUS.replace("-k*A", "-k*D/100*A"), D=100).best_dose(
            PATIENT.assign(D=100), "C", **target
        )
    model = written(BOLUS + "; observe a(dvid=1) ~ Normal(C, s); observe b(dvid=2) ~ Normal(A, s)")
    rows = PATIENT.rename(columns={"y": "DV"})
    fit = csaem.fit(model, rows.assign(DVID=1 + (rows.TIME > 20)), fixed=model.parameters)
    with pytest.raises(csaem.DataError, match="needs a column DVID"):
        fit.best_dose(rows, "C", **target)


def test_the_extremes_of_a_brownian_path_follow_the_reflection_principle():
    found = known(NOISY.replace("k = 0.1", "k = 0")).exposure(
        csaem.regimen(100), "C", end=9, draws=20_000
    )
    reach = 0.4 * 3 * np.sqrt(2 / np.pi)
    assert_mean(found["max"], 10 + reach)
    assert_mean(found["min"], 10 - reach)
    assert_mean((found["auc"] - 90) ** 2, 0.16 * 9**3 / 3)


def test_exposure_under_particles_and_at_steady_state():
    plan = csaem.regimen(100).assign(SS=1, II=12)
    fit = known(NOISY.replace("4*dW", "0.1*A*dW"))
    assert_mean(fit.exposure(plan, "C", end=12, draws=4000)["auc"], 100)


PATIENT = pd.concat(
    [
        csaem.regimen(100, every=12, doses=6),
        pd.DataFrame({"ID": 1, "TIME": [11, 35], "y": [5, 2.5]}),
    ]
).sort_values("TIME")


@pytest.mark.parametrize("since", [36, 48])
def test_chances_under_system_noise_are_those_of_the_conditional_normal(since):
    times, doses = np.array([11, 35, 60.0]), np.arange(0, 72, 12)
    ages = times[:, None] - doses
    covariance = 0.8 * (
        np.exp(-0.1 * abs(times - times[:, None])) - np.exp(-0.1 * (times + times[:, None]))
    )
    gain = np.linalg.solve(covariance[:2, :2] + 0.25 * np.eye(2), covariance[2, :2])
    choice = known(NOISY).best_dose(
        PATIENT, "C", between=(3, 5), at=60, since=since, amounts=[0, 50, 100, 150], draws=20_000
    )
    exact = {}
    for amount in choice.table.index:
        mean = (np.exp(-0.1 * ages) * (ages > 0)) @ np.where(doses >= since, amount, 100) / 10
        law = stats.norm(
            mean[2] + gain @ ([5, 2.5] - mean[:2]),
            np.sqrt(covariance[2, 2] - gain @ covariance[2, :2]),
        )
        exact[amount] = np.diff(law.cdf([-np.inf, 3, 5, np.inf]))
        found = choice.table.loc[amount, ["below", "within", "above"]]
        assert (abs(found - exact[amount]) < 4 * np.sqrt(exact[amount] / 20_000) + 1e-4).all()
    assert choice.amount == max(exact, key=lambda amount: exact[amount][1])


def test_chances_of_a_state_that_is_carried_by_its_log():
    fit = known(
        "s = Positive(1); r ~ Normal(0.1, 0.1); G(0) = 2; dG = r*G*dt + 0.3*G*dW; dose A; "
        "dA = -0.1*A*dt; C = A/10"
    )
    plan, draws = csaem.regimen(100), 8000
    found = fit.best_dose(plan, "G", between=(2, 5), at=4, amounts=[100], draws=draws).table
    law = stats.norm(np.log(2) + (0.1 - 0.045) * 4, np.hypot(0.1 * 4, 0.3 * 2))
    exact = np.diff(law.cdf([-np.inf, np.log(2), np.log(5), np.inf]))
    assert (abs(found.iloc[0, :3] - exact) < 4 * np.sqrt(exact * (1 - exact) / draws)).all()


def test_chances_under_a_discrete_effect_use_all_the_draws():
    fit = known(
        "s = Positive(1); slow ~ Bernoulli(0.5); dose A; C = A/10;"
        "dA = -(0.3 - 0.25*slow)*A*dt + 0.1*dW"
    )
    plan, target = csaem.regimen(100), {"between": (50, 99), "at": 4, "amounts": [100]}
    found = [fit.best_dose(plan, "A", **target, draws=400, seed=k) for k in range(30)]
    z = [(x.table["within"].iloc[0] - 0.5) / np.sqrt(0.25 / 400) for x in found]
    assert np.sum(np.square(z)) < stats.chi2(30).isf(1e-3)


VARYING = BOLUS.replace("k = Positive(0.1)", "k ~ LogNormal(log(0.1*WT/70), 0.4); half = log(2)/k")


def posterior(eta):
    ages = np.array([[11], [35]]) - np.arange(0, 72, 12)
    mean = 10 * (np.exp(-0.1 * np.exp(0.4 * eta) * ages.clip(0)) * (ages > 0)).sum(axis=1)
    return stats.norm.pdf(eta) * stats.norm.pdf([5, 2.5], mean).prod()


def test_a_new_subjects_effects_are_the_mode_of_its_posterior():
    table = pd.concat([PATIENT.assign(WT=70), csaem.regimen(100, ID=2, WT=35)])
    found = known(VARYING, WT=70).individuals_for(table)
    mode = optimize.minimize_scalar(lambda x: -posterior(x), (-1, 1)).x
    assert list(found) == ["k", "half", "measurements", "loglik"]
    np.testing.assert_allclose(found["k"], [0.1 * np.exp(0.4 * mode), 0.05], 1e-3)
    np.testing.assert_allclose(found["half"], np.log(2) / found["k"])
    assert found["loglik"][1] == pytest.approx(
        np.log(integrate.quad(posterior, -8, 8)[0]), abs=0.01
    )


def test_a_target_on_the_area_changes_only_the_later_doses_of_a_series():
    table = PATIENT.query("TIME == 0 or y > 0").assign(WT=70, ADDL=5, II=12)
    choice = known(VARYING, WT=70).best_dose(
        table,
        "C",
        between=(60, np.inf),
        at=(48, 60),
        statistic="auc",
        since=48,
        amounts=[40],
        draws=8000,
    )

    def area(eta):
        k, ages = 0.1 * np.exp(0.4 * eta), 48 - np.arange(0, 60, 12)
        return np.exp(-k * ages) @ [10, 10, 10, 10, 4] * -np.expm1(-12 * k) / k

    edge = optimize.brentq(lambda eta: area(eta) - 60, -5, 5)
    exact = integrate.quad(posterior, -8, edge)[0] / integrate.quad(posterior, -8, 8)[0]
    assert choice.table["within"][40] == pytest.approx(exact, abs=4 * np.sqrt(0.5 / 8000))


def test_named_expressions_in_predictions_simulations_and_individuals():
    fit, plan = known(VARYING, WT=70), csaem.regimen(100, WT=70)
    found = fit.predict(plan, times=[5], expressions=["half", "2*C"], draws=20_000).set_index(
        "output"
    )
    np.testing.assert_allclose(found["population"], [np.log(2) / 0.1, 20 * np.exp(-0.5)])
    assert found["upper"]["half"] == pytest.approx(np.log(2) / 0.1 * np.exp(0.4 * 1.645), rel=0.025)
    table = fit.simulate(hidden=True)
    np.testing.assert_allclose(
        table[["C", "half"]], np.transpose([table.A / 10, np.log(2) / table.k])
    )
    assert fit.individuals["half"][1] == pytest.approx(np.log(2) / fit.individuals["k"][1])


def test_expressions_follow_groups_and_occasions():
    text = "slow ~ Bernoulli(0.3); e ~ Normal(0, 0.5) per OCC; k = exp(e)/(10 + 10*slow)"
    fit = known(BOLUS.replace("k = Positive(0.1)", text), OCC=1)
    plan = csaem.regimen(100, every=12, doses=2).assign(OCC=[1, 2])
    found = fit.exposure(plan, "k", end=24, draws=4000)
    nodes, weights = normal_rule()
    assert_mean(found["auc"], 24 * (0.07 + 0.015) * weights @ np.exp(0.5 * nodes))
    assert_mean(np.log(found["max"] / found["min"]), 1 / np.sqrt(np.pi))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expression": "A/VV"}, "no name 'VV'. Did you mean 'V'"),
        ({"expression": "log(C - 3)"}, "undefined in"),
        ({"since": 24}, "row 1: this measurement follows a dose that since=24 would change"),
        ({"since": 60}, "Subject 1 has no dose from time 60 on"),
        ({"between": (5, 3)}, "between must be a lower and an upper limit"),
        ({"amounts": []}, "The number of amounts"),
        ({"statistic": "auc"}, "give at= two times"),
        ({"at": (60, 48)}, "must end after its start"),
    ],
)
def test_a_choice_that_makes_no_sense_is_refused(options, message):
    usual = {"expression": "C", "between": (3, 5), "at": 60, "since": 48, "amounts": [50]}
    with pytest.raises(ValueError, match=message):
        known(NOISY).best_dose(PATIENT, **usual | options)


def test_the_plots_show_the_numbers_of_their_tables():
    fit, axes = known(NOISY), Figure().subplots(3)
    choice = fit.best_dose(PATIENT, "C", between=(3, 5), at=60, since=48, amounts=[100, 50])
    within = csaem.plots.dose(choice, ax=axes[0]).lines[1].get_xydata()
    np.testing.assert_array_equal(within, choice.table["within"].sort_index().reset_index())
    table = fit.exposure(PATIENT, "C", end=60)
    ends = csaem.plots.exposure(table, "max", ax=axes[1]).dataLim.intervalx
    np.testing.assert_allclose(ends, [table["max"].min(), table["max"].max()])
    population = csaem.plots.regimen(fit, PATIENT, "C", end=11, between=(3, 5), ax=axes[2]).lines[0]
    np.testing.assert_allclose(population.get_ydata(), 10 * np.exp(-0.1 * population.get_xdata()))
