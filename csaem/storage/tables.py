"""Writes tables for spreadsheets, in which a user's text must never run as a formula."""

import os
import re
from typing import BinaryIO

import pandas as pd

from ..data.cells import NUMBER
from ..runtime.errors import DataError
from ..runtime.files import FilePath
from .atomic import replacing


def csv_text(table: pd.DataFrame) -> str:
    """Text that begins as a formula or a comment does gets an apostrophe, which `read_data` takes
    off again."""

    def guarded(cell: object) -> object:
        is_risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@", "#"))
        return f"'{cell}" if is_risky and not re.fullmatch(NUMBER, str(cell).strip()) else cell

    table = _with_labels(table)
    for k, dtype in enumerate(table.dtypes):
        if dtype.kind not in "fiubcmM":
            table.isetitem(k, table.iloc[:, k].astype(object).map(guarded).to_numpy())
    return table.rename(columns=guarded).to_csv(index=False, lineterminator="\r\n")


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Writes a table as CSV, or as a workbook if the name ends in .xlsx. The file is replaced only
    once the new one is whole, and text such as =1+1 stays text in a spreadsheet."""
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"write_table takes a DataFrame, not {type(table).__name__}.")
    ending = os.path.splitext(path)[1].lower()
    if ending not in ("", ".csv", ".txt", ".dat", ".xlsx"):
        raise DataError(f"A table is written as .csv or .xlsx, not as {ending}.")
    with replacing(path) as file:
        if ending == ".xlsx":
            _write_workbook(_with_labels(table), file)
        else:
            file.write(csv_text(table).encode("utf-8-sig"))


def _write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError  # slow to import

    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        try:
            table.to_excel(writer, index=False)
        except IllegalCharacterError:
            raise DataError("A workbook cannot hold control characters. Write CSV.") from None
        for row in writer.sheets["Sheet1"].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"
                if str(cell.value).startswith(("#", "@")):  # or it would pass for a comment
                    cell.quotePrefix = True


def _with_labels(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as columns, unless it only counts the rows."""
    is_count = table.index.names == [None] and table.index.dtype.kind == "i"
    return table.reset_index(drop=is_count, allow_duplicates=True)
