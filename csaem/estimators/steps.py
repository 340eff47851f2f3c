"""Checks that the sub-steps are short enough, by finding the maximum again with halved ones."""

import numpy as np

from ..binding import Problem
from ..core.layout import Floats
from ..substeps import has_substeps, with_halved_steps
from .newton import last_step
from .surface import ROUGH_EXCESS, Place, Surface, Survey

# What a halving may change: the maximum's place, as a loss of log-likelihood, and its height, in
# tolerances. The scheme is of order 2, so a third of each change is left at the finer steps.
LARGEST_SHIFT, LARGEST_RISE = 0.1, 4.0
MOST_HALVINGS = 6


class StepCheck:
    def __init__(self, surface: Surface, *, is_fixed: bool) -> None:
        """If the steps are fixed, finer ones are tried but not kept."""
        self._surface, self._is_fixed = surface, is_fixed
        self.is_open, self._n_halvings = has_substeps(surface.problem), 0
        self._coarse: tuple[Problem, Survey] | None = None
        self.failure: str | None = None

    def review(self, survey: Survey) -> Place | None:
        """Returns the place to go on from, if the steps have changed."""
        if not self.is_open:
            return None
        if self._coarse:
            problem, coarse = self._coarse
            change = self._change(coarse, survey)
            if self._is_fixed or not change or self._n_halvings == MOST_HALVINGS:
                self.is_open = False
                self.failure = change and f"the sub-steps are too long: halving them {change}"
                if self._is_fixed:
                    return self._surface.use_steps(problem, coarse.place)
                is_draft = survey.integral.excess > ROUGH_EXCESS
                return (
                    survey.place
                    if is_draft and self._surface.marginal.refine(survey.integral, 1)
                    else None
                )
        self._coarse = self._surface.problem, survey
        self._n_halvings += 1
        summit = last_step(self._surface, survey) or survey.place
        return self._surface.use_steps(with_halved_steps(self._surface.problem), summit)

    def _change(self, coarse: Survey, fine: Survey) -> str | None:
        marginal, move = self._surface.marginal, _summit(fine) - _summit(coarse)
        values, directions = fine.quadratic.principal()
        along = (move / fine.quadratic.reach**2) @ directions
        shift = 0.5 * float(np.abs(values) @ along**2)
        rise = fine.place.value + fine.gain - coarse.place.value - coarse.gain
        noise = np.hypot(fine.integral.error, coarse.integral.error)
        if shift > LARGEST_SHIFT / marginal.precision**2:
            return f"moves the estimates by {np.sqrt(2 * shift):.2g} standard errors"
        if abs(rise) > LARGEST_RISE * marginal.tolerance + noise:
            return f"changes the log-likelihood by {rise:.2g}"
        return None


def _summit(survey: Survey) -> Floats:
    return survey.place.u + survey.quadratic.step(1.0, 0.1)
