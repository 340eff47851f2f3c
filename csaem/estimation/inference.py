"""Turns the end of a search into a Fit: standard errors, individuals and the trace."""

import numpy as np
import pandas as pd

from ..data.binding.covariates import occasions
from ..engine.problem import Problem
from ..engine.substeps import typical_substeps
from ..runtime.arrays import Floats
from .estimates import Estimates
from .finish import Outcome
from .history import Step
from .marginal import Integral
from .space import Space
from .surface import Surface


def conclude(
    surface: Surface, outcome: Outcome, trace: list[Step], estimator: str, seed: int
) -> Estimates:
    problem, space, place = surface.problem, surface.space, outcome.place
    names = [p.name for p in problem.parameters]
    integral = surface.conclude(place)
    eta = surface.marginal.individuals(place.peaks, integral)
    covariance = _covariance(space, outcome)
    ranges = {p.name: (p.lower, p.upper) for p in problem.parameters}
    ranges |= dict(zip(space.names, zip(space.lower.tolist(), space.upper.tolist())))
    unused = [
        name for name, used in zip(names, problem.population.used | space.is_held) if not used
    ]
    return Estimates(
        model=problem.model,
        data=problem.data,
        estimator=estimator,
        seed=seed,
        n_subjects=int((problem.n_measurements > 0).sum()),
        n_measurements=int(problem.n_measurements.sum()),
        estimates=dict(zip(names, place.theta.tolist())),
        covariance=pd.DataFrame(covariance, names, names),
        ranges=ranges,
        loglik=float(integral.by_subject.sum()),
        loglik_se=float(np.hypot(integral.error, outcome.step_error)),
        failure=outcome.failure,
        fixed=[name for name in names if name not in space.names and name not in unused],
        unused=unused,
        notes=problem.binding.notes,
        at_edge={
            name: ranges[name][int(side > 0)]
            for name, side in zip(space.names, outcome.edge_side)
            if side
        },
        inseparable=[[space.names[k] for k in sorted(ridge)] for ridge in outcome.ridges],
        individuals=_individuals(problem, place.theta, eta, integral),
        deviates=eta,
        trace=_trace(trace, names),
        substeps=typical_substeps(problem),
    )


def _covariance(space: Space, outcome: Outcome) -> Floats:
    """The inverse of the observed information, carried to the declared scales; NaN where a
    parameter has none."""
    u, size = outcome.place.u, len(outcome.place.theta)
    covariance = np.full((size, size), np.nan)
    if outcome.survey is None:
        return covariance
    quadratic = outcome.survey.quadratic
    values, directions = quadratic.principal()
    if not (values > 0).all():
        return covariance
    nudges = 1e-5 * np.diag(quadratic.reach)
    slopes = (space.theta(u + nudges) - space.theta(u - nudges)).T / (2 * nudges.diagonal())
    root = slopes @ directions / np.sqrt(values)
    determined = quadratic.moved & (outcome.edge_side == 0)
    determined[[k for ridge in outcome.ridges for k in ridge]] = False
    known = space.mask(determined)
    return np.where(known & known[:, None], root @ root.T, covariance)


def _individuals(problem: Problem, theta: Floats, eta: Floats, integral: Integral) -> pd.DataFrame:
    values = problem.engine.effects(theta, eta)[0]
    for k, effect in enumerate(problem.system.effects):
        if effect.occasion:
            met = occasions(problem.binding, problem.timeline, effect.per)
            values[
                np.maximum.reduceat(met, problem.timeline.first_row[:-1]) < effect.occasion, k
            ] = np.nan
    table = pd.DataFrame(values, problem.data.subjects, [e.title for e in problem.system.effects])
    for name, column in {
        "measurements": problem.n_measurements,
        "loglik": integral.by_subject,
    }.items():
        table.insert(table.shape[1], name, column, allow_duplicates=True)
    return table


def _trace(steps: list[Step], names: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(np.array([step.theta for step in steps]), columns=names)
    table.insert(0, "loglik", [step.loglik for step in steps], allow_duplicates=True)
    table.insert(0, "phase", [step.phase for step in steps], allow_duplicates=True)
    return table.rename_axis("iteration")
