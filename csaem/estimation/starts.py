"""Rounds of scattered starts, and the distinct maxima that they lead to.

A start can stray onto a plateau, as when two compartments exchange so fast that they act as one.
That looks like a parameter that the data leave undetermined, and only another start can tell the
two apart. So rounds go on while they find something higher, or the leader has such a parameter.
"""

from dataclasses import replace

import numpy as np

from ..engine.problem import Problem
from ..engine.substeps import has_substeps
from ..likelihood.rules import MOST_GAUSS_HERMITE_EFFECTS
from ..likelihood.tolerances import TOLERANCES
from ..runtime.arrays import Floats, Indices, Mask
from .rivals import rivals_in
from .scatter import NAMED_FACTORS, WIDE_FACTOR, Scatter
from .screening import Part, Screen
from .stages import Candidate, Stages

FIRST_STARTS, STARTS, MOST_ROUNDS = 3, 12, 6
FEWEST_ITERATIONS = 10  # with a lower limit, starts cannot be ranked
REDRAWS = 64  # of undetermined coordinates, of which the most promising become starts
# Starts are screened on so many subjects, or on fewer with so many rows. The leaders go on to a
# larger part of the study, where plateaus are searched, and then to the whole.
FEW_SUBJECTS, FEW_ROWS, MANY_SUBJECTS, MANY_ROWS, FEWEST_SUBJECTS = 40, 260, 100, 20_000, 6
SHORT_SERIES, LONG_SERIES = 200, 1000  # the measured rows of one subject that those two take
MOST_STEP_GROWTH = 8  # of the sub-steps, from the user's start to its result
QUIET = np.log(0.01)  # of the noise, in the start that does without it
NEAR = np.log(10)  # a result that is further from where the starts were centred needs more


