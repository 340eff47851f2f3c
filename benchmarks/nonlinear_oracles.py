"""Log-likelihoods of the trial's problems in plain NumPy and SciPy, with no part of csaem.

One state goes on a grid, by the exponential of its generator. Several go through a bootstrap
filter, which is precise enough only where the measurements are noisy and there is no effect.
"""

import re
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from nonlinear_models import Family
from scipy import interpolate, linalg, special, stats

Values = dict[str, np.ndarray]
NAMES = {"exp": np.exp, "sin": np.sin}
NOISES = "dW", "dW1", "dW2", "dW3"


def increments(family: Family, params: dict[str, float]) -> Callable[..., Values]:
    """The right sides of the equations, given the states, `dt` and the noises."""
    lines = re.findall(r"d(\w+) = ([^;]+)", family.equations.replace("^", "**"))
    codes = {state: compile(text, state, "eval") for state, text in lines}
    known = NAMES | dict.fromkeys(("dt", *NOISES), 0.0) | params
    return lambda x, **rest: {k: eval(code, known | x | rest) for k, code in codes.items()}


def starts(family: Family) -> dict[str, float]:
    given = {k: float(x) for k, x in re.findall(r"(\w+)\(0\) = ([\d.]+)", family.equations)}
    return {k: given.get(k, 0.0) for k in re.findall(r"d(\w+) = ", family.equations)}


def rows_of(table: pd.DataFrame) -> list[tuple[float, float, np.ndarray]]:
    """The gap before each row, its dose, and y[subjects]. All subjects share one design."""
    y = table.pivot(index="time", columns="id", values="y")
    doses = table.groupby("time").amt.max().fillna(0) if "amt" in table else np.zeros(len(y))
    return list(zip(np.diff(y.index, prepend=0).round(9), doses, y.to_numpy()))


def on_a_grid(family: Family, table: pd.DataFrame, params: dict[str, float]) -> tuple[float, float]:
    """The error is the change from a coarser grid."""
    coarse, fine = (_over_the_effect(family, table, params, n) for n in (120, 180))
    return fine, abs(fine - coarse)


def _over_the_effect(family: Family, table: pd.DataFrame, p: dict[str, float], size: int) -> float:
    if "w" not in p:
        return float(_given(family, table, p, size).sum())
    name, z = next(iter(family.values)), np.linspace(-4.5, 4.5, 19)
    values = p[f"{name}_pop"] * np.exp(p["w"] * z)
    given = [_given(family, table, p | {name: x}, size) for x in values]
    dense, total = np.linspace(-4.5, 4.5, 901), 0.0
    for logs in np.nan_to_num(given, nan=-np.inf).T:
        near = logs > logs.max() - 200  # further off, the grid gives only rounding errors
        if near.sum() < 4:
            return np.nan
        logs = interpolate.CubicSpline(z[near], logs[near], extrapolate=False)(dense)
        total += special.logsumexp(
            np.nan_to_num(logs, nan=-np.inf) + stats.norm.logpdf(dense), b=0.01
        )
    return total


def _given(family: Family, table: pd.DataFrame, p: dict[str, float], size: int) -> np.ndarray:
    """Each subject's log-likelihood, on the scale on which its measurement is normal."""
    ((state, start),), change, s = starts(family).items(), increments(family, p), max(p["s"], 1e-7)
    scale, back = (np.log, np.exp) if family.is_positive else (np.positive, np.positive)
    seen = scale(table.y.dropna())
    ends = [
        min(seen.min(), scale(start or family.dose)),
        max(seen.max(), scale(start + family.dose)),
    ]
    margin = 6 * p["g"] * family.gap**0.5
    grid = np.linspace(ends[0] - margin, ends[1] + margin, size)
    drift, noise = (change({state: back(grid)}, **{k: 1.0})[state] for k in ("dt", "dW"))
    if family.is_positive:
        noise = noise / back(grid)
        drift = drift / back(grid) - noise**2 / 2
    h, spline = grid[1] - grid[0], interpolate.make_interp_spline(grid, np.eye(size), k=7)
    first, second = spline(grid, 1), spline(grid, 2)
    first[[0, -1]] = second[[0, -1]] = 0

    def weights(places: np.ndarray) -> np.ndarray:
        return np.asarray(spline(places.clip(grid[0], grid[-1])))

    generator = drift[:, None] * first + (noise**2 / 2 + 0 * grid)[:, None] * second
    half = linalg.expm(family.gap / 2 * generator)
    move = cache(lambda gap: np.linalg.matrix_power(half, round(2 * gap / family.gap)))
    z = np.linspace(-7, 7, 21) if s < 1.2 * h else None
    total, n = 0.0, table.id.nunique()
    places, masses = np.full((n, 1), scale(start or family.dose)), np.ones((n, 1))
    for gap, dose, y in rows_of(table):
        if not gap:
            continue
        belief = np.einsum("ik,ikj->ij", masses, weights(places))
        belief = belief @ move(gap)
        if dose or z is None:
            places, masses = scale(back(grid) + dose)[None], belief
        else:
            places = scale(y)[:, None] + s * z
            masses = np.einsum("ij,ikj->ik", belief, weights(places))
            masses *= s * (z[1] - z[0]) / h
        if not dose:
            masses = masses * stats.norm.pdf(scale(y)[:, None], places, s)
            sums = masses.sum(axis=1).clip(1e-300)
            total, masses = (
                total + np.log(sums) - family.is_positive * scale(y),
                masses / sums[:, None],
            )
    return np.asarray(total)


def by_bootstrap(
    family: Family, table: pd.DataFrame, p: dict[str, float], seed: int
) -> tuple[float, float]:
    """With Heun's rule for the drift. The error is the spread of six filters."""
    random, change, rows = np.random.default_rng(seed), increments(family, p), rows_of(table)
    shape, noises = (
        (6, table.id.nunique(), 2000),
        [k for k in NOISES if re.search(k + r"\b", family.equations)],
    )
    x = {k: np.full(shape, value) for k, value in starts(family).items()}
    total, steps = np.zeros(shape[:2]), 12
    for gap, dose, y in rows:
        for _ in range(steps * (gap > 0)):
            drawn = {k: random.normal(0, (gap / steps) ** 0.5, shape) for k in noises}
            whole = change(x, dt=gap / steps, **drawn)
            before, after = (
                change(at, dt=gap / steps) for at in (x, {k: x[k] + whole[k] for k in x})
            )
            x = {k: x[k] + whole[k] + (after[k] - before[k]) / 2 for k in x}
        if dose:
            x["A"] += dose
            continue
        mean = x[family.measured]
        law = stats.lognorm(p["s"], scale=mean) if family.is_positive else stats.norm(mean, p["s"])
        weights = np.nan_to_num(law.pdf(y[:, None]))
        if not weights.any(axis=2).all():  # its steps are too long for these values
            return np.nan, np.nan
        total += np.log(weights.mean(axis=2))
        # Systematic resampling of all the filters at once.
        edges = (weights / weights.sum(axis=2, keepdims=True)).cumsum()
        points = np.arange(edges.size).reshape(shape) + random.random((*shape[:2], 1))
        chosen = edges.searchsorted(points / shape[2]).clip(max=edges.size - 1)
        x = {k: values.ravel()[chosen] for k, values in x.items()}
    value = special.logsumexp(total, axis=0, b=1 / len(total)).sum()
    return float(value), float(np.sqrt(total.var(axis=0, ddof=1).sum() / len(total)))
