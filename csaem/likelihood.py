"""`csaem.loglik`: the marginal log-likelihood at given parameters."""

from typing import NamedTuple

import numpy as np

from .binding import DataSource, Problem
from .estimators import peaks
from .estimators.history import Progress
from .estimators.marginal import Marginal, single
from .model.model import Model
from .model.parameters import Values
from .seeds import Seed

MOST_SCOUTINGS, QUIET_SCOUTINGS = 20, 2
MOST_AUDITS = 20
SHARPNESS = 0.3  # one value can afford a smaller error than each of a fit's many


class Loglik(NamedTuple):
    """`se` is the Monte Carlo standard error, or a cautious estimate of quadrature error."""

    value: float
    se: float


def loglik(
    model: Model,
    data: DataSource,
    params: Values | None = None,
    *,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Loglik:
    """The log-likelihood with paths and effects integrated out, with all its constants.

    `params` gives values by name; any that it leaves out keep their declared ones. Where the data
    are impossible, the value is -inf.
    """
    problem, root = Problem(model, data, threads), Seed.given(seed)
    engine, theta = problem.engine, problem.theta(params)
    with np.errstate(all="ignore"), Progress(progress) as bar:
        guesses, possible = peaks.possible_effects(problem, theta, root)
        if not possible.all():
            return Loglik(-np.inf, 0.0)
        found = peaks.peaks_near(engine, theta, guesses)
        marginal = Marginal(problem, root)
        value, n_quiet = marginal.value(theta, found), 0
        for attempt in range(MOST_SCOUTINGS):
            found = peaks.scout(engine, theta, found, root.branch("scout", attempt))
            last, value = value, marginal.value(theta, found)
            n_quiet = n_quiet + 1 if abs(value - last) < marginal.tolerance / 30 else 0
            if n_quiet == QUIET_SCOUTINGS:
                break
        if not peaks.are_resolved(found):
            return Loglik(value, np.inf)
        for _ in range(MOST_AUDITS):
            integral = marginal.integrate(single(theta), found)
            while integral.excess > SHARPNESS and marginal.refine(integral, SHARPNESS):
                bar.show("log-likelihood", SHARPNESS / integral.excess)
                integral = marginal.integrate(single(theta), found)
            if not (missed := marginal.audit(theta, found)):
                break
        integral = marginal.conclude(theta, found)
        return Loglik(float(integral.totals[0]), max(integral.error, missed))
