"""Dosing tables that NONMEM and Monolix read in their own ways, against closed forms."""

import numpy as np
import pytest
from numpy import exp
from studies import written
from test_doses import assert_predicts, every_route, model, table

import csaem


def predicted(text, rows, **options):
    text = f"s = Positive(1e-10); {text}" + "; observe DV ~ Normal(A/10, s)" * (
        "observe" not in text
    )
    drawn = csaem.simulate(written(text), csaem.read_data(table(rows), **options), seed=1)
    return drawn.DV.dropna().tolist()


def notes(text, rows):
    return " ".join(csaem.check(written(f"{text}; observe DV ~ Normal(A, 1)"), table(rows)).notes)


RENAL = "dose A; dA = -CRCL/900*A*dt"


@pytest.mark.parametrize(
    "text, rows",
    [
        (RENAL, "TIME AMT DV CRCL; 0 100 . 90; 10 . 1 45"),
        (RENAL, "TIME AMT DV CRCL; 0 100 . 90; 5 . 1 .; 10 . 1 45; 10 100 . 45"),
        ('dose A; dA = -(FOOD == "y")*A*dt', "TIME AMT DV FOOD; 0 100 . n; 10 . 1 y"),
        ("k ~ LogNormal(0, 1) per OCC; dose A; dA = -k*A*dt", "TIME AMT DV OCC; 0 9 . 1; 1 . 1 2"),
        ("dose A(fraction=F); dA = -A*dt", "TIME AMT ADDL II DV F; 0 9 2 1 . 2; 3 . . . 1 3"),
    ],
)
def test_a_covariate_that_changes_on_a_measurement_needs_a_rule(text, rows):
    with pytest.raises(csaem.DataError, match=r"row \d: .*'previous'.*'next'.*'linear'"):
        predicted(text, rows)


def test_covariates_that_need_no_rule():
    on_an_event = "TIME EVID AMT DV CRCL; 0 1 100 . 90; 5 2 . . 45; 10 0 . 1 45"
    assert predicted(RENAL, on_an_event) == pytest.approx([10 * exp(-0.75)])
    measured_only = "dose A; dA = -0.1*A*dt; observe DV ~ Normal(A/V, s)"
    found = predicted(measured_only, "TIME AMT DV V; 0 100 . 9; 10 . 1 5")
    assert found == pytest.approx([20 * exp(-1)])
    assert predicted("dA = U*dt", "TIME DV U; 1 1 10; 2 1 30; 3 1 0") == pytest.approx([1, 2, 5])


@every_route
@pytest.mark.parametrize("rule, area", [("previous", 12), ("next", 8), ("linear", 10)])
def test_the_three_rules(route, rule, area):
    rows = table(f"TIME AMT DV CRCL; 2 100 . 1.5; 5 . . .; 10 . {10 * exp(-area / 10)} 1")
    own = model(route, clearance="CL = CRCL")
    if rule == "linear":  # which takes another route
        drawn = csaem.simulate(
            own, csaem.read_data(rows, covariates=rule), {"sigma": 1e-12}, seed=1
        )
        assert drawn.DV.iloc[-1] == pytest.approx(
            rows.DV.iloc[-1], rel=3e-3 * (route != "ode") + 1e-6
        )
    else:
        assert_predicts(own, rows, route, covariates=rule)


def test_interpolation_holds_still_outside_the_known_values_and_passes_repeated_doses():
    rows = "TIME AMT ADDL II DV U; 2 10 3 1 . 10; 4 . . . 1 .; 6 . . . 1 30; 8 . . . 1 ."
    found = predicted("dose A; A(0) = 0; dA = U*dt", rows, covariates="linear")
    assert found == pytest.approx([3 + 2 + 3, 4 + 2 + 8, 4 + 2 + 8 + 6])


