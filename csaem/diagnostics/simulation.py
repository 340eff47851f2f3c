"""Simulations from a fit: whole tables for users, and replicates for predictive checks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..data.binding.risk import is_terminal
from ..data.binding.roles import Binding, DataSource
from ..data.columns import ROLES, find_column
from ..engine.draws import Drawn, drawn
from ..engine.event_times import increments
from ..engine.simulation import simulated
from ..estimation.estimates import Estimates
from ..inference.uncertainty import parameter_draws
from ..runtime.arrays import Floats, Indices
from ..runtime.options import require_size, whole_number
from ..runtime.seeds import Seed
from .new_tables import table_for
from .posterior import MOST_PATHS, ensembles
from .scene import NUMBERS_AT_ONCE, Scene

MOST_REPLICATES = 100_000  # of a predictive check
LANES = 64


def simulations(
    fit: Estimates,
    data: DataSource | None,
    replicates: int,
    uncertainty: bool,
    hidden: bool,
    seed: int | None,
) -> pd.DataFrame:
    root, count = Seed.given(seed), whole_number(replicates, "replicates", least=1, most=MOST_PATHS)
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


def replicated(scene: Scene, subjects: Indices, count: int, seed: Seed) -> Drawn:
    """A run of subjects so many times over, with new effects, paths and measurements."""
    engine = scene.engine_of(copies := np.tile(subjects, count))
    eta = seed.generator("effects").standard_normal((engine.n_subjects, engine.n_effects))
    engine = scene.with_drawn_levels(engine, scene.theta, copies, eta, seed)
    _, rows, outputs = scene.within(scene.measured, subjects)
    wanted = np.zeros((engine.n_rows // count, len(scene.outputs)), dtype=bool)
    wanted[rows, outputs] = True
    wanted = np.tile(wanted, (count, 1))
    found = drawn(scene.problem, engine, (scene.theta, eta), seed, rows=wanted, kept=wanted)
    return Drawn(*(x.reshape(count, len(x) // count, *x.shape[1:]) for x in found))


def measurements(scene: Scene, subjects: Indices, count: int, seed: Seed) -> Iterator[Floats]:
    """New values[replicates][measurements of a run of subjects], a few replicates at a time."""
    _, rows, outputs = scene.within(scene.measured, subjects)
    at_once, places = replicates_at_once(scene, subjects), rows * len(scene.outputs) + outputs
    for first in range(0, count, at_once):
        size, stream = min(at_once, count - first), seed.branch(first) if first else seed
        yield replicated(scene, subjects, size, stream).values.reshape(size, -1).take(places, 1)


def replicates_at_once(scene: Scene, subjects: Indices) -> int:
    """Few enough to stay in the cache; but enough to fill a block's lanes, if memory allows."""
    own = scene.rows_of(subjects)
    most = max(2 * NUMBERS_AT_ONCE // int(own.stop - own.start), 1)
    return min(max(most // 8, -(-LANES // len(subjects))), most)


def among_survivors(scene: Scene, subjects: Indices, count: int, seed: Seed) -> Floats:
    """The same all at once, but NaN after a drawn event that ends its subject's rows. The data show
    only survivors too."""
    binding = scene.problem.binding
    measured = dict(enumerate(binding.measurements.by_output))
    if not (terminal := [k for k in measured if is_terminal(binding, measured[k])]):
        return np.concatenate(list(measurements(scene, subjects, count, seed)))
    _, rows, outputs = scene.within(scene.measured, subjects)
    found, own = replicated(scene, subjects, count, seed), scene.rows_of(subjects)
    steps = np.zeros(found.values.shape[:2])
    for k in terminal:
        steps += increments(scene.problem, measured[k], found.arguments[:, :, k, 1], own)
    owner = scene.timeline.subject[own] - subjects[0]
    running = np.cumsum(steps := np.nan_to_num(steps).clip(max=1e3), axis=1)
    running -= (running - steps)[:, scene.timeline.first_row[subjects] - own.start][:, owner]
    is_over = running > seed.generator("dropout").exponential(size=(count, len(subjects)))[:, owner]
    return np.where(is_over[:, rows], np.nan, found.values[:, rows, outputs])


def completed(scene: Scene) -> Floats:
    """The measurements, with each censored one drawn from what all the subject's data say of it."""
    slots, timeline, bounds = scene.measured, scene.timeline, scene.problem.binding.bounds
    values, is_censored = slots["observed"].to_numpy().copy(), slots["censored"].to_numpy() != 0
    if not (bounds and bounds.is_censored.any()):
        return values
    is_censored &= bounds.is_censored[timeline.order[slots["row"]]]
    seed = scene.seed.branch("imputation")
    for subjects, _, shares in ensembles(scene, 1, False):
        part, rows, outputs = scene.within(slots, subjects)
        arguments = next(shares)[1][0]
        source = timeline.order[slots["row"].to_numpy()[part]]
        for k, output in enumerate(scene.outputs):
            if (own := is_censored[part] & (outputs == k)).any():
                generator = seed.generator(int(subjects[0]), k)
                ends = bounds.lower[source[own]], bounds.upper[source[own]]
                values[part][own] = output.family.sample_between(
                    generator, arguments[rows[own], k], *ends
                )
    return np.where(np.isfinite(values), values, slots["observed"])
