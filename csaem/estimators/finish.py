"""Takes a fit from near the maximum to the maximum, and gathers the evidence that it is one.

A vanishing gradient is not enough. A subject's posterior may have a peak that was missed; on the log
scale every small variance looks like a maximum; and a ridge looks like a peak if its curvature is
measured with the slightest error. So each of these is tested by going there.
"""

from dataclasses import dataclass, field

import numpy as np

from ..core.layout import Floats, Mask
from .history import Progress, Step
from .newton import NEGLIGIBLE, SETTLED, Newton, Stopped
from .surface import Place, Surface, Survey

BETTER = 2e-4  # a rise in log-likelihood that is not rounding
LEVEL = 2e-3  # a fall so small that the data do not mind
MOST_EXCESS = 3.0  # of the integration error over its tolerance


@dataclass
class Outcome:
    """Where a fit ended. `survey` is None if the likelihood could not be differenced there."""

    place: Place
    survey: Survey | None
    pinned: Floats  # -1 or 1 for a coordinate at its lower or upper edge
    ridges: list[set[int]] = field(default_factory=list)  # coordinates that move together freely
    failure: str | None = None


class Finish:
    def __init__(
        self, surface: Surface, budget: int, trace: list[Step], progress: Progress
    ) -> None:
        self._surface, self._space = surface, surface.space
        self._trace, self._progress = trace, progress
        self._newton = Newton(surface, budget, self._observe)
        self._free = np.ones(len(surface.start), dtype=bool)  # all but one coordinate of each ridge

    def run(self, place: Place) -> Outcome:
        self._outcome = outcome = Outcome(place, None, np.zeros(len(place.u)))
        try:
            onward: Place | None = place
            while onward is not None:
                survey = self._newton.ascend(onward, self._free, outcome.pinned)
                onward = self._new_peaks(survey) or self._edges(survey) or self._ridges(survey)
                if onward is not None:
                    self._newton.spend()
            self._check_evidence(survey)
        except Stopped as reason:
            outcome.failure = str(reason)
        return outcome

    def _observe(self, survey: Survey) -> None:
        place = survey.place
        self._outcome.place, self._outcome.survey = place, survey
        self._trace.append(Step("finish", place.value, place.theta))
        nearness = np.log(1e3 / max(survey.gain, SETTLED)) / np.log(1e3 / SETTLED)
        self._progress.show("finish", nearness, f"log-likelihood {place.value:.2f}")

    def _noise(self, survey: Survey) -> float:
        """How far apart two values can be by integration error alone, on the same rules."""
        return survey.integral.error * (1 if survey.integral.is_random else 0.1)

    def _new_peaks(self, survey: Survey) -> Place | None:
        place = self._surface.scout(survey.place)
        changed = abs(place.value - survey.place.value) > NEGLIGIBLE + self._noise(survey)
        return place if changed else None

    def _doubtful(self, survey: Survey) -> list[int]:
        """The coordinates whose curvature is too slight to be taken on trust, the worst first."""
        quadratic = survey.quadratic
        values, directions = quadratic.principal(quadratic.moved)
        variance = directions**2 @ (1 / np.maximum(values, 1e-12))
        inflation = variance * np.abs(quadratic.information.diagonal())
        doubt = np.maximum(variance / quadratic.reach**2, inflation / 1e3)
        return [int(k) for k in np.argsort(-doubt, kind="stable") if doubt[k] > 1]

    def _edges(self, survey: Survey) -> Place | None:
        """Frees what should not be at an edge, and pins what is at one in all but name."""
        pinned, here = self._outcome.pinned, survey.place
        for k in map(int, np.flatnonzero(pinned)):
            if (inside := self._way_in(survey, k)) is not None:
                pinned[k] = 0
                return inside
        for k in self._doubtful(survey):
            if self._space.is_bounded[k]:
                (low, fell_below), (high, fell_above) = (self._scan(here, k, s) for s in (-1, 1))
                best = max(low, high, key=lambda place: place.value)
                if best.value > here.value + BETTER:
                    return best
                if (fell_below is None) != (fell_above is None):
                    side = -1 if fell_below is None else 1
                    edge = self._newton.to_edge(here, k, side)
                    if (
                        edge.value >= here.value - SETTLED
                        and self._way_in(survey, k, edge, side) is None
                    ):
                        pinned[k] = side
                        return edge
        return None

    def _way_in(
        self, survey: Survey, k: int, edge: Place | None = None, side: float | None = None
    ) -> Place | None:
        """A place off the edge that is as good, once the other parameters have adapted to it."""
        edge, side = edge or survey.place, side or self._outcome.pinned[k]
        best, fallen = self._scan(edge, k, -side)
        if best.value > edge.value + BETTER:
            return best
        if fallen is None:
            return self._surface.move(edge, _with(edge.u, k, self._surface.start[k]))
        if abs(fallen.u[k] - edge.u[k]) < 2:
            raise Stopped(
                f"the likelihood grows without limit as {self._space.names[k]} goes to its edge"
            )
        adapted = self._profile(fallen, survey.quadratic.moved, k)
        return adapted if adapted.value > self._surface.revalue(edge).value - 10 * SETTLED else None

    def _scan(self, origin: Place, k: int, side: float) -> tuple[Place, Place | None]:
        """Moves one coordinate until the likelihood falls. Returns the best place on the way, and
        the first that is clearly lower, if there is one."""
        best, place, stride = origin, origin, 0.5
        while abs(place.u[k] - origin.u[k]) < 45:
            place = self._surface.move(place, _with(place.u, k, place.u[k] + side * stride))
            best = max(best, place, key=lambda place: place.value)
            if place.value < best.value - 10 * LEVEL:
                return best, place
            stride = 3 if abs(place.value - origin.value) < 10 * SETTLED else 0.75
        return best, None

    def _profile(self, place: Place, moved: Mask, k: int) -> Place:
        """The best place with coordinate `k` held where it is."""
        if place.value == -np.inf:
            return place
        return self._newton.ascend(place, _with(moved, k, False)).place

    def _ridges(self, survey: Survey) -> Place | None:
        """Holds one coordinate of a ridge still, so that the rest have a maximum."""
        here, cleared = survey.place, set()
        width = 1 / np.sqrt(np.abs(survey.quadratic.information.diagonal()) + 1e-300)
        width = np.where(self._space.is_bounded, np.minimum(width, 0.2), width)
        for k in self._doubtful(survey):
            for side in self._sides(here, k) if k not in cleared else ():
                end = self._walk(survey, k, side)
                rise = end.value - self._surface.revalue(here).value
                companions = {k, *map(int, np.flatnonzero(np.abs(end.u - here.u) > width))}
                if rise > LEVEL + self._noise(survey):
                    return end
                if rise > -LEVEL - self._noise(survey):
                    self._add_ridge(k, companions)
                    return here
                cleared |= companions
        return None

    def _sides(self, place: Place, k: int) -> tuple[float, ...]:
        """A small variance is level towards zero without being on a ridge."""
        if self._surface.problem.population.is_scale[self._space.index[k]]:
            return (1,)
        return (1, -1) if self._space.is_bounded[k] else (np.sign(place.u[k]) or 1,)

    def _walk(self, survey: Survey, k: int, side: float) -> Place:
        """Follows the crest from the survey's place in growing strides, until it rises or falls."""
        here, quadratic = survey.place, survey.quadratic
        others = _with(quadratic.moved, k, False)
        values, directions = quadratic.principal(others)
        heading = -directions @ (quadratic.information[k] @ directions / (np.abs(values) + 1e-3))
        heading[k] = 1
        strides = [0.5, 0.5, 0.5] if self._space.is_bounded[k] else 0.1 * 3.0 ** np.arange(6)
        place = here
        for stride in (
            side * min(quadratic.reach[k], 1e6 * max(abs(here.u[k]), 1)) * np.array(strides)
        ):
            guesses = place.u + stride * heading, _with(place.u, k, place.u[k] + stride)
            guess = max((self._surface.move(place, u) for u in guesses), key=lambda p: p.value)
            previous, place = place, self._profile(guess, quadratic.moved, k)
            heading = (place.u - previous.u) / stride
            if abs(place.value - here.value) > 5 * (LEVEL + self._noise(survey)):
                break
        return place

    def _add_ridge(self, k: int, members: set[int]) -> None:
        ridges = self._outcome.ridges
        joined = members.union(*(ridge for ridge in ridges if ridge & members))
        ridges[:] = [*(ridge for ridge in ridges if not ridge & members), joined]
        self._free[k] = False

    def _check_evidence(self, survey: Survey) -> None:
        if survey.integral.excess > MOST_EXCESS:
            raise Stopped(
                "the effects could not be integrated out accurately enough to locate the maximum "
                f"(the log-likelihood is uncertain by {survey.integral.error:.2g})"
            )
        if not (survey.quadratic.principal(survey.quadratic.moved)[0] > 0).all():
            raise Stopped(
                "the likelihood is level here, but does not curve down in every direction"
            )


def _with(values: np.ndarray, k: int, value: float) -> np.ndarray:
    changed = values.copy()
    changed[k] = value
    return changed
