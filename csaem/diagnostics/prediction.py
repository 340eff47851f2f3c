"""Predictions and hidden states, with bands, given whatever measurements a subject has."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..data.binding.roles import Binding, DataSource
from ..data.columns import ROLES, find_column
from ..data.events import last_known
from ..data.schedule import Grid
from ..engine.simulation import simulated
from ..estimation.estimates import Estimates
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.options import probability, require_size, whole_number
from ..runtime.seeds import Seed
from .new_tables import table_for
from .posterior import parameter_draws, paths
from .scene import Scene

CURVE_POINTS = 120
MOST_DRAWS = 1_000_000
# Of the parameters. With measurements, each needs the subjects' posteriors afresh.
FEWEST_PARAMETER_DRAWS, MOST_PARAMETER_DRAWS, DRAWS_FOR_EACH = 40, 1000, 20
MOST_LOST = 0.01  # of a row's paths, before that is worth a warning


def predictions(scene: Scene, level: float, draws: int, uncertainty: bool) -> pd.DataFrame:
    asked = _every_output(scene, np.flatnonzero(scene.timeline.is_asked))
    return _predicted(
        scene, asked if scene.timeline.has_times else scene.slots, level, draws, uncertainty
    )


def _predicted(
    scene: Scene, slots: pd.DataFrame, level: float, draws: int, uncertainty: bool
) -> pd.DataFrame:
    bands, tails = np.empty((5, len(slots))), _tails(level)
    is_event = np.array([output.family.most_events > 0 for output in scene.outputs])
    for subjects, _, arguments, seed in _ensembles(scene, draws, uncertainty):
        part, rows, outputs = scene.within(slots, subjects)
        given = arguments[:, rows, outputs]
        centres = scene.centres(given, outputs)
        bands[:3, part] = quantiles(centres, [0.5, *tails])
        if is_event.any():  # a chance is averaged over what is not known
            means = np.ma.masked_invalid(centres).mean(axis=0).filled(np.nan)
            bands[0, part] = np.where(is_event[outputs], means, bands[0, part])
        bands[3:, part] = quantiles(scene.draws(given, outputs, seed), tails)
    bands[:3, _is_over(scene, slots)] = 0
    names = ["individual", "lower", "upper", "measured_lower", "measured_upper"]
    return scene.described(slots, {"population": scene.typical(slots), **dict(zip(names, bands))})


def _is_over(scene: Scene, slots: pd.DataFrame) -> Mask:
    """The slots of an Event that has already happened."""
    timeline, is_over = scene.timeline, np.zeros(len(slots), dtype=bool)
    for k, found in enumerate(scene.problem.binding.measurements.by_output):
        if found.output.family.most_events == 1:
            last = last_known(
                timeline.from_table(found.values), timeline.first_row, includes_own=False
            )
            is_over |= (slots["output"].to_numpy() == k) & (last[slots["row"]] == 1)
    return is_over


def hidden_states(scene: Scene, level: float, draws: int, uncertainty: bool) -> pd.DataFrame:
    timeline, names = scene.timeline, [state.name for state in scene.problem.system.states]
    summary, tails = np.empty((4, len(timeline.time), len(names))), _tails(level)
    for subjects, states, _, _ in _ensembles(scene, draws, uncertainty):
        known = np.ma.masked_invalid(states)
        moments = [x.filled(np.nan) for x in (known.mean(axis=0), known.std(axis=0, ddof=1))]
        summary[:, scene.rows_of(subjects)] = [*moments, *quantiles(states, tails)]
    rows = np.flatnonzero(timeline.is_asked if timeline.has_times else timeline.is_own)
    declared = [names.index(state.name) for state in scene.fit.model.equations.states]
    columns = dict(
        zip(["mean", "sd", "lower", "upper"], summary[:, rows][..., declared].reshape(4, -1))
    )
    state = np.tile(np.array(names, object)[declared], len(rows))
    return scene.labelled(np.repeat(rows, len(declared)), {"state": state, **columns})


def simulations(
    fit: Estimates,
    data: DataSource | None,
    replicates: int,
    uncertainty: bool,
    hidden: bool,
    seed: int | None,
) -> pd.DataFrame:
    root, count = Seed.given(seed), whole_number(replicates, "replicates", least=1, most=MOST_DRAWS)
    binding = Binding(fit.model, table_for(fit, data), purpose="new design")
    require_size(count * binding.data.frame.size, "replicates")
    thetas = parameter_draws(fit, count, root) if uncertainty else [fit.estimates.values()] * count
    tables = []
    for k, theta in enumerate(thetas):
        values = dict(zip(fit.estimates, theta)) | fit.at_zero
        stream = Seed(root.key("replicate", k))
        tables.append(simulated(binding, values, stream, hidden=hidden, threads=fit.threads))
        tables[-1].insert(0, "replicate", k + 1, allow_duplicates=True)
    table = pd.concat(tables, ignore_index=True)
    if count > 1:  # so that a fit of the whole table does not merge them
        column, design = find_column(list(table.columns), ROLES["id"]), binding.data
        firsts = 1 + len(design.subjects) * np.arange(count)
        table[f"{column}_in_design"] = table[column]
        places = design.subjects.get_indexer(pd.Index(table[column]))
        table[column] = np.repeat(firsts, [len(x) for x in tables]) + places
    return table


def quantiles(values: Floats, shares: list[float]) -> Floats:
    """Along the first axis, of the values that are defined. NumPy's own loops in Python."""
    ordered, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    places = np.multiply.outer(shares, np.maximum(counts - 1, 0))
    below, above = (
        np.take_along_axis(ordered, side(places).astype(int), 0) for side in (np.floor, np.ceil)
    )
    return np.where(below == above, below, below + places % 1 * (above - below))