def test_repeated_doses_take_the_next_row_under_nonmems_rule():
    rows = "TIME AMT ADDL II DV FED; 0 100 3 12 . 0; 8 . . . 1 0; 14 . . . 1 1"
    text = "dose A(fraction=1 - FED/2); dA = -0.1*A*dt"
    for rule, second in ("next", 5), ("previous", 10):
        wanted = [10 * exp(-0.8), 10 * exp(-1.4) + second * exp(-0.2)]
        assert predicted(text, rows, covariates=rule) == pytest.approx(wanted)


def test_a_flag_whose_gaps_stand_for_zero():
    with pytest.raises(csaem.DataError, match=r"row 0: column 'FED' is empty.*Write 0 or 1"):
        predicted("dose A(fraction=1 + FED); dA = -A*dt", "TIME AMT DV FED; 0 9 . .; 1 9 . 1")


URINE = "dose A(cmt=1); dose U(cmt=2); dA = -0.1*A*dt; dU = 0.1*A*dt; observe DV ~ Normal(U, s)"


@pytest.mark.parametrize(
    "rows, spans",
    [
        ("6 0 . 1 2; 6 2 . . -2; 6 2 . . 2; 12 0 . 1 -2; 12 2 . . 2; 24 0 . 1 2", "0-6 6-12 12-24"),
        ("6 0 . 1 -2; 12 0 . 1 -2; 24 0 . 1 -2", "0-6 6-12 12-24"),
        ("6 0 . 1 -2; 8 2 . . 1; 10 2 . . 2; 24 0 . 1 2", "0-6 10-24"),
    ],
)
def test_a_negative_cmt_turns_a_compartment_off(rows, spans):
    rows = f"TIME EVID AMT DV CMT; 0 1 100 . 1; {rows}"
    ends = np.array([span.split("-") for span in spans.split()], float)
    assert predicted(URINE, rows) == pytest.approx(-100 * np.diff(exp(-ends / 10))[:, 0])
    with pytest.raises(csaem.DataError, match=r"negative CMT.*\(cmt=2\)"):
        predicted(URINE.replace("dose U(cmt=2); ", ""), rows)


@every_route
def test_a_dose_turns_its_compartment_on_again(route):
    rows = "TIME EVID AMT DV CMT; 0 1 100 . 1; 1 2 . . -1; 2 1 50 . 1; 12 0 . 1.839397 1"
    assert_predicts(model(route), table(rows), route)


@every_route
@pytest.mark.parametrize(
    "dose, rate", [("dose A(rate=10)", -1), ("dose A(fraction=0.5, lag=1)", 10)]
)
def test_an_endless_infusion(route, dose, rate):
    rows = table(f"TIME AMT SS RATE DV; 0 0 1 {rate} .; 3 . . . {10 * exp(-0.3)}")
    assert_predicts(model(route, dose), rows, route)


@pytest.mark.parametrize("dose, amount", [("dose A; ", 100), ("", 0)])
def test_a_steady_state_without_any_dose(dose, amount):
    rows = "TIME EVID AMT SS DV; 0 1 0 1 .; " + "0 1 100 0 .; " * bool(amount) + "3 0 . . 1"
    wanted = 5 + amount / 10 * exp(-0.3)
    assert predicted(f"{dose}dA = (5 - 0.1*A)*dt", rows) == pytest.approx([wanted])


@pytest.mark.parametrize("column, wanted", [("CMT", 4.531731), ("ADM", 4.531731 / 2)])
def test_a_fraction_and_a_rate_follow_the_tables_origin(column, wanted):
    rows = f"TIME AMT RATE DV {column}; 0 100 25 . 1; 2 . . 1 ."
    text = "dose A(fraction=0.5); dA = -0.1*A*dt"
    assert predicted(text, rows) == pytest.approx([wanted])
    assert ("Monolix" in notes(text, rows)) == (column == "ADM")


@pytest.mark.parametrize(
    "start, since, word", [("", 2, "first row, as"), ("A(0) = 0; ", 26, "(first)")]
)
def test_the_start_of_a_subject_who_is_first_dosed_late(start, since, word):
    text, rows = f"dose A; {start}dA = (1 - 0.1*A)*dt", "TIME AMT DV; 24 100 .; 26 . 1"
    assert predicted(text, rows) == pytest.approx([1 - exp(-since / 10) + 10 * exp(-0.2)])
    assert word in notes(text, rows)


