"""A table of records, checked for subjects and times but not yet joined to a model."""

import copy
import os
from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ..runtime.arrays import Floats, Indices, Mask, runs
from ..runtime.errors import DataError, listing, suggestion
from ..runtime.files import FilePath, read_text
from .cells import GUARD, Cells, Sheet
from .columns import ROLES, Choice, Names, find_column, folded, names_for
from .delimited import read_delimited
from .selection import kept_rows
from .times import Clock, checked_unit, elapsed, is_stamped
from .workbook import workbook_text

Holding = Literal["previous", "next", "linear"]
RULES = 2  # the edition of the rules for records; a saved table keeps the one that it was fitted by

_STATE = (
    *("frame", "source", "_unit", "_decimal", "names", "covariates", "notes", "time", "subjects"),
    *("subject_of_row", "subject_column", "time_column", "date_column", "clock", "rules"),
)
_ADVICE = {
    "id": "Name it with read_data(id=...) or --id; for one series, id=False or --single.",
    "time": "Name it with read_data(time=...) or --time.",
}


def read_data(
    source: FilePath | pd.DataFrame,
    *,
    where: str | None = None,
    covariates: Holding | None = None,
    time_unit: str | None = None,
    day_first: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    **columns: Choice,
) -> "Data":
    """Reads a table with one row per record, from delimited text, a workbook or a DataFrame.

    where: keeps the rows for which a condition in the model language holds, such as "WT > 50".
    covariates: the value between two rows: the "previous" row's, as in Monolix; the "next" row's,
        as in NONMEM; or "linear" interpolation. Without it the previous one holds, but a dosing
        table in which that is a guess is refused.
    time_unit: what to turn dates and clock times into: seconds, minutes, hours, days or weeks.
    day_first: settles dates such as 01/02/2024.
    decimal: settles the decimal mark of a file in which every number could be read either way.
    sheet: of a workbook that has several tables.
    id, time, date, dv, dvid, amt, evid, mdv, cmt, rate, dur, addl, ii, ss, cens, limit: the column
        that has this role, if it is called something else; or False if none has. `id=False` reads
        a single series.
    """
    if covariates is None:  # a simulated table remembers its rule
        covariates = getattr(source, "attrs", {}).get("covariates")
    for option, value, allowed in (
        ("decimal", decimal, (".", ",", None)),
        ("covariates", covariates, ("previous", "next", "linear", None)),
        ("day_first", day_first, (True, False, None)),
    ):
        if value not in allowed:
            choices = " or ".join(map(repr, allowed[:-1]))
            raise DataError(f"{option} must be {choices}, not {value!r}.")
    names, clock = names_for(columns), Clock(checked_unit(time_unit), day_first)
    return Data(_sheet(source, names, decimal, sheet), names, clock, where, covariates)


def _sheet(source: object, names: Names, decimal: str | None, title: str | None) -> Sheet:
    if isinstance(source, pd.DataFrame):
        frame = source.copy()
        if levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
            frame = frame.reset_index(levels)
        frame.columns = pd.Index([str(name).strip() for name in frame.columns])
        return Sheet(frame, decimal or ".", "The table", "row")
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise DataError(f"The data must be a file's path or a DataFrame, not {kind}.")
    name, marks = os.fspath(source), [names["id"], names["time"] + names["date"]]
    if not name.lower().endswith((".xlsx", ".xlsm")):
        return read_delimited(read_text(source, DataError), name, marks, decimal)

    def is_header(row: list[str]) -> bool:
        return all({*map(folded, mark)} & {*map(folded, row)} for mark in marks if mark)

    text = workbook_text(source, title, is_header)
    return read_delimited(text, name, marks, decimal)._replace(unit="row")


