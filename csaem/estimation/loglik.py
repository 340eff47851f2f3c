"""`csaem.loglik`: the marginal log-likelihood at given parameters."""

from typing import NamedTuple

import numpy as np

from ..data.binding.roles import Binding, DataSource
from ..engine.problem import Problem
from ..engine.substeps import COARSE, has_substeps, with_enough_steps, with_halved_steps
from ..model.model import Model
from ..model.parameters import Values
from ..runtime.arrays import Floats
from ..runtime.options import positive_number
from ..runtime.progress import Progress
from ..runtime.seeds import Seed
from . import peaks
from .marginal import Marginal, single
from .particle_marginal import marginal_of
from .steps import LEFT_OVER, MOST_HALVINGS, has_room, is_slight_rise
from .tuning import require_room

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
    precision: float = 1.0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Loglik:
    """The log-likelihood with paths and effects integrated out, with all its constants.

    `params` gives values by name; any that it leaves out keep their declared ones. Where the data
    are impossible, the value is -inf. `precision` divides the error that is aimed at.
    """
    binding = Binding(model, data)
    problem, root = Problem(binding, threads, binding.system(params)), Seed.given(seed)
    theta, precision = problem.theta(params), positive_number(precision, "precision")
    with np.errstate(all="ignore"), Progress(progress) as bar:
        return _with_short_steps(problem, theta, root, precision, bar)


def _with_short_steps(
    problem: Problem, theta: Floats, seed: Seed, precision: float, bar: Progress
) -> Loglik:
    """Halves any sub-steps until that no longer matters. A third of the last change is taken to be
    still to come, and counted as error."""
    problem, coarser = with_enough_steps(problem, theta, None, COARSE, seed), np.inf
    if by_particles := problem.system.needs_particles:
        require_room(problem.engine)
    find = _by_particles if by_particles else _exactly
    for halving in range(MOST_HALVINGS + 1):
        bar.show("log-likelihood", halving / MOST_HALVINGS)
        stream = seed.branch("steps", halving)
        value, error = find(marginal := marginal_of(problem, stream, precision), theta, stream, bar)
        value = -np.inf if np.isnan(value) else value  # where every node is impossible
        change = abs(value - coarser) if has_substeps(problem) and value != coarser else 0.0
        if is_slight_rise(change, marginal) or not has_room(problem, 2):
            break
        problem, coarser = with_halved_steps(problem), value
    return Loglik(value, float(np.hypot(error, LEFT_OVER * change)) if value > -np.inf else 0.0)


def _exactly(marginal: Marginal, theta: Floats, seed: Seed, bar: Progress) -> Loglik:
    engine = marginal.problem.engine
    guesses, possible = peaks.possible_effects(engine, theta, seed)
    if not possible.all():
        return Loglik(-np.inf, 0.0)
    found = peaks.peaks_near(engine, theta, guesses)
    value, n_quiet = marginal.value(theta, found), 0
    for attempt in range(MOST_SCOUTINGS):
        found = peaks.scout(engine, theta, found, seed.branch("scout", attempt))
        last, value = value, marginal.value(theta, found)
        n_quiet = n_quiet + 1 if abs(value - last) < marginal.tolerance / 30 else 0
        if n_quiet == QUIET_SCOUTINGS:
            break
    if not peaks.are_resolved(found):
        return Loglik(value, np.inf)
    for _ in range(MOST_AUDITS):
        while (integral := marginal.integrate(single(theta), found)).excess > SHARPNESS:
            bar.show("log-likelihood", SHARPNESS / integral.excess)
            if not (better := marginal.improve(theta, found, integral, SHARPNESS)):
                break
            found = better
        found, missed = marginal.audit(theta, found)
        if not missed:
            break
    integral = marginal.conclude(theta, found)
    return Loglik(float(integral.totals[0]), max(integral.error, missed))


def _by_particles(marginal: Marginal, theta: Floats, seed: Seed, bar: Progress) -> Loglik:
    engine = marginal.problem.engine
    found = peaks.first_peaks(engine, theta, seed)
    for attempt in range(QUIET_SCOUTINGS):
        found = peaks.scout(engine, theta, found, seed.branch("scout", attempt))
    marginal.tune(theta, found)
    marginal.audit(theta, marginal.adopt(found))
    integral = marginal.conclude(theta, marginal.adopt(found))
    return Loglik(float(integral.totals[0]), integral.error)
