"""Dosing records on every route, against closed forms and superposition."""

import io

import numpy as np
import pandas as pd
import pytest
import studies
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, stats

import csaem

SIGMA = 1e-3
# Each route's model has the same solution, as its extra terms are too small to matter.
ROUTES = {
    "exponential": ("", "Normal(A/V, sigma)", "matrix exponentials"),
    "kalman": (" + tiny*dW", "Normal(A/V, sigma)", "Kalman"),
    "ode": (" - tiny^2*A^2*dt", "Normal(A/V, sigma)", "ODE solver"),
    "particles": (" + tiny*dW", "StudentT(1e7, A/V, sigma)", "exact transitions"),
    "sub-steps": (" - tiny^2*A^2*dt + tiny*dW", "Normal(A/V, sigma)", "sub-steps"),
}
every_route = pytest.mark.parametrize("route", ROUTES)


def model(route, dose="dose A", clearance="CL = 1"):
    extra, measurement, _ = ROUTES[route]
    return studies.written(
        f"{clearance}; V = 10; tiny = Positive(1e-8); sigma = Positive({SIGMA}); {dose};"
        f"dA = -CL/V*A*dt{extra}; observe DV ~ {measurement}"
    )


def table(text):
    """Rows are separated by semicolons, and all are of one subject unless there is an ID."""
    frame = pd.read_csv(io.StringIO(text.replace("; ", "\n")), sep=" ", na_values=".")
    return frame if "ID" in frame else frame.assign(ID=1)


def assert_predicts(model, frame, route, **options):
    """The table's DV has the right values, which both a simulation and the likelihood must find."""
    data, wanted = csaem.read_data(frame, **options), frame.DV.to_numpy()
    assert ROUTES[route][2] in csaem.check(model, data).route
    drawn = csaem.simulate(model, data, {"sigma": 1e-12}, seed=1).DV.to_numpy()
    is_stepped = route == "sub-steps"  # whose steps are only as fine as a noisy path needs
    np.testing.assert_allclose(drawn, wanted, rtol=3e-3 * is_stepped, atol=1.5e-6)
    sigma = 0.1 if is_stepped else SIGMA
    peak = frame.DV.count() * stats.norm.logpdf(0, scale=sigma)
    found = csaem.loglik(model, data, {"sigma": sigma}, seed=1).value
    assert found == pytest.approx(peak, abs=0.15 if is_stepped else 1e-4)


def decayed(*ages, amount=100):
    return sum(amount / 10 * np.exp(-age / 10) for age in ages)


