"""Newton steps with a trust region on the marginal log-likelihood."""

from typing import NamedTuple

import numpy as np

from ..runtime.arrays import Floats, Mask
from .surface import Place, Surface, Survey

LARGEST_RADIUS = 2.0
SAFE_LENGTH = 0.2  # in units of reach: so short a step keeps to the quadratic
LAST_LENGTH = 0.02  # and one so short leaves the standard errors as they were
MOST_PROFILE_STEPS = 15


class Advance(NamedTuple):
    place: Place
    radius: float
    has_risen: bool  # whether the values bore the slope out


def advance(surface: Surface, survey: Survey, radius: float) -> Advance:
    here, quadratic = survey.place, survey.quadratic
    # A rise that is small beside the noise in the values cannot be told from none.
    least = max(min(1e-3 * survey.gain, surface.level), min(survey.gain / 4, survey.noise / 8))
    while True:
        # Damping that fades with the gain keeps the steps from wandering along a ridge.
        step = quadratic.step(radius, 0.01 * min(survey.gain, 10))
        length = float(np.abs(step / quadratic.reach).max(initial=0))
        promised = 0.5 * float(quadratic.gradient @ step)
        if not promised > least:
            return Advance(here, 1.0, False)
        if surface.is_last_step(survey.gain / 4) and length < SAFE_LENGTH:
            return Advance(surface.move(here, here.u + step, promised), radius, False)
        there = surface.move(here, here.u + step)
        rise = there.value - here.value
        if rise > 0.1 * promised:
            wider = max(radius, 2 * length) if rise > promised / 2 else radius
            return Advance(there, min(wider, LARGEST_RADIUS), True)
        # Close to the top, the gradient is better evidence than a difference of noisy values.
        if promised > survey.gain / 2 and rise > -min(survey.integral.error, 2 * promised):
            return Advance(there, radius, False)
        radius = length / 4


def profile(surface: Surface, place: Place, moved: Mask, k: int, target: float) -> Place:
    """Climbs with coordinate `k` held, until it is clear how its best compares with `target`."""
    others, radius = moved & (np.arange(len(moved)) != k), 1.0
    for _ in range(MOST_PROFILE_STEPS):
        if place.value > target + 10 * surface.level or not (
            survey := surface.glance(place, others)
        ):
            break
        if survey.gain < max(surface.level / 100, (target - place.value) / 10):
            break
        place, radius, has_risen = advance(surface, survey, radius)
        if not has_risen:
            break
    return place


def is_last_step_enough(surface: Surface, survey: Survey) -> bool:
    """Whether a step that needs no checking leaves nothing worth gaining."""
    if not surface.is_last_step(survey.gain):
        return False
    is_clear = survey.gain < surface.level or not survey.quadratic.doubtful()
    return is_clear and survey.gain - _last_stride(survey)[1] < surface.level


def last_step(surface: Surface, survey: Survey) -> Place | None:
    """The summit, if such a step reaches it."""
    if not is_last_step_enough(surface, survey):
        return None
    step, rise = _last_stride(survey)
    return surface.move(survey.place, survey.place.u + step, rise)


def _last_stride(survey: Survey) -> tuple[Floats, float]:
    quadratic = survey.quadratic
    step = quadratic.step(LAST_LENGTH, 0.1)
    return step, float(quadratic.gradient @ step - 0.5 * step @ quadratic.information @ step)
