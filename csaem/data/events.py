"""Orders a table's rows by subject and time, and packs them for the engine."""

import numpy as np
import pandas as pd

from ..core.layout import Events, Floats, Indices, Mask
from ..errors import DataError
from .table import Data

MOST_STEPS = 100_000_000


class Timeline:
    """The rows in the engine's order. Rows at one time keep the order that they had."""

    def __init__(self, data: Data, start_time: float | None) -> None:
        """`start_time` is None to start each subject at its first row."""
        self.data = data
        self.order = np.lexsort((data.time, data.subject_of_row))
        self.subject = data.subject_of_row[self.order]
        self.first_row = np.searchsorted(self.subject, np.arange(len(data.subjects) + 1))
        self.is_first = np.diff(self.subject, prepend=-1) > 0
        self.time = data.time[self.order]
        self.start_time = self.time[self.first_row[:-1]]
        if start_time is not None:
            data.refuse(
                data.time < start_time,
                f"this row comes before the model's start at time {start_time:g}. "
                "To start each subject at its first row, write X(first) = ...",
            )
            self.start_time[:] = start_time

    def refuse(self, faulty: Mask, cause: str) -> None:
        if faulty.any():
            raise self.data.fault(int(self.order[faulty].min()), cause)

    def require_whole_steps(self) -> None:
        steps = self.time - self.start_time[self.subject]
        cause = "with 'next', a row must come a whole number of time units after the start"
        self.refuse(np.abs(steps - np.round(steps)) > 1e-6, f"{cause}.")
        self.refuse(steps > MOST_STEPS, f"{cause}, and at most {MOST_STEPS:,}.")

    def index(self) -> pd.MultiIndex:
        subjects = self.data.subjects
        names = [subjects.name, self.data.time_column]
        return pd.MultiIndex.from_arrays([subjects[self.subject], self.time], names=names)

    def covariate(self, values: Floats, column: str) -> Floats:
        """Each value holds until the subject's next one; the first also holds before its row."""
        values = values[self.order]
        if not (missing := np.isnan(values)).any():
            return values
        rows, starts = np.arange(len(values)), self.first_row[:-1]
        first_known = np.minimum.reduceat(np.where(missing, len(rows), rows), starts)
        if (lacking := first_known == len(rows)).any():
            subject = self.data.subjects[lacking.argmax()]
            raise DataError(f"Column '{column}' has no value for subject {subject}.")
        last_known = np.maximum.accumulate(np.where(missing, 0, rows))
        return values[np.maximum(last_known, first_known[self.subject])]

    def varies(self, covariate: Floats) -> bool:
        return bool((covariate != covariate[self.first_row[self.subject]]).any())

    def first_at_its_time(self) -> Indices:
        is_new = self.is_first | (np.diff(self.time, prepend=np.nan) != 0)
        return np.maximum.accumulate(np.where(is_new, np.arange(len(is_new)), 0))

    def repeats(self, values: Floats) -> Mask:
        """The rows that give a subject's last known value again, at the same time."""
        rows, repeats = np.flatnonzero(~np.isnan(values)), np.zeros(len(values), dtype=bool)
        same = [np.diff(x[rows]) == 0 for x in (values, self.time, self.subject)]
        repeats[rows[1:]] = np.logical_and.reduce(same)
        return repeats

    def pack(self, fixed: list[Floats], varying: list[Floats], values: list[Floats]) -> Events:
        def stacked(columns: list[Floats]) -> Floats:
            return np.column_stack(columns) if columns else np.empty((len(self.time), 0))

        return Events(
            first_row=self.first_row,
            start_time=self.start_time,
            fixed=stacked(fixed)[self.first_row[:-1]],
            time=self.time,
            gap=self._gaps(),
            varying=stacked(varying),
            values=stacked(values),
            substeps=np.ones(len(self.time)),
        )

    def _gaps(self) -> Floats:
        """Gaps that differ only by the rounding of their times are made equal, so that evenly
        spaced rows share one transition."""
        gap = np.diff(self.time, prepend=0.0)
        gap[self.first_row[:-1]] = self.time[self.first_row[:-1]] - self.start_time
        rounding = np.minimum(4 * np.spacing(np.abs(self.time)), 1e-10 * gap)
        is_new = ~(np.abs(np.diff(gap, prepend=np.nan)) <= rounding)
        is_new |= self.is_first
        return gap[np.maximum.accumulate(np.where(is_new, np.arange(len(gap)), 0))]