TROUGH = decayed(12) / (1 - np.exp(-1.2))
SMALL_INPUTS = {
    "file order": (
        "dose A",
        "TIME EVID AMT DV; 0 1 100 .; 12 0 . 3.011942; 12 1 100 .; 12 0 . 13.011942",
    ),
    "no evid": ("dose A", "TIME AMT DV; 0 100 .; 12 . 3.011942; 12 100 .; 12 . 13.011942"),
    "measured on a dose's row": ("dose A", "TIME AMT DV; 0 100 .; 12 100 3.011942; 12 0 13.011942"),
    "only the first dose resets": (
        "dose A",
        "TIME EVID AMT ADDL II DV; 0 1 100 . . .; 2 4 100 2 12 .; 15 0 . . . 11.773692; "
        "27 0 . . . 12.594542",
    ),
    "rate": ("dose A", "TIME AMT RATE DV; 0 100 25 .; 2 . . 4.531731; 6 . . 6.747978"),
    "duration": ("dose A", "TIME AMT TINF DV; 0 100 4 .; 2 . . 4.531731; 6 . . 6.747978"),
    "the model's rate": (
        "dose A(rate=25)",
        "TIME AMT RATE DV; 0 100 -1 .; 2 . . 4.531731; 6 . . 6.747978",
    ),
    "the model's duration": (
        "dose A(duration=4)",
        "TIME AMT RATE DV; 0 100 -2 .; 2 . . 4.531731; 6 100 0 .; 6 . . 16.747978",
    ),
    "the model's duration, unasked": ("dose A(duration=4)", "TIME AMT DV; 0 100 .; 2 . 4.531731"),
    "a fraction shortens a rate": (
        "dose A(fraction=0.5)",
        "TIME AMT RATE DV; 0 100 25 .; 2 . . 4.531731; 6 . . 3.037710",
    ),
    "a fraction slows a duration": (
        "dose A(fraction=0.5)",
        "TIME AMT DUR DV; 0 100 4 .; 2 . . 2.2658655; 6 . . 3.373989",
    ),
    "addl": ("dose A", "TIME AMT ADDL II DV; 0 100 1 12 .; 12 . . . 13.011942"),
    "addl at rounded times": (
        "dose A",
        f"TIME AMT ADDL II DV; 0 100 99999999 0.1 .; 0.3 . . . {decayed(0, 0.1, 0.2, 0.3)}",
    ),
    "steady state": ("dose A", "TIME AMT SS II DV; 0 100 1 12 .; 3 . . . 10.601203"),
    "steady state with a lag": (
        "dose A(lag=2)",
        "TIME AMT SS II DV; 0 100 1 12 .; 1 . . . 4.763427",
    ),
    "a trough on the steady row": (
        "dose A",
        f"TIME AMT SS II DV; 0 100 1 12 {TROUGH}; 3 . . . 10.601203",
    ),
    "steady state replaces the past": (
        "dose A",
        "TIME AMT SS II ADDL DV; 0 500 0 2 9 .; 5 100 1 12 0 .; 8 . . . . 10.601203",
    ),
    "steady state added": (
        "dose A",
        "TIME AMT SS II DV; 0 100 1 24 .; 12 100 2 24 .; 15 . . . 10.601203",
    ),
    "steady infusion": (
        "dose A",
        f"TIME AMT RATE SS II DV; 5 0 2 1 0 .; 5 . . . . 2; 8 . . . . {decayed(3, amount=20)}",
    ),
    "lag and fraction": (
        "dose A(lag=2, fraction=0.8)",
        "TIME AMT DV; 0 100 .; 1 . 0; 2 . 8; 3 . 7.238699",
    ),
    "a lag that ends on a rounded time": ("dose A(lag=0.2)", "TIME AMT DV; 0.1 100 .; 0.3 . 10"),
    "repeated doses are alike": (
        "dose A(fraction=F)",
        f"TIME AMT ADDL II F DV; 0 100 1 12 1 .; 6 100 . . 0 .; 13 . . . . {decayed(1, 13)}",
    ),
    "a fresh clock": (
        "dose A",
        f"TIME EVID AMT DV; 0 1 100 .; 5 0 . {decayed(5)}; 0 4 100 .; 3 0 . {decayed(3)}",
    ),
    "a reset cancels": (
        "dose A(lag=3)",
        "TIME EVID AMT RATE ADDL II DV; 0 1 100 5 9 4 .; 5 3 . . . . .; 30 0 . . . . 0",
    ),
    "a shared dose": (
        "dose A(fraction=0.25); dose A(fraction=0.75, lag=2)",
        f"TIME AMT DV; 0 100 .; 3 . {decayed(3, amount=25) + decayed(1, amount=75)}",
    ),
    "two routes": (
        'dose A(cmt=2); dose A(cmt="oral", lag=2)',
        f"TIME AMT ADM DV; 0 100 Oral .; 1 100 2 .; 3 . . {decayed(1, 2)}",
    ),
}


@every_route
@pytest.mark.parametrize("name", SMALL_INPUTS)
def test_small_inputs(name, route):
    dose, rows = SMALL_INPUTS[name]
    assert_predicts(model(route, dose), table(rows), route)


