"""Chooses how many steps an SDE takes between rows, where its transition is not known.

A path is drawn twice from the same Brownian motion, the second time in steps of half the length.
Steps are halved until the two agree. Both could pass over a pulse in time, and agree for that
reason, so pulses are read off the equations beforehand. An ODE's solver needs that too: its
sub-steps are the fewest steps that it may take.
"""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np

from ..model.symbolic.expressions import nodes_of
from ..model.symbolic.program import Motion
from ..runtime import native
from ..runtime.arrays import Floats
from ..runtime.seeds import Seed
from .limits import require_few_doses, require_within_limits
from .problem import Problem, with_events
from .pulses import pulse_widths
from .run_in import with_enough_run_in
from .stiffness import relaxations

# How far the two paths may typically lie apart, against how far a path moves between rows.
STABLE, VERY_COARSE, COARSE, MODERATE, FINE = 1.0, 0.25, 0.1, 0.02, 0.0005
# For accuracy; stability may take more.
MOST_DOUBLINGS = {STABLE: 0, VERY_COARSE: 2, COARSE: 2, MODERATE: 6, FINE: 10}
STEPS_FOR_STABILITY = 2048  # for each row, on average
PULSE_STEP, SOLVER_PULSE_STEP = 0.5, 3.0  # the longest, in a pulse's widths
LONGEST_GAP = 32  # in typical gaps; a longer one starts with no more steps than this
MOST_SUBSTEPS = 1_000_000
HAZARD_SCALE = 0.25  # of a chance, against which its error is held
LOWEST_LEVEL = 1e-9  # of a state's usual move; errors below it do not count
STIFF = 4  # times the first steps
STEP_OVERHEAD = 300  # in operations of the tape
LOOSE_SOLVERS = (1e-5, 1e-6, 1e-7)  # relative errors in each step
# What they may change, as a share of a state and of a measurement's SD.
SOLVER_GAP, MEASURED_GAP = 2e-4, 0.005

P = ParamSpec("P")


def has_substeps(problem: Problem) -> bool:
    return problem.system.motion is Motion.STEPPED and not problem.model.equations.is_discrete


def typical_gap(problem: Problem) -> float:
    gap = problem.engine.events.gap
    return float(np.median(gap[gap > 0])) if gap.any() else 1.0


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


def _for_every_level(
    refine: Callable[Concatenate[Problem, P], Problem],
) -> Callable[Concatenate[Problem, P], Problem]:
    """The likelihood sums over the discrete effects, so the steps must suit each combination."""

    @wraps(refine)
    def refined(problem: Problem, /, *args: P.args, **named: P.kwargs) -> Problem:
        events = problem.engine.events
        if events.n_levels == 1:
            return refine(problem, *args, **named)
        each = [refine(problem.at_level(k), *args, **named) for k in range(events.n_levels)]
        best = max(each, key=lambda x: (x.system.is_implicit, x.run_in))
        if best.run_in < (longest := max(x.run_in for x in each)):
            best = best.with_run_in(longest)
        steps = np.max([best.from_rows_of(x, x.engine.events.substeps) for x in each], axis=0)
        best = best.with_substeps(steps)
        return best.with_engine(
            with_events(best.engine, fixed=events.fixed, n_levels=events.n_levels)
        )

    return refined


@_for_every_level
def with_time_resolved(problem: Problem, theta: Floats, eta: Floats, seed: Seed) -> Problem:
    """Adds the run-in that the steady states need, and steps short enough to miss no pulse or
    cycle."""
    eta = np.ascontiguousarray(eta)
    require_few_doses(problem, theta, eta)
    with np.errstate(all="ignore"):
        problem = _with_pulses_resolved(problem, theta, eta)
        longer = with_enough_run_in(problem, theta, eta, seed.key("run-in"))
        return longer if longer is problem else _with_pulses_resolved(longer, theta, eta)


@_for_every_level
def with_stiffness_resolved(
    problem: Problem,
    theta: Floats,
    eta: Floats,
    seed: Seed,
    fineness: float = 1,
    most_growth: float = np.inf,
) -> Problem:
    """Takes at least `fineness` steps in each relaxation time of the drift."""
    if not has_substeps(problem):
        return problem
    with np.errstate(all="ignore"):
        wanted = fineness * relaxations(
            problem, theta, np.ascontiguousarray(eta), seed.key("steps")
        )
    steps = problem.engine.events.substeps
    wanted = np.minimum(wanted, most_growth * steps)
    wanted = np.ceil(wanted * min(1, _budget(problem) / max(wanted.sum(), 1)))
    return problem.with_substeps(np.maximum(steps, wanted)) if (wanted > steps).any() else problem


