"""A table's cells as text or numbers, with errors that name the row."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.errors import DataError, listing
from .columns import MISSING, find_column

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([,.]\d{3})+")
# Groups of thousands that cannot be anything else: with spaces, or beside the decimal mark.
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:(?:[\s'\u2019]\d{3})+(?:\.\d*)?|(?:,\d{3})+\.\d*|(?:,\d{3}){2,})"
GUARD = re.compile(r"^'(?=[-+=@])")  # what keeps a spreadsheet from running a text as a formula
_TRUTHS = {"true": "1", "false": "0"}


class Sheet(NamedTuple):
    frame: pd.DataFrame  # indexed by line number, if it comes from a file
    decimal: str
    source: str
    unit: str = "line"
    n_comments: int = 0


class Labels(NamedTuple):
    """A column as `names[codes]`. The code of a missing cell is -1."""

    codes: Indices
    names: list[str]

    def among(self, rows: Mask) -> list[str]:
        return sorted(self.names[k] for k in np.flatnonzero(np.bincount(self.codes[rows] + 1)[1:]))

    def unsigned(self) -> "Labels":
        """A negative CMT names the same compartment as the positive one."""
        bare = [re.sub(r"^-(?=\d+$)", "", name) for name in self.names]
        merged, names = pd.factorize(np.array(bare, object))
        return Labels(np.append(merged, -1)[self.codes], list(names))

    def matching(self, label: str) -> Mask:
        """In any letter case, and any spelling of a number."""
        wanted = plain_label(label).casefold()
        return np.array([*(name.casefold() == wanted for name in self.names), False])[self.codes]


def plain_label(text: str) -> str:
    """Without the decimals that a whole number may have been saved with."""
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", text.strip())


class Cells:
    """`frame` holds the rows in their original order."""

    def __init__(self, sheet: Sheet) -> None:
        self.frame, self.source = _without_blanks(sheet.frame), sheet.source
        self._unit, self._decimal = sheet.unit, sheet.decimal

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, names: Iterable[str]) -> str | None:
        return find_column(self.columns, names)

    def fault(self, row: int, cause: str) -> DataError:
        return DataError(f"{self.source}, {self._unit} {self.frame.index[row]}: {cause}")

    def refuse(self, faulty: Mask, cause: str) -> None:
        """Raises an error about the first faulty row, if there is one."""
        if faulty.any():
            raise self.fault(int(faulty.argmax()), cause)

    def texts(self, column: str) -> tuple[Indices, "pd.Series[str]"]:
        """Each row's place among the column's distinct cells. Those have no surrounding spaces, and
        missing ones are empty."""
        codes, cells = pd.factorize(self.frame[column])
        text = pd.Series([*map(str, cells), ""], dtype=object).str.strip()
        text = text.str.replace(GUARD, "", regex=True)
        return codes % len(text), text.mask(text.isin(MISSING), "")

    def labels(self, column: str) -> Labels:
        codes, text = self.texts(column)
        merged, names = pd.factorize(text.map(plain_label).mask(text == ""))
        return Labels(merged[codes], list(names))

    def indicator(self, column: str, level: str, context: str | None) -> Floats:
        """1 where the column holds the level, and NaN where it is missing. With a `context` to name
        in the error, the level must occur."""
        codes, names = self.labels(column)
        if context and plain_label(level) not in names:
            held = listing(names) or "nothing"
            cause = f"column '{column}' never holds \"{level}\". It holds {held}."
            raise DataError(f"{context}: {cause}")
        for code, twin in enumerate(names):
            if twin != level and twin.casefold() == level.casefold():
                cause = f'column \'{column}\' holds both "{twin}" and "{level}". Spell them alike.'
                self.refuse(codes == code, cause)
        return np.where(
            codes < 0, np.nan, codes == [*names, plain_label(level)].index(plain_label(level))
        )

    def numbers(self, column: str, rows: Mask | None = None, *, infinite: bool = False) -> Floats:
        """A column's numbers; NaN where they are missing, and outside `rows`. Anything else in
        those is an error."""
        values, is_text = self.numbers_or_text(column)
        if rows is not None:
            values, is_text = np.where(rows, values, np.nan), is_text & rows
        if is_text.any():
            row = int(is_text.argmax())
            raise self.fault(row, self._not_a_number(str(self.frame[column].iloc[row]), column))
        if not infinite:
            self.refuse(np.isinf(values), f"the value in column '{column}' is infinite.")
        return values

    def numbers_or_text(self, column: str) -> tuple[Floats, Mask]:
        """The numbers, and the rows that hold something else."""
        cells = self.frame[column]
        if cells.dtype.kind in "fiub":
            return cells.to_numpy(dtype=float, na_value=np.nan), np.zeros(len(cells), dtype=bool)
        codes, text = self.texts(column)
        values = np.array([self._number(cell) for cell in text])
        return values[codes], (np.isnan(values) & (text != "").to_numpy(bool))[codes]

    def _number(self, cell: str) -> float:
        if self._decimal == ",":
            cell = cell.translate({ord(","): ".", ord("."): ","})
        with suppress(ValueError):
            return np.nan if "_" in cell else float(cell)
        cell = cell.replace("\u2212", "-").lower()
        if re.fullmatch(_GROUPED, cell):
            cell = re.sub(r"[^-+.\d]", "", cell)
        with suppress(ValueError):  # Fortran writes 1D-3
            return float(_TRUTHS.get(cell) or re.sub(r"(?<=[\d.])d(?=[-+]\d)", "e", cell))
        return np.nan

    def _not_a_number(self, cell: str, column: str) -> str:
        cell = cell.strip()
        cause = f"'{cell[:40]}' in column '{column}' is not a number."
        if THOUSANDS.fullmatch(cell):
            return (
                f"{cause} Remove the separators between thousands or, if this is a decimal mark, "
                f"pass decimal='{',' if ',' in cell else '.'}' (--decimal)."
            )
        if cell.strip("+-").replace(",", "").replace(".", "").isdigit():
            return f"{cause} The table's decimal mark is '{self._decimal}', with no other marks."
        if re.match(r"[<>≤≥]|(B?LO?Q|BQL|[LU]LOQ|B?LOD|BDL|N\.?D\.?)$", cell.upper()):
            return (
                f"{cause} For a censored value, write the limit here, and in a column CENS write 1 "
                "if the value is below it, or -1 if it is above."
            )
        if cell.startswith("="):
            return f"{cause} Open the workbook and save it again, so that it holds the results."
        if re.match(r"\d+:\d\d", cell):
            return f"{cause} Give it as a number, in the model's unit of time."
        return (
            f"{cause} Write a missing value as NA, or leave it empty. If this row holds units or a "
            "second header, remove it."
        )


def _without_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """The table without its empty rows, and without columns that have neither name nor value."""
    numeric = [k for k, dtype in enumerate(frame.dtypes) if dtype.kind in "fiub"]
    # A row with a number is not empty, and most have one among their first few cells.
    doubtful = np.arange(len(frame))
    for k in numeric:
        if len(doubtful):
            doubtful = doubtful[frame.iloc[:, k].isna().to_numpy()[doubtful]]
    rest = frame.iloc[doubtful]
    for k in range(frame.shape[1]):
        cells = rest.iloc[:, k]
        is_empty = (cells.isna() | (cells.astype(str).str.strip() == "")).to_numpy(bool)
        rest, doubtful = rest[is_empty], doubtful[is_empty]
    if len(doubtful):
        frame = frame.take(np.delete(np.arange(len(frame)), doubtful))
    kept = [bool(name) or frame.iloc[:, k].notna().any() for k, name in enumerate(frame.columns)]
    return frame if all(kept) else frame.loc[:, kept]