@every_route
@pytest.mark.parametrize("rule, value", [("previous", 2.231302), ("next", 1.353353)])
def test_a_covariate_that_changes(route, rule, value):
    rows = table(f"TIME EVID AMT CL DV; 0 1 100 1 .; 5 2 . 2 .; 10 0 . 2 {value}")
    assert_predicts(model(route, clearance=""), rows, route, covariates=rule)


@every_route
def test_a_dose_takes_its_options_from_its_own_row(route):
    rows = table(f"TIME AMT FED DV; 0 100 1 .; 1 100 0 .; 4 . 0 {decayed(2, 3)}")
    assert_predicts(model(route, "dose A(lag=2*FED)"), rows, route)


@every_route
def test_subjects_with_unlike_events_share_a_block(route):
    parts = [table(rows) for dose, rows in SMALL_INPUTS.values() if dose == "dose A"]
    parts = [part.assign(ID=k) for k, part in enumerate(parts)]
    frame = pd.concat(parts, ignore_index=True)
    if route == "sub-steps":
        frame = frame[frame.ID < 6]  # errors add up over subjects
    assert_predicts(model(route), frame, route)


def test_time_after_dose():
    rows = table(
        "TIME AMT ADDL II DV; 1 . . . 1; 2 100 1 12 .; 5 . . . 3; 14.5 . . . 0.5; "
        "20 100 . . 6; 21 . . . 1"
    )
    drawn = csaem.simulate(studies.written("observe DV ~ Normal(tad, 1e-12)"), rows, seed=1)
    np.testing.assert_allclose(drawn.DV, rows.DV.mask(rows.index == 0, 0), atol=1e-9)
    gated = studies.written("dose A; dA = 0*dt; dB = (tad < 2)*dt; observe DV ~ Normal(B, 1e-12)")
    np.testing.assert_allclose(csaem.simulate(gated, rows, seed=1).DV.dropna(), [1, 4, 4.5, 6, 7])


DOSES = st.tuples(
    st.integers(0, 80).map(lambda x: x / 2),  # time
    st.sampled_from([1, 2]),  # compartment
    st.floats(10, 200),  # amount
    st.one_of(st.just(0.0), st.floats(0.1, 30)),  # duration, before the fraction
    st.integers(0, 3),  # additional doses
    st.sampled_from([2.0, 7.3, 12.0]),  # interval
    st.sampled_from([0, 0, 0, 1, 2]),  # steady state
)


def superposed(doses, time, lag, fraction):
    """The sum of every single dose's own response, in a gut and a central compartment."""
    drift = np.array([[-0.9, 0], [0.9, -0.15]])
    values, vectors = linalg.eig(drift)
    given = [dose for dose in doses if dose[0] <= time]
    last_reset = max([k for k, dose in enumerate(given) if dose[6] == 1], default=0)
    total = 0
    for start, cmt, amount, duration, addl, interval, steady in given[last_reset:]:
        delay, share = (lag, fraction) if cmt == 1 else (0, 1)
        weights = (vectors[1] * linalg.inv(vectors)[:, cmt - 1]).real
        age = time - start - delay - interval * np.arange(-150 * bool(steady), addl + 1)
        age, span, rates = age[age > 0, None], duration * share, values.real
        response = np.exp(rates * age)
        if span:
            response = (response - np.exp(rates * np.maximum(age - span, 0))) / (rates * span)
        total += amount * share * (response @ weights).sum()
    return total


