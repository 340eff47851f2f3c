"""Turns dates and clock times into the time since each subject's first row."""

import datetime as dt
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.errors import DataError, listing
from .cells import Cells, is_text_column
from .dates import days_of, is_compact

DAY = 86_400
UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": DAY, "weeks": 7 * DAY}
_SHORT = {"s": "seconds", "sec": "seconds", "min": "minutes", "h": "hours", "hr": "hours"}
_SHORT |= {"d": "days", "w": "weeks"}

_STAMP = re.compile(
    r"""(?P<date>.*?)
        (?: (?:^|[T\s,:]+) (?P<h>\d{1,4}) :(?P<m>[0-5]\d) (?::(?P<s>[0-5]\d(?:[.,]\d+)?))?
            \s*(?P<half>[AP])?(?(half)\.?M\.?)
            \s*(?:Z|UTC|(?P<zone>[-+]\d\d):?(?P<zm>\d\d)?)? )?""",
    re.VERBOSE | re.IGNORECASE,
)
_RUN_TOGETHER = re.compile(r"^(\d{8})[T ]?([012]\d)([0-5]\d)([0-5]\d)?(?=Z?$)")
_SERIALS = 20_000, 60_000  # a spreadsheet's days from 1954 to 2064
_LATEST_START = 2  # of times that count from a start, at 0, at day 1 or at an early sample


class Clock(NamedTuple):
    """How to read times that are not plain numbers."""

    unit: str | None
    day_first: bool | None


def checked_unit(unit: object) -> str | None:
    name = str(unit).casefold()
    name = _SHORT.get(name, name.removesuffix("s") + "s")
    if unit is not None and name not in UNITS:
        raise DataError(f"time_unit must be one of {listing(UNITS)}, not {unit!r}.")
    return None if unit is None else name


def may_be_hhmm(times: "pd.Series[Any] | Floats") -> bool:
    """Whether the numbers could be clock times without their colon, as 800 and 1430 are."""
    values = np.asarray(times, float)
    for x in values[:100], values:  # the first few rule most columns out
        x = x[~np.isnan(x)]
        if not ((x % 1 == 0) & (x % 100 < 60) & (x >= 0) & (x <= 2400)).all():
            return False
    return bool((x > 24).any())


def is_stamped(cells: Cells, column: str) -> bool:
    """Whether the column holds dates or clock times, rather than numbers and perhaps a slip."""
    values = cells.frame[column]
    if values.dtype.kind in "mMb":
        return values.dtype.kind != "b"
    first = [str(cell).strip() for cell in values.iloc[:1000].dropna().iloc[:3]]
    if any(re.search(r"\d:\d\d|\d[-/. ]*[^\W\d]{3}|\d[-/.]\d+[-/.]\d", cell) for cell in first):
        return True
    if first and all(is_compact(cell) or _RUN_TOGETHER.match(cell) for cell in first):
        return all(is_compact(x[:8]) for x in cells.texts(column)[1] if x)
    return _is_hhmm(cells, column)


def _is_hhmm(cells: Cells, column: str) -> bool:
    """A zero in front shows it, as in 0800."""
    return (
        is_text_column(cells.frame[column])
        and bool(cells.holds(column, r"0\d{3}").any())
        and may_be_hhmm(cells.numbers_or_text(column)[0])
    )


def read_time(
    cells: Cells, column: str, date: str | None, subject: Indices, clock: Clock, *, is_named: bool
) -> tuple[Floats, str | None, bool]:
    """The times; the other column that gave their dates; and whether they count from each subject's
    earliest row. If the `date` column `is_named`, it goes with the times whatever they are."""
    is_clock = is_stamped(cells, column)
    if date == column:  # small numbers are the days of the study
        is_clock = is_clock or bool((cells.numbers_or_text(column)[0] >= 10_000).any())
        date = None
    elif is_clock and not is_named:
        date = date or cells.find(["DAY"])
    if is_clock or (date and is_named):
        time = elapsed(cells, column, date, subject, clock)
        return time, date, cells.frame[column].dtype.kind != "m"
    time = cells.numbers(column)
    if date and _may_be_time_of_day(cells, time, date, subject, clock):
        raise DataError(
            f"Column '{column}' may hold the hour of each day in '{date}', or the time "
            f"since the start. Pass date='{date}' for the first, or date=False."
        )
    if clock.unit and not ((time < _SERIALS[0]) | (time > _SERIALS[1])).any():
        cells.refuse(
            ~np.isnan(time),
            f"column '{column}' may hold a spreadsheet's dates, which count days. If so, pass "
            f"date='{column}'; if it holds the times as they are, leave out time_unit.",
        )
    return time, None, False


