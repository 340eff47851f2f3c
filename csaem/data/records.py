"""What each row of a NONMEM or Monolix table is: a measurement, a dose, a reset, or none."""

import numpy as np
import pandas as pd

from ..runtime.arrays import Floats, Indices, Mask
from .table import Data

RATE_IS_MODELLED, DURATION_IS_MODELLED = -1, -2


class Records:
    """Arrays are in the table's order. Those that describe doses are 0 on other rows."""

    def __init__(self, data: Data, amount_column: str | None, *, is_covariate: bool) -> None:
        """If the amount `is_covariate`, a subject that has it on every row has no doses."""
        self.data, self.amount_column, subject = data, amount_column, data.subject_of_row
        event = data.role_numbers("evid")
        data.refuse(~np.isin(np.nan_to_num(event), range(5)), "EVID must be 0, 1, 2, 3 or 4.")
        amount = np.nan_to_num(data.numbers(amount_column)) if amount_column else 0 * data.time
        data.refuse(amount < 0, f"the amount in column '{amount_column}' is negative.")
        is_marked = (event == 1) | (event == 4)
        self.has_every_amount = (np.bincount(subject, is_marked | (amount == 0)) == 0)[subject]
        if is_covariate:
            amount = np.where(self.has_every_amount, 0, amount)
        data.refuse(
            (amount > 0) & ~is_marked & ~np.isnan(event),
            f"column '{amount_column}' has an amount, but EVID is not 1 or 4. Write '.' there; or, "
            "for a column that is only a covariate, pass amt=False.",
        )
        if not amount_column:
            cause = "EVID marks a dose, but there is no column AMT. Name it with amt=."
            data.refuse(is_marked, cause)
        self.is_reset = event >= 3
        self.is_dose = is_marked | (amount > 0) | (np.isnan(event) & self._is_steady_unmarked())
        self.may_measure = (np.nan_to_num(event) == 0) & ~(np.abs(data.role_numbers("mdv")) > 0)
        self.amount = amount
        self.rate, self.duration, self.repeats, self.interval, self.steady = (
            np.nan_to_num(data.role_numbers(role, self.is_dose))
            if self.is_dose.any()
            else 0 * amount
            for role in ("rate", "dur", "addl", "ii", "ss")
        )
        # Such a row has had an infusion, or nothing at all, since for ever.
        self.is_endless = (self.amount == 0) & ((self.rate > 0) | (self.steady == 1))
        self.is_endless &= (self.rate > 0) | ~(self.interval > 0)
        self._check_doses()
        self._time_endless_rows()

    def _is_steady_unmarked(self) -> Mask:
        """The rows that ask for a steady state with neither an amount nor EVID."""
        data = self.data
        if not (self.amount_column and data.role("ss")):
            return np.zeros(len(data.time), dtype=bool)
        rate = np.nan_to_num(data.role_numbers("rate"))
        is_bare = data.role_numbers("mdv") == 1
        if column := data.role("dv"):
            is_bare |= data.labels(column).codes < 0
        is_bare &= ~(data.role_numbers("ii") > 0)
        is_given = rate > 0
        if not data.rules.is_first_edition:
            is_given |= (rate == RATE_IS_MODELLED) | is_bare
        return (data.role_numbers("ss") > 0) & is_given

    def _check_doses(self) -> None:
        if not self.is_dose.any():
            return
        refuse, amount, rate, duration = self.data.refuse, self.amount, self.rate, self.duration
        is_endless = self.is_endless
        refuse(~np.isin(self.steady, range(3)), "SS must be 0, 1 or 2.")
        refuse(
            (rate < 0) & (rate != RATE_IS_MODELLED) & (rate != DURATION_IS_MODELLED),
            "RATE must be positive, or 0 for a bolus, or -1 or -2 to leave it to the model.",
        )
        refuse(duration < 0, "the duration of this dose is negative.")
        refuse(
            (duration > 0) & (rate != 0) & ~np.isclose(rate * duration, amount, rtol=0.01, atol=0),
            "this dose has both a rate and a duration, and they do not multiply to its amount.",
        )
        refuse(
            (self.repeats < 0) | (self.repeats % 1 != 0),
            "ADDL must be a whole number that is not negative.",
        )
        refuse(
            is_endless & ((self.steady != 1) | (self.repeats > 0) | (rate == DURATION_IS_MODELLED)),
            "this dose has no amount. That is an infusion at steady state, which needs a rate, "
            "SS 1 and no ADDL.",
        )
        refuse(
            ((self.repeats > 0) | (self.steady > 0)) & ~is_endless & ~(self.interval > 0),
            "a dose with ADDL or SS needs a positive interval in column II.",
        )
        refuse(
            (self.interval > 0) & (self.interval < 1e-7 * np.abs(self.data.time)),
            "II is too short to tell its doses apart at this time.",
        )

    def _time_endless_rows(self) -> None:
        """An infusion that has always run, and ends on its row, is like any that repeats without
        pause. Where the model gives the rate, the amount is that for a rate of 1."""
        if self.is_endless.any():
            times = pd.Series(self.data.time).groupby(self.data.subject_of_row)
            span = (times.transform("max") - times.transform("min")).to_numpy(np.float64)
            period = np.where(span > 0, span / 10, 1)
            self.interval = np.where(self.is_endless, period, self.interval)
            self.amount = np.where(self.is_endless, period * np.abs(self.rate), self.amount)

    def in_order(self, streams: list[Mask]) -> Indices:
        """The rows by subject, then by reset, then by time; and otherwise as they are. `streams`
        marks each output's rows."""
        data, subject = self.data, self.data.subject_of_row
        if not (self.is_dose | self.is_reset).any():
            return np.lexsort((data.time, subject))
        order = np.argsort(subject, kind="stable")
        is_first = np.diff(subject[order], prepend=-1) > 0
        course = np.empty_like(order)  # a subject's rows from one reset to the next
        course[order] = np.cumsum(is_first | self.is_reset[order])
        self._check_clock(order, course, streams)
        return np.lexsort((data.time, course))

    def _check_clock(self, order: Indices, course: Indices, streams: list[Mask]) -> None:
        time = self.data.time
        visit = np.cumsum(np.diff(self.data.subject_of_row, prepend=-1) != 0)
        latest = pd.Series(time).groupby(course).cummax().to_numpy()
        reset_time: Floats = np.full(course.max() + 1, -np.inf)
        reset_time[course[self.is_reset]] = time[self.is_reset]
        runs_back, returns = time < reset_time[course], np.zeros(len(time), dtype=bool)
        for stream in [self.is_dose, *streams]:
            rows = order[stream[order]]
            follows = course[rows[1:]] == course[rows[:-1]]
            row, last = rows[1:][follows], rows[:-1][follows]
            runs_back[row] |= time[row] < time[last]
            is_again = (time[row] <= time[last]) & (time[row] < latest[row])
            returns[row] |= is_again & (visit[row] != visit[last])
        if (faulty := runs_back | returns).any():
            row = faulty.argmax()
            name = self.data.subjects[self.data.subject_of_row[row]]
            cause = (
                f"subject {name} returns with a fresh clock. If this is another subject, give it "
                "its own name; if it is a new occasion"
                if returns[row]
                else f"the time of subject {name} runs backwards, to {time[row]:g}. If the rows "
                "are only out of order, sort them; if a new occasion starts"
            )
            raise self.data.fault(int(row), f"{cause}, mark its first row with EVID 3 or 4.")