@pytest.mark.parametrize("extra", ["", " - tiny^2*A^2*dt", " + tiny*dW"])
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(DOSES, min_size=1, max_size=5), min_size=1, max_size=4), st.floats(0, 20))
def test_random_schedules_are_sums_of_single_doses(extra, schedules, lag):
    rows, times = [], np.arange(0.137, 70, 5.731)
    for subject, doses in enumerate(schedules):
        doses = sorted(doses, key=lambda dose: dose[0])
        for time, cmt, amount, duration, *rest in doses:
            rows.append([subject, time, cmt, amount, duration and amount / duration, *rest, np.nan])
        rows += [[subject, t, *[0] * 6, superposed(doses, t, lag, 0.7)] for t in times]
    frame = pd.DataFrame(rows, columns="ID TIME CMT AMT RATE ADDL II SS DV".split())
    two = studies.written(
        f"tiny = Positive(1e-9); sigma = Positive(1e-12); dose G(cmt=1, lag={lag}, fraction=0.7);"
        f"dose A(cmt=2); dG = -0.9*G*dt; dA = (0.9*G - 0.15*A)*dt{extra};"
        "observe DV ~ Normal(A, sigma)"
    )
    np.testing.assert_allclose(csaem.simulate(two, frame, seed=1).DV, frame.DV, 2e-6, 1e-6)
    peak = frame.DV.count() * stats.norm.logpdf(0, scale=0.1)
    assert csaem.loglik(two, frame, {"sigma": 0.1}).value == pytest.approx(peak, abs=1e-3)


def test_a_slow_drug_reaches_steady_state_and_a_tally_starts_afresh():
    slow = studies.written(
        "dose A; dA = -1e-4*A*dt; dAUC = A*dt; observe DV ~ Normal(A, 1e-9);"
        "observe tally ~ Normal(AUC, 1e-9)"
    )
    drawn = csaem.simulate(slow, table("TIME AMT SS II; 0 1 1 1; 1 . . ."), seed=1)
    assert drawn.DV[1] == pytest.approx(1 / np.expm1(1e-4), rel=1e-9)
    assert drawn.tally[1] == pytest.approx(1e4, rel=1e-9)


def test_the_steady_state_of_saturable_elimination():
    def fall(amount, time):
        solved = integrate.solve_ivp(
            lambda t, a: -10 * a / (20 + a), (0, time), [amount], rtol=1e-11
        )
        return solved.y[0, -1]

    trough = 0
    for _ in range(150):
        trough = fall(trough + 100, 12)
    saturable = studies.written("dose A; dA = -10*A/(20 + A)*dt; observe DV ~ Normal(A, 1e-12)")
    drawn = csaem.simulate(saturable, table("TIME AMT SS II; 0 100 1 12; 3 . . ."), seed=1)
    assert drawn.DV[1] == pytest.approx(fall(trough + 100, 3), rel=1e-6)


NOISY = table(
    "TIME EVID AMT RATE SS II DV; 0 1 100 50 1 12 .; 1 0 . . . . 4.1; 4 0 . . . . 12.9; "
    "6 1 50 0 0 0 .; 9 0 . . . . 11.2; 0 4 100 0 0 0 .; 1 0 . . . . 0.3; 5 0 . . . . 8.1"
)


def noisy_loglik(lag):
    """Each course is multivariate normal: one is stationary, and one has a random start."""
    ages = 12 * np.arange(200)[:, None] + np.array([1, 4, 9]) - lag
    mean = (50 * (np.exp(-(ages - 2).clip(0) / 10) - np.exp(-ages.clip(0) / 10))).sum(axis=0)
    mean[2] += decayed(3 - lag, amount=50) * (lag < 3)
    total = 0
    for times, centre, start, y in (
        (np.array([1, 4, 9]), mean, 0.8, [4.1, 12.9, 11.2]),
        (
            np.array([1, 5]),
            decayed(np.array([1, 5]) - lag) * (lag < np.array([1, 5])),
            0.25,
            [0.3, 8.1],
        ),
    ):
        apart, summed = np.abs(times - times[:, None]), times + times[:, None]
        covariance = 0.8 * np.exp(-apart / 10) + (start - 0.8) * np.exp(-summed / 10)
        total += stats.multivariate_normal(centre, covariance + 0.09 * np.eye(len(y))).logpdf(y)
    return total


