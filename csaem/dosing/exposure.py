"""Exposure: the area under an expression's curve, and its extremes, between two times.

The window is cut at every dose. Each piece gets points that lie closest just after the dose, and
more of them until they agree with a far finer grid. In each draw, the points beside the end of a
lag or an infusion are moved onto it.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.binding.roles import DataSource
from ..data.events import DoseChange
from ..data.layout import Reinit
from ..data.schedule import MOST_ASKED, OwnTimes
from ..diagnostics.posterior import Known, ensembles
from ..diagnostics.scene import Scene
from ..engine.problem import at_level, with_times
from ..engine.quantities import Paths, Quantities
from ..estimation.estimates import Estimates
from ..model.equations import Equations
from ..model.symbolic.calculus import derivatives
from ..model.symbolic.expressions import Expr
from ..runtime.arrays import Floats, Indices
from ..runtime.errors import DataError, ModelError
from ..runtime.options import finite_number, require_size, whole_number
from .curves import STATISTICS, statistics

FEWEST_STEPS, MOST_STEPS, USUAL_POINTS = 32, 2048, 512  # in a piece; and in all of a subject's
TRIAL_SUBJECTS, TRIAL_POINTS = 3, 8192
# Steps grow in proportion to the time since the dose, from one of these shares of a piece on.
EARLIEST = 4e-3, 1e-4, 1e-6
EVEN = 0.3  # the share of the points that is spread evenly instead
AGREEMENT, WARNING = 4e-4, 1e-2  # with the finest grid
INSTANT = 1e-7  # of the time between doses


class Spacing(NamedTuple):
    steps: int
    earliest: float

    @property
    def shares(self) -> Floats:
        """From 0 to 1."""
        share = np.append(0, np.geomspace(self.earliest / 1000, 1, 20_000))
        count = np.log1p(share / self.earliest) / np.log1p(1 / self.earliest)
        return np.interp(
            np.linspace(0, 1, self.steps + 1), EVEN * share + (1 - EVEN) * count, share
        )


def exposure(
    fit: Estimates,
    data: DataSource | None,
    expression: str,
    window: tuple[float, float],
    draws: int,
    uncertainty: bool,
    seed: int | None,
) -> pd.DataFrame:
    with np.errstate(all="ignore"):
        scene = Scene(fit, data, times=checked_window(window), seed=seed)
        found = Exposure(scene, fit.model.equations.expression(expression, "expression"))
        values = found.drawn(draws, uncertainty)
    count, subjects = values.shape[1], scene.data.subjects
    labels = {
        "subject": subjects.repeat(count),
        "draw": np.tile(range(1, count + 1), len(subjects)),
    }
    return pd.DataFrame(labels | {name: x.T.ravel() for name, x in zip(STATISTICS, values)})


def checked_window(window: tuple[float, float]) -> list[float]:
    start, end = (finite_number(x, name) for x, name in zip(window, ("start", "end")))
    if not start < end:
        raise ValueError(f"The window must end after its start, not run from {start:g} to {end:g}.")
    return [start, end]


def asked_rows(scene: Scene, count: int) -> Indices:
    """[subjects][the times that were asked for], which each subject must meet once."""
    timeline, rows = scene.timeline, np.flatnonzero(scene.timeline.is_asked)
    counts = np.bincount(timeline.subject[rows], minlength=len(scene.data.subjects))
    if (is_odd := counts != count).any():
        cause = "starts later" if counts[is_odd][0] < count else "has a clock that restarts"
        raise DataError(
            "Each subject must pass these times once, but subject "
            f"{scene.data.subjects[is_odd.argmax()]} {cause}."
        )
    return rows.reshape(-1, count)


class Exposure:
    """The scene has asked for the window's two times."""

    def __init__(self, scene: Scene, quantity: Expr) -> None:
        equations = scene.fit.model.equations
        if equations.is_discrete:
            raise ModelError("Exposure needs continuous time. With 'next', use predict.")
        self._scene, self._roots = scene, [quantity, _noise_variance(equations, quantity)]
        self._spacing = self._fine_spacing()

    def drawn(
        self,
        draws: int,
        uncertainty: bool,
        change: DoseChange | None = None,
        known: Known | None = None,
    ) -> Floats:
        """[STATISTICS][draws][subjects]"""
        count = whole_number(draws, "draws", least=1) * len(self._scene.data.subjects)
        require_size(count * len(STATISTICS), "subjects and draws")
        grid, parts = _Grid(self._scene, self._spacing, self._roots, change), []
        for subjects, seed, shares in ensembles(
            grid.scene, draws, uncertainty, in_parts=True, move=grid.moved, known=known
        ):
            generator = seed.generator("bridges")
            each = [statistics(*grid.curves(paths, subjects), generator) for paths, _ in shares]
            parts.append(np.concatenate(each, axis=1))
        return np.concatenate(parts, axis=2)

    def _fine_spacing(self) -> Spacing:
        """The coarsest that agrees with a far finer one, on a few subjects' typical curves."""
        scene, subjects = self._scene, self._scene.data.subjects
        pieces = np.bincount(scene.timeline.subject[_pieces(scene)[0]])
        if len(subjects) > TRIAL_SUBJECTS:
            chosen = subjects[np.linspace(0, len(subjects) - 1, TRIAL_SUBJECTS).astype(int)]
            times = scene.timeline.time[asked_rows(scene, 2)[0]]
            scene = Scene(scene.fit, scene.data, subjects=chosen, times=times)
        finest = Spacing(max(TRIAL_POINTS // pieces.max(), 4 * FEWEST_STEPS), EARLIEST[-1] / 100)
        exact, errors = _Grid(scene, finest, self._roots[:1]).typical(), dict[Spacing, float]()
        # The area, and the highest and lowest values.
        scale = np.abs([exact[0], *[np.abs(exact[1:]).max(axis=0)] * 2])
        steps = int(np.clip(USUAL_POINTS // pieces.max(), FEWEST_STEPS, 4 * FEWEST_STEPS))
        while not errors or steps <= min(MOST_STEPS, finest.steps // 2, MOST_ASKED / pieces.sum()):
            for spacing in (Spacing(steps, earliest) for earliest in EARLIEST):
                found = _Grid(scene, spacing, self._roots[:1]).typical()
                errors[spacing] = np.nan_to_num(np.abs(found - exact) / scale).max()
                if errors[spacing] < AGREEMENT:
                    return spacing
            steps *= 2
        if min(errors.values()) > WARNING and (scale[0] > 1e-6 * scale[1]).all():
            cause = (
                "The curve moves too fast for so long a window, and may be over 1% off. Split "
                "the window."
            )
            warnings.warn(cause, RuntimeWarning, stacklevel=2)
        return min(reversed(errors), key=errors.__getitem__)


def _noise_variance(equations: Equations, quantity: Expr) -> Expr:
    """In a unit of time, by Ito's formula."""
    loads: dict[str, Expr] = {}
    for state in equations.states:
        for motion, size in state.noise.items():
            loads[motion] = derivatives([quantity], state.symbol)[0] * size + loads.get(motion, 0)
    return equations.graph.total(x * x for x in loads.values())


def _pieces(scene: Scene) -> tuple[Indices, Indices]:
    """The rows at which each begins and ends."""
    timeline, window = scene.timeline, asked_rows(scene, 2)
    first, last = window[timeline.subject].T
    places = np.arange(len(first))
    is_cut = timeline.is_asked | timeline.gives_dose | (timeline.reinit != Reinit.CONTINUE)
    cuts = np.flatnonzero(is_cut & ~timeline.is_run_in & (first <= places) & (places <= last))
    is_piece = (np.diff(timeline.subject[cuts]) == 0) & (np.diff(timeline.time[cuts]) > 0)
    return cuts[:-1][is_piece], cuts[1:][is_piece]


class _Grid:
    def __init__(
        self, coarse: Scene, spacing: Spacing, roots: list[Expr], change: DoseChange | None = None
    ) -> None:
        timeline, (begins, ends) = coarse.timeline, _pieces(coarse)
        if len(begins) * (steps := spacing.steps) > MOST_ASKED:
            raise DataError(
                f"So many doses would add more than {MOST_ASKED:,} rows. Take fewer subjects at a "
                "time."
            )
        begin, length = timeline.time[begins], timeline.time[ends] - timeline.time[begins]
        longest = max(length.max(), coarse.problem.binding.records.interval.max())
        self._instant = max(INSTANT * longest, 6400 * np.spacing(np.abs(begin).max()))
        # A piece stops an instant short of the next dose.
        length -= np.minimum(self._instant, length / 2)
        times = OwnTimes(
            timeline.order[begins].repeat(steps + 1),
            (begin[:, None] + np.outer(length, spacing.shares)).ravel(),
        )
        self.scene = coarse.with_times(times, change)
        problem, self._size = self.scene.problem, steps + 1
        self._rows = np.flatnonzero(self.scene.timeline.is_asked)
        self._quantities = Quantities(problem, [roots[0], *(x for x in roots[1:] if x.value != 0)])
        doses = [
            dose for dose in problem.system.doses if dose.lag.value != 0 or dose.duration.value != 0
        ]
        time = problem.model.equations.time
        edges = [time + x for dose in doses for x in (dose.lag, dose.lag + dose.duration)]
        self._edges = [
            Quantities(problem, list(dict.fromkeys(x))) for x in (edges, problem.system.switches)
        ]
        self._has_edges = bool(edges or problem.system.switches)

    def curves(
        self, paths: Paths, subjects: Indices
    ) -> tuple[Floats, Floats, Floats | None, Indices]:
        """What `statistics` takes."""
        timeline, rows = self.scene.timeline, self.scene.among(self._rows, subjects)
        values, *variance = self._quantities.along(paths, rows).reshape(
            -1, len(paths.eta), len(rows) // self._size, self._size
        )
        own = rows - timeline.first_row[paths.first]
        time = timeline.time[rows][None] if paths.time is None else paths.time[:, own]
        first = np.searchsorted(timeline.subject[rows[:: self._size]], subjects)
        return time.reshape(len(time), -1, self._size), values, next(iter(variance), None), first

    def typical(self) -> Floats:
        """[auc, max, min][subjects], with no effects and no noise."""
        scene, (paths, _) = self.scene, self.scene.typical_paths
        if (moved := self.moved(paths)) is not None:
            engine = with_times(scene.problem.engine, moved[0])
            engine = (
                engine
                if paths.combinations is None
                else at_level(engine, paths.combinations[0].astype(int))
            )
            states = engine.noiseless(scene.theta, paths.eta[0])[0]
            paths = paths._replace(time=moved, states=states[None])
        time, values, _, first = self.curves(paths, np.arange(len(scene.data.subjects)))
        found = dict(zip(STATISTICS, statistics(time, values, None, first, scene.seed.generator())))
        return np.array([found[name][0] for name in ("auc", "max", "min")])

    def moved(self, paths: Paths) -> Floats | None:
        if not self._has_edges:
            return None
        timeline, subjects = self.scene.timeline, paths.first + np.arange(paths.eta.shape[1])
        own, points = self.scene.rows_of(subjects), self.scene.among(self._rows, subjects)
        doses = self.scene.among(np.flatnonzero(timeline.gives_dose), subjects)
        time = np.tile(timeline.time[own], (len(paths.eta), 1))
        is_movable = np.zeros(time.shape[1], dtype=bool)
        is_movable[points.reshape(-1, self._size)[:, 1:-1] - own.start] = True
        # Complex numbers sort by subject, and then by time.
        keys = timeline.subject[points] + 1j * timeline.time[points]
        for edges, rows in zip(self._edges, (doses, points[:: self._size])):
            for edge in edges.along(paths, rows):
                after = np.searchsorted(
                    keys, timeline.subject[rows] + 1j * np.nan_to_num(edge)
                ).clip(1, len(points) - 1)
                for side, row in (-1, points[after - 1]), (1, points[after]):
                    aim, here = edge + side * self._instant / 100, timeline.time[row]
                    beyond = timeline.time[(row - side).clip(0, len(timeline.time) - 1)]
                    is_moved = (
                        is_movable[row - own.start]
                        & (side * (here - aim) > 0)
                        & (side * (edge - beyond) >= 0)
                    )
                    time[np.nonzero(is_moved)[0], row[is_moved] - own.start] = aim[is_moved]
        return time
