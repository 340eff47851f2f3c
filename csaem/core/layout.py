"""The arrays that the engine takes. src_c/engine.h has the same structs, with their shapes."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def runs(bounds: Indices, chosen: Indices) -> Indices:
    """The numbers from bounds[k] up to bounds[k + 1], for each chosen k in turn."""
    counts = np.diff(bounds)[chosen]
    return np.arange(counts.sum()) + np.repeat(bounds[chosen] - np.cumsum(counts) + counts, counts)


class Motion(IntEnum):
    LINEAR = 0
    EULER = 1
    ODE = 2
    STEPPED = 3


class Kind(IntEnum):
    """Of an output."""

    NORMAL = 0
    KNOWN = 1
    GENERAL = 2


class Opening(IntEnum):
    """Of a row."""

    CONTINUE = 0
    RESTART = 1
    STEADY = 2
    ADD_STEADY = 3


class Proposal(IntEnum):
    BOOTSTRAP = 0
    OPTIMAL = 1
    GUIDED = 2


class Section(NamedTuple):
    """Instructions (operation, result, three operands) and the registers of their results."""

    code: NDArray[np.int32]
    results: NDArray[np.int32]


@dataclass(frozen=True)
class Program:
    n_parameters: int
    n_effects: int
    n_fixed: int
    n_varying: int
    n_states: int
    n_noisy: int
    n_closed: int
    n_noises: int
    n_registers: int
    motion: Motion
    steady: bool
    discrete: bool
    has_varying_noise: bool
    is_defensive: bool
    has_delays: bool
    has_tails: bool
    has_prior: bool
    kinds: NDArray[np.int32]
    targets: NDArray[np.int32]
    leads: NDArray[np.int32]
    constants: Floats
    sections: list[Section]


@dataclass(frozen=True)
class Events:
    first_row: Indices
    start_time: Floats
    fixed: Floats
    time: Floats
    gap: Floats
    varying: Floats
    values: Floats
    opening: Floats
    legs: Floats
    substeps: Floats


class Swarms(NamedTuple):
    proposal: Proposal
    sizes: Indices
    trust: Floats
    threshold: float
    key: int
    period: Indices | None = None


class Points(NamedTuple):
    """Parameter vectors in groups, each of which shares its anchor's runs of the filter."""

    theta: Floats
    group: NDArray[np.int32]
    anchor: Floats
    guide: Floats | None = None
    leader: NDArray[np.int32] | None = None
    parents: NDArray[np.int32] | None = None
    largest_gain: float = np.inf


class Peaks(NamedTuple):
    """Normal approximations to the peaks of each subject's posterior, the main one first.

    An outpost is a peak only for its tether: a[effects] and b, which take half the square of
    a . (eta - centre) - b from the log posterior. That of a true peak is 0.
    """

    centre: Floats
    root: Floats
    log_mass: Floats
    tether: Floats

    def take(self, index: object) -> "Peaks":
        return Peaks(*(np.ascontiguousarray(x[index]) for x in self))  # type: ignore[call-overload]

    @property
    def is_outpost(self) -> Mask:
        return np.asarray(self.tether.any(axis=-1))

    @property
    def has_outposts(self) -> Mask:
        return np.asarray((self.is_outpost & np.isfinite(self.log_mass)).any(axis=1))

    @property
    def log_volume(self) -> Floats:
        return np.asarray(np.log(self.root.diagonal(axis1=-2, axis2=-1)).sum(axis=-1))


class Rule(NamedTuple):
    """Quadrature nodes and weights; or, without weights, points of the unit cube to scramble."""

    nodes: Floats
    log_weight: Floats | None
    key: int = 0


class Chains(NamedTuple):
    eta: Floats
    spread: Floats
    loglik: Floats
    path: Floats | None = None


class Stint(NamedTuple):
    """A stretch of Markov chains, which keep one sweep in `thin`."""

    draws: int
    thin: int
    first_sweep: int
    key: int


class Target(NamedTuple):
    """A posterior over the `free` parameters, with a sketch of each subject's likelihood."""

    free: Indices
    lower: Floats
    upper: Floats
    power: Floats
    copies: int
    prior_power: float
    anchor: Floats
    sketch: Floats


class Shape(NamedTuple):
    """What turns about standard normal coordinates into those of a posterior."""

    median: Floats
    spread: Floats
    skew: Floats
    offset: Floats
    root: Floats


class Walkers(NamedTuple):
    x: Floats
    eta: Floats
    seeds: NDArray[np.uint64]
    stride: Floats
    accepted: Floats


class Angles(NamedTuple):
    size: int
    is_general: bool
    columns: Floats
    gram: Floats
    precision: float
    prior_power: float