def noisy_model(route, lag):
    extra, measurement, _ = ROUTES[route]
    return studies.written(
        f"{lag}; V = 10; tiny = Positive(1e-8); sigma = Positive(0.3); dose A(lag=L);"
        f"A(0) ~ Normal(0, 5); dA = -A/10*dt + 4*dW{extra}; observe DV ~ {measurement}"
    )


@pytest.mark.parametrize("route", ["kalman", "particles", "sub-steps"])
@pytest.mark.usefixtures("either_route")
def test_system_noise_through_a_steady_state_and_a_reset(route):
    found = csaem.loglik(noisy_model(route, "L = 1.5"), NOISY, seed=1, precision=4)
    assert found.value == pytest.approx(noisy_loglik(1.5), abs=4 * found.se + 1e-6)


@pytest.mark.parametrize("route", ["kalman", "particles", "sub-steps"])
@pytest.mark.usefixtures("either_route")
def test_a_random_lag_is_integrated_out(route):
    deviates = np.linspace(-6, 6, 2401)
    heights = np.exp([noisy_loglik(1.5 * np.exp(0.2 * z)) for z in deviates])
    wanted = np.log(integrate.trapezoid(heights * stats.norm.pdf(deviates), deviates))
    random = noisy_model(route, "L ~ LogNormal(log(1.5), 0.2)")
    found = csaem.loglik(random, NOISY, seed=1, precision=4)
    assert found.value == pytest.approx(wanted, abs=4 * found.se + 0.002)
    # Here each particle has its own lag, and so its own list of waiting doses.
    bound = csaem.ParticleFilter(random, NOISY, particles=4000, substeps=8)
    ratios = np.exp([bound.loglik(seed=seed) - wanted for seed in range(20)])
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))


def test_smoothed_paths_have_only_the_tables_own_rows():
    draws = csaem.samplers.ffbs(noisy_model("kalman", "L = 1.5"), NOISY, draws=200, seed=1)["A"]
    assert draws.index.get_level_values(1).tolist() == NOISY.TIME.tolist()
    measured = NOISY.DV.notna().to_numpy()
    np.testing.assert_allclose(draws.mean(axis=1)[measured] / 10, NOISY.DV[measured], atol=0.6)


def test_doses_in_discrete_time():
    halving = studies.written("dose A; next A = A/2; observe DV ~ Normal(A, 1e-12)")
    rows = table("TIME EVID AMT ADDL II; 0 1 8 1 2; 3 0 . . .; 0 4 4 . .; 1 0 . . .")
    np.testing.assert_allclose(csaem.simulate(halving, rows, seed=1).DV.dropna(), [5, 2])


@every_route
def test_missing_measurements_change_nothing(route):
    random = model(route, clearance="CL ~ LogNormal(0, 0.01)")
    rows = table("ID TIME AMT DV; 1 0 100 .; 1 2 . 8.2; 1 3 . .; 1 4 . 6.7; 2 0 100 .; 2 1 . .")
    full, bare = (
        csaem.loglik(random, frame, {"sigma": 0.3}, seed=1)
        for frame in (rows, rows.iloc[[0, 1, 3]])
    )
    assert full.value == pytest.approx(bare.value, abs=4 * np.hypot(full.se, bare.se) + 1e-3)
    fit = csaem.fit(random, rows, fixed={"sigma": 0.3, "tiny": 1e-8}, seed=1)
    assert fit.individuals.loc[2, ["measurements", "loglik"]].tolist() == [0, 0]


@every_route
def test_a_measurement_far_from_every_path_is_only_unlikely(route):
    rows = table(f"TIME AMT DV; 0 100 .; 1 . {decayed(1) + 50}")
    found = csaem.loglik(model(route), rows, {"sigma": 1}, seed=1).value
    assert found == pytest.approx(stats.norm.logpdf(50), abs=0.5)


@every_route
def test_a_covariate_that_a_subject_lacks(route):
    rows = table("ID TIME AMT CL DV; 1 0 100 1 .; 1 1 . . 9; B 0 100 . .; B 1 . . 9")
    with pytest.raises(csaem.DataError, match="'CL' has no value for subject B"):
        csaem.fit(model(route, clearance=""), rows)


