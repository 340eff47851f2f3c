"""Steady states, pulses, limits and ranges that a coarse computation would get wrong in silence."""

import numpy as np
import pytest
from numpy import exp
from scipy import integrate, special, stats
from studies import written
from test_conventions import predicted
from test_doses import table

import csaem


@pytest.mark.parametrize("noise", ["", " + 1e-9*dW", " + 1e-9*A*dW"])
@pytest.mark.parametrize("interval, k", [(8, 0.1), (12, 0.1), (7, 0.02)])
def test_a_steady_state_under_a_daily_rhythm(noise, interval, k):
    def cleared(since):
        return k * (3 - since + 0.3 * 12 / np.pi * (np.cos(np.pi * since / 12) - np.cos(np.pi / 4)))

    text = f"dose A; dA = -{k}*(1 + 0.3*sin(pi*t/12))*A*dt{noise}"
    wanted = 10 * exp(-cleared(-interval * np.arange(500))).sum()
    found = predicted(text, f"TIME AMT SS II DV; 0 100 1 {interval} .; 3 . . . 1")
    assert found == pytest.approx([wanted], rel=2e-3 if noise else 1e-4)


def test_an_added_steady_state_needs_the_rhythms_period():
    text = "dose A; dA = -0.1*(1 + 0.3*sin(pi*t/12))*A*dt"
    twice = predicted(text, "TIME AMT SS II DV; 0 100 1 24 .; 12 100 2 24 .; 15 . . . 1")
    assert twice == pytest.approx(
        predicted(text, "TIME AMT SS II DV; 12 100 1 12 .; 15 . . . 1"), 1e-4
    )
    with pytest.raises(csaem.DataError, match="row 1: SS 2 needs"):
        predicted(text, "TIME AMT SS II DV; 0 100 1 16 .; 8 100 2 16 .; 15 . . . 1")


def test_the_tail_of_a_steady_state_whose_noise_follows_the_amount():
    """Against exact paths: between doses, the amount is a geometric Brownian motion."""
    generator, amount = np.random.default_rng(1), np.zeros(200_000)
    for hours in [12] * 200 + [6]:
        amount += 100
        amount *= generator.lognormal(
            -(0.004 + 0.045**2 / 2) * hours, 0.045 * hours**0.5, len(amount)
        )
    densities = stats.norm.pdf(500, amount, 50)
    error = densities.std() / densities.mean() / len(amount) ** 0.5
    own = written(
        "g = Positive(0.045); dose A; dA = -0.004*A*dt + g*A*dW; observe DV ~ Normal(A, 50)"
    )
    found = csaem.loglik(own, table("TIME AMT SS II DV; 0 100 1 12 .; 6 . . . 500"), seed=1)
    assert found.value == pytest.approx(np.log(densities.mean()), abs=3 * np.hypot(error, found.se))
    assert found.se < 0.2


PULSES = {
    "normal": (
        "exp(-0.5*((t - 7.3)/0.01)^2)/0.01",
        lambda t: exp(-0.5 * ((t - 7.3) / 0.01) ** 2) / 0.01,
        7.3,
    ),
    "log-normal": (
        "9*exp(-2000*(log(t + 1) - 3)^2)",
        lambda t: 9 * exp(-2000 * (np.log(t + 1) - 3) ** 2),
        19.09,
    ),
    "transit": ("(4*t)^12*exp(-40*t)*1e6", lambda t: (4 * t) ** 12 * exp(-40 * t) * 1e6, 0.3),
    "plateau": (
        "20*(tanh(90*(t - 5)) - tanh(90*(t - 5.1)))",
        lambda t: 20 * (np.tanh(90 * (t - 5)) - np.tanh(90 * (t - 5.1))),
        5.05,
    ),
    "daily": (
        "30*exp(900*(cos(pi*(t - 9)/12) - 1))",
        lambda t: 30 * exp(900 * (np.cos(np.pi * (t - 9) / 12) - 1)),
        9,
    ),
    "lagged": (
        "max(t - 13.7, 0)*exp(-max(t - 13.7, 0)/0.002)/0.002^2",
        lambda t: max(t - 13.7, 0) * exp(-max(t - 13.7, 0) / 0.002) / 0.002**2,
        13.7,
    ),
    "on a slope": (
        "t/50 + 9/(1 + (80*(t - 3))^4)",
        lambda t: t / 50 + 9 / (1 + (80 * (t - 3)) ** 4),
        3,
    ),
}


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("name", PULSES)
def test_no_step_passes_over_a_pulse(name, noise):
    (text, pulse, peak), k, times = PULSES[name], 0.05, np.array([24.0, 48])
    marks = [peak + x for x in (-0.25, -0.05, 0, 0.05, 0.25, 23.5, 24, 24.5)]
    mean = [
        integrate.quad(
            lambda u, t=t: pulse(u) * exp(k * (u - t)),
            0,
            t,
            points=[x for x in marks if x < t],
            limit=500,
        )[0]
        for t in times
    ]
    mean += exp(-k * times)
    apart, summed = np.abs(times[:, None] - times), times[:, None] + times
    covariance = noise**2 / (2 * k) * (exp(-k * apart) - exp(-k * summed)) + 0.01 * np.eye(2)
    equation = f"dX = ({text} - k*X)*dt" + f" + {noise}*dW" * bool(noise)
    own = written(f"k = Positive({k}); X(0) = 1; {equation}; observe DV ~ Normal(X, 0.1)")
    found = csaem.loglik(own, table(f"TIME DV; 24 {mean[0]}; 48 {mean[1]}"), seed=1)
    wanted = stats.multivariate_normal.logpdf(mean, mean, covariance)
    assert found.value == pytest.approx(wanted, abs=0.01 + 3 * found.se)
    assert found.se < 0.05