class Data(Cells):
    """What `read_data` returns.

    `frame` holds the rows in their original order, indexed by line number if they came from a
    file. `subjects` lists the subjects in order of appearance. `notes` tells of choices made in
    reading, which a fit's summary repeats.
    """

    def __init__(
        self,
        sheet: Sheet,
        names: Names,
        clock: Clock,
        where: str | None,
        covariates: Holding | None,
    ) -> None:
        super().__init__(sheet)
        if self.frame.empty:
            raise DataError(f"{self.source} has no rows of data.")
        self.names, self.covariates, self.notes = names, covariates, list[str]()
        self.rules = RULES
        for role in ROLES:
            if len(names[role]) == 1 and names[role] != ROLES[role]:
                self._require(role)
        self.subject_column = self._require("id") if names["id"] else None
        self.time_column = self.role("time") or self.role("date") or self._require("time")
        self.date_column: str | None = None
        if n_comments := sheet.n_comments + self._drop_comments():
            self.notes.append(f"{n_comments} commented row(s) were left out.")
        if sum(bool(self.find([name])) for name in names["id"]) > 1:
            self.notes.append(f"The subjects are those of column {self.subject_column}.")
        self.subject_of_row, self.subjects = self._number_subjects()
        self.clock, self.time = clock, self._read_time(clock)
        if where is not None:
            self._select(where)
        self.refuse(np.isnan(self.time), "the time is missing.")

    def state(self) -> dict[str, Any]:
        """Everything about the table as it was read, for `restored`."""
        return {name.strip("_"): getattr(self, name) for name in _STATE}

    def identity(self) -> dict[str, Any]:
        """The same, wherever the file lies."""
        return self.state() | {"source": None, "names": sorted(self.names.items())}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        data, state = cls.__new__(cls), {"rules": 1} | state
        for name in _STATE:
            setattr(data, name, state[name.strip("_")])
        data.names = ROLES | {role: tuple(names) for role, names in data.names.items()}
        data.clock = Clock(*data.clock)
        counts = np.bincount(data.subject_of_row, minlength=len(data.subjects))
        if not (
            len(data.frame) == len(data.time) == counts.sum()
            and len(counts) == len(data.subjects)
            and counts.all()
        ):
            raise ValueError("its rows, times and subjects do not agree")
        return data

    def read_alike(self, source: "FilePath | pd.DataFrame | Data") -> "Data":
        """Another table, read with this one's options. If it has no subject column, and no column
        that might be one, it is a single subject."""
        if isinstance(source, Data):
            return source
        names = {role: (*own, *ROLES[role]) if own else own for role, own in self.names.items()}
        sheet = _sheet(source, names, None, None)
        usual = [*self.columns, *(name for own in names.values() for name in own)]
        columns = list(sheet.frame.columns)
        has_subjects = any(find_column(columns, [name]) for name in names["id"])
        if not has_subjects and {*map(folded, columns)} <= {*map(folded, usual)}:
            names["id"] = ()
        return Data(sheet, names, self.clock, None, self.covariates)

    def places_of(self, subjects: Iterable[object]) -> Indices:
        wanted = (
            [subjects]
            if isinstance(subjects, str) or not isinstance(subjects, Iterable)
            else list(subjects)
        )
        places = self.subjects.astype(str).get_indexer(
            pd.Index(list(dict.fromkeys(map(str, wanted))))
        )
        if not len(places) or (places < 0).any():
            strangers = (
                listing(x for x in wanted if str(x) not in self.subjects.astype(str)) or "at all"
            )
            raise DataError(
                f"There is no subject {strangers}. The data have {listing(self.subjects)}."
            )
        return places.astype(np.int64)

    def of_subjects(self, places: Indices, *, rename: bool = False) -> Self:
        """The rows of these subjects, in turn. One may be listed twice if they get new names."""
        order = np.argsort(self.subject_of_row, kind="stable")
        bounds = np.searchsorted(self.subject_of_row[order], np.arange(len(self.subjects) + 1))
        rows = order[runs(bounds, places)]
        twin = copy.copy(self)
        twin.frame, twin.time = self.frame.iloc[rows], self.time[rows]
        twin.subject_of_row = np.repeat(np.arange(len(places)), np.diff(bounds)[places])
        numbers = pd.RangeIndex(1, len(places) + 1, name=self.subjects.name)
        twin.subjects = numbers if rename else self.subjects[places]
        return twin

    def role(self, role: str) -> str | None:
        """The column that has one of the roles that `read_data` takes."""
        return self.find(self.names[role])

    def amount_column(self, *, may_be_dose: bool) -> str | None:
        """A column DOSE may as well be a covariate."""
        return self.find(
            [*self.names["amt"], *["DOSE"] * (may_be_dose and bool(self.names["amt"]))]
        )

    def role_numbers(self, role: str, rows: Mask | None = None) -> Floats:
        """NaN throughout, if no column has the role."""
        column = self.role(role)
        return self.numbers(column, rows) if column else np.full(len(self.frame), np.nan)

    def _require(self, role: str) -> str:
        if column := self.role(role):
            return column
        names = self.names[role] or ROLES[role]
        hint = suggestion(names[0], self.columns) if len(names) == 1 else ""
        raise DataError(
            f"{self.source} has no {'subject' if role == 'id' else role} column called "
            f"{' or '.join(names)}.{hint} Its columns are {listing(self.columns)}. "
            f"{_ADVICE.get(role, '')}".strip()
        )

    def _drop_comments(self) -> int:
        """NONMEM marks comments by a C in column C. One that holds other letters is a covariate."""
        if not (column := self.find(["C"])) or self.frame[column].dtype.kind in "fiub":
            return 0
        codes, text = self.texts(column)
        is_mark = text.str.upper() == "C"
        if text[~is_mark].str.match(r"[^\W\d]").any():
            return 0
        if (is_comment := is_mark.to_numpy(bool)[codes]).all():
            raise DataError(f"{self.source} has no rows of data but those marked C.")
        self.frame = self.frame[~is_comment]
        return int(is_comment.sum())

    def _number_subjects(self) -> tuple[Indices, pd.Index]:
        if self.subject_column is None:
            return np.zeros(len(self.frame), dtype=np.int64), pd.Index([1], name="id")
        cells = self.frame[self.subject_column]
        codes, labels = pd.factorize(
            cells if cells.dtype.kind in "iuf" else np.asarray(cells, object)
        )
        if labels.dtype.kind == "O":
            merged, labels = _tidied(labels.tolist())
            codes = np.append(merged, -1)[codes]
        self.refuse(
            codes < 0, "the subject is missing. Fill it in or, if this is not data, remove it."
        )
        return codes.astype(np.int64), pd.Index(labels, name=self.subject_column)

    def _read_time(self, clock: Clock) -> Floats:
        column, date = self.time_column, self.role("date")
        is_named, is_clock = self.names["date"] != ROLES["date"], is_stamped(self, column)
        date = date or (self.find(["DAY"]) if is_clock and not is_named else None)
        self.date_column = date = date if date != column else None
        if not (is_clock or (date and is_named)):
            time, self.date_column = self.numbers(column), None
            if date and clock.unit and np.nanmax(time, initial=0) <= 24:
                raise DataError(
                    f"Column '{column}' may hold the hour of each day in '{date}', or the time "
                    f"since the start. Pass date='{date}' for the first, or date=False."
                )
            return time
        time = elapsed(self, column, self.date_column, self.subject_of_row, clock)
        if self.frame[column].dtype.kind != "m":
            self.notes.append(f"Time is in {clock.unit} since each subject's earliest row.")
        return time

    def _select(self, where: str) -> None:
        event, amount = (
            np.nan_to_num(self.numbers_or_text(column)[0]) if column else np.zeros(len(self.time))
            for column in (self.role("evid"), self.amount_column(may_be_dose=True))
        )
        is_event = (event > 0) | ((amount > 0) & ~(amount > 0).all())
        known = {"t": self.time, self.time_column: self.time}
        placeholders = [column for role in ("dv", "dvid") if (column := self.role(role))]
        kept = kept_rows(self, where, self.subject_of_row, known, is_event, placeholders)
        if not kept.any():
            raise DataError(f"No row of {self.source} meets the condition {where}.")
        self.notes.append(
            f"The condition {where} left out {(~kept).sum():,} row(s)"
            + (
                f", {n:,} of them doses or other events."
                if (n := (is_event & ~kept).sum())
                else "."
            )
        )
        self.frame, self.time = self.frame[kept], self.time[kept]
        self.subject_of_row, self.subjects = self._number_subjects()

    def __repr__(self) -> str:
        size = f"{len(self.frame):,} rows, {len(self.subjects):,} subjects"
        return f"<Data: {size}; columns {', '.join(self.columns)}>"


def _tidied(labels: list[object]) -> tuple[Indices, pd.Index]:
    """Texts lose their surrounding spaces, and become numbers if all are plain whole ones."""
    if not any(isinstance(x, str) for x in labels):
        return np.arange(len(labels)), pd.Index(labels)
    codes, distinct = pd.factorize(
        np.array([GUARD.sub("", str(x).strip()) or None for x in labels], object)
    )
    texts = distinct.tolist()
    is_whole = all(x.isdecimal() and x == str(int(x[:18])) for x in texts)
    return codes, pd.Index(list(map(int, texts)) if is_whole else texts)
