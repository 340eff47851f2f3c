"""A table's rows in the engine's order, with those that it implies, packed for the engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..runtime.arrays import Floats, Indices, Mask, runs
from ..runtime.errors import DataError
from .layout import Events, Reinit
from .records import Records
from .schedule import Schedule

MOST_STEPS = 100_000_000


class DoseChange(NamedTuple):
    """The amount that replaces that of every dose from a time on."""

    since: float
    amount: float


class Timeline:
    """Arrays are over the engine's rows. `order` gives each one's source in the table, and `is_own`
    marks those that are the table's own."""

    def __init__(
        self,
        records: Records,
        order: Indices,
        schedule: Schedule,
        start_time: float | None,
        state: str,
        change: DoseChange | None = None,
    ) -> None:
        """`start_time` is None to start each subject at its first row, and -inf to start it at the
        earliest time that is asked for. `state` is one to name in advice."""
        self.data = data = records.data
        self._change = change
        self._records, self._sorted, self._donor = records, order, schedule.donor
        self.order, self.time = order[schedule.source], schedule.time
        self.is_own, self.gives_dose = schedule.is_own, schedule.gives_dose
        self.is_run_in = self.gives_dose & (self.time < data.time[self.order])  # to a steady state
        self.burn_in_end, self.is_burn_in = schedule.burn_in_end, schedule.burn_in_end > self.time
        self.is_run_in |= self.is_burn_in
        self.is_lead_in = schedule.is_lead_in
        self.has_times = schedule.is_asked is not None
        self.is_asked = self.is_own & False if schedule.is_asked is None else schedule.is_asked
        self.subject = data.subject_of_row[self.order]
        self.first_row = np.searchsorted(self.subject, np.arange(len(data.subjects) + 1))
        self.is_first = np.diff(self.subject, prepend=-1) > 0
        self.start_time = data.time[self.order[self.is_first]]
        if start_time is not None:
            self.start_time[:] = self.time[self.is_first] if start_time == -np.inf else start_time
        is_fresh = self.is_first & (self.time == self.start_time[self.subject])
        is_idle = is_fresh & (schedule.reinit == Reinit.RESTART)
        self.reinit = np.where(is_idle, float(Reinit.CONTINUE), schedule.reinit)
        self.begins_anew: Mask = np.isin(self.reinit, (Reinit.RESTART, Reinit.STEADY))
        self.gap = self._gaps()
        self.refuse(
            self.gap < 0,
            f"this row comes before the model's start at time {start_time or 0:g}. "
            f"To start each subject at its first row, write {state}(first) = 0, or its own start.",
        )

    def refuse(self, faulty: Mask, cause: str) -> None:
        if faulty.any():
            raise self.data.fault(int(self.order[faulty].min()), cause)

    def require_whole_steps(self) -> None:
        cause = "with 'next', a row must come a whole number of time units after the start"
        self.refuse(np.abs(self.gap - np.round(self.gap)) > 1e-6, f"{cause}.")
        steps = self._total_by_subject(self.gap)
        self.refuse(steps > MOST_STEPS, f"{cause}, and at most {MOST_STEPS:,}.")

    def table(self, values: Floats, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Values on the engine's rows as a table of the data's own, by subject and time."""
        subjects, own = self.data.subjects, self.is_own
        names = [subjects.name, self.data.time_column]
        index = pd.MultiIndex.from_arrays(
            [subjects[self.subject[own]], self.time[own]], names=names
        )
        return pd.DataFrame(values[own], index, None if columns is None else list(columns))

    def from_table(self, values: Floats, elsewhere: float = np.nan) -> Floats:
        return np.where(self.is_own, values[self.order], elsewhere)

    def to_table(self, values: Floats) -> Floats:
        return values[self.is_own][np.argsort(self._sorted)]

    def of_doses(self, values: Floats) -> Floats:
        """Values of the table's doses, on every row that gives one."""
        return np.where(self.gives_dose, values[self.order], 0.0)

    def of_amounts(self, values: Floats) -> Floats:
        """As `of_doses`, for values that are in proportion to the dose's amount."""
        doses = self.of_doses(values)
        if (change := self._change) is None:
            return doses
        amounts, is_changed = self._records.amount[self.order], self.doses_since(change.since)
        return np.where(is_changed, doses * change.amount / np.where(is_changed, amounts, 1), doses)

    def doses_since(self, time: float) -> Mask:
        """Marks the doses from this time on. Those that lead up to a steady state count as given at
        its row."""
        is_late = np.maximum(self.time, self.data.time[self.order]) >= time
        return is_late & (self.of_doses(self._records.amount) > 0)

    def since_dose(self, values: Floats, among: Mask | bool = True) -> Floats:
        """The value on the row of the last dose `among` some rows, or else of the start or the last
        reset."""
        is_dose = self.gives_dose | (self.is_own & self._records.is_endless[self.order])
        return values[_latest((is_dose & among) | self.is_first | self.begins_anew)]

    def dose_times(self, among: Mask | bool = True) -> Floats:
        is_early = self.is_first & ~(self.gives_dose & among) & (self.reinit == Reinit.CONTINUE)
        time = np.maximum(self.time, self.burn_in_end)
        return self.since_dose(np.where(is_early, self.start_time[self.subject], time), among)

    def covariate(self, values: Floats, column: str) -> Floats:
        """A covariate on the engine's rows. A missing value is filled with the subject's last one
        or, with covariates="next", its next one."""
        values = values[self._sorted]
        if (missing := np.isnan(values)).any():
            subject = self.data.subject_of_row[self._sorted]
            if not (known := np.bincount(subject, ~missing)).all():
                name = self.data.subjects[int(known.argmin())]
                hint = f' If NA is a level, name it in the model, as in ({column} == "NA").'
                hint *= bool(self.data.holds(column, "NA").any())
                raise DataError(f"Column '{column}' has no value for subject {name}.{hint}")
            by_subject = pd.Series(values).groupby(subject)
            earlier, later = by_subject.ffill(), by_subject.bfill()
            first, second = (later, earlier) if self.data.covariates == "next" else (earlier, later)
            values = np.asarray(first.fillna(second), np.float64)
        return values[self._donor]

    def interpolated(self, values: Floats, column: str) -> tuple[Floats, Floats]:
        """A covariate that goes straight from each known value to the next, and its slope on
        leaving each row. No line is drawn across a reset or a steady state."""
        held, known = self.covariate(values, column), self.from_table(values)
        epoch = np.cumsum(self.is_first | self.begins_anew)
        points = pd.DataFrame(
            {"value": known, "time": np.where(np.isnan(known), np.nan, self.time)}
        )
        last, following = points.groupby(epoch).ffill(), points.groupby(epoch).shift(-1)
        rise, run = (following.groupby(epoch).bfill() - last).to_numpy().T
        slope = np.divide(rise, run, out=np.zeros(len(held)), where=run > 0)
        value = last.value.to_numpy() + slope * (self.time - last.time.to_numpy())
        return np.where(slope != 0, value, held), slope

    def varies(self, covariate: Floats) -> bool:
        return bool((covariate != covariate[self.first_row[self.subject]]).any())

    def n_resets(self) -> Floats:
        """The number of resets that the row's subject has had so far."""
        source = self.order
        is_new = self._records.is_reset[source] & (np.diff(source, prepend=-1) != 0)
        is_new &= self.begins_anew
        return self._total_by_subject(is_new & ~self.is_first)

    def first_own_rows(self) -> Indices:
        """Each subject's first row that comes from the table."""
        own = np.flatnonzero(self.is_own)
        return own[np.searchsorted(own, self.first_row[:-1])]

    def first_at_its_time(self) -> Indices:
        return _latest(self.is_first | (self.gap > 0) | (self.reinit != Reinit.CONTINUE))

    def doses_before(self) -> Floats:
        return self._total_by_subject(self.gives_dose) - self.gives_dose

    def duplicates(self, values: Floats) -> Mask:
        """The rows that give a subject's last known value again, with nothing in between."""
        rows, again = np.flatnonzero(~np.isnan(values)), np.zeros(len(values), dtype=bool)
        marks = values, self.first_at_its_time(), self.doses_before()
        again[rows[1:]] = np.logical_and.reduce([np.diff(x[rows]) == 0 for x in marks])
        return again

    def doses_under_way(self) -> Floats:
        """A generous guess at how many doses may begin or end on the way to each row."""
        given = self.doses_before()
        given[self._total_by_subject(self.reinit >= Reinit.STEADY) > 0] += 1
        spacings = np.diff(self.time[self.gives_dose])
        spacings = spacings[(spacings > 0) & (np.diff(self.subject[self.gives_dose]) == 0)]
        spacing = np.median(spacings) if len(spacings) else np.inf
        return np.minimum(given, np.maximum(np.ceil(self.gap / spacing), 1) + 1) * (self.gap > 0)

    def pack(
        self, fixed: list[Floats], varying: list[Floats], values: list[Floats], segments: Floats
    ) -> Events:
        def stacked(columns: list[Floats], rows: Indices | slice = slice(None)) -> Floats:
            empty = np.empty((len(self.time[rows]), 0))
            return np.column_stack([x[rows] for x in columns]) if columns else empty

        return Events(
            first_row=self.first_row,
            start_time=self.start_time,
            fixed=stacked(fixed, self.first_row[:-1]),
            time=self.time,
            gap=self.gap,
            varying=stacked(varying),
            values=stacked(values),
            reinit=self.reinit,
            segments=segments,
            substeps=np.ones(len(self.time)),
        )

    def _total_by_subject(self, values: Floats | Mask) -> Floats:
        total = np.cumsum(values, dtype=float)
        return total - (total - values)[self.first_row[self.subject]]

    def _gaps(self) -> Floats:
        """Gaps that differ only by the rounding of their times are made equal, so that evenly
        spaced rows share one transition."""
        gap = np.diff(self.time, prepend=0.0)
        gap[self.is_first] = self.time[self.is_first] - self.start_time
        rounding = np.minimum(4 * np.spacing(np.abs(self.time)), 1e-10 * gap)
        gap = gap[_latest(self.is_first | ~(np.abs(np.diff(gap, prepend=np.nan)) <= rounding))]
        restarts = np.flatnonzero(self.reinit != Reinit.CONTINUE)
        periods = self._records.interval[self.order[restarts]]
        gap[restarts] = np.where(self.reinit[restarts] == Reinit.RESTART, 0, periods)
        return gap


def _latest(is_marked: Mask) -> Indices:
    return np.maximum.accumulate(np.where(is_marked, np.arange(len(is_marked)), 0))


def of_subjects(events: Events, subjects: Indices, most_measured: int | None = None) -> Events:
    """The events of these subjects, any of which may be listed more than once. Each is cut after
    `most_measured` measured rows."""
    rows, lengths = runs(events.first_row, subjects), np.diff(events.first_row)[subjects]
    if most_measured:
        before = np.append(0, np.cumsum(~np.isnan(events.values).all(axis=1)))
        first = events.first_row[subjects]
        ends = np.searchsorted(before, before[first] + most_measured)
        rows = rows[rows < ends.repeat(lengths)]
        lengths = np.minimum(lengths, ends - first)
    by_subject: dict[str, Any] = {
        "start_time": events.start_time[subjects],
        "fixed": events.fixed[subjects],
    }
    by_subject["first_row"] = np.append(0, np.cumsum(lengths))
    by_subject |= {"solver": events.solver, "mesh": events.mesh, "n_levels": events.n_levels}
    by_row = {
        name: x.take(rows, axis=0) for name, x in vars(events).items() if name not in by_subject
    }
    return Events(**by_subject, **by_row)


def originals(events: Events) -> Indices:
    """For each subject, the first one with the same data. A bootstrap has many such copies."""
    first_row = events.first_row
    sums = np.add.reduceat(np.nansum(events.values, axis=1), first_row[:-1])
    _, kind, counts = np.unique(sums, return_inverse=True, return_counts=True)
    by_row = events.time, events.gap, events.varying, events.values, events.reinit, events.segments
    fixed = events.fixed[:, :-1] if events.n_levels > 1 else events.fixed  # that is summed over
    found, seen = np.arange(len(sums)), dict[tuple[bytes, ...], int]()
    for k in np.flatnonzero(counts[kind] > 1).tolist():
        rows = slice(first_row[k], first_row[k + 1])
        parts = [events.start_time[k], fixed[k], *(x[rows] for x in by_row)]
        found[k] = seen.setdefault(tuple(x.tobytes() for x in parts), k)
    return found


def last_known(values: Floats, first_row: Indices, *, includes_own: bool) -> Floats:
    """On each row, the subject's last value so far; NaN before its first."""
    is_first = np.zeros(len(values), dtype=bool)
    is_first[first_row[:-1]] = True
    values = values if includes_own else np.where(is_first, np.nan, np.roll(values, 1))
    return values[_latest(is_first | ~np.isnan(values))]
