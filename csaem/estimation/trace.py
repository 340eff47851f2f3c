"""The course of a fit: its trace, its progress bar, and where an interrupt found it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from ..likelihood.space import Space
from ..likelihood.tolerances import TOLERANCES
from ..optimize.trust_region import Iterate
from ..runtime.arrays import Floats
from ..runtime.progress import Progress


class Trace:
    def __init__(self, space: Space, bar: Progress) -> None:
        self._space, self.bar = space, bar
        self.rows = [("start", np.nan, space.theta(space.start))]
        self._latest = self.rows[0][2]

    def restarted(self) -> "Trace":
        del self.rows[1:]
        return self

    def add(self, phase: str, theta: Floats, done: float, loglik: float = np.nan) -> None:
        self.rows.append((phase, loglik, theta))
        self.show(phase, theta, done, loglik)

    def show(self, phase: str, theta: Floats, done: float, loglik: float = np.nan) -> None:
        self._latest = theta
        self.bar.show(phase, done, f"log-likelihood {loglik:.2f}" if np.isfinite(loglik) else "")

    def add_iterate(self, phase: str, iterate: Iterate[Any]) -> None:
        left = np.log(max(iterate.model.decrement, TOLERANCES.settled) / 1e3)
        done = left / np.log(TOLERANCES.settled / 1e3)
        self.add(phase, self._space.theta(iterate.u), done, iterate.value)

    def table(self, names: list[str]) -> pd.DataFrame:
        phases, logliks, thetas = zip(*self.rows)
        table = pd.DataFrame(np.array(thetas), columns=names)
        table.insert(0, "loglik", logliks, allow_duplicates=True)
        table.insert(0, "phase", phases, allow_duplicates=True)
        return table.rename_axis("iteration")

    @contextmanager
    def noting_interrupts(self) -> Iterator[None]:
        """Gives a KeyboardInterrupt the latest values, as a note and as its attribute `start`."""
        try:
            yield
        except KeyboardInterrupt as interrupt:
            start = as_start(self._space, self._latest)
            interrupt.start = start  # type: ignore[attr-defined]
            interrupt.add_note(f"The fit had got to start={start}")
            raise


def as_start(space: Space, theta: Floats, digits: int = 6) -> dict[str, float]:
    """The free parameters, rounded, but not onto the ends of their ranges."""
    start = {}
    for name, x, lower, upper in zip(space.names, theta[space.index], space.lower, space.upper):
        inside = np.clip(x, np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf))
        rounded = float(f"{x:.{digits}g}")
        is_safe = abs(rounded - x) < 0.1 * min(x - lower, upper - x)
        start[name] = rounded if is_safe else float(inside)
    return start
