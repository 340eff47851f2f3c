"""Profile-likelihood intervals: how far a parameter can move, with the others refitted."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from ..data.table import Data
from ..estimation.estimates import Estimates, shifted
from ..likelihood.tolerances import TOLERANCES, Needs
from ..model.ranges import Ranges
from ..runtime.errors import ModelError
from ..runtime.executors import Pool, threads_for
from ..runtime.files import FilePath
from ..runtime.options import central
from ..storage.archive import Tree
from ..storage.journal import Journal
from .refits import Refit, run_all

MOST_REFITS = 16  # for one end of an interval
MOST_STRIDES = 8  # outwards, before the end is taken to be that of the range
NEAR = 0.01  # to the critical value, in the root of the statistic
# The information need only show that the point is a maximum.
PROFILED = Needs(information=3, settled=TOLERANCES.near)

Point = tuple[float, float]  # a parameter's value, and the root of the statistic there


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """`table` has the intervals, with NaN for an end that could not be found. `points` has every
    refit, and `notes` tells of those that failed."""

    table: pd.DataFrame
    points: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        shown = self.table.to_string(float_format="{:.4g}".format)
        return "\n\n".join([shown, *(textwrap.fill(note, 80) for note in self.notes)])


def profile(
    fit: Estimates,
    names: str | Iterable[str] | None,
    level: float,
    executor: Pool,
    checkpoint: FilePath | None,
    threads: int | None,
    progress: bool | None,
) -> Profile:
    chosen = fit.estimated(names)
    if not fit.converged:
        raise ModelError(f"A profile starts from a maximum. {fit.message}")
    z, wald = NormalDist().inv_cdf(central(level)[1]), fit.intervals(level)
    refit = Refit.like(fit, threads_for(executor, threads), PROFILED)
    search = _Search(
        refit, fit.data, fit.estimates, fit.ranges, fit.at_edge, fit.loglik, z, fit.seed
    )
    journal = Journal(
        checkpoint, lambda: [refit.identity, fit.data.identity(), fit.loglik, z], fit.seed
    )
    ends = [
        (name, side, _guess(fit, name, side) if math.isnan(limit) else float(limit))
        for name in chosen
        for side, limit in zip((-1, 1), wald.loc[[name]].to_numpy()[0])
    ]
    results = run_all(search, ends, executor, journal, progress)
    rows = [[name, *point] for (name, *_), end in zip(ends, results) for point in end["points"]]
    rows += [[name, fit.estimates[name], fit.loglik] for name in chosen]
    points = pd.DataFrame(rows, columns=["parameter", "value", "loglik"])
    notes = [
        f"The {'lower' if side < 0 else 'upper'} end for {name} was not found: {end['failure']}"
        for (name, side, _), end in zip(ends, results)
        if end["failure"]
    ]
    notes += [
        f"The likelihood stays high as far as {name} = {end['points'][-1][0]:.4g}, the last value "
        f"tried, so that end is taken to be {end['limit']:g}."
        for (name, side, _), end in zip(ends, results)
        if end["points"] and end["points"][-1][0] != end["limit"] == fit.ranges[name][side > 0]
    ]
    if (rise := points.loglik.max() - fit.loglik) > 0.1 + 4 * fit.loglik_se:
        notes.append(f"A refit got {rise:.2f} higher than the fit, which is only a local maximum.")
    limits = np.reshape([end["limit"] for end in results], (-1, 2))
    table = pd.DataFrame(limits, chosen, ["lower", "upper"])
    table.insert(0, "estimate", [fit.estimates[name] for name in chosen])
    return Profile(table, points.sort_values(["parameter", "value"], ignore_index=True), notes)


def _guess(fit: Estimates, name: str, side: int) -> float:
    """For a parameter without a standard error."""
    value, declared = fit.estimates[name], fit.model.parameters[name]
    lower, upper = fit.ranges[name]
    if name in fit.at_edge:
        is_outwards = fit.at_edge[name] == (upper if side > 0 else lower)
        return fit.at_edge[name] if is_outwards else declared
    return shifted(
        value, side * 0.5 * min(abs(value) or 1, value - lower, upper - value), lower, upper
    )


@dataclass(frozen=True)
class _Search:
    """Follows the root of the statistic, which is nearly straight, out to `z`."""

    refit: Refit
    data: Data
    estimates: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    at_edge: dict[str, float]
    top: float
    z: float
    seed: int

    def __call__(self, end: tuple[str, int, float]) -> Tree:
        name, side, value = end
        boundary, points = self.ranges[name][side > 0], list[list[float]]()
        inside, outside = (self.estimates[name], 0.0), None
        last = inside

        def found(limit: float, failure: str | None = None) -> Tree:
            return {"limit": limit, "points": points, "failure": failure}

        for attempt in range(MOST_REFITS):
            is_known = attempt or self.at_edge.get(name) == boundary
            if (value == boundary and is_known) or (outside is None and attempt == MOST_STRIDES):
                return found(boundary)
            result = self.refit.holding({name: value})(lambda: self.data, self.seed)
            if result["failure"] and value == boundary:  # the model may be undefined there
                value = (value + inside[0]) / 2
                continue
            if result["failure"]:
                return found(math.nan, f"at {value:.4g}, {result['failure']}.")
            points.append([value, result["loglik"]])
            here = value, math.sqrt(2 * max(self.top - result["loglik"], 0))
            if here[1] < self.z and value == boundary:
                return found(boundary)
            inside, outside = (here, outside) if here[1] < self.z else (inside, here)
            value = self._between(name, inside, outside) if outside else self._beyond(name, inside)
            miss, before = abs(here[1] - self.z), abs(last[1] - self.z)
            is_found = miss < NEAR + result["error"] / self.z
            secant = self._secant(name, last, here) if miss < before / 2 else math.nan
            is_beyond = outside and (secant - outside[0]) * side > 0
            if (secant - inside[0]) * side > 0 and not is_beyond:
                # Its error is about the last miss, times the factor by which that fell.
                value, is_found = secant, is_found or miss * miss / before < NEAR
            if is_found:
                return found(value)
            last = here
        return found(math.nan, f"{MOST_REFITS} refits did not settle it; it is near {value:.4g}.")

    def _secant(self, name: str, first: Point, second: Point) -> float:
        """Where the line through two points reaches `z`, on the log or logit scale; NaN if either
        is at a boundary."""
        scale = Ranges.of({name: self.ranges[name]})
        with np.errstate(all="ignore"):
            ends = scale.unbounded(np.array([[first[0]], [second[0]]]))
            share = (self.z - first[1]) / (second[1] - first[1])
            value = scale.bounded(ends[0] + share * (ends[1] - ends[0]))[0]
        return float(value) if np.isfinite(ends).all() else math.nan

    def _between(self, name: str, inside: Point, outside: Point) -> float:
        share = (self.z - inside[1]) / (outside[1] - inside[1])
        share = share if inside[1] > 0.1 else max(share, 0.2)
        if self.at_edge.get(name) == math.inf:  # the likelihood then depends on its inverse
            return 1 / ((1 - share) / inside[0] + share / outside[0])
        return inside[0] + share * (outside[0] - inside[0])

    def _beyond(self, name: str, inside: Point) -> float:
        value, root = inside
        stretch = min(self.z / max(root, 1e-9) - 1, 2)
        lower, upper = self.ranges[name]
        step = stretch * (value - self.estimates[name])
        room = 3 * min(value - lower, upper - value)  # so a stride is at most 20-fold
        return shifted(value, min(max(step, -room), room), lower, upper)
