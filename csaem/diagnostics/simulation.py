"""Simulations from a fit: whole tables for users, and replicates for predictive checks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..data.binding.outputs import Measured
from ..data.binding.risk import is_terminal
from ..data.binding.roles import Binding, DataSource
from ..data.columns import ROLES, find_column
from ..engine.draws import Drawn, drawn
from ..engine.event_times import increments
from ..engine.simulation import simulated
from ..estimation.estimates import Estimates
from ..inference.uncertainty import parameter_draws
from ..runtime.arrays import Floats, Indices, Mask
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


def replicated(scene: Scene, subjects: Indices, count: int, seed: Seed) -> Iterator[Drawn]:
    """A run of subjects so many times over, with new effects, paths and measurements. They come a
    few replicates at a time, along the first axis."""
    own, (_, rows, outputs) = scene.rows_of(subjects), scene.within(scene.measured, subjects)
    wanted = np.zeros((own.stop - own.start, len(scene.outputs)), dtype=bool)
    wanted[rows, outputs] = True
    # Few enough to stay in the cache; but enough to fill a block's lanes, if memory allows.
    most = max(2 * NUMBERS_AT_ONCE // len(wanted), 1)
    size = min(max(most // 16, -(-LANES // len(subjects))), most)
    size = -(-count // -(-count // size))
    engine, wanted = scene.engine_of(copies := np.tile(subjects, size)), np.tile(wanted, (size, 1))
    for first in range(0, count, size):
        stream = seed.branch("part", first)
        eta = stream.generator("effects").standard_normal((engine.n_subjects, engine.n_effects))
        chosen = scene.with_drawn_levels(engine, scene.theta, copies, eta, stream)
        found = drawn(scene.problem, chosen, (scene.theta, eta), stream, rows=wanted, kept=wanted)
        yield Drawn(
            *(x.reshape(size, len(x) // size, *x.shape[1:])[: count - first] for x in found)
        )


def measurements(
    scene: Scene, subjects: Indices, count: int, seed: Seed, *, of_survivors: bool
) -> Iterator[Floats]:
    """The same, as values[replicates][measurements]. Those `of_survivors` are NaN after a drawn
    event that ends its subject's rows, as the data show only survivors too."""
    _, rows, outputs = scene.within(scene.measured, subjects)
    binding, places = scene.problem.binding, rows * len(scene.outputs) + outputs
    measured = enumerate(binding.measurements.by_output if of_survivors else ())
    terminal = {k: found for k, found in measured if is_terminal(binding, found)}
    generator, parts, left = seed.generator("dropout"), list[Floats](), count
    for found in replicated(scene, subjects, count, seed):
        if terminal:
            found.values[_is_over(scene, subjects, terminal, found.arguments, generator)] = np.nan
        parts.append(found.values.reshape(len(found.values), -1).take(places, axis=1))
        left -= len(found.values)
        if not left or len(parts) * parts[0].size >= NUMBERS_AT_ONCE:  # callers loop over groups
            values, parts = np.concatenate(parts), []
            yield values


def _is_over(
    scene: Scene,
    subjects: Indices,
    terminal: dict[int, Measured],
    arguments: Floats,
    generator: np.random.Generator,
) -> Mask:
    """[replicates][rows]: whether one of these outputs has had its event."""
    own, steps = scene.rows_of(subjects), np.zeros(arguments.shape[:2])
    for k, found in terminal.items():
        steps += increments(scene.problem, found, arguments[:, :, k, 1], own)
    owner = scene.timeline.subject[own] - subjects[0]
    running = np.cumsum(steps := np.nan_to_num(steps).clip(max=1e3), axis=1)
    running -= (running - steps)[:, scene.timeline.first_row[subjects] - own.start][:, owner]
    return running > generator.exponential(size=(len(steps), len(subjects)))[:, owner]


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
