"""Chooses how many steps an SDE takes between rows, where its transition is not known.

A path is drawn twice from the same Brownian motion, the second time in steps of half the length.
Steps are halved until the two agree. Both could fall on the same phase of a cycle in time, and
agree for that reason, so cycles are read off the equations beforehand.
"""

import numpy as np

from ..model.symbolic.calculus import derivatives
from ..model.symbolic.expressions import nodes_of, substitute
from ..model.symbolic.program import Motion
from ..runtime import native
from ..runtime.arrays import Floats
from ..runtime.seeds import Seed
from .problem import Problem

# How far the two paths may typically lie apart, against how far a path moves between rows.
COARSE, MODERATE, FINE = 0.1, 0.02, 0.0005
MOST_DOUBLINGS = {COARSE: 2, MODERATE: 6, FINE: 10}  # for accuracy; stability may take more
MOST_FOR_STABILITY = 10
LONGEST_GAP = 32  # in typical gaps; a longer one starts with no more steps than this
MOST_SUBSTEPS = 1_000_000


def has_substeps(problem: Problem) -> bool:
    return problem.system.motion is Motion.STEPPED and not problem.model.equations.is_discrete


def typical_substeps(problem: Problem) -> int | None:
    events = problem.engine.events
    return (
        int(np.median(events.substeps[events.gap > 0]))
        if has_substeps(problem) and events.gap.any()
        else None
    )


def with_equal_steps(problem: Problem, count: int) -> Problem:
    if not has_substeps(problem):
        return problem
    return problem.with_substeps(np.full(problem.engine.n_rows, float(count)))


def with_halved_steps(problem: Problem) -> Problem:
    return problem.with_substeps(2 * problem.engine.events.substeps)


def with_cycles_resolved(problem: Problem, theta: Floats, eta: Floats) -> Problem:
    """With no step longer than a radian of any sine or cosine of the time."""
    system, equations, events = problem.system, problem.model.equations, problem.engine.events
    clock, step = equations.graph.input("clock"), equations.graph.input("step")
    angles = [x.args[0] for x in nodes_of(system.dynamics) if x.op in ("sin", "cos", "tan")]
    unknown, steps = [step, *(s.symbol for s in system.states)], events.substeps
    for speed in derivatives([x for x in angles if x.uses([clock])], clock):
        if not speed.uses(unknown):
            speeds = problem.by_row(substitute([speed], {clock: equations.time})[0], theta, eta)
            wanted = np.ceil(np.nan_to_num(np.abs(speeds)) * events.gap)
            steps = np.maximum(steps, np.minimum(wanted, MOST_SUBSTEPS))
    return problem if steps is events.substeps else problem.with_substeps(steps)


def drawn_deviates(problem: Problem, seed: Seed) -> Floats:
    """One draw for each subject from the population."""
    n, d = problem.engine.n_subjects, problem.engine.n_effects
    return native.draw(seed.key("effects"), n * d, normal=True).reshape(n, d)


def with_enough_steps(
    problem: Problem, theta: Floats, eta: Floats | None, tolerance: float, seed: Seed
) -> Problem:
    """Without `eta`, the effects are drawn. If no steps will do, as when the equations explode, the
    result has the ones that came closest."""
    if not has_substeps(problem):
        return problem
    engine, key = problem.engine, seed.key("steps")
    eta = drawn_deviates(problem, seed) if eta is None else eta
    gap = engine.events.gap
    typical = np.median(gap[gap > 0]) if gap.any() else 1
    problem = problem.with_substeps(2 * np.clip(np.round(gap / typical), 1, LONGEST_GAP))
    problem, tried = with_cycles_resolved(problem, theta, eta), []
    for doublings in range(MOST_FOR_STABILITY + 1):
        finer = with_halved_steps(problem)
        coarse = problem.engine.simulate(theta, eta, key, 2)[0]
        tried.append(
            (_distance(problem, coarse, finer.engine.simulate(theta, eta, key)[0]), problem)
        )
        if tried[-1][0] <= (0, tolerance if doublings < MOST_DOUBLINGS[tolerance] else 1):
            break
        problem = finer
    return min(tried, key=lambda pair: pair[0])[1]


def with_steps_like(
    problem: Problem, theta: Floats, eta: Floats, typical: int | None, seed: Seed
) -> Problem:
    """With at least a fit's typical number."""
    problem = with_enough_steps(problem, theta, eta, COARSE, seed)
    while typical and (typical_substeps(problem) or typical) < typical:
        problem = with_halved_steps(problem)
    return problem


def _distance(problem: Problem, coarse: Floats, fine: Floats) -> tuple[float, float]:
    """The share of the values that were lost, and the worst state's typical gap among the others.
    Paths of a chaotic system part however fine the steps, so each subject's first rows count."""
    timeline = problem.timeline
    is_early = np.arange(len(fine)) - timeline.first_row[timeline.subject] < 20
    is_early &= problem.engine.events.gap > 0
    with np.errstate(all="ignore"):
        gaps, moves = np.abs(coarse - fine), np.abs(np.diff(fine, axis=0, prepend=fine[:1]))
        moves[timeline.is_first] = np.abs(fine[timeline.is_first])
        # Steps that are unstable make both paths grow, but not alike.
        lesser = np.nan_to_num(np.minimum(np.abs(coarse), np.abs(fine)), posinf=0)
        is_tame = gaps <= 5 * (lesser + np.quantile(lesser, 0.9, axis=0, method="lower")) + 1e-100
        is_sound = (np.isfinite(gaps + moves) & is_tame).all(axis=1)
        if not (counted := is_sound & is_early).any():
            return float(1 - is_sound.mean()), 0
        scale = moves[counted].mean(axis=0) + 1e-6 * np.abs(fine[counted]).mean(axis=0)
        typical = np.maximum(
            np.quantile(gaps[counted], 0.75, axis=0), gaps[counted].max(axis=0) / 50
        )
        return float(1 - is_sound.mean()), float(np.nan_to_num(typical / scale).max())
