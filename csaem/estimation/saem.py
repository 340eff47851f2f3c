"""The SAEM loop: draw the missing data, update the parameters, and in the end average."""

from typing import NamedTuple, Protocol

import numpy as np

from ..runtime.arrays import Floats
from ..runtime.progress import Progress
from .history import Step


class Simulation(Protocol):
    def draw(self, theta: Floats, iteration: int) -> Floats:
        """Deviates[subjects][chains][effects] from the posterior at `theta`."""


class Update(Protocol):
    @property
    def is_settled(self) -> bool:
        """Whether the parameters have stopped drifting, so that the burn-in can end."""

    def __call__(self, eta: Floats, iteration: int, gain: float) -> Floats:
        """New parameters. `gain` is the step size: the weight of these draws against the past."""


class Schedule(NamedTuple):
    """Step size 1 for at most `burn_in` iterations, then 1/2, 1/3, ... for `averaging` more."""

    burn_in: int
    averaging: int


def saem(
    theta: Floats,
    simulation: Simulation,
    update: Update,
    schedule: Schedule,
    trace: list[Step],
    progress: Progress,
) -> Floats:
    def iterate(theta: Floats, iteration: int, gain: float) -> Floats:
        theta = update(simulation.draw(theta, iteration), iteration, gain)
        trace.append(Step("saem", np.nan, theta))
        progress.show("SAEM", (iteration + 1) / sum(schedule))
        return theta

    n_burnt = 0
    while n_burnt < schedule.burn_in and not update.is_settled:
        theta = iterate(theta, n_burnt, 1)
        n_burnt += 1
    for k in range(schedule.averaging):
        theta = iterate(theta, n_burnt + k, 1 / (k + 2))
    return theta
