"""Runs the finish on the Gaussian filter's likelihood first, where particles nearly agree with it.

That is smooth and many times cheaper. So the long part of a climb, along ridges, off plateaus and
out to edges, is made there, and particles are left to correct the last of it.
"""

import numpy as np

from ..binding import Problem
from ..seeds import Seed
from .approach import Approach, Start
from .finish import Finish, Outcome
from .marginal import Marginal
from .steps import StepCheck
from .surface import Place, Surface
from .tuning import gaussian_errors

CLOSE = 0.5  # the root mean square of the Gaussian filter's errors in subjects' log-likelihoods
PRECISION, MOST_STEPS = 0.3, 60


def rehearse(
    start: Start, lead: Approach, budget: int, to_beat: float
) -> tuple[Surface, Outcome] | None:
    """None if the Gaussian filter is far out where it ends."""
    seed = start.seed.branch("rehearsal")
    surface = Surface(Marginal(start.problem, seed, PRECISION), start.space, start.u, seed)
    steps = StepCheck(surface, is_fixed=True)
    steps.is_open = False  # this filter's error in a step says little about the particles'
    finish = Finish(surface, steps, min(budget, MOST_STEPS), [], start.progress)
    top = finish.climb(surface.enter(*lead))
    if not _is_close(start.problem, top, seed):
        return None
    outcome = finish.run(top, to_beat)
    return (surface, outcome) if _is_close(start.problem, outcome.place, seed) else None


def _is_close(problem: Problem, place: Place, seed: Seed) -> bool:
    errors = gaussian_errors(problem.engine, place.theta, place.peaks.centre[:, 0], seed)
    return bool(np.mean(errors**2) < CLOSE**2)