def _budget(problem: Problem) -> int:
    """The most steps that all subjects together may take."""
    return max(STEPS_FOR_STABILITY * problem.engine.n_rows, MOST_SUBSTEPS)


def _with_pulses_resolved(problem: Problem, theta: Floats, eta: Floats) -> Problem:
    if not problem.system.forcings:
        return problem
    length = PULSE_STEP if has_substeps(problem) else SOLVER_PULSE_STEP
    wanted = np.ceil(1 / (length * pulse_widths(problem, theta, eta)))
    problem.timeline.refuse(
        wanted > MOST_SUBSTEPS,
        f"a pulse or a cycle on the way to this row needs more than the limit of {MOST_SUBSTEPS:,} "
        "steps. Write a very short pulse as a dose, or with comparisons such as (2 < t < 2.01).",
    )
    steps = problem.engine.events.substeps
    return problem.with_substeps(np.maximum(steps, wanted)) if (wanted > steps).any() else problem


def drawn_eta(problem: Problem, seed: Seed) -> Floats:
    """Draws each subject's standardised effects from the population."""
    n, d = problem.engine.n_subjects, problem.engine.n_effects
    return native.draw(seed.key("effects"), n * d, normal=True).reshape(n, d)


@_for_every_level
def with_enough_steps(
    problem: Problem,
    theta: Floats,
    eta: Floats | None,
    tolerance: float,
    seed: Seed,
    *,
    keeps_scheme: bool = False,
    fewest: int = 2,
) -> Problem:
    """Takes at least the `fewest` steps in a typical gap.

    Without `eta`, the effects are drawn. Stiff equations get implicit steps, if those cost less.
    If no steps will do, as when the equations explode, the result has the ones that came
    closest."""
    eta = drawn_eta(problem, seed) if eta is None else eta
    if not has_substeps(problem):
        return with_time_resolved(problem, theta, eta, seed)
    gap = problem.engine.events.gap
    typical = typical_gap(problem)
    problem = problem.with_substeps(fewest * np.clip(np.round(gap / typical), 1, LONGEST_GAP))
    with np.errstate(all="ignore"):
        problem = _with_pulses_resolved(problem, theta, eta)
    at = theta, eta, tolerance, seed.key("steps")
    rivals = [problem]
    is_stiff = not keeps_scheme and _is_stiff(problem, theta, eta, seed)
    if is_stiff and (system := problem.system.with_implicit_steps):
        rivals.append(problem.with_scheme_of(system))
    found = [_with_agreeing_paths(x, *at) for x in rivals]
    return with_time_resolved(min(found, key=lambda x: (x[0], _work(x[1])))[1], theta, eta, seed)


def _is_stiff(problem: Problem, theta: Floats, eta: Floats, seed: Seed) -> bool:
    """Whether explicit steps that would be accurate for most equations are not even stable."""
    if len(problem.system.states) == 1 or problem.system.is_implicit:
        return False
    finer = problem.with_substeps(STIFF * problem.engine.events.substeps)
    return _halving_error(finer, theta, eta, seed.key("steps")) > (0, STABLE)


def _work(problem: Problem) -> float:
    operations = len(nodes_of([*problem.system.dynamics, *problem.system.slopes]))
    return float(problem.engine.events.substeps.sum() * (operations + STEP_OVERHEAD))


def _halving_error(
    problem: Problem, theta: Floats, eta: Floats, key: int, *, is_relative: bool = False
) -> tuple[float, float]:
    """Rows with no gap are halved too, or the two paths would not use the same normals."""
    engine = problem.engine
    fine = with_events(engine, substeps=2 * engine.events.substeps).simulate(theta, eta, key)[0]
    return _distance(problem, engine.simulate(theta, eta, key, 2)[0], fine, is_relative)


@_for_every_level
def with_stable_steps(problem: Problem, theta: Floats, eta: Floats, seed: Seed) -> Problem:
    """Keeps the present steps, unless they are unstable at these values."""
    return _with_agreeing_paths(problem, theta, eta, STABLE, seed.key("steps"))[1]


