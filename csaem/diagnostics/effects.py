"""The subjects' estimated effects, in units of their SDs in the population."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.table import Data
from ..estimation.estimates import Estimates
from .scene import problem_of


def standardised(fit: Estimates) -> pd.DataFrame:
    """NaN for a subject without measurements, an occasion that it lacks, or an SD of zero."""
    problem = problem_of(fit)
    engine, theta, effects = problem.engine, problem.theta(fit.estimates), problem.system.effects
    eta = np.ascontiguousarray(fit.deviates)
    normal, scores = engine.effects(theta, eta)[1], np.empty(eta.shape)
    for k, effect in enumerate(effects):
        first = problem.timeline.first_row[:-1]
        mean, *root = (
            problem.by_row(x, theta, eta)[first] for x in [effect.mean, *effect.root.values()]
        )
        at_zero = [
            problem.by_row(x, problem.theta(fit.estimates | fit.at_zero), eta)[first]
            for x in effect.root.values()
        ]
        sd = np.where(np.any(at_zero, axis=0), np.linalg.norm(root, axis=0), np.nan)
        scores[:, k] = (normal[:, k] - mean) / sd
    scores[problem.n_measurements == 0] = np.nan
    scores[np.isnan(fit.individuals.iloc[:, : len(effects)].to_numpy(float))] = np.nan
    return pd.DataFrame(scores, fit.data.subjects, [effect.title for effect in effects])


def shrinkage(fit: Estimates) -> "pd.Series[float]":
    table = standardised(fit)
    names = pd.Index([title.partition("[")[0] for title in table.columns], dtype=object)
    sums, counts = (x.groupby(names, sort=False).sum() for x in ((table**2).sum(), table.count()))
    return (1 - (sums / counts).astype(float) ** 0.5).rename("shrinkage")


def first_values(data: Data, column: str) -> "pd.Series[Any]":
    """Each subject's first value: numbers if the column has only those, and otherwise texts."""
    numbers, is_text = data.numbers_or_text(column)
    values = pd.Series(numbers)
    if is_text.any():
        codes, names = data.labels(column)
        values = pd.Series(np.array([*names, None], object)[codes])
    return values.groupby(data.subject_of_row).first().set_axis(data.subjects).rename(column)
