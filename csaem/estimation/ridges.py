"""Parameters that the data cannot separate.

A ridge looks like a peak if its curvature is measured with the slightest error, and a narrow peak
looks like a ridge. So wherever the curvature is doubtful, the crest is followed.
"""

import numpy as np

from ..runtime.arrays import Floats
from .newton import profile
from .surface import Place, Surface, Survey

# Distances along a crest, in units of a coordinate's reach.
BOUNDED_WAYPOINTS = np.array([0.5, 1, 2, 3, 4.5])
REAL_WAYPOINTS = np.array([0.3, 0.7, 2, 6, 20, 60])
LONE = 3.0  # how far the other coordinates may inflate the variance of one that stands alone


class Ridges:
    def __init__(self, surface: Surface) -> None:
        self._surface = surface
        self.groups: list[set[int]] = []  # coordinates that move together at no cost
        self.held = np.zeros(len(surface.start), dtype=bool)  # so that the rest have a maximum
        self._value_when_found = np.inf

    def forget_if_left(self, place: Place) -> None:
        """What was a ridge lower down may not be one here."""
        if place.value > self._value_when_found + 0.1:
            self.groups.clear()
            self.held[:], self._value_when_found = False, np.inf

    def review(self, survey: Survey, confined: set[int]) -> Place | None:
        """Returns the place to go on from, if a ridge or a way up was found. A coordinate that is
        `confined`, and that no other can make up for, is on no ridge."""
        here, tolerance = survey.place, self._surface.level + survey.noise
        inflation = survey.quadratic.variances() * survey.quadratic.information.diagonal()
        cleared = {k for k in confined if 0 < inflation[k] < LONE}
        for k in survey.quadratic.doubtful():
            if k in cleared:
                continue
            paths = []
            for side in 1, -1:
                paths.append(self._walk(survey, k, side))
                if paths[-1][-1].value > here.value + tolerance:
                    return paths[-1][-1]
            level = [[p for p in path if p.value > here.value - tolerance] for path in paths]
            # On a rough surface, the gentle slope down to an edge can pass for level on one side.
            sides = all if self._surface.marginal.is_rough else any
            if not sides(self._is_proof(survey, k, places) for places in level):
                near = [p.u for path in paths for p in path if p.value > here.value - 1]
                cleared |= self._companions(survey, near)
                continue
            # A plateau that the search strayed onto is left by going back.
            back = self._reach(survey, here, k, self._surface.start[k], self._heading(survey, k))
            if back.value > here.value + tolerance:
                return back
            # The crest may bend away before a companion has moved far, so its tangent counts too.
            ahead = here.u + 2 * survey.quadratic.reach[k] * self._heading(survey, k)
            crest = [ahead, *(p.u for places in level for p in places)]
            self._add(k, self._companions(survey, crest))
            self._value_when_found = here.value
            return back if back.value > here.value - tolerance else here
        return None

    def _waypoints(self, k: int) -> Floats:
        return BOUNDED_WAYPOINTS if self._surface.space.is_bounded[k] else REAL_WAYPOINTS

    def _is_proof(self, survey: Survey, k: int, level: list[Place]) -> bool:
        """An unbounded coordinate has no natural stride, so its crest must stay level to the end,
        or where the curvature said that it would fall."""
        if not level or self._surface.space.is_bounded[k] or len(level) == len(REAL_WAYPOINTS):
            return bool(level)
        expected_fall = (
            0.5 * (level[-1].u[k] - survey.place.u[k]) ** 2 / survey.quadratic.variances()[k]
        )
        return (
            expected_fall > 5 * (self._surface.level + survey.noise)
            or survey.quadratic.principal()[0][0] <= 0
        )

    def _heading(self, survey: Survey, k: int) -> Floats:
        """How the other coordinates follow this one along the crest."""
        quadratic, own = survey.quadratic, np.arange(len(self.held)) == k
        values, directions = quadratic.principal(quadratic.moved & ~own)
        return own - directions @ (quadratic.information[k] @ directions / (np.abs(values) + 1e-3))

    def _walk(self, survey: Survey, k: int, side: int) -> list[Place]:
        """The crest at each waypoint, until it rises or falls."""
        here, heading = survey.place, self._heading(survey, k)
        path = [here]
        for target in here.u[k] + side * survey.quadratic.reach[k] * self._waypoints(k):
            path.append(self._reach(survey, path[-1], k, target, heading))
            heading = (path[-1].u - path[-2].u) / (target - path[-2].u[k])
            if abs(path[-1].value - here.value) > 5 * (self._surface.level + survey.noise):
                break
        return path[1:]

    def _reach(
        self, survey: Survey, origin: Place, k: int, target: float, heading: Floats
    ) -> Place:
        surface = self._surface
        guess = surface.move(origin, origin.u + (target - origin.u[k]) * heading)
        if not guess.value > origin.value - 1:
            guess = max(guess, surface.slide(origin, k, target), key=lambda place: place.value)
        return profile(surface, guess, survey.quadratic.moved, k, survey.place.value)

    def _companions(self, survey: Survey, crest: list[Floats]) -> set[int]:
        """The coordinates that moved further than the data would let them move alone."""
        width = np.abs(survey.quadratic.information.diagonal()) ** -0.5
        moves = [np.abs(u - survey.place.u) > width for u in crest]
        return {k for moved in moves for k in np.flatnonzero(moved).tolist()}

    def _add(self, k: int, companions: set[int]) -> None:
        members = companions | {k}
        joined = members.union(*(group for group in self.groups if group & members))
        self.groups[:] = [*(group for group in self.groups if not group & members), joined]
        self.held[k] = True
