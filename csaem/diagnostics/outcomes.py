"""Predictive checks for events and for scores: Kaplan-Meier curves, and the share of each level."""

import numpy as np
import pandas as pd

from ..data.binding.outputs import Measured
from ..data.binding.risk import risk_start
from ..data.events import last_known
from ..data.layout import Reinit
from ..engine.event_times import increments
from ..runtime.arrays import Floats, Indices, Mask
from .bins import axis_values, bins_of
from .scene import Scene
from .simulation import completed, measurements, replicated
from .summaries import BAND, quantiles

CURVE_POINTS = 60


def kaplan_meier(times: Floats, happened: Mask, at: Floats) -> Floats:
    """The estimated chance of no event up to and at each of those times."""
    order = np.lexsort((~happened, times))
    factors = 1 - happened[order] / np.arange(len(times), 0, -1)
    return np.append(1, np.cumprod(factors))[np.searchsorted(times[order], at, "right")]


def _first_events(scene: Scene, found: Measured) -> pd.DataFrame:
    """For each subject with the output: `time`, and whether it `happened`. One that is known only
    to an interval counts at its middle."""
    timeline = scene.timeline
    values, age = timeline.from_table(found.values), _ages(scene)
    before = np.nan_to_num(
        last_known(np.where(np.isnan(values), np.nan, age), timeline.first_row, includes_own=False)
    )
    is_interval = (values == 1) & (timeline.from_table(scene.problem.binding.sides, 0) > 0)
    rows = pd.DataFrame(
        {
            "subject": timeline.subject,
            "time": np.where(is_interval, (before + age) / 2, age),
            "happened": values == 1,
        }
    )[~np.isnan(values)]
    firsts = pd.concat([rows[rows["happened"]], rows[::-1]]).drop_duplicates("subject")
    return firsts.sort_values("subject")


def _ages(scene: Scene) -> Floats:
    """The time at risk so far."""
    timeline = scene.timeline
    is_idle = np.roll(timeline.is_run_in, 1) | (timeline.reinit != Reinit.CONTINUE)
    gaps = np.where(is_idle, 0, timeline.gap)
    return np.asarray(pd.Series(gaps).groupby(timeline.subject).cumsum())


def survival_check(scene: Scene, k: int, replicates: int) -> pd.DataFrame:
    """Of the time to the first event of output k. A subject that had one is followed in the
    simulations for as long as some other, drawn from those that were followed for longer."""
    found, seed = scene.problem.binding.measurements.by_output[k], scene.seed.branch("survival", k)
    seen = _first_events(scene, found)
    times, happened = seen["time"].to_numpy(), seen["happened"].to_numpy(bool)
    at = np.linspace(0, times.max(), CURVE_POINTS)
    start = risk_start(scene.timeline)
    wide = Scene(
        scene.fit,
        scene.data,
        times=np.linspace(start.min(), start.max() + at[-1], CURVE_POINTS),
        seed=scene.seed.number,
    )
    found, ages = wide.problem.binding.measurements.by_output[k], _ages(wide)
    drawn = np.empty((replicates, len(scene.data.subjects)))
    for subjects in wide.batches(replicates):
        rows, stream = wide.rows_of(subjects), seed.branch(int(subjects[0]))
        parts = replicated(wide, subjects, replicates, stream)
        total = np.concatenate([part.arguments[:, :, k, 1] for part in parts])
        steps = np.nan_to_num(increments(wide.problem, found, total, rows), posinf=1e6)
        marks = stream.generator("events").exponential(size=(len(subjects), replicates))
        for subject, mark in zip(subjects, marks):
            own = slice(*wide.timeline.first_row[subject : subject + 2])
            running = np.cumsum(steps[:, own.start - rows.start : own.stop - rows.start], axis=1)
            drawn[:, subject] = _reached(
                np.append(0, ages[own]), np.pad(running, ((0, 0), (1, 0))), mark
            )
    spare = np.flatnonzero(~happened)
    spare = np.append(spare[np.argsort(times[spare])], times.argmax())
    least = np.searchsorted(times[spare], times)
    picks = seed.generator("ends").integers(least, len(spare), (replicates, len(times)))
    alike = np.where(happened, spare[picks], np.arange(len(times)))
    followed, drawn = times[alike], drawn[:, seen["subject"]]
    if ((found.values == 1) & (scene.problem.binding.sides > 0)).any():
        drawn = _between_visits(scene, found, seen["subject"].to_numpy()[alike], drawn)
    curves = [kaplan_meier(np.minimum(a, b), a <= b, at) for a, b in zip(drawn, followed)]
    bands = dict(zip(["simulated", "lower", "upper"], np.quantile(curves, BAND, axis=0)))
    return pd.DataFrame({"x": at, "observed": kaplan_meier(times, happened, at), **bands})


def _between_visits(scene: Scene, found: Measured, subjects: Indices, times: Floats) -> Floats:
    """The middle of the interval in which each time would have been seen, by these subjects'
    rows."""
    timeline = scene.timeline
    is_visit = ~np.isnan(timeline.from_table(found.values))
    ages, owners = _ages(scene)[is_visit], timeline.subject[is_visit]
    span = 2 * ages.max() + 1
    after = np.searchsorted(owners * span + ages, subjects * span + times.clip(max=span - 0.5))
    is_seen = owners[after := after.clip(max=len(ages) - 1)] == subjects
    before = np.where((after > 0) & (owners[after - 1] == subjects), ages[after - 1], 0)
    return np.where(is_seen & (times <= ages[after]), (before + ages[after]) / 2, np.inf)


def _reached(ages: Floats, running: Floats, marks: Floats) -> Floats:
    """When each of running[draws][ages] reaches its mark."""
    after, draws = (
        (running < marks[:, None]).sum(axis=1).clip(1, len(ages) - 1),
        np.arange(len(marks)),
    )
    low, high = running[draws, after - 1], running[draws, after]
    with np.errstate(all="ignore"):
        times = ages[after - 1] + (marks - low) / (high - low) * np.diff(ages)[after - 1]
    return np.where(high >= marks, times, np.inf)


def level_shares(scene: Scene, k: int, replicates: int) -> pd.DataFrame:
    """For each bin of time and each level of output k: its share, observed and simulated."""
    output, along = scene.outputs[k], axis_values(scene, "time")
    groups = [x for name, _, x in bins_of(scene, along, None, None) if name == output.name]
    levels = output.family.restore(np.arange(output.family.n_levels, dtype=float))

    def shares(values: Floats) -> Floats:
        """[studies][bins][levels], from values[studies][measurements]."""
        each = [
            (x[..., None] == levels).sum(axis=1) / (~np.isnan(x)).sum(axis=1, keepdims=True)
            for x in (values[:, members] for members in groups)
        ]
        return np.stack(each, axis=1)

    everyone, seed = np.arange(len(scene.data.subjects)), scene.seed.branch("levels")
    parts = measurements(scene, everyone, replicates, seed, of_survivors=True)
    bands = quantiles(np.concatenate([shares(values) for values in parts]), BAND)
    observed = shares(completed(scene)[None])[0]
    rows = [
        [int(level), np.median(along[members]), observed[b, j], *bands[:, b, j]]
        for b, members in enumerate(groups)
        for j, level in enumerate(levels)
    ]
    return pd.DataFrame(rows, columns=["level", "x", "observed", "simulated", "lower", "upper"])
