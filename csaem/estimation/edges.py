"""Maxima on the edge of a parameter's range, such as a variance of zero.

On the log scale an edge is infinitely far away: Newton's method crawls towards it, and anywhere
near it looks like a maximum. So a parameter is put at its edge when that is no worse, and at the
end the way back is searched.
"""

import numpy as np

from ..runtime.arrays import Floats
from .newton import profile
from .surface import Place, Surface, Survey

EDGE = 20.0  # on the log or logit scale
STRIDES_TO_EDGE = 4
CLEAR_FALL, SLIGHT_FALL = 0.5, 0.05
MOST_RELEASES = 2


class Edges:
    def __init__(self, surface: Surface, side: Floats | None) -> None:
        self._surface = surface
        # -1 or 1 for a coordinate that is at an edge
        self.side = np.zeros(len(surface.start)) if side is None else side.copy()
        self._releases = np.where(surface.space.is_bounded, 0, MOST_RELEASES)
        self.confined: set[int] = set()  # doubtful coordinates that cannot move far alone

    def try_ahead(self, survey: Survey, place: Place) -> Place:
        """After a step from the survey to `place`, tries the edges that it headed for."""
        step, slope = place.u - survey.place.u, survey.quadratic.gradient
        heading = (np.abs(step) > 0.3) & (step * slope > 0) & (np.abs(slope) < 0.5)
        for k in np.flatnonzero(heading & (self._releases < MOST_RELEASES) & (survey.gain < 1)):
            edge = self._at_edge(place, int(k), np.sign(step[k]))
            if edge.value > place.value:
                place, self.side[k] = edge, np.sign(step[k])
        return place

    def review(self, survey: Survey) -> Place | None:
        """Frees what should not be at an edge, and puts there what is at one in all but name.
        Returns the place to go on from, if anything changed."""
        here = survey.place
        self.confined.clear()
        for k in np.flatnonzero(self.side).tolist():
            if inside := self._way_in(survey, here, k, self.side[k]):
                self.side[k] = 0
                self._releases[k] += 1
                return inside
        for k in survey.quadratic.doubtful():
            if not self._surface.space.is_bounded[k]:
                continue
            (low, fallen_below), (high, fallen_above) = (self._scan(here, k, s) for s in (-1, 1))
            if fallen_below or fallen_above:
                self.confined.add(k)
            best = low if low.value > high.value else high
            if best.value > here.value + self._surface.level + survey.noise:
                return best
            if bool(fallen_below) != bool(fallen_above) and self._releases[k] < MOST_RELEASES:
                side = 1 if fallen_below else -1
                edge = self._at_edge(here, k, side)
                lowest = here.value - self._surface.level / 2 - _blur(survey)
                if edge.value > lowest and not self._way_in(survey, edge, k, side):
                    self.side[k] = side
                    return edge
        return None

    def _at_edge(self, place: Place, k: int, side: float) -> Place:
        """A rate goes only as far as matters, since the equations grow stiff on the way."""
        surface, space = self._surface, self._surface.space
        if np.isfinite(space.upper[k]):
            return surface.slide(place, k, side * EDGE)
        if surface.problem.population.is_scale[space.index[k]]:
            return surface.slide(place, k, place.u[k] + side * EDGE)
        for _ in range(STRIDES_TO_EDGE):
            last, place = place, surface.slide(place, k, place.u[k] + side * EDGE / STRIDES_TO_EDGE)
            if abs(place.value - last.value) < surface.level / 20 or place.value < last.value - 1:
                break
        return place

    def _way_in(self, survey: Survey, edge: Place, k: int, side: float) -> Place | None:
        """A place off the edge that is better, or is as good once the others have adapted."""
        best, fallen = self._scan(edge, k, -side)
        if best.value > edge.value + self._surface.level + _blur(survey):
            return best
        if fallen is None:
            return self._surface.slide(edge, k, self._surface.start[k])
        if abs(fallen.u[k] - edge.u[k]) < EDGE / 4:  # the likelihood is still climbing out here
            return edge
        if (sketch := self._surface.sketch(edge)) is not self._surface:
            target = sketch.revalue(edge).value
            fallen = profile(sketch, sketch.revalue(fallen), survey.quadratic.moved, k, target)
            if (fallen := self._surface.revalue(fallen)).value < edge.value - SLIGHT_FALL:
                return None
        adapted = profile(self._surface, fallen, survey.quadratic.moved, k, edge.value)
        return adapted if adapted.value > edge.value - self._surface.level / 2 else None

    def _scan(self, origin: Place, k: int, side: float) -> tuple[Place, Place | None]:
        """Moves one coordinate until the likelihood falls. Returns the best place on the way, and
        the first that is clearly lower, if there is one."""
        surface, sketch = self._surface, self._surface.sketch(origin)
        if sketch is surface:
            return _scan(surface, origin, k, side)
        start = sketch.revalue(origin)
        best, fallen = _scan(sketch, start, k, side)
        is_higher = best.value > start.value + surface.level
        return surface.revalue(best) if is_higher else origin, fallen and surface.revalue(fallen)


def _blur(survey: Survey) -> float:
    """The noise between values on either side of an edge, which share their draws."""
    return survey.noise / 2 * survey.integral.is_random


def _scan(surface: Surface, origin: Place, k: int, side: float) -> tuple[Place, Place | None]:
    best, place, stride = origin, origin, 1.0
    while abs(place.u[k] - origin.u[k]) < 2 * EDGE:
        last, place = place, surface.slide(place, k, place.u[k] + side * stride)
        best = place if place.value > best.value else best
        if place.value < best.value - CLEAR_FALL:
            return best, place
        change = abs(place.value - last.value) / surface.level
        stride = 4 if change < 5e-4 else 2 if change < 0.05 else 0.5
    return best, None
