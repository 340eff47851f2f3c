"""The two ways in which SAEM is run: adaptively, and as the thesis does."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..binding import Problem
from ..core.layout import Floats, Mask
from ..seeds import Seed
from .chains import EffectChains
from .history import Progress, Step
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


def adaptive(
    start: Start, make_chains: Callable[..., EffectChains], count: int | None, max_iterations: int
) -> Approach:
    """Several chains a subject and Newton updates, until the parameters stop drifting."""
    problem, space, u, seed, trace, progress = start
    engine, theta, direct = problem.engine, space.theta(u), _direct(start)
    wanted = min(DRAWS_WANTED / engine.n_subjects, ROWS_WANTED / engine.n_rows, MOST_CHAINS)
    enough = math.ceil(wanted) if engine.n_effects or problem.system.needs_particles else 1
    steps = 4 + 3 * engine.n_effects
    chains = make_chains(problem, theta, space.mask(direct), count or enough, steps, seed)
    update = NewtonUpdate(chains, space, u, direct)
    theta = update.widen(chains.at(theta))
    schedule = Schedule(max_iterations, min(AVERAGING, max_iterations))
    theta = saem(theta, chains, update, schedule, trace, progress)
    return Approach(update.u, chains.at(theta))


def as_published(
    start: Start,
    make_chains: Callable[..., EffectChains],
    recipe: Recipe,
    variant: Variant | None = None,
    substeps: int | None = None,
) -> Approach:
    """One chain a subject, which also draws the path, and updates by sufficient statistics."""
    problem, space, u, seed, trace, progress = start
    theta, direct, path = space.theta(u), _direct(start), ImputedPath(problem, substeps)
    chains = make_chains(problem, path, theta, space.mask(direct), recipe.sweeps, seed)
    update = StatisticsUpdate(problem, path, space, u, direct, variant, seed)
    schedule = Schedule(recipe.burn_in, recipe.averaging)
    theta = saem(theta, chains, update, schedule, trace, progress)
    return Approach(update.u, chains.at(theta))


def _direct(start: Start) -> Mask:
    """An effect whose SD is zero for some subject cannot be held still."""
    engine, theta = start.problem.engine, start.space.theta(start.u)
    eta = np.zeros((engine.n_subjects, engine.n_effects))
    is_flat = (engine.effects(theta, eta)[0] == engine.effects(theta, eta + 1)[0]).any(axis=0)
    return start.space.direct(start.problem.population.direct_with(is_flat))