@pytest.mark.parametrize("extra", [route[0] for route in ROUTES.values()][::2])
@pytest.mark.parametrize(
    "measurement, value, message",
    [
        ("Poisson(A)", -1, "row 2: .*whole number that is not negative"),
        ("LogNormal(log(A), 1)", 0, "row 2: .*must be positive"),
    ],
)
def test_impossible_measurements(extra, measurement, value, message):
    text = f"tiny = Positive(1e-8); dose A; dA = -A*dt{extra}; observe DV ~ {measurement}"
    with pytest.raises(csaem.DataError, match=message):
        csaem.fit(studies.written(text), table(f"TIME AMT DV; 0 9 .; 1 . 3; 2 . {value}"))


@pytest.mark.parametrize("extra", ["", " - tiny*A^2*dt", " + tiny*A*dW"])
@pytest.mark.parametrize("measurement", ["Normal(A, b*A)", "LogNormal(log(A), b)"])
def test_proportional_error_before_the_first_dose(extra, measurement):
    text = f"tiny = Positive(0.1); b = Positive(1); dose A; dA = -A*dt{extra}"
    rows = table("TIME AMT DV; 1 . 0.2; 2 9 .; 3 . 3")
    for action in csaem.fit, csaem.check:
        with pytest.raises(csaem.DataError, match=r"row 0: .*constant part"):
            action(studies.written(f"{text}; observe DV ~ {measurement}"), rows)


@pytest.mark.parametrize(
    "dose, rows, message",
    [
        ("", "TIME AMT DV; 0 100 .; 1 . 9", "row 0: the model has no use for this dose.*dose A"),
        ("dose A", "TIME DV; 1 9", "line 5: the data have no doses.*amt="),
        ("dose A", "TIME DOSE DV; 1 100 9; 2 100 8", r"row 0: .*every row.*A\(0\) = DOSE"),
        ("dose A", "TIME AMT DV; 0 -1 .; 1 . 9", "row 0: the amount .* is negative"),
        ("dose A", "TIME EVID AMT DV; 0 101 1 .; 1 0 . 9", "row 0: EVID must be"),
        ("dose A", "TIME EVID AMT DV; 0 1 1 .; 1 0 1 9", "row 1: .*EVID is not 1 or 4"),
        ("dose A", "TIME AMT ADDL DV; 0 1 2 .; 1 . . 9", "row 0: .*positive interval"),
        ("dose A", "TIME AMT SS II DV; 0 1 3 1 .; 1 . . . 9", "row 0: SS must be"),
        ("dose A", "TIME AMT RATE DV; 0 1 -2 .; 1 . . 9", "row 0: .*Add duration="),
        ("dose A", "TIME AMT RATE DUR DV; 0 1 2 3 .; 1 . . . 9", "row 0: .*both a rate and"),
        ("dose A", "TIME AMT CMT DV; 0 1 1 .; 0 1 2 .; 1 . 2 9", r"row 0: no dose line.*cmt=1"),
        ("dose A(cmt=1)", "TIME AMT CMT DV; 0 1 1 .; 0 1 2 .; 1 . 2 9", r"row 1: .*cmt=2"),
        ("dose A", "TIME AMT DV; 0 1 .; 5 . 9; 0 1 .; 2 . 9", "row 3: .*backwards.*EVID 3 or 4"),
        (
            "dose A",
            "ID TIME AMT DV; 1 0 1 .; 1 2 . 9; 2 0 1 .; 2 1 . 9; 1 0 1 .; 1 5 . 9",
            "row 4: subject 1 returns with a fresh clock",
        ),
        ("dose A", "TIME AMT ADDL II DV; 0 1 1e9 1 .; 1e9 . . . 9", "row 0: .*5,000,000 doses"),
    ],
)
def test_faulty_records(dose, rows, message):
    with pytest.raises(csaem.DataError, match=message):
        csaem.fit(model("exponential", dose), table(rows))