def fitted(text, rows):
    text = f"k = Positive(0.1); s = Positive(0.1); {text}; observe DV ~ Normal(A, s)"
    return csaem.fit(written(text), table(rows), seed=1)


def test_a_subject_starts_where_it_did_in_the_whole_table():
    rows = "ID TIME AMT DV; 1 24 10 .; 1 26 . 10.1; 1 30 . 9.9; 2 5 . 0.1; 2 8 . 2.5; 2 12 . 5.1"
    fit = fitted("dose A; dA = (1 - k*A)*dt", rows)
    k, own = fit.estimates["k"], table(rows).query("ID == 2")
    wanted = (1 - exp(-k * np.array([0, 3, 7]))) / k
    for found in fit.predict(subjects=[2]), fit.predict(own), fit.predict(csaem.read_data(own)):
        assert found.population.tolist() == pytest.approx(wanted)


def test_a_new_table_keeps_the_origin_of_the_fits_own():
    rows = "TIME AMT RATE DV ADM; 0 100 25 . 1; 1 . . 12 .; 2 . . 22.5 .; 6 . . 34 ."
    fit = fitted("dose A(fraction=0.5); dA = -k*A*dt", rows)
    found = fit.predict(table(rows).drop(columns="ADM")).population
    assert found.tolist() == pytest.approx(fit.predict().population.tolist())


def test_one_subjects_ones_and_gaps_are_not_refused_after_the_fit():
    rows = "ID TIME AMT DV F; 1 0 10 . 0; 1 2 . 8 .; 2 0 10 . 1; 2 2 . 6.6 1; 2 4 . 4.4 ."
    fit = fitted("dose A; dA = -k*(1 + F)*A*dt", rows)
    wanted = 10 * exp(-2 * fit.estimates["k"] * np.array([2, 4]))
    assert fit.predict(subjects=[2]).population.tolist() == pytest.approx(wanted)


def test_samples_before_a_dose_at_time_zero():
    found = predicted("dose A; dA = -0.1*A*dt", "TIME AMT DV; -1 . 1; 0 100 .; 2 . 1")
    assert found == pytest.approx([0, 10 * exp(-0.2)], abs=1e-8)


def test_measurements_at_a_repeated_dose_are_counted():
    rows = "TIME AMT ADDL II DV; 0 100 2 12 .; 12 . . . 1; 13 . . . 1; 24 . . . 1; 36 . . . 1"
    assert "2 measurement(s) fall at" in notes("dose A; dA = -A*dt", rows)


def test_an_equilibrium_needs_no_evid():
    rows = "TIME AMT SS DV; 0 0 1 .; 2 0 0 1; 3 5 0 ."
    assert predicted("dose A; dA = (5 - 0.1*A)*dt", rows) == pytest.approx([5])


def test_a_collection_begins_when_its_compartment_is_first_turned_on():
    rows = "TIME EVID AMT DV CMT; 0 1 100 . 1; 2 2 . . 2; 4 0 . 1 -2"
    assert predicted(URINE, rows) == pytest.approx([100 * (exp(-0.2) - exp(-0.4))])


def test_a_covariate_that_changes_on_a_missed_sample_needs_a_rule():
    with pytest.raises(csaem.DataError, match="row 1: 'CRCL' changes"):
        predicted(RENAL, "TIME EVID MDV AMT DV CRCL; 0 1 1 9 . 90; 5 0 1 . . 45; 10 0 0 . 1 45")


def test_a_new_table_without_a_rule_takes_the_fits():
    own = written(f"s = Positive(1); {RENAL}; observe DV ~ Normal(A, s)")
    rows = table("TIME AMT DV CRCL; 0 100 . 90; 10 . 50 45; 20 . 40 45")
    fit = csaem.fit(own, csaem.read_data(rows, covariates="next"), seed=1)
    found = fit.predict(csaem.read_data(rows), times=[5]).population
    assert found.tolist() == pytest.approx([100 * exp(-0.25)])
