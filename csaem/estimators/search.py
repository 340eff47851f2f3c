"""From which starts a fit climbs, and which of the results it keeps."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.layout import Floats, Mask
from ..errors import DataError
from ..progress import Progress
from ..results.fit import Fit, best_of
from ..seeds import Seed
from .finish import Outcome
from .space import Space

SCATTER = np.log(20)
RETRIES = 4
HIGHER = 0.1
WIDEST = 3.0  # a standard error on the log or logit scale


class Attempt(NamedTuple):
    """With `resume`, the fit is only a draft: enough to choose by, before the costly part."""

    fit: Fit
    n_adrift: int
    resume: "Callable[[], Attempt] | None"

    def completed(self) -> "Attempt":
        return self.resume().completed() if self.resume else self


# Given the starting coordinates, a seed, and the log-likelihood below which to give up.
Climb = Callable[[Floats, Seed, float], Attempt]


def search(
    climb: Climb, space: Space, first: Floats, starts: int, root: Seed, bar: Progress
) -> Fit:
    def elsewhere(count: int, label: str, to_beat: float = -np.inf) -> Iterator[Attempt]:
        for number, u in enumerate(_scattered(space, first, count, root), 2):
            bar.prefix = f"{label} {number} of {count + 1}: "
            with suppress(DataError):  # unlike the user's start, this may be impossible
                yield climb(u, root.branch(number), to_beat)

    own = climb(first, root.branch(1), -np.inf)
    if starts > 1:
        fits = [own.completed().fit]
        for other in elsewhere(starts - 1, "start"):
            with suppress(DataError):
                fits.append(other.completed().fit)
        return best_of(fits, starts)
    # What the model leaves adrift is so from any start; on a plateau that the search strayed
    # onto, it is not.
    best = own = own if own.n_adrift else own.completed()
    for other in elsewhere(RETRIES if own.n_adrift else 0, "try", own.fit.loglik + HIGHER):
        if other.fit.loglik > best.fit.loglik + HIGHER and other.n_adrift <= best.n_adrift:
            best = other
        if not best.n_adrift:
            break
    bar.prefix = ""
    return replace(best.completed().fit, was_restarted=best is not own)


def count_adrift(space: Space, is_scale: Mask, outcome: Outcome) -> int:
    """The coordinates on ridges; and the rates, volumes and such that are at an edge or might as
    well be. For an SD or a correlation, that is ordinary."""
    is_adrift = outcome.edge_side != 0
    if outcome.survey:
        is_adrift |= outcome.survey.quadratic.variances() > WIDEST**2
    is_adrift &= space.is_bounded & ~space.is_correlation & ~is_scale[space.index]
    return len(set(np.flatnonzero(is_adrift)).union(*outcome.ridges))


def _scattered(space: Space, u: Floats, count: int, seed: Seed) -> Iterator[Floats]:
    """Starts in a Latin hypercube: up to 20 times off where bounded, and 3 sizes off elsewhere."""
    generator = seed.generator("starts")
    strata = generator.permuted(np.tile(np.arange(count), (len(u), 1)), axis=1).T
    offsets = 2 * (strata + generator.random(strata.shape)) / max(count, 1) - 1
    yield from u + offsets * np.where(space.is_bounded, SCATTER, 3 * np.where(u, np.abs(u), 1))
