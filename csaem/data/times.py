"""Turns dates and clock times into the time since each subject's first row."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.errors import DataError, listing
from .cells import Cells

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
_PLAIN = [
    "%Y %m %d",
    *(f"{a} {y}" for a in ("%d %b", "%d %B", "%b %d", "%B %d") for y in ("%Y", "%y")),
]
_PLAIN += ["%Y %b %d"]
_ORDERS = {True: ["%d %m %Y", "%d %m %y"], False: ["%m %d %Y", "%m %d %y"]}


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


def is_stamped(cells: Cells, column: str) -> bool:
    """Whether the column holds dates or clock times, rather than numbers and perhaps a slip."""
    if (kind := cells.frame[column].dtype.kind) in "fiubmM":
        return kind in "mM"
    first = [str(cell).strip() for cell in cells.frame[column].dropna().iloc[:3]]
    return any(re.search(r"\d:\d\d|\d[-/. ]*[^\W\d]{3}|\d[-/.]\d+[-/.]\d", cell) for cell in first)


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
    if is_stamped(cells, column) or not date_column:
        days, seconds = _read_stamps(cells, column, clock.day_first)
    else:
        days, seconds = np.full(len(subject), np.nan), 3600 * cells.numbers(column)
    if np.isnan(days).all() and date_column:
        days = _read_stamps(cells, date_column, clock.day_first)[0]
        cells.refuse(np.isnan(days) & ~np.isnan(seconds), "the date is missing.")
        cause = f"this is no time of day to go with '{date_column}'. To ignore it, pass date=False."
        cells.refuse(seconds > DAY, cause)
        seconds += DAY * days
    elif np.isnan(days).all():
        cells.refuse(
            pd.Series(seconds).groupby(subject).diff().to_numpy() < 0,
            "the clock runs backwards, perhaps past midnight. Add a column DATE, or sort the rows.",
        )
    else:
        cells.refuse(np.isnan(days) & ~np.isnan(seconds), "this time has no date, as others have.")
        seconds = DAY * days + np.nan_to_num(seconds)
    origin = pd.Series(seconds).groupby(subject).transform("min").to_numpy()
    return np.round(seconds - origin, 6) / UNITS[clock.unit]


def _read_stamps(cells: Cells, column: str, day_first: bool | None) -> tuple[Floats, Floats]:
    """Each row's day and its seconds into that day; NaN for a part that it lacks."""
    codes, text = cells.texts(column)
    stamps = [_STAMP.fullmatch(" ".join(cell[:60].split())) for cell in text]
    seconds = np.array([_seconds(stamp) if stamp else np.nan for stamp in stamps])
    which, dates = pd.factorize(np.array([stamp["date"] if stamp else "?" for stamp in stamps]))

    def refuse(faulty: Mask, cause: str) -> None:
        if (rows := faulty[which][codes]).any():
            row = int(rows.argmax())
            raise cells.fault(row, f"'{text[codes[row]][:40]}' in column '{column}' {cause}")

    return _days(list(dates), day_first, refuse)[which][codes], seconds[codes]


def _seconds(stamp: re.Match[str]) -> float:
    if not stamp["h"]:
        return np.nan
    hours = int(stamp["h"])
    if stamp["half"]:
        hours = hours % 12 + 12 * (stamp["half"].upper() == "P")
    zone = stamp["zone"] or "0"
    minutes = int(stamp["m"]) - 60 * int(zone) - int(zone[0] + (stamp["zm"] or "0"))
    return 3600 * hours + 60 * minutes + float((stamp["s"] or "0").replace(",", "."))


def _days(dates: list[str], day_first: bool | None, refuse: Callable[[Mask, str], None]) -> Floats:
    """All of a column's dates have the day and the month in one order."""
    is_given = np.array([bool(date) for date in dates])
    if all(re.fullmatch(r"\d{0,6}(\.0)?", date) for date in dates):  # numbered days
        return np.array([float(date or "nan") for date in dates])
    if day_first is None and any(re.fullmatch(r"\d\d?\.\s?\d\d?\.\s?\d+", date) for date in dates):
        day_first = True  # nobody who writes dots puts the month first
    readings = [
        np.array([_day(date, _PLAIN + _ORDERS[order]) for date in dates])
        for order in ((True, False) if day_first is None else (day_first,))
    ]
    fewest = min(np.isnan(days).sum() for days in readings)
    days, *rivals = [days for days in readings if np.isnan(days).sum() == fewest]
    refuse(np.isnan(days) & is_given, "is not a date like the others, or not a date at all.")
    for rival in rivals:
        advice = "Pass day_first=True or day_first=False (--day-first, --month-first)."
        refuse((rival != days) & is_given, f"may have the day or the month first. {advice}")
    return days


def _day(date: str, forms: list[str]) -> float:
    if compact := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\.0)?", date):
        date = " ".join(compact.groups()[:3])
    words = " ".join(re.findall(r"\d+|[^\W\d]{3,}", date)).lower().replace("sept ", "sep ")
    for form in forms:
        with suppress(ValueError):
            return float(datetime.strptime(words, form).toordinal() - 730_000)
    return np.nan
