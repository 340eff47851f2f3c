"""Reads delimited text as people save it: finds the header, the separator and the decimal mark."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..runtime.arrays import Indices
from ..runtime.errors import DataError
from .cells import THOUSANDS, Sheet
from .columns import MISSING, find_column, folded

_ALIGNED = r"\s+"
_SEPARATORS = (",", ";", "\t", "|", _ALIGNED)
_MOST_TITLE_LINES = 200
_SAMPLE_CHARACTERS = 200_000
_BYTES_AT_ONCE = 2**20
_CLEAR_LEAD = 500  # in votes for a decimal mark


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_delimited(
    text: str, source: str, marks: Sequence[Sequence[str]], decimal: str | None
) -> Sheet:
    """`marks` has the names that the subject and time columns may have; they mark the header."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = enumerate(re.finditer(r".*\n?", text), 1)
    filled = ((n, line) for n, line in lines if line[0].strip(",;| \t\n"))
    opening = dict(itertools.islice(filled, _MOST_TITLE_LINES))
    if not opening:
        raise DataError(f"{source} is empty.")
    header = _find_header([(n, line[0]) for n, line in opening.items()], marks)

    body = text[opening[header.line].end() :]
    n_comments = 0
    if "#" in body and re.search(r"^[^#\s]", body, re.MULTILINE):  # else subjects are named #1, #2
        body, n_comments = re.subn(r"^#.*", "", body, flags=re.MULTILINE)
    decimal = decimal or _decimal_mark(body[:_SAMPLE_CHARACTERS], header.separator)
    frame = _Body(body, header, source, find_column(header.names, marks[0]), decimal).parse()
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
        if abs(votes[","] - votes["."]) > _CLEAR_LEAD:
            break
    return "," if votes[","] > votes["."] else "."


class _Body:
    """The lines below the header. Offsets count them from 1."""

    def __init__(
        self, text: str, header: _Header, source: str, subject: str | None, decimal: str
    ) -> None:
        self._content, self._header, self._source, self._decimal = (
            text.encode(),
            header,
            source,
            decimal,
        )
        self._width = len(header.names)
        self._keys = [str(i) for i in range(self._width + 1)]  # one more, for a spare separator
        self._subject = [key for key, name in zip(self._keys, header.names) if name == subject]

    def parse(self) -> pd.DataFrame:
        pieces = self._read([])
        kinds = {key: {piece[key].dtype.kind for piece in pieces} for key in self._keys}
        mixed = [key for key in self._keys if len(kinds[key]) > 1 and kinds[key] - {"i", "f"}]
        if again := [*mixed, *(key for key in self._subject if kinds[key] & {"f", "b"})]:
            pieces = self._read(again)
        frame = pd.concat(pieces, ignore_index=True)
        if len(spilled := np.flatnonzero(frame.pop(self._keys[-1]).notna())):
            raise self._misshapen(spilled[0] + 1, self._width + 1)
        self._refuse_short_rows(frame)
        frame.index += self._header.line + 1
        frame.columns = pd.Index(self._header.names)
        return frame

    def _read(self, texts: list[str]) -> list[pd.DataFrame]:
        """In pieces, on several threads. No cut is made within quotes."""
        content, cuts, has_quotes = self._content, [0], b'"' in self._content
        while cut := content.find(b"\n", cuts[-1] + _BYTES_AT_ONCE) + 1:
            if has_quotes and content.count(b'"', cuts[-1], cut) % 2:
                break
            cuts.append(cut)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            return list(pool.map(partial(self._read_piece, texts), cuts, [*cuts[1:], len(content)]))

    def _read_piece(self, texts: list[str], start: int, end: int) -> pd.DataFrame:
        separator, keys = self._header.separator, self._keys
        ruler = separator.replace(_ALIGNED, " ").join("0" * len(keys))  # which fixes the width
        piece = b"\n".join([ruler.encode(), memoryview(self._content)[start:end]])
        # Numbers are read much faster than texts, and will do for subjects if they are plain.
        if _has_padded_numbers(piece, self._decimal):
            texts = texts + self._subject
        try:
            return pd.read_csv(
                io.BytesIO(piece),
                sep=separator,
                header=None,
                names=keys,
                decimal=self._decimal,
                dtype=dict.fromkeys(texts, object),
                na_values={
                    key: ["", "."] if key in self._subject else list(MISSING) for key in keys
                },
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            ).iloc[1:]
        except pd.errors.ParserError as error:
            before = self._content.count(b"\n", 0, start)
            if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
                raise self._misshapen(before + int(found[1]) - 1, int(found[2])) from None
            row = re.search(r"starting at row (\d+)", str(error))
            place = f", line {self._header.line + before + int(row[1])}" if row else ""
            raise DataError(f"{self._source}{place}: a quotation mark is never closed.") from None

    def _refuse_short_rows(self, frame: pd.DataFrame) -> None:
        """Such a row is padded on the right, though the cell that it lacks may be anywhere."""
        separator = self._header.separator
        last = max(i for i, name in enumerate(self._header.names) if name or not i)
        if not len(padded := np.flatnonzero(frame[self._keys[last]].isna()) + 1):
            return
        for offset, line in _suspects(b"\n" + self._content, padded, separator, last):
            cells = _split(line, separator)
            if len(cells) <= last and any(cells) and cells[0].upper() != "C":
                raise self._misshapen(offset, len(cells))

    def _misshapen(self, offset: int, count: int) -> DataError:
        cause = f"there are {count} cell(s), but the header has {self._width}"
        advice = (
            "Write a missing value as '.'" if count < self._width else "Every column needs a name"
        )
        return DataError(f"{self._source}, line {self._header.line + offset}: {cause}. {advice}.")


def _has_padded_numbers(content: bytes, decimal: str) -> bool:
    """Whether a cell may begin as 01 or +1 does."""
    codes = np.frombuffer(content, np.uint8)
    zeros = np.flatnonzero(codes[1:-1] == ord("0"))
    before, after = codes[zeros], codes[zeros + 2]
    is_padding = (after - ord("0") < 10) & (before - ord("0") >= 10) & (before != ord(decimal))
    return b"+" in content or bool(is_padding.any())


def _suspects(
    content: bytes, offsets: Indices, separator: str, least: int
) -> Iterator[tuple[int, str]]:
    """Of the lines at the offsets, those that may have fewer than `least` separators."""
    codes = np.frombuffer(content + b"\n", np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    offsets = offsets[offsets < len(ends)]
    if separator != _ALIGNED and b'"' not in content:
        counts = np.diff(np.searchsorted(np.flatnonzero(codes == ord(separator)), ends), prepend=0)
        offsets = offsets[counts[offsets] < least]
    for offset in offsets.tolist():
        yield offset, content[ends[offset - 1] + 1 : ends[offset]].decode()