def _tails(level: float) -> list[float]:
    return [(1 - probability(level, "level")) / 2, (1 + level) / 2]


def _ensembles(
    scene: Scene, draws: int, uncertainty: bool
) -> Iterator[tuple[Indices, Floats, Floats, Seed]]:
    draws, thetas = whole_number(draws, "draws", least=2, most=MOST_DRAWS), scene.theta[None]
    if uncertainty:
        count = draws // DRAWS_FOR_EACH if scene.problem.n_measurements.any() else draws
        count = min(max(count, FEWEST_PARAMETER_DRAWS), draws, MOST_PARAMETER_DRAWS)
        thetas = parameter_draws(scene.fit, count, scene.seed)
    for subjects in scene.batches(draws):
        seed = scene.seed.branch("batch", int(subjects[0]))
        shares = np.diff(np.linspace(0, draws, len(thetas) + 1).astype(int)).tolist()
        drawn = [
            paths(scene, theta, subjects, share, seed.branch(k))
            for k, (theta, share) in enumerate(zip(thetas, shares))
        ]
        states, arguments = map(np.concatenate, zip(*drawn))
        if (lost := (~np.isfinite(states)).mean(axis=0).max(initial=0)) > MOST_LOST:
            cause = f"Up to {lost:.0%} of the drawn paths are undefined, and are left out."
            warnings.warn(cause, RuntimeWarning, stacklevel=2)
        yield subjects, states, arguments, seed


def curves(fit: Estimates, subjects: list[object], level: float) -> pd.DataFrame:
    """Predictions dense enough to draw, on both sides of every dose."""
    grid = Grid(CURVE_POINTS, fit.model.equations.is_discrete)
    scene = Scene(fit, subjects=subjects, times=grid)
    timeline = scene.timeline
    shown = np.flatnonzero(~timeline.is_run_in)
    with np.errstate(all="ignore"):
        return _predicted(scene, _every_output(scene, shown), level, 400, False)


def _every_output(scene: Scene, rows: Indices) -> pd.DataFrame:
    count = len(scene.outputs)
    return pd.DataFrame({"row": np.repeat(rows, count), "output": np.tile(range(count), len(rows))})
