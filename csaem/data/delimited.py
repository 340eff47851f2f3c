"""Reads delimited text as people save it: finds the header, the separator and the decimal mark."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError
from .cells import THOUSANDS, Sheet
from .columns import MISSING, find_column, folded

_ALIGNED = r"\s+"
_SEPARATORS = (",", ";", "\t", "|", _ALIGNED)
_MOST_TITLE_LINES = 200
_SAMPLE_CHARACTERS = 200_000


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_delimited(
    text: str, source: str, marks: Sequence[Sequence[str]], decimal: str | None
) -> Sheet:
    """`marks` has the names that the subject and time columns may have; they mark the header."""
    stream = io.StringIO(text, newline=None)
    filled = ((n, line) for n, line in enumerate(stream, 1) if line.strip(",;| \t\n"))
    opening = list(itertools.islice(filled, _MOST_TITLE_LINES))
    if not opening:
        raise DataError(f"{source} is empty.")
    header = _find_header(opening, marks)

    stream.seek(0)
    body = "".join(itertools.islice(stream, header.line, None))
    n_comments = 0
    if "#" in body and re.search(r"^[^#\s]", body, re.MULTILINE):  # else subjects are named #1, #2
        body, n_comments = re.subn(r"^#.*", "", body, flags=re.MULTILINE)
    decimal = decimal or _decimal_mark(body[:_SAMPLE_CHARACTERS], header.separator)
    frame = _parse(body, header, source, find_column(header.names, marks[0]), decimal)
    return Sheet(frame, decimal, source, n_comments=n_comments)


def _split(line: str, separator: str) -> list[str]:
    if separator == _ALIGNED:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _find_header(lines: list[tuple[int, str]], roles: Sequence[Sequence[str]]) -> _Header:
    """The first line that names the most roles and has a row of data below it. Time is the last
    role."""
    wanted = [{folded(name) for name in role} for role in roles if role]
    best, best_score = _Header(0, "", []), (-1, False, False, False)
    for (number, line), (_, below) in zip(lines, [*lines[1:], lines[-1]]):
        for separator in _SEPARATORS:
            names, cells = _split(line, separator), _split(below, separator)
            keys = [folded(name) for name in names]
            times = [cell for key, cell in zip(keys, cells) if key in wanted[-1]]
            score = (
                sum(not role.isdisjoint(keys) for role in wanted),
                any(re.match(r"[-+.,]*\d", cell) for cell in times),
                len(names) > 1 and len(cells) > 1,
                len(names) == len(cells) or separator != _ALIGNED,
            )
            if score > best_score:
                best, best_score = _Header(number, separator, names), score
        if best_score == (len(wanted), True, True, True):
            break
    return best


def _decimal_mark(sample: str, separator: str) -> str:
    """The mark that more numbers use. 1,234 could be either, so it counts only among semicolons."""
    if "," not in sample or (separator == "," and '"' not in sample):
        return "."
    votes = {".": 0, ",": 0}
    for line in sample.splitlines():
        for cell in _split(line, separator):
            number = re.fullmatch(r"[-+\u2212]?\d*([.,])\d+([eE][-+]?\d+)?", cell)
            if number and (not THOUSANDS.fullmatch(cell) or number[1] + separator == ",;"):
                votes[number[1]] += 1
    return "," if votes[","] > votes["."] else "."


def _parse(
    body: str, header: _Header, source: str, subject: str | None, decimal: str
) -> pd.DataFrame:
    width = len(header.names)

    def misshapen(offset: int, count: int) -> DataError:
        cause = f"there are {count} cells, but the header has {width}"
        advice = "Write a missing value as '.'" if count < width else "Every column needs a name"
        return DataError(f"{source}, line {header.line + offset}: {cause}. {advice}.")

    # A made-up first row fixes the width, with room for rows that end in a spare separator.
    ruler = header.separator.replace(_ALIGNED, " ").join(['""'] * (width + 1))
    keys = [str(i) for i in range(width + 1)]
    as_typed = [key for key, name in zip(keys, header.names) if name == subject]
    try:
        frame = pd.read_csv(
            io.StringIO(f"{ruler}\n{body}"),
            sep=header.separator,
            header=None,
            names=keys,
            decimal=decimal,
            dtype=dict.fromkeys(as_typed, object),
            na_values={key: ["", "."] if key in as_typed else list(MISSING) for key in keys},
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise misshapen(int(found[1]) - 1, int(found[2])) from None
        row = re.search(r"starting at row (\d+)", str(error))
        place = f", line {header.line + int(row[1])}" if row else ""
        raise DataError(f"{source}{place}: a quotation mark is never closed.") from None
    if len(spilled := np.flatnonzero(frame.pop(keys[-1]).notna())):
        raise misshapen(spilled[0], width + 1)
    # A short row is padded on the right, though the cell that it lacks may be anywhere.
    last = max(i for i, name in enumerate(header.names) if name or not i)
    if len(padded := np.flatnonzero(frame[keys[last]].isna())) > 1:
        lines = ["", *body.split("\n")]
        for offset in padded.tolist():
            cells = _split(lines[offset], header.separator)
            if len(cells) <= last and any(cells) and cells[0].upper() != "C":
                raise misshapen(offset, len(cells))
    frame.index += header.line
    frame.columns = pd.Index(header.names)
    return frame.iloc[1:]
