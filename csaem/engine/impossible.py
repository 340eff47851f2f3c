"""Explains why a subject's data have a likelihood of zero."""

import numpy as np

from ..runtime.arrays import Floats
from ..runtime.errors import DataError
from .problem import Problem


def impossibility(problem: Problem, theta: Floats, subject: int) -> DataError:
    """Names the first measurement that the filter cannot take, at the subject's typical effects."""
    engine, events = problem.engine, problem.engine.events
    rows = slice(*events.first_row[subject : subject + 2])
    eta = np.zeros((engine.n_subjects, engine.n_effects))
    mean, sd, is_possible = np.moveaxis(engine.predict(theta, eta)[rows], -1, 0)
    row, index = np.unravel_index(is_possible.argmin(), is_possible.shape)
    output, mean, sd = problem.system.outputs[index], mean[row, index], sd[row, index]
    if is_possible.all():
        name = problem.data.subjects[subject]
        return DataError(
            f"No path of subject {name} could be found on which its measurements are possible at "
            "the starting values. Try others, with more noise."
        )
    if mean == -np.inf and output.family.is_normal:
        cause = (
            "its mean is the log of 0, as it is before a first dose. Leave this row out with MDV "
            "1, mark it as censored, or use a Normal error with a constant part"
        )
    elif not np.isfinite(mean):
        cause = (
            f"its mean is {mean}. Look for a division by 0, the log of a value that is not "
            "positive, a negative SD, a state that blows up or has no steady state, or "
            "correlations that contradict each other"
        )
    elif not output.family.is_normal:
        arguments = ", ".join(output.family.arguments)
        cause = f"{output.family.name}({arguments}) cannot give this value, with a mean of {mean:g}"
    elif output.is_exact and np.isfinite(sd):
        cause = (
            f"it is exact, but its value is already known to be {mean:g}. If this is the first "
            f"row, make the start random, or start from the data: X(first) = {output.name}"
        )
    else:
        cause = (
            f"its SD is not a positive number, while its mean is {mean:g}. If the SD is "
            "proportional to the mean, add a constant part, or leave this row out with MDV 1. "
            f"For an SD fixed at 0, write: observe {output.name} = ..., without a distribution"
        )
    return problem.data.fault(
        int(problem.timeline.order[rows][row]),
        f"the measurement of {output.name} (model line {output.line}) is impossible at the "
        f"starting values: {cause}.",
    )
