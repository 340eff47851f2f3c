from typing import Self

from .layout import (
    Chains,
    Events,
    Floats,
    Indices,
    Peaks,
    Points,
    Program,
    Rule,
    Shape,
    Stint,
    Swarms,
    Target,
    Walkers,
)

class Engine:
    program: Program
    events: Events
    n_subjects: int
    n_rows: int
    n_effects: int
    most_slots: int
    threads: int
    def __init__(self, program: Program, events: Events, threads: int) -> None: ...
    def using(self, swarms: Swarms) -> Self: ...
    def conditional(self, theta: Floats, eta: Floats) -> Floats: ...
    def predict(self, theta: Floats, eta: Floats) -> Floats: ...
    def simulate(
        self, theta: Floats, eta: Floats, key: int, merged: int = 1
    ) -> tuple[Floats, Floats]: ...
    def particle_filter(
        self, theta: Floats, key: int, summaries: Floats | None, path: Floats | None
    ) -> Floats: ...
    def draw_paths(self, theta: Floats, eta: Floats, key: int) -> tuple[Floats, Floats, Floats]: ...
    def foresee(self, theta: Floats, eta: Floats) -> tuple[Floats, Floats]: ...
    def gibbs(self, theta: Floats, eta: Floats, walk: Floats, sweeps: int, key: int) -> None: ...
    def effects(self, theta: Floats, eta: Floats) -> tuple[Floats, Floats]: ...
    def carry(self, old: Floats, new: Floats, eta: Floats) -> Floats: ...
    def metropolis(
        self, theta: Floats, chains: Chains, steps: int, n_fresh: int, adaptation: float, key: int
    ) -> None: ...
    def complete(self, points: Points, eta: Floats) -> Floats: ...
    def climb(
        self, theta: Floats, subjects: Indices, centre: Floats, root: Floats, tether: Floats
    ) -> tuple[Floats, Floats, Floats]: ...
    def integrate(
        self, points: Points, peaks: Peaks, reshape: Floats, rule: Rule, which: Indices
    ) -> tuple[Floats, Floats]: ...
    def sample_posterior(
        self, target: Target, shape: Shape, walkers: Walkers, rate: float, stint: Stint
    ) -> Floats: ...
