"""A table of measurements, checked for subjects and times but not yet joined to a model."""

import os
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from ..core.layout import Floats, Indices, Mask
from ..errors import DataError, listing, suggestion
from ..files import FilePath, read_text
from .columns import MISSING, SUBJECT, TIME, find_column
from .delimited import THOUSANDS, Sheet, read_delimited


def read_data(
    source: FilePath | pd.DataFrame,
    *,
    id: str | Literal[False] | None = None,
    time: str | None = None,
    decimal: Literal[".", ","] | None = None,
) -> "Data":
    """Reads a table with one row per record, from a delimited text file or a DataFrame.

    `id` and `time` name the subject and time columns where they are not called ID, SUBJECT, SUBJ or
    USUBJID, and TIME or T. `id=False` reads a single series. `decimal` settles the decimal mark of
    a file in which every number could be read either way.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', not {decimal!r}.")
    subject_names = () if id is False else SUBJECT if id is None else (str(id),)
    time_names = TIME if time is None else (str(time),)
    if isinstance(source, pd.DataFrame):
        frame = source.copy()
        if levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
            frame = frame.reset_index(levels)
        frame.columns = pd.Index([str(name).strip() for name in frame.columns])
        sheet, name, unit = Sheet(frame, decimal or "."), "The table", "row"
    elif isinstance(source, str | os.PathLike):
        name, unit = os.fspath(source), "line"
        sheet = read_delimited(
            read_text(source, DataError), name, subject_names, time_names, decimal
        )
    else:
        raise DataError(
            f"The data must be a file's path or a DataFrame, not {type(source).__name__}."
        )
    return Data(sheet, name, unit, subject_names, time_names)


class Data:
    """What `read_data` returns.

    `frame` holds the rows in their original order, indexed by line number if they came from a
    file. `subjects` lists the subjects in order of appearance. `notes` tells of choices made in
    reading, which a fit's summary repeats.
    """

    def __init__(
        self,
        sheet: Sheet,
        source: str,
        unit: str,
        subject_names: tuple[str, ...],
        time_names: tuple[str, ...],
    ) -> None:
        self._source, self._unit, self._decimal = source, unit, sheet.decimal
        self.frame = _without_blanks(sheet.frame)
        if self.frame.empty:
            raise DataError(f"{source} has no rows of data.")
        self.subject_column = None
        if subject_names:
            advice = "Name it with read_data(id=...) or --id; for one series, id=False or --single."
            self.subject_column = self._require(subject_names, "subject", advice)
        self.time_column = self._require(
            time_names, "time", "Name it with read_data(time=...) or --time."
        )
        n_comments = sheet.n_comments + self._drop_comments()
        self.notes = [f"{n_comments} commented row(s) were left out."] * (n_comments > 0)
        if len(subject_names) > 1 and sum(bool(self.find([n])) for n in subject_names) > 1:
            self.notes.append(f"The subjects are those of column {self.subject_column}.")
        self.subject_of_row, self.subjects = self._number_subjects()
        self.time = self.numbers(self.time_column)
        self.refuse(np.isnan(self.time), "the time is missing.")

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, names: Iterable[str]) -> str | None:
        return find_column(self.columns, names)

    def fault(self, row: int, cause: str) -> DataError:
        return DataError(f"{self._source}, {self._unit} {self.frame.index[row]}: {cause}")

    def refuse(self, faulty: Mask, cause: str) -> None:
        """Raises an error about the first faulty row, if there is one."""
        if faulty.any():
            raise self.fault(int(faulty.argmax()), cause)

    def text(self, column: str) -> "pd.Series[str]":
        """A column's cells without surrounding spaces; missing ones are empty."""
        cells = self.frame[column].astype(object)
        text = cells.where(cells.notna(), "").astype(str).str.strip()
        return text.mask(text.isin(MISSING), "")

    def numbers(self, column: str) -> Floats:
        """A column's numbers, NaN where missing. Anything else in it is an error."""
        cells = self.frame[column]
        if cells.dtype.kind in "fiub":
            values = cells.to_numpy(dtype=float, na_value=np.nan)
        else:
            text = self.text(column)
            plain = text.str.replace("\u2212", "-").replace(
                {"True": "1", "TRUE": "1", "False": "0", "FALSE": "0"}
            )
            if self._decimal == ",":
                plain = plain.str.translate({ord(","): ".", ord("."): ","})
            values = pd.to_numeric(plain, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
            if (wrong := np.isnan(values) & (text != "").to_numpy(bool)).any():
                row = int(wrong.argmax())
                raise self.fault(row, self._not_a_number(text.iloc[row], column))
        self.refuse(np.isinf(values), f"the value in column '{column}' is infinite.")
        return values

    def _not_a_number(self, cell: str, column: str) -> str:
        cause = f"'{cell[:40]}' in column '{column}' is not a number."
        if THOUSANDS.fullmatch(cell):
            return (
                f"{cause} Remove the separators between thousands or, if this is a decimal mark, "
                f"pass decimal='{',' if ',' in cell else '.'}' (--decimal)."
            )
        if cell.strip("+-").replace(",", "").replace(".", "").isdigit():
            return f"{cause} The table's decimal mark is '{self._decimal}', with no other marks."
        if cell[0] in "<>" or cell.upper() in ("BLQ", "BQL", "LLOQ"):
            return f"{cause} csaem cannot yet fit censored values."
        if column == self.time_column and not any(map(str.isdigit, cell)):
            return f"{cause} If this row holds units or a second header, remove it."
        if column == self.time_column:
            return f"{cause} Give dates and clock times as the time since the start."
        return f"{cause} Write a missing value as NA, or leave it empty."

    def _require(self, names: tuple[str, ...], role: str, advice: str) -> str:
        if column := self.find(names):
            return column
        hint = suggestion(names[0], self.columns) if len(names) == 1 else ""
        raise DataError(
            f"{self._source} has no {role} column called {' or '.join(names)}.{hint} "
            f"Its columns are {listing(self.columns)}. {advice}"
        )

    def _drop_comments(self) -> int:
        """NONMEM marks comments by a C in column C. One that holds other letters is a covariate."""
        if not (column := self.find(["C"])):
            return 0
        text = self.text(column)
        is_comment = (text.str.upper() == "C").to_numpy(bool)
        if text[~is_comment].str.match(r"[^\W\d]").any():
            return 0
        if is_comment.all():
            raise DataError(f"{self._source} has no rows of data but those marked C.")
        self.frame = self.frame[~is_comment]
        return int(is_comment.sum())

    def _number_subjects(self) -> tuple[Indices, pd.Index]:
        if self.subject_column is None:
            return np.zeros(len(self.frame), dtype=np.int64), pd.Index([1], name="id")
        codes, labels = pd.factorize(self.frame[self.subject_column])
        is_text = any(isinstance(x, str) for x in labels)
        tidy = pd.Index([str(x).strip() if is_text else x for x in labels], dtype=object)
        self.refuse((codes < 0) | np.append(tidy == "", True)[codes], "the subject is missing.")
        merged, subjects = pd.factorize(tidy)
        if all(isinstance(x, str) and x.isdecimal() and x == str(int(x[:18])) for x in subjects):
            subjects = subjects.astype(np.int64)
        return merged[codes].astype(np.int64), pd.Index(list(subjects), name=self.subject_column)

    def __repr__(self) -> str:
        size = f"{len(self.frame):,} rows, {len(self.subjects):,} subjects"
        return f"<Data: {size}; columns {', '.join(self.columns)}>"


def _without_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """The table without its empty rows, and without columns that have neither name nor value."""
    filled = frame.notna().to_numpy(bool, copy=True)
    for row in np.flatnonzero(filled.sum(axis=1) == 1).tolist():
        filled[row] &= bool(str(frame.iat[row, int(filled[row].argmax())]).strip())
    columns = np.flatnonzero((frame.columns != "") | filled.any(axis=0))
    return frame.take(np.flatnonzero(filled.any(axis=1))).take(columns, axis=1)
