"""Newton's method with a trust region on the marginal log-likelihood, within a budget of steps."""

from collections.abc import Callable

import numpy as np

from ..core.layout import Floats, Mask
from .surface import Place, Surface, Survey

SETTLED = 1e-6  # log-likelihood left to gain
SETTLED_UNDER_NOISE = 1e-3
NEGLIGIBLE = 0.005
LARGEST_RADIUS = 2.0
EDGE = 20.0  # on the log or logit scale


class Stopped(Exception):
    """The search cannot go on; the message says why."""


class Newton:
    def __init__(self, surface: Surface, budget: int, observe: Callable[[Survey], None]) -> None:
        self.surface = surface
        self._budget, self._n_steps, self._observe = budget, 0, observe

    def ascend(self, place: Place, moved: Mask, pinned: Floats | None = None) -> Survey:
        """Climbs along the `moved` coordinates until nothing is left to gain.

        Given `pinned`, the steps are the fit's own: they are observed, and a coordinate that heads
        for an edge is put there, with -1 or 1 written in its entry.
        """
        radius = 1.0
        while True:
            active = moved if pinned is None else moved & (pinned == 0)
            survey = self.surface.survey(place, active)
            if survey is None:
                raise Stopped("the likelihood is undefined right next to the estimates")
            if pinned is not None:
                self._observe(survey)
            if survey.gain < (SETTLED_UNDER_NOISE if survey.integral.is_random else SETTLED):
                return survey
            self.spend(survey.gain)
            better, radius = self._advance(survey, radius)
            if better is not None:
                place = better if pinned is None else self._try_edges(survey, better, pinned)
            elif survey.gain < NEGLIGIBLE:
                return survey
            elif self.surface.sharpen(survey):
                place, radius = survey.place, 1.0
            else:
                raise Stopped(
                    f"no step raises the log-likelihood, though its slope promises {survey.gain:.2g}"
                    " more; it may have a jump or a corner here"
                )

    def spend(self, gain: float | None = None) -> None:
        if self._n_steps == self._budget:
            left = f", with about {gain:.2g} of log-likelihood still to gain" if gain else ""
            raise Stopped(f"it reached its limit of {self._budget} steps (max_iterations){left}")
        self._n_steps += 1

    def to_edge(self, place: Place, k: int, side: float) -> Place:
        u = place.u.copy()
        has_two_bounds = np.isfinite(self.surface.space.upper[k])
        u[k] = side * EDGE + (0 if has_two_bounds else u[k])
        return self.surface.move(place, u)

    def _advance(self, survey: Survey, radius: float) -> tuple[Place | None, float]:
        here, quadratic = survey.place, survey.quadratic
        while radius > 1e-7:
            step = quadratic.step(radius)
            length = float(np.abs(step / quadratic.reach).max())
            promised = 0.5 * float(quadratic.gradient @ step)
            there = self.surface.move(here, here.u + step)
            # Close to the top, the gradient is better evidence than a difference of noisy values.
            doubt = min(survey.integral.error, 2 * promised) if promised > survey.gain / 2 else 0
            rise = there.value - here.value
            if rise > 0.1 * promised - doubt:
                return there, min(
                    max(radius, 2 * length) if rise > promised / 2 else radius, LARGEST_RADIUS
                )
            if promised < SETTLED:
                break
            radius = length / 4
        return None, radius

    def _try_edges(self, survey: Survey, place: Place, pinned: Floats) -> Place:
        """On the log scale an edge is infinitely far, and Newton's method would crawl towards it."""
        step, slope = place.u - survey.place.u, survey.quadratic.gradient
        heading = self.surface.space.is_bounded & (np.abs(step) > 0.3) & (step * slope > 0)
        for k in np.flatnonzero(heading & (np.abs(slope) < 0.5) & (survey.gain < 1)):
            edge = self.to_edge(place, int(k), np.sign(step[k]))
            if edge.value > place.value:
                place, pinned[k] = edge, np.sign(step[k])
        return place
