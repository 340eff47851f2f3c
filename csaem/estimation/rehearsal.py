"""Runs the finish on the Gaussian filter's likelihood first, where particles nearly agree with it.

That is smooth and many times cheaper. So the long part of a climb, along ridges, off plateaus and
out to edges, is made there, and particles are left to correct the last of it.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from .approach import Approach, Start
from .finish import Finish, Outcome
from .marginal import Marginal
from .steps import StepCheck
from .surface import Surface
from .tuning import gaussian_errors

CLOSE = 0.5  # the root mean square of the Gaussian filter's errors in subjects' log-likelihoods
PRECISION, MOST_STEPS = 0.3, 60
CHEAP_STAGES = 2


def rehearse(start: Start, lead: Approach, budget: int, to_beat: float) -> Iterator[Outcome]:
    """The finish's cheap stages, for as long as they end where particles agree."""
    problem, seed = start.problem, start.seed.branch("rehearsal")
    surface = Surface(Marginal(problem, seed, PRECISION), start.space, start.u, seed)
    steps = StepCheck(surface, is_wanted=False)  # this filter's error says little of the particles'
    budget = min(budget, MOST_STEPS)
    finish = Finish(surface, steps, budget, start.trace, start.progress, phase="rehearsal")
    for outcome in islice(finish.stages(surface.enter(*lead), to_beat), CHEAP_STAGES):
        place = outcome.place
        errors = gaussian_errors(problem.engine, place.theta, place.peaks.centre[:, 0], seed)
        if not np.mean(errors**2) < CLOSE**2:
            return
        yield replace(outcome, bias=float(errors.sum()))
        if outcome.failure:
            return
