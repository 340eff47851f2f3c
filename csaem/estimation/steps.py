"""Checks that the sub-steps are short enough, by finding the maximum again with halved ones."""

from dataclasses import dataclass

import numpy as np

from ..engine.problem import Problem
from ..engine.substeps import has_substeps, with_cycles_resolved, with_halved_steps
from ..runtime.arrays import Floats
from .marginal import ROUGH_EXCESS, Integral, Marginal
from .newton import last_step
from .surface import Place, Surface, Survey
from .tuning import can_guide

# What a halving may change: the maximum's place, as a loss of log-likelihood, and its height, in
# tolerances.
LARGEST_SHIFT, LARGEST_RISE = 0.1, 4.0
LEFT_OVER = 1 / 3  # of a change, at the finer steps, since the scheme is of order 2
MOST_HALVINGS = 6
FAR = 20  # a later rise, in tolerances, that makes it another maximum


@dataclass(frozen=True)
class _Maximum:
    problem: Problem
    survey: Survey
    summit: Place
    height: Integral


class StepCheck:
    def __init__(self, surface: Surface, *, is_fixed: bool = False, is_wanted: bool = True) -> None:
        """If the steps are fixed, finer ones are tried but not kept."""
        self._surface, self._is_fixed = surface, is_fixed
        self.is_open, self._n_halvings = is_wanted and has_substeps(surface.problem), 0
        self._coarse: _Maximum | None = None
        self.failure: str | None = None
        self.error = 0.0  # what the steps are thought to leave in the log-likelihood

    def review(self, survey: Survey) -> Place | None:
        """Returns the place to go on from, if the steps or the rules have changed."""
        if not self.is_open:
            self._reopen_if_moved(survey)
        if not self.is_open:
            return None
        surface, coarse = self._surface, self._coarse
        summit = last_step(surface, survey) or survey.place
        fine = _Maximum(surface.problem, survey, summit, surface.conclude(summit))
        change = self._change(coarse, fine) if coarse else None
        if coarse and (self._is_fixed or not change or not self._may_halve()):
            self.is_open, self._coarse = False, fine
            self.failure = change and f"the sub-steps are too long: halving them {change}"
            self.error = abs(_rise(coarse, fine)) * (LEFT_OVER + self._is_fixed)
            if self._is_fixed:
                return surface.use_steps(coarse.problem, coarse.summit)
            is_rough = survey.integral.excess > ROUGH_EXCESS
            is_refined = is_rough and surface.marginal.refine(survey.integral, 1)
            is_short = summit is survey.place and survey.gain > surface.level
            return summit if is_refined or is_short else None
        self._coarse = fine
        self._n_halvings += 1
        finer = with_cycles_resolved(surface.problem, summit.theta, summit.peaks.centre[:, 0])
        return surface.use_steps(with_halved_steps(finer), summit)

    def _may_halve(self) -> bool:
        return self._n_halvings < MOST_HALVINGS and has_room(self._surface.problem, 2)

    def _reopen_if_moved(self, survey: Survey) -> None:
        """The check holds for the maximum that it was made at."""
        if (
            not self._is_fixed
            and self._may_halve()
            and self._coarse
            and survey.place.value
            > self._coarse.survey.place.value + FAR * self._surface.marginal.tolerance
        ):
            self.is_open, self._coarse = True, None

    def _change(self, coarse: _Maximum, fine: _Maximum) -> str | None:
        marginal, quadratic = self._surface.marginal, fine.survey.quadratic
        values, directions = quadratic.principal()
        along = (_peak(fine.survey) - _peak(coarse.survey)) / quadratic.reach**2 @ directions
        shift, rise = 0.5 * float(np.abs(values) @ along**2), _rise(coarse, fine)
        # Monte Carlo error alone sets the two apart by about this much.
        slopes = [
            m.survey.integral.gauged[1 : m.survey.quadratic.moved.sum() + 1] for m in (coarse, fine)
        ]
        noise = 0.5 * marginal.gradient_aim**2 * np.square(np.concatenate(slopes)).sum()
        if not shift <= (LARGEST_SHIFT + min(1.5 * noise, LARGEST_SHIFT)) / marginal.precision**2:
            return f"moves the estimates by {np.sqrt(2 * shift):.2g} standard errors"
        if not is_slight_rise(rise, marginal):
            return f"changes the log-likelihood by {rise:.2g}"
        return None


def has_room(problem: Problem, growth: int = 1) -> bool:
    """For so many times the steps. Only particles' advice can outgrow the memory."""
    return not problem.system.needs_particles or can_guide(problem.engine, growth)


def is_slight_rise(rise: float, marginal: Marginal) -> bool:
    return abs(rise) <= LARGEST_RISE * marginal.tolerance


def _rise(coarse: _Maximum, fine: _Maximum) -> float:
    return float(fine.height.totals[0] - coarse.height.totals[0])


def _peak(survey: Survey) -> Floats:
    return survey.place.u + survey.quadratic.step(1.0, 0.1)