class Multistart:
    """Results are sorted, the highest first. `eta` makes the data possible at the user's start."""

    def __init__(self, stages: Stages, eta: Floats) -> None:
        problem, space, seed = stages.problem, stages.space, stages.seed
        self._stages, self._space, self._eta = stages, space, eta
        is_relative = problem.population.is_relative_sd[space.index]
        self._scatter = Scatter(space, is_relative, seed.generator("starts"))
        order = seed.generator("screening").permutation(np.flatnonzero(problem.n_measurements))
        self._few = first_of(order, problem, FEW_SUBJECTS, FEW_ROWS, SHORT_SERIES)
        self._many = first_of(order, problem, MANY_SUBJECTS, MANY_ROWS, LONG_SERIES)
        size = int(problem.n_measurements.sum())
        self._everyone = Part(np.arange(len(eta)), size, size)
        self._can_scatter = bool(space.start.size) and stages.max_iterations >= FEWEST_ITERATIONS

    def as_needed(self) -> list[Candidate]:
        """Takes as many starts as seem to be needed."""
        if not self._can_scatter:
            return self.counted(1)
        screen, given = self._first_screen(self._few)
        quiet, held = self._without_noise()
        fresh = np.vstack([quiet, self._scatter.about(self._space.start, FIRST_STARTS)])
        found = screen.ascend(given, fresh, held)
        if ended := self._where_misleading(screen, found):
            return ended
        found = self._until_confirmed(screen, found)
        if self._many.size > self._few.size:
            leader = found[0]
            screen, found = self._moved(screen, self._many, _contenders(found))
            # The user's start is run afresh, so that no draw of subjects decides where it leads.
            known = [screen.given(), *(replace(x, is_own=False) for x in found)]
            found = screen.ascend(known, *self._without_noise())
            if not self._is_good(found[0]):
                if ended := self._where_misleading(screen, found):
                    return ended
                if not (leader.is_regular and self._is_near(found[0].u, leader.u)):
                    found = self._until_confirmed(screen, found)
                found = screen.with_higher_modes(found)
        found = _contenders(self._until_regular(screen, found))
        # System noise can make up for a subject at a lesser mode, and so trap the parameters too.
        if len(found) > 1 and self._stages.problem.system.needs_particles:
            found = _contenders(screen.with_higher_modes(found))
        return self._on_everyone(screen, found)

    def counted(self, starts: int) -> list[Candidate]:
        """Follows each of so many to its end. A single one is joined by others only if it
        fails, or leaves a parameter undetermined."""
        screen, given = self._first_screen(self._many)
        fresh = self._scatter.about(self._space.start, starts - 1, NAMED_FACTORS)
        found = screen.ascend(given, fresh, keeps_all=True)
        if starts == 1 and self._can_scatter:
            found = _contenders(self._until_regular(screen, found))
        return self._on_everyone(screen, found, keeps_all=True)

    def _without_noise(self) -> tuple[Floats, Mask]:
        """The user's start with the system's noise held near 0 at first, and which coordinates
        that takes. Adding noise to a model should never make it fit worse."""
        problem, space = self._stages.problem, self._space
        held = (problem.is_in_noise & problem.population.is_scale)[space.index]
        count = int(held.any() and problem.system.needs_particles)
        return np.tile(space.start + held * QUIET, (count, 1)), np.tile(held, (count, 1))

    def _first_screen(self, part: Part) -> tuple[Screen, list[Candidate]]:
        """A poor start may need far more sub-steps than its result, so the screen takes the
        result's. But a result that needs far more has most likely strayed to a huge rate."""
        screen = Screen.on(self._stages, part, self._eta, self._space.start)
        given = [screen.given()]
        if has_substeps(self._stages.problem):
            given = screen.ascend(given)
            suited = self._stages.suited_to(given[0].u, None)
            before, after = (x.problem.engine.events.substeps.sum() for x in (self._stages, suited))
            if after <= MOST_STEP_GROWTH * before:
                screen = Screen.on(suited, part, self._eta, given[0].u)
        return screen, given

    def _moved(
        self, screen: Screen, part: Part, found: list[Candidate]
    ) -> tuple[Screen, list[Candidate]]:
        screen = Screen.on(screen.stages, part, self._eta, found[0].u)
        return screen, [screen.adopted(x, self._revived(x)) for x in found]

    def _on_everyone(
        self, screen: Screen, found: list[Candidate], *, keeps_all: bool = False
    ) -> list[Candidate]:
        if self._many.size == self._everyone.size and len(self._many.subjects) == len(self._eta):
            return found
        screen, found = self._moved(screen, self._everyone, found)
        found = screen.ascend(found, keeps_all=keeps_all)
        return found if keeps_all or self._is_good(found[0]) else screen.with_higher_modes(found)

    def _until_confirmed(self, screen: Screen, found: list[Candidate]) -> list[Candidate]:
        """Goes on until starts from the best have found nothing much higher. They are more, and
        wider, while the user's start seems to have been poor."""
        scatter, start = self._scatter, self._space.start
        for _ in range(MOST_ROUNDS):
            best = self._to_confirm(found)
            fresh, held = scatter.along_profiles(self._revived(best))
            if best.value == -np.inf:
                fresh = np.vstack([fresh, scatter.about(start, STARTS, (WIDE_FACTOR,))])
            elif not self._is_good(best):
                fresh = np.vstack([fresh, self._about(best), self._off_plateau(screen, best)])
            if not self._is_good(best):
                fresh = np.vstack([fresh, scatter.in_other_units(start)])
            found = screen.ascend(_contenders(found), fresh, held)
            if found[0].value > -np.inf and not _is_progress(best, self._to_confirm(found)):
                break
        return found

    def _until_regular(self, screen: Screen, found: list[Candidate]) -> list[Candidate]:
        """Goes on until the result has no undetermined location, or rounds no longer help."""
        n_fruitless = 0
        for turn in range(MOST_ROUNDS):
            best, (own, rivals) = found[0], rivals_in(found)
            if [*rivals, own][0].is_regular or n_fruitless == 2 or best.value == -np.inf:
                break
            fresh = self._off_plateau(screen, best)
            fresh = np.vstack([fresh, self._about(best)]) if turn == 1 else fresh
            found = screen.ascend(_contenders(found), fresh)
            n_fruitless += not _is_progress(best, found[0])
        return found

    def _where_misleading(self, screen: Screen, found: list[Candidate]) -> list[Candidate] | None:
        """The contenders as they are, if the approximation is far from the quadrature filter though
        near the user's start. Further rounds would only find features of its error."""
        leader, stages = found[0], self._stages
        if not (
            stages.mesh and leader.value > -np.inf and self._is_near(leader.u, self._space.start)
        ):
            return None
        if (
            stages.problem.engine.n_effects > MOST_GAUSS_HERMITE_EFFECTS
        ):  # rounds cost little beside the fit
            return None
        if (leader.undetermined & self._space.is_location).any():  # it may be on a plateau
            return None
        screen, found = self._moved(screen, self._everyone, _contenders(found))
        found = screen.with_modes(found)
        return None if stages.is_nearly_gaussian(leader.u, found[0].plan.eta[0]) else found

    def _to_confirm(self, found: list[Candidate]) -> Candidate:
        least = found[0].value - TOLERANCES.much_higher
        return next((x for x in found if self._is_good(x) and x.value > least), found[0])

    def _is_good(self, candidate: Candidate) -> bool:
        """Whether the user's start led to it, and it is regular and near that start."""
        is_near = self._is_near(candidate.u, self._space.start)
        return candidate.is_own and candidate.is_regular and is_near

    def _is_near(self, u: Floats, other: Floats) -> bool:
        return bool((np.abs(u - other) < NEAR)[self._space.domain.is_rate].all())

    def _revived(self, candidate: Candidate) -> Floats:
        return self._scatter.revived(candidate.u, candidate.undetermined)

    def _about(self, best: Candidate) -> Floats:
        centre = np.where(best.undetermined, self._space.start, self._revived(best))
        return self._scatter.about(centre, STARTS)

    def _off_plateau(self, screen: Screen, best: Candidate) -> Floats:
        u = self._scatter.redrawn(self._revived(best), best.errors, REDRAWS)
        return screen.by_predicted_value(u, best)[: STARTS // 2]


def _contenders(found: list[Candidate]) -> list[Candidate]:
    least = found[0].value - 2 * TOLERANCES.much_higher
    return [x for k, x in enumerate(found) if x.is_own or (k < 3 and x.value > least)]


def _is_progress(before: Candidate, after: Candidate) -> bool:
    """Where the approximation is noisy, each round finds the same maximum a little higher."""
    is_new_kind = (before.undetermined & ~after.undetermined).any()
    return after.value > before.value + (TOLERANCES.higher if is_new_kind else TOLERANCES.progress)


def first_of(order: Indices, problem: Problem, most: int, most_rows: int, longest: int) -> Part:
    """Some of the subjects, or all if that would not take much longer."""
    engine = problem.engine
    count = np.clip(most_rows * engine.n_subjects // engine.n_rows, FEWEST_SUBJECTS, most)
    is_all = len(order) <= count + max(count / 2, FEWEST_SUBJECTS)
    subjects = np.arange(engine.n_subjects) if is_all else np.sort(order[:count])
    return Part(subjects, longest, int(problem.n_measurements[subjects].clip(max=longest).sum()))