def _with_agreeing_paths(
    problem: Problem, theta: Floats, eta: Floats, tolerance: float, key: int
) -> tuple[float, Problem]:
    """Halves the steps until that hardly changes a path. Returns the share of values that are still
    lost, and the problem. While paths are lost, only the longest steps are halved, since those are
    the unstable ones."""
    gap, doublings = problem.engine.events.gap, 0
    tried: list[tuple[tuple[float, float], Problem]] = []
    while (steps := problem.engine.events.substeps).sum() <= _budget(problem) or not tried:
        distance = _halving_error(problem, theta, eta, key, is_relative=tolerance == FINE)
        tried.append((distance, problem))
        if distance <= (0, tolerance if doublings < MOST_DOUBLINGS[tolerance] else STABLE):
            break
        is_halved = (gap / steps > (gap / steps).max() / 4) | (distance[0] == 0)
        problem = problem.with_substeps(steps * (1 + is_halved))
        doublings += is_halved[gap > 0].mean() > 0.5
    if all(lost for (lost, _), _ in tried):
        require_within_limits(tried[-1][1], theta, eta)
    (lost, _), best = min(tried, key=lambda pair: pair[0])
    return lost, best


def with_steps_like(
    problem: Problem,
    theta: Floats,
    eta: Floats,
    typical: int | None,
    seed: Seed,
    tolerance: float = COARSE,
) -> Problem:
    """Chooses enough steps, and at least a fit's `typical` number."""
    problem = with_enough_steps(problem, theta, eta, tolerance, seed, fewest=min(typical or 2, 2))
    if not typical or (own := typical_substeps(problem) or typical) >= typical:
        return problem
    return problem.with_substeps(np.ceil(problem.engine.events.substeps * (typical / own)))


def _distance(
    problem: Problem, coarse: Floats, fine: Floats, is_relative: bool
) -> tuple[float, float]:
    """The share of the values that were lost, and the worst state's typical gap among the others.
    Paths of a chaotic system part however fine the steps, so each subject's first rows count.

    If it `is_relative`, a positive state that has fallen low is held to its own size, since it may
    be measured by its log."""
    timeline = problem.timeline
    is_early = np.arange(len(fine)) - timeline.first_row[timeline.subject] < 20
    is_early &= problem.engine.events.gap > 0
    is_hazard = np.array([state.is_hazard for state in problem.system.states])
    with np.errstate(all="ignore"):
        # A cumulative hazard may grow without bound on a sound path, so the chance of no event is
        # compared instead.
        coarse, fine = (np.where(is_hazard, np.exp(-x.clip(0)), x) for x in (coarse, fine))
        gaps, moves = np.abs(coarse - fine), np.abs(np.diff(fine, axis=0, prepend=fine[:1]))
        moves[timeline.is_first] = np.abs(fine[timeline.is_first])
        # Steps that are unstable make both paths grow, but not alike.
        lesser = np.nan_to_num(np.minimum(np.abs(coarse), np.abs(fine)), posinf=0)
        is_tame = gaps <= 5 * (lesser + np.quantile(lesser, 0.9, axis=0, method="lower")) + 1e-100
        is_sound = (np.isfinite(gaps + moves) & is_tame).all(axis=1)
        if not (counted := is_sound & is_early).any():
            return float(1 - is_sound.mean()), 0
        scale = moves[counted].mean(axis=0) + 1e-6 * np.abs(fine[counted]).mean(axis=0)
        scale = np.where(is_hazard, HAZARD_SCALE, scale)
        is_positive = (fine[counted] >= 0).all(axis=0) & ~is_hazard & is_relative
        own = np.minimum(fine[counted] + LOWEST_LEVEL * scale, scale)
        gaps = np.nan_to_num(gaps[counted] / np.where(is_positive, own, scale))
        typical = np.maximum(np.quantile(gaps, 0.75, axis=0), gaps.max(axis=0) / 50)
        return float(1 - is_sound.mean()), float(typical.max())


def with_loosest_solver(problem: Problem, theta: Floats, eta: Floats) -> Problem:
    """For random draws, whose own error is far larger than an ODE solver's."""
    if problem.system.motion is not Motion.ODE or not problem.engine.n_effects:
        return problem
    is_normal = [output.family.is_normal for output in problem.system.outputs]
    states, arguments = problem.engine.noiseless(theta, eta)
    for tolerance in LOOSE_SOLVERS:
        looser = problem.with_tolerance(tolerance)
        own, given = looser.engine.noiseless(theta, eta)
        size = np.abs(states) + SOLVER_GAP * np.abs(states).max(axis=0)
        is_near = np.abs(own - states) <= SOLVER_GAP * size
        if any(is_normal):
            exact, near = arguments[:, is_normal], given[:, is_normal]
            is_far = np.abs(near - exact)[..., 0] > MEASURED_GAP * np.abs(exact[..., 1])
            is_near &= ~is_far.any(axis=1, keepdims=True)
        if is_near.all():
            return looser
    return problem