@pytest.mark.parametrize(
    "text, rows, message",
    [
        (
            "X(0) = 2; dX = 6*Y*dt; dY = 6*((1 - X^2)*Y - X)*dt",
            "TIME DV; 1 1; 1e6 1",
            "row 1: .*limit on the steps",
        ),
        (
            "dX = (X - X^3)*dt + dW; dY = X*dt + dW2",
            "TIME DV; 1 1; 1e9 1",
            "row 1: .*limit of .* steps",
        ),
        ("dX = exp(-((t - 1)*1e7)^2)*dt + dW", "TIME DV; 24 1", "row 0: a pulse .*limit"),
        (
            "dose X(lag=9000); dX = -X*dt",
            "TIME AMT ADDL II DV; 0 1 20000 1 .; 20000 . . . 1",
            "row 0: more than 1,000 doses",
        ),
        (
            "dose X; dX = -1e-5*(2 + sin(t))*X*dt",
            "TIME AMT SS II DV; 0 1 1 1 .; 1 . . . 1",
            "row 0: .*4,096 doses",
        ),
    ],
)
def test_a_limit_is_named(text, rows, message):
    own = written(f"s = Positive(1); {text}; observe DV ~ Normal(X, s)")
    for call in csaem.loglik, csaem.fit, csaem.simulate:
        with pytest.raises(csaem.DataError, match=message):
            call(own, table(rows), seed=1)


@pytest.mark.parametrize(
    "text, message",
    [
        (
            "dose A; dA = 0*dt; observe DV ~ Bernoulli(1.5*p)",
            "row 1: p in Bernoulli.* above 1 here, at 1.5",
        ),
        ("dose A; dA = -A*dt; observe DV ~ Binomial(3, A - p)", "row 1: p in Binomial.* negative"),
        ("dose A; dA = 0*dt; observe DV ~ Poisson(-p)", "row 1: mean in Poisson.* negative"),
        (
            "dose A(lag=p - 2); dA = 0*dt; observe DV ~ Poisson(A)",
            "row 0: the lag .* negative here, at -1",
        ),
        (
            "dose A(duration=-p); dA = 0*dt; observe DV ~ Poisson(A)",
            "row 0: the duration .* negative",
        ),
    ],
)
def test_a_value_out_of_range_makes_the_data_impossible(text, message):
    own, rows = written(f"p = Positive(1); {text}"), table("TIME AMT DV; 0 1 .; 1 . 0; 2 . 0")
    assert csaem.loglik(own, rows, seed=1).value == -np.inf
    for call in csaem.check, csaem.simulate:
        with pytest.raises(csaem.DataError, match=message):
            call(own, rows)


def test_what_a_noisy_state_drives_out_of_range_is_cut():
    own = written("g = Positive(1); X(0) = 1; dX = g*dW; observe DV ~ Bernoulli(X)")
    wanted = integrate.quad(lambda x: min(x, 1) * stats.norm.pdf(x, 1), 0, 12, points=[1])[0]
    found = csaem.loglik(own, table("TIME DV; 1 1"), seed=1)
    assert found.value == pytest.approx(np.log(wanted), abs=4 * found.se + 1e-3)


def test_a_pulse_into_an_empty_state_whose_tails_are_rounding_error():
    text = "dA = (1 - tanh((t - 2)/0.1)^2 - 0.001*A)*dt"
    assert predicted(text, "TIME DV; 24 1") == pytest.approx([0.02 * exp(-0.022)], rel=1e-5)


@pytest.mark.parametrize("power", [1.5, 5])
@pytest.mark.parametrize("rows", ["0 100 1 24 .", "-72 100 0 0 .; 0 100 0 0 ."])
def test_transit_absorption_begins_again_from_next_to_nothing(power, rows):
    """Savic's input, a gamma density in the time since the last dose."""
    law = stats.gamma(power + 1, scale=1 / 6)
    ages = 4 + (24 * np.arange(40) if rows.startswith("0") else np.array([0, 72]))
    wanted = sum(
        integrate.quad(
            lambda u, age=age: law.pdf(u) * (exp(0.05 * (u - age)) - exp(u - age)) / 0.95,
            0,
            min(age, 24),
        )[0]
        for age in ages
    )
    own = written(
        f"k = Positive(6); dose G(fraction=0); dA = (G - 0.05*A)*dt; observe DV ~ Normal(A, 0.01);"
        f"dG = (k*(k*tad)^{power}*exp(-k*tad)/{special.gamma(power + 1)} - G)*dt"
    )
    found = csaem.loglik(own, table(f"TIME AMT SS II DV; {rows}; 4 0 0 0 {wanted + 0.01}"), seed=1)
    assert found.value == pytest.approx(stats.norm.logpdf(0.01, scale=0.01), abs=1e-3)


@pytest.mark.parametrize("trend", ["exp(0.002*t)", "(1 + t/200)", "(1 + t/(50 + t))"])
def test_a_trend_is_not_traced_back_past_time_zero(trend):
    def rate(t):
        return 0.02 * eval(trend, {"exp": exp, "t": t})

    wanted = 10 / (1 - exp(-0.24)) * exp(-integrate.quad(rate, 0, 6)[0])
    found = predicted(
        f"dose A; dA = -0.02*{trend}*A*dt", "TIME AMT SS II DV; 0 100 1 12 .; 6 . . . 1"
    )
    assert found == pytest.approx([wanted], rel=1e-4)
