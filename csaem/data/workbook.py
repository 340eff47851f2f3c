"""Reads a sheet of an .xlsx workbook as delimited text, with one line for each of its rows."""

import csv
import io
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from ..runtime.errors import DataError, listing, suggestion
from ..runtime.files import FilePath, require_modest_size

Row = list[str]


def workbook_text(path: FilePath, sheet: str | None, is_header: Callable[[Row], bool]) -> str:
    """Without a `sheet`, that of the only one with a header."""
    import openpyxl  # slow to import

    name = os.fspath(path)
    try:
        with open(name, "rb") as file, warnings.catch_warnings(action="ignore"):
            parts = zipfile.ZipFile(file).infolist()
            size, packed = sum(part.file_size for part in parts), os.stat(name).st_size
            require_modest_size(name, size, packed, DataError)
            book = openpyxl.load_workbook(file, read_only=True)
            sheet = _chosen(book, name, sheet, is_header)
            rows = list(_rows(book[sheet]))
            if any(cell.startswith("=") for row in rows for cell in row):
                results = openpyxl.load_workbook(file, read_only=True, data_only=True)
                rows = [*map(_computed, rows, _rows(results[sheet]))]
    except DataError:
        raise
    except OSError as cause:
        raise DataError(f"Cannot read {name}: {cause.strerror or cause}.") from None
    except Exception as cause:  # a damaged workbook may fail anywhere in the library
        raise DataError(f"{name} is not an .xlsx workbook, or is damaged ({cause}).") from None
    text, width = io.StringIO(), max(map(len, rows), default=0)
    csv.writer(text, lineterminator="\n").writerows(
        row and row + [""] * (width - len(row)) for row in rows
    )
    return text.getvalue()


def _chosen(book: Any, name: str, sheet: str | None, is_header: Callable[[Row], bool]) -> str:
    titles = [x.title for x in book.worksheets]
    if sheet is not None and sheet not in titles:
        hint = suggestion(str(sheet), titles) or f" It has {listing(titles)}."
        raise DataError(f"{name} has no sheet '{sheet}'.{hint}")
    if sheet is not None:
        return sheet
    tables = [x for x in titles if any(map(is_header, islice(_rows(book[x]), 200)))]
    if len(tables) > 1:
        raise DataError(f"{name} has tables on {listing(tables)}. Pick one with sheet= (--sheet).")
    return (tables or titles)[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs record them wrongly
    for values in sheet.iter_rows(values_only=True):
        row = [_text(value) for value in values]
        while row and not row[-1]:
            row.pop()
        yield row


def _computed(formulas: Row, results: Row) -> Row:
    """A formula that was saved without its result stays, so as not to pass for a missing value."""
    results = results + [""] * (len(formulas) - len(results))
    return [result or ('""' not in cell) * cell for cell, result in zip(formulas, results)]


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return "" if value is None else " ".join(str(value).split())