def _may_be_time_of_day(
    cells: Cells, time: Floats, date: str, subject: Indices, clock: Clock
) -> bool:
    """Times since a start rise with the dates, and either begin early or keep exactly in step."""
    latest = np.nanmax(time, initial=0)
    if clock.unit and latest <= 24:
        return True
    if (time < 0).any() or not (latest <= 24 or may_be_hhmm(time)):
        return False
    verdicts = []
    for day_first in (True, False) if clock.day_first is None else (clock.day_first,):
        with suppress(DataError):  # a column that holds no dates says nothing
            days = _read_stamps(cells, date, day_first)[0]
            rows = pd.DataFrame({"subject": subject, "day": days, "time": time}).dropna()
            grouped = rows.sort_values(["day", "time"]).groupby("subject")
            steps = grouped.diff().query("day > 0")
            ratios = steps["day"] * DAY / steps["time"]
            is_in_step = any(np.allclose(ratios, unit) for unit in UNITS.values())
            begins_early = grouped["time"].min().median() <= _LATEST_START and latest >= 1
            verdicts.append(is_in_step or (begins_early and (steps["time"] > 0).all()))
    return bool(verdicts) and not any(verdicts)


def elapsed(
    cells: Cells, column: str, date_column: str | None, subject: Indices, clock: Clock
) -> Floats:
    """The dates are in `column`, or else in `date_column`. NaN where the time is missing."""
    if not clock.unit:
        raise cells.fault(
            int(cells.frame[column].notna().to_numpy().argmax()),
            f"column '{column}' holds dates or clock times. Say which unit the model's time is "
            "in, as with time_unit='hours' (--time-unit).",
        )
    if cells.frame[column].dtype.kind == "m":
        return cells.frame[column].dt.total_seconds().to_numpy(float) / UNITS[clock.unit]
    if _is_hhmm(cells, column) or (date_column and not is_stamped(cells, column)):
        days, seconds = np.full(len(subject), np.nan), _time_of_day(cells, column)
    else:
        days, seconds = _read_stamps(cells, column, clock.day_first)
    if np.isnan(days).all() and date_column:
        days = _read_stamps(cells, date_column, clock.day_first)[0]
        cells.refuse(np.isnan(days) & ~np.isnan(seconds), "the date is missing.")
        cause = f"this is no time of day to go with '{date_column}'. To ignore it, pass date=False."
        cells.refuse(seconds > DAY, cause)
        seconds += DAY * np.floor(days)
    elif np.isnan(days).all():
        cells.refuse(
            pd.Series(seconds).groupby(subject).diff().to_numpy() < 0,
            "the clock runs backwards, perhaps past midnight. Add a column DATE, or sort the rows.",
        )
    else:
        cells.refuse(np.isnan(days) & ~np.isnan(seconds), "this time has no date, as others have.")
        seconds = np.round(DAY * days) + np.nan_to_num(seconds)
    origin = pd.Series(seconds).groupby(subject).transform("min").to_numpy()
    return np.round(seconds - origin, 6) / UNITS[clock.unit]


def _time_of_day(cells: Cells, column: str) -> Floats:
    """In seconds, from hours such as 8.5 or from clock times such as 830."""
    values = cells.numbers(column)
    if may_be_hhmm(values):
        return 3600 * (values // 100) + 60 * (values % 100)
    cells.refuse(
        (values > 0) & (np.nanmax(values, initial=0) < 1),
        f"column '{column}' may hold hours, or a spreadsheet's fractions of a day. Write the times "
        "as 8:30.",
    )
    return 3600 * values


def _read_stamps(cells: Cells, column: str, day_first: bool | None) -> tuple[Floats, Floats]:
    """Each row's day and its seconds into that day; NaN for a part that it lacks."""
    codes, text = cells.texts(column)
    text = text.str.replace(
        _RUN_TOGETHER, lambda x: f"{x[1]} {x[2]}:{x[3]}:{x[4] or '00'}", regex=True
    )
    stamps = [_STAMP.fullmatch(" ".join(cell[:60].split())) for cell in text]
    seconds = np.array([_seconds(stamp) if stamp else np.nan for stamp in stamps])
    which, dates = pd.factorize(np.array([stamp["date"] if stamp else "?" for stamp in stamps]))

    def refuse(faulty: Mask, cause: str) -> None:
        if (rows := faulty[which][codes]).any():
            row = int(rows.argmax())
            raise cells.fault(row, f"'{text[codes[row]][:40]}' in column '{column}' {cause}")

    # NONMEM's names give the order of typed dates. A program's own come with a time, or as objects.
    is_typed = np.isnan(seconds).all() and not any(
        isinstance(cell, dt.date) for cell in cells.frame[column].dropna().iloc[:1]
    )
    days = days_of(list(dates), column if is_typed else "", day_first, refuse)
    return days[which][codes], seconds[codes]


def _seconds(stamp: re.Match[str]) -> float:
    if not stamp["h"]:
        return np.nan
    hours = int(stamp["h"])
    if stamp["half"]:
        hours = hours % 12 + 12 * (stamp["half"].upper() == "P")
    zone = stamp["zone"] or "0"
    minutes = int(stamp["m"]) - 60 * int(zone) - int(zone[0] + (stamp["zm"] or "0"))
    return 3600 * hours + 60 * minutes + float((stamp["s"] or "0").replace(",", "."))
