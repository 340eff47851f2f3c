"""Scattered starts on Laplace's approximation, and the distinct maxima that they lead to.

A start can stray onto a plateau, as when two compartments exchange so fast that they act as one.
That looks like a parameter that the data leave undetermined, and only another start can tell the
two apart. So rounds of starts go on while the leader has such a parameter, or only one has reached
it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..engine.problem import Problem
from ..engine.substeps import has_substeps
from ..likelihood.laplace import LaplaceLikelihood, Modes
from ..likelihood.protocol import Estimate
from ..likelihood.quadratic import Quadratic
from ..likelihood.space import Space
from ..likelihood.tolerances import TOLERANCES
from ..model.symbolic.program import Motion
from ..optimize.multistart import ascend_all
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from .scatter import FACTORS, NAMED_FACTORS, WIDE_FACTOR, Scatter
from .trace import Trace

FIRST_STARTS, STARTS, MOST_ROUNDS, MOST_STEPS = 4, 12, 6, 50
PATIENCE = 6  # steps, before a fresh start may be given up
REDRAWS = 64  # of loose coordinates, of which the most promising become starts
# Starts are screened on so many subjects, or on fewer with so many rows. The leaders go on to a
# larger part of the study, where plateaus are searched, and then to the whole.
FEW_SUBJECTS, FEW_ROWS, MANY_SUBJECTS, MANY_ROWS, FEWEST_SUBJECTS = 40, 260, 100, 20_000, 6
NEAR = np.log(10)  # a result that is further from where the starts were centred needs more
SOLVER_STEPS = (16, 32, 64, 256, 1024, 8192)


@dataclass(frozen=True)
class Candidate:
    """A maximum of the approximation, or the place at which a start was given up."""

    u: Floats
    value: float
    plan: Modes
    looseness: Floats  # standard errors, in units of reach
    is_settled: bool
    count: int  # of the starts that came to it
    is_own: bool  # whether the user's did

    @property
    def undetermined(self) -> Mask:
        return self.looseness > TOLERANCES.undetermined_se


class Multistart:
    """`suit` gives the problem with sub-steps that will do at some coordinates."""

    def __init__(
        self,
        problem: Problem,
        suit: Callable[[Floats], Problem],
        space: Space,
        seed: Seed,
        trace: Trace,
        most_steps: int,
    ) -> None:
        self._problem, self._suit, self._space, self._trace = problem, suit, space, trace
        self._most_steps = min(most_steps, MOST_STEPS)
        self._most_rounds = min(most_steps // 10, MOST_ROUNDS)
        self._is_scale = problem.population.is_scale[space.index]
        is_relative = problem.population.is_relative_sd[space.index]
        self._scatter = Scatter(space, is_relative, seed.generator("starts"))
        order = seed.generator("screening").permutation(np.flatnonzero(problem.n_measurements))
        self._few = _first_of(order, problem, FEW_SUBJECTS, FEW_ROWS)
        self._many = _first_of(order, problem, MANY_SUBJECTS, MANY_ROWS)

    def search(self, eta: Floats, starts: int | None) -> list[Candidate]:
        """The highest first. Without a number of `starts`, it takes as many as seem to be needed;
        with one, it takes more only if that strays. `eta` makes the data possible at the first."""
        u, everyone = self._space.start[None], np.arange(len(eta))
        subjects = self._many if starts or not u.size else self._few
        part = self._likelihood(self._problem, subjects, u[0])
        known = [self._given(part, eta[subjects])]
        if has_substeps(self._problem):  # a poor start may need far more of them than its result
            known = self._again(part, known, u[:0])
            self._problem = self._suit(known[0].u)
            part = self._likelihood(self._problem, subjects, known[0].u)
        count = ((starts or FIRST_STARTS) - 1) * bool(u.size)
        factors = NAMED_FACTORS if starts else FACTORS
        fresh = self._scatter.about(self._space.start, count, factors)
        found = self._again(part, known, fresh, keeps_all=bool(starts))
        if u.size and not starts:
            found = self._until_confirmed(part, found)
        screened = found[0]
        for larger in self._many, everyone:
            if len(larger) > len(subjects):
                subjects, part = larger, self._likelihood(self._problem, larger, found[0].u)
                found = found if (starts or 1) > 1 else self._contenders(found)
                found = [self._moved_to(part, x, eta[larger]) for x in found]
                if larger is self._many:  # so that no draw of subjects decides where it leads
                    found = [
                        self._given(part, eta[larger]),
                        *(replace(x, is_own=False) for x in found),
                    ]
                found = self._again(part, found, fresh[:0], keeps_all=bool(starts))
                is_upheld = self.is_regular(screened) and self._is_near(found[0].u, screened.u)
                if larger is self._many and not (
                    starts or is_upheld or self._is_good(found[0])
                ):  # too few
                    found = self._until_confirmed(part, found)
                if not (starts or self._is_good(found[0])):
                    found = self._with_higher_modes(part, found)
            if u.size and (starts or 1) == 1 and larger is self._many:
                found = self._until_regular(part, found)
        return found

    def is_regular(self, candidate: Candidate) -> bool:
        """For an SD, a correlation or a fraction, a boundary is an ordinary answer."""
        space = self._space
        is_open = space.is_location & (space.domain.is_rate | ~space.is_bounded)
        return candidate.is_settled and not (candidate.undetermined & is_open).any()

    def margin(self, own: Candidate, rival: Candidate) -> float:
        """By how much another must be higher than the user's, to be taken instead."""
        is_firm = self.is_regular(own) and not (own.undetermined & ~rival.undetermined).any()
        return TOLERANCES.much_higher if is_firm else TOLERANCES.higher

    def preferred(self, found: list[Candidate]) -> Candidate:
        own = next(x for x in found if x.is_own)
        return next((x for x in found if x.value > own.value + self.margin(own, x)), own)

    def _likelihood(self, problem: Problem, subjects: Indices, u: Floats) -> LaplaceLikelihood:
        problem = _with_cheap_solves(problem, self._space.theta(u))
        whole = replace(LaplaceLikelihood.of(problem, self._space), tolerance=0.02, most_steps=5)
        return whole if len(subjects) == problem.engine.n_subjects else whole.of_subjects(subjects)

    def _given(self, part: LaplaceLikelihood, eta: Floats) -> Candidate:
        u = self._space.start
        return Candidate(u, -np.inf, part.first_plan(u[None], eta), u, False, 1, True)

    def _moved_to(self, part: LaplaceLikelihood, candidate: Candidate, eta: Floats) -> Candidate:
        u = self._scatter.revived(candidate.u, candidate.undetermined)
        return replace(candidate, u=u, plan=part.first_plan(u[None], eta * candidate.is_own))

    def _until_confirmed(self, part: LaplaceLikelihood, found: list[Candidate]) -> list[Candidate]:
        """Goes on until starts from the best have found nothing much higher. They are more, and
        wider, while the user's start seems to have been poor."""
        scatter, start = self._scatter, self._space.start
        for _ in range(self._most_rounds):
            best = self._to_confirm(found)
            fresh, held = scatter.along_profiles(scatter.revived(best.u, best.undetermined))
            if best.value == -np.inf:
                wider = [scatter.about(start, STARTS, (WIDE_FACTOR,))]
            else:
                wider = (
                    []
                    if self._is_good(best)
                    else [self._about(best), self._off_plateau(part, best)]
                )
            fresh = np.vstack([fresh, *wider, *[scatter.in_other_units(start) for _ in wider[:1]]])
            found = self._again(part, self._contenders(found), fresh, held)
            if found[0].value > -np.inf and not _is_progress(best, self._to_confirm(found)):
                break
        return found

    def _is_good(self, candidate: Candidate) -> bool:
        """Whether it shows the user's start to have been so."""
        is_near = self._is_near(candidate.u, self._space.start)
        return candidate.is_own and self.is_regular(candidate) and is_near

    def _is_near(self, u: Floats, other: Floats) -> bool:
        return bool((np.abs(u - other) < NEAR)[self._space.domain.is_rate].all())

    def _to_confirm(self, found: list[Candidate]) -> Candidate:
        least = found[0].value - TOLERANCES.much_higher
        return next((x for x in found if self._is_good(x) and x.value > least), found[0])

    def _with_higher_modes(
        self, part: LaplaceLikelihood, found: list[Candidate]
    ) -> list[Candidate]:
        """One subject at a lesser mode can cost a start more than all that sets it apart."""
        checked, every = [], np.ones(len(self._space.start), dtype=bool)
        for x in found:
            better = part.audit(Estimate(x.u, x.plan, x.value, 0 * x.u), every)
            checked.append(replace(x, plan=better.plan) if better else x)
        is_same = all(x is y for x, y in zip(found, checked))
        return found if is_same else self._again(part, checked, np.empty((0, len(every))))

    def _until_regular(self, part: LaplaceLikelihood, found: list[Candidate]) -> list[Candidate]:
        """Goes on until the leader has no undetermined location, or rounds no longer help."""
        n_fruitless = 0
        for turn in range(self._most_rounds):
            best = found[0]
            if self.is_regular(self.preferred(found)) or n_fruitless == 2 or best.value == -np.inf:
                break
            fresh = [self._off_plateau(part, best), *[self._about(best)] * (turn == 1)]
            found = self._again(part, self._contenders(found), np.vstack(fresh))
            n_fruitless += not _is_progress(best, found[0])
        return found

    def _contenders(self, found: list[Candidate]) -> list[Candidate]:
        least = found[0].value - 2 * TOLERANCES.much_higher
        return [x for k, x in enumerate(found) if x.is_own or (k < 3 and x.value > least)]

    def _again(
        self,
        likelihood: LaplaceLikelihood,
        known: list[Candidate],
        fresh: Floats,
        held: Mask | None = None,
        *,
        keeps_all: bool = False,
    ) -> list[Candidate]:
        """Ascends from both. `held` marks coordinates of the first of the fresh starts."""
        u = np.vstack([*(x.u for x in known), fresh])
        plan = Modes(
            *map(np.concatenate, zip(*(x.plan for x in known), likelihood.first_plan(fresh)))
        )
        counts = [*(x.count for x in known), *[1] * len(fresh)]
        own, is_held = [x.is_own for x in known].index(True), np.zeros(u.shape, dtype=bool)
        if held is not None:
            is_held[len(known) :][: len(held)] = held

        def observe(u: Floats, values: Floats) -> None:
            self._trace.show("starts", self._space.theta(u[values.argmax()]), 0)

        domain, every = self._space.domain, np.ones(u.shape[1], dtype=bool)
        evaluate = partial(likelihood.evaluate_many, among=every)
        steps = range(
            PATIENCE if len(fresh) or known[own].value == -np.inf else 2, self._most_steps
        )
        is_kept = np.full(len(u), keeps_all)
        runs = ascend_all(
            evaluate, u, plan, domain, self._is_scale, is_held, is_kept, steps, observe
        )
        found = []
        for k in np.unique(runs.leader).tolist():
            information, is_own = runs.plan.information[k], runs.leader[own] == k
            reach = domain.reach(runs.u[k], information)
            variances = Quadratic(0 * reach, information, reach, every).variances()
            count = int(np.dot(counts, runs.leader == k))
            place = runs.u[k], float(runs.values[k]), runs.plan.take([k])
            found.append(
                Candidate(*place, np.sqrt(variances) / reach, runs.is_settled[k], count, is_own)
            )
        return sorted(found, key=lambda candidate: -candidate.value)

    def _about(self, best: Candidate) -> Floats:
        u = self._scatter.revived(best.u, best.undetermined)
        return self._scatter.about(np.where(best.undetermined, self._space.start, u), STARTS)

    def _off_plateau(self, part: LaplaceLikelihood, best: Candidate) -> Floats:
        """Redraws loose coordinates, and picks by the value that one Gauss-Newton step in the
        locations should reach. Draws that are still on a plateau promise nothing, and come last."""
        u = self._scatter.redrawn(
            self._scatter.revived(best.u, best.undetermined), best.looseness, REDRAWS
        )
        free, plan = self._space.is_location, best.plan.take([0] * len(u))
        values, scores, plan = part.evaluate_many(u, plan, free)
        reach = self._space.domain.reach(u, plan.information)
        models = [Quadratic(*x, free, floor=0.1) for x in zip(scores, plan.information, reach)]
        hopes = values + 0.95 * np.array([model.decrement for model in models])
        is_idle = np.abs(values - best.value) < 1
        return np.asarray(u[np.lexsort((-hopes, is_idle))[: STARTS // 2]])


def _is_progress(before: Candidate, after: Candidate) -> bool:
    """Where the approximation is rough, each round finds the same maximum a little higher."""
    is_new_kind = (before.undetermined & ~after.undetermined).any()
    return after.value > before.value + (TOLERANCES.higher if is_new_kind else TOLERANCES.progress)


def _with_cheap_solves(problem: Problem, theta: Floats) -> Problem:
    """Far-off starts can make an ODE very slow, so they get only a few times the user's steps."""
    if problem.system.motion is not Motion.ODE:
        return problem
    eta = np.zeros((problem.engine.n_subjects, problem.engine.n_effects))

    def n_solved(most_steps: int) -> int:
        engine = problem.with_tolerance(TOLERANCES.screening_ode, most_steps).engine
        return int(np.isfinite(engine.predict(theta, eta)[..., 0]).sum())

    most = n_solved(SOLVER_STEPS[-1])
    enough = next(steps for steps in SOLVER_STEPS if n_solved(steps) >= most)
    return problem.with_tolerance(TOLERANCES.screening_ode, 4 * enough)


def _first_of(order: Indices, problem: Problem, most: int, most_rows: int) -> Indices:
    """Some of the subjects, or all if that would not take much longer."""
    engine = problem.engine
    count = np.clip(most_rows * engine.n_subjects // engine.n_rows, FEWEST_SUBJECTS, most)
    return (
        np.arange(engine.n_subjects)
        if len(order) <= count + max(count / 2, FEWEST_SUBJECTS)
        else np.sort(order[:count])
    )
