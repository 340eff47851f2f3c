"""Forward filtering with backward sampling, against dense normal algebra."""

from typing import NamedTuple

import exact
import numpy as np
import pandas as pd
import pytest
import studies
from thesis_answers import assert_moments, conditioned, ou_posterior

import csaem
from csaem.samplers import ffbs

COPIES = 4000
NAN = np.nan
# Unequal, with a row at the start, a repeated time, and rows that lack one output or both.
SUBJECTS = [
    pd.DataFrame(
        {
            "time": [0, 0.5, 1.5, 1.5, 2, 4],
            "y": [NAN, 0.7, NAN, 1.4, NAN, 0.2],
            "z": [1.2, NAN, 0.1, 0.9, NAN, 2],
        }
    ),
    pd.DataFrame({"time": [1.0], "y": [-0.5], "z": [NAN]}),
    pd.DataFrame({"time": [0.2, 3, 3.5], "y": [0.3, 1, NAN], "z": [0.8, NAN, NAN]}),
]


class Case(NamedTuple):
    """dx = (slope x + offset) dt + noise dW for x = (X, Y); y measures Y, and z measures X + Y."""

    text: str
    slope: list
    offset: list
    noise: list
    start_sd: float = 0
    sd_of_y: float = 0.4
    resets: bool = False


TWO = "dX = (1 - X)*dt + 0.5*dW\ndY = (X - 0.5*Y)*dt + 0.3*dW2\n"
ITS_MATRICES = [[-1, 0], [1, -0.5]], [1, 0], [[0.5, 0], [0, 0.3]]
CASES = {
    "two states": Case(TWO, *ITS_MATRICES),
    "a random start": Case(TWO + "X(0) ~ Normal(0, 0.8)", *ITS_MATRICES, start_sd=0.8),
    "an exact measurement": Case(TWO, *ITS_MATRICES, sd_of_y=0),
    "a reset": Case(TWO + "reset Y after y", *ITS_MATRICES, resets=True),
    "singular noise": Case(
        "dX = (1 - X)*dt + 0.5*dW\ndY = -Y*dt + 0.3*dW", -np.eye(2), [1, 0], [[0.5], [0.3]]
    ),
    "a driven state": Case(
        "dX = (1 - X)*dt + 0.5*dW\ndY = X*dt", [[-1, 0], [1, 0]], [1, 0], [[0.5], [0]]
    ),
    "a state without noise": Case(
        "dX = (1 - X)*dt\ndY = (X - 0.5*Y)*dt + 0.3*dW", *ITS_MATRICES[:2], [[0], [0.3]]
    ),
}


def model_of(case):
    y = f"~ Normal(Y, {case.sd_of_y})" if case.sd_of_y else "= Y"
    return csaem.Model(f"{case.text}\nobserve y {y}\nobserve z ~ Normal(X + Y, 0.6)")


def dense(case, subject):
    """The mean and covariance of X and Y on each row in turn."""
    slope, offset, noise = (np.array(x, dtype=float) for x in case[1:4])
    steps = []
    for gap in np.diff(subject.time, prepend=0):
        f, c, q = exact.transition(slope, offset, noise @ noise.T, gap, digits=20)
        steps.append((f * [1, not case.resets], c, q))  # a missing y resets too
    prior = exact.path_moments(steps, np.zeros(2), np.diag([case.start_sd**2, 0]))
    values = subject[["y", "z"]].to_numpy().ravel()
    loadings = np.kron(np.eye(len(subject)), [[0, 1], [1, 1]])
    errors, seen = np.tile([case.sd_of_y, 0.6], len(subject)), ~np.isnan(values)
    return conditioned(*prior, loadings[seen], errors[seen], values[seen])[:2]


def population(copies):
    """The subjects take turns, so that every vector holds series of unequal length."""
    once = pd.concat(subject.assign(id=k) for k, subject in enumerate(SUBJECTS))
    table = once.iloc[np.tile(np.arange(len(once)), copies)].reset_index(drop=True)
    return table.assign(id=table.id + len(SUBJECTS) * (table.index // len(once)))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("name", CASES)
def test_paths_have_the_posterior_law(name):
    table = population(COPIES)
    states = ffbs(model_of(CASES[name]), table, seed=1)
    drawn = np.column_stack([states["X"], states["Y"]])
    for k, subject in enumerate(SUBJECTS):
        own = drawn[table.id % len(SUBJECTS) == k].reshape(COPIES, -1)
        mean, covariance = dense(CASES[name], subject)
        assert_moments(own, mean, covariance + np.outer(mean, mean))
        variances, directions = np.linalg.eigh(covariance)
        assert np.abs((own - mean) @ directions[:, variances < 1e-12]).max(initial=0) < 1e-6


def test_draws_of_one_subject_are_independent():
    case, subject = CASES["two states"], SUBJECTS[0]
    states = ffbs(model_of(case), subject.assign(id="a"), draws=2 * COPIES, seed=1)
    assert list(states["X"].index) == [("a", time) for time in subject.time]
    pairs = np.stack([states["X"].T, states["Y"].T], axis=-1).reshape(COPIES, -1)
    mean, covariance = dense(case, subject)
    mean = np.tile(mean, 2)
    assert_moments(pairs, mean, np.kron(np.eye(2), covariance) + np.outer(mean, mean))


def test_effects_are_integrated_out():
    # With one measurement the later path rests on the effects, and so shows their law.
    params = {"log_tau": 0.6, "k": 1, "w_tau": 0.4, "w_k": 0.4, "gamma": 0.1, "sigma": 0.3}
    y, count = np.array([0.9, NAN, NAN, NAN]), 40_000
    table = studies.design(count, [2, 4, 6, 8]).assign(y=np.tile(y, count))
    drawn = ffbs(studies.model("ou"), table, params, seed=1)["X"].to_numpy().reshape(count, -1)
    first, second = ou_posterior(y, 2, params)
    assert_moments(drawn, first[2:], second[2:, 2:])


def test_a_state_on_a_log_scale_comes_back_as_declared():
    model = csaem.Model("X(0) = 1\ndX = 0.2*X*dt + 0.4*X*dW\nobserve y ~ LogNormal(log(X), 0.3)")
    table = studies.design(COPIES, [1, 2]).assign(y=np.tile([NAN, 2], COPIES))
    drawn = np.log(ffbs(model, table, seed=1)["X"].to_numpy()).reshape(COPIES, -1)
    prior = 0.12 * np.array([1, 2]), 0.16 * np.array([[1, 1], [1, 2]])
    mean, covariance, _ = conditioned(*prior, np.array([[0, 1]]), [0.3], np.log([2]))
    assert_moments(drawn, mean, covariance + np.outer(mean, mean))


def test_the_same_bits_on_any_number_of_threads():
    model, table = studies.model("ou"), studies.design(300, [1, 2, 3]).assign(y=1.0)
    first, second = (ffbs(model, table, draws=2, seed=1, threads=n)["X"] for n in (1, 3))
    assert first.equals(second)


def test_what_cannot_be_drawn_is_explained():
    table = studies.design(2, [1, 2]).assign(y=1)
    for text in (
        "dX = sin(X)*dt + dW\nobserve y ~ Normal(X, 1)",
        "dX = dW\nobserve y ~ Poisson(exp(X))",
    ):
        with pytest.raises(csaem.ModelError, match="Use pimh"):
            ffbs(csaem.Model(text), table)
    with pytest.raises(ValueError, match="draws"):
        ffbs(studies.model("ou"), table, draws=0)
