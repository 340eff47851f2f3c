"""The two ways in which SAEM is run: adaptively, and as the thesis does."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..engine.problem import Problem
from ..runtime.arrays import Floats, Mask
from ..runtime.errors import DataError
from ..runtime.progress import Progress
from ..runtime.seeds import Seed
from .chains import EffectChains, ParticleChains
from .history import Step
from .imputed import ImputedPath
from .saem import Schedule, saem
from .space import Space
from .statistics import StatisticsUpdate, Variant
from .update import NewtonUpdate

DRAWS_WANTED = 96  # with fewer, the effects' variances can collapse by chance
ROWS_WANTED = 30_000  # long series hold their effects in place without more chains
MOST_CHAINS = 16
AVERAGING = 3


class Start(NamedTuple):
    problem: Problem
    space: Space
    u: Floats
    seed: Seed
    trace: list[Step]
    progress: Progress
    has_finish: bool
    lead: Floats | None = None  # where the Gaussian filter went from `u`
    rehearsed_edges: Floats | None = None  # if particles agree with it there; see `Edges.side`


class Approach(NamedTuple):
    """Coordinates near the maximum, and draws of each subject's deviates there."""

    u: Floats
    draws: Floats


class Recipe(NamedTuple):
    """The thesis's run: iterations at step size 1, then at 1/2, 1/3, ...; and sweeps in each."""

    burn_in: int = 60
    averaging: int = 40
    sweeps: int = 100


PUBLISHED = Recipe()


def adaptive(start: Start, count: int | None, max_iterations: int) -> Approach:
    """Several chains a subject and Newton updates, until the parameters stop drifting."""
    return _settle(start, _chains(start, EffectChains, count), max_iterations)


def gaussian_lead(start: Start, max_iterations: int) -> Approach | None:
    """Far from the data a particle filter's weights say little about where to go."""
    with suppress(DataError):
        return adaptive(start._replace(seed=start.seed.branch("lead")), None, max_iterations)
    return None


def by_particles(start: Start, particles: int | None, max_iterations: int) -> Approach:
    """As `adaptive`, with PMMH. It follows the lead, unless particles find that worse."""
    start.problem.system.require_reach()
    make_chains = partial(ParticleChains, particles=particles)
    candidates, refusal = [start] if start.rehearsed_edges is None else [], None
    if start.lead is not None:
        candidates.insert(0, start._replace(u=start.lead))
    tried = []
    for candidate in candidates:
        try:
            chains = _chains(candidate, make_chains, None)
            chains.draw(start.space.theta(candidate.u), 0)
            tried.append((chains.loglik, candidate, chains))
        except DataError as error:
            refusal = error
    if refusal and not tried:
        raise refusal
    _, best, chains = max(tried, key=lambda entry: entry[0])
    return _settle(best, chains, max_iterations, is_near=best is not start)


def _chains(start: Start, make: Callable[..., EffectChains], count: int | None) -> EffectChains:
    engine, space = start.problem.engine, start.space
    wanted = min(DRAWS_WANTED / engine.n_subjects, ROWS_WANTED / engine.n_rows, MOST_CHAINS)
    enough = math.ceil(wanted) if engine.n_effects or make is not EffectChains else 1
    direct, steps = space.mask(_direct(start)), 4 + 3 * engine.n_effects
    return make(start.problem, space.theta(start.u), direct, count or enough, steps, start.seed)


def _settle(
    start: Start, chains: EffectChains, max_iterations: int, *, is_near: bool = False
) -> Approach:
    update = NewtonUpdate(
        chains, start.space, start.u, _direct(start), is_near=is_near, is_tethered=start.has_finish
    )
    theta = start.space.theta(start.u)
    if not is_near:
        theta = update.widen(chains.at(theta))
    schedule = Schedule(max_iterations, min(AVERAGING, max_iterations))
    theta = saem(theta, chains, update, schedule, start.trace, start.progress)
    return Approach(update.u, chains.at(theta))


def as_published(
    start: Start,
    make_chains: Callable[..., EffectChains],
    recipe: Recipe,
    variant: Variant | None = None,
    substeps: int | None = None,
) -> Approach:
    """One chain a subject, which also draws the path, and updates by sufficient statistics."""
    problem, space, u, seed, trace, progress, *_ = start
    theta, direct, path = space.theta(u), _direct(start), ImputedPath(problem, substeps)
    chains = make_chains(problem, path, theta, space.mask(direct), recipe.sweeps, seed)
    update = StatisticsUpdate(problem, path, space, u, direct, variant, seed)
    schedule = Schedule(recipe.burn_in, recipe.averaging)
    theta = saem(theta, chains, update, schedule, trace, progress)
    return Approach(update.u, chains.at(theta))


def _direct(start: Start) -> Mask:
    return start.space.direct(start.problem.direct_at(start.space.theta(start.u)))