def test_interleaved_subjects_and_stacked_doses_are_unambiguous():
    rows = table(
        f"ID TIME AMT DV; 1 0 100 .; 2 0 100 .; 1 6 100 .; 2 1 . {decayed(1)}; 1 2 . {decayed(2)}; "
        f"1 8 . {decayed(8, 2)}; 2 3 . {decayed(3)}"
    )
    assert_predicts(model("exponential"), rows, "exponential")


def test_a_single_dose_may_be_a_covariate():
    closed = studies.written("observe DV ~ Normal(AMT/10*exp(-t/10), 1)")
    for rows in "TIME AMT DV; 0 100 0; 1 0 9; 2 0 8", "TIME AMT DV; 1 100 9; 2 100 8":
        wanted = stats.norm.logpdf([9 - decayed(1), 8 - decayed(2)]).sum()
        assert csaem.loglik(closed, table(rows)).value == pytest.approx(wanted)


def test_an_exact_trough_under_particles():
    rows = table("TIME AMT ADDL II DV; 0 100 1 12 .; 5 . . . 66; 12 . . . 35; 14 . . . 102")
    text = "dose G; dG = -G*dt; dA = (G - 0.1*A{})*dt + 2*dW; observe DV = A"
    found = csaem.loglik(studies.written(text.format(" - 1e-9*A^2")), rows, seed=1)
    wanted = csaem.loglik(studies.written(text.format("")), rows).value
    assert found.value == pytest.approx(wanted, abs=4 * found.se + 0.01)


def test_a_slow_state_keeps_its_steady_spread_in_a_nonlinear_model():
    rows = table("TIME AMT SS II DV; 0 1 1 1 .; 0.5 . . . 1.08")
    text = "dose A; dA = -A*dt + dW{}; dB = 0.005*(A - B)*dt; observe DV ~ Normal(B, 0.01)"
    found = csaem.loglik(studies.written(text.format(" - 1e-9*A^2*dt")), rows, seed=1)
    wanted = csaem.loglik(studies.written(text.format("")), rows).value
    assert found.value == pytest.approx(wanted, abs=4 * found.se + 0.05)


def test_doses_that_outrun_elimination_have_no_steady_state():
    rows = table("TIME AMT SS II DV; 0 100 1 12 .; 1 . . . 1")
    saturated = studies.written("dose A; dA = -5*A/(A + 10)*dt; observe DV ~ Normal(A, 1)")
    assert csaem.loglik(saturated, rows).value == -np.inf
    with pytest.raises(csaem.DataError, match=r"row 1: .*no steady state"):
        csaem.check(saturated, rows)


def test_a_tumour_can_be_kept_out_of_the_steady_state():
    growing = studies.written(
        "dose A; dA = -A*dt; U(0) = 5; dU = (t >= 0)*U*dt; observe DV ~ Normal(U, 1e-12)"
    )
    drawn = csaem.simulate(growing, table("TIME AMT SS II; 0 1 1 12; 1 . . ."), seed=1)
    assert drawn.DV[1] == pytest.approx(5 * np.e)


def test_an_endless_infusion_is_the_last_dose_when_it_ends():
    rows = table("ID TIME AMT RATE SS; 1 0 0 5 1; 1 2 . . .; 2 1000 . . .")
    assert csaem.simulate(studies.written("observe DV ~ Normal(tad, 1e-12)"), rows).DV[
        1
    ] == pytest.approx(2)


def test_a_simulated_table_remembers_how_its_covariates_hold():
    rows = csaem.read_data(table("TIME AMT CL DV; 0 100 1 .; 5 . 2 1"), covariates="next")
    changing = model("exponential", clearance="")
    assert csaem.loglik(changing, csaem.simulate(changing, rows, seed=1)).value > 0
