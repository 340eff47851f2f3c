"""Reads a model or a table, from disk or from a stream, as text."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from bs4 import UnicodeDammit

FilePath = str | os.PathLike[str]

MOST_BYTES = 2**31
MOST_EXPANSION, ALWAYS_EXPANDED = 200, 2**25  # real tables pack to a tenth or so


def require_modest_size(
    name: str, size: int, packed: int, error: type[ValueError], most: int = MOST_BYTES
) -> None:
    if size > most:
        raise error(f"{name} holds more than {most >> 20:,} MB of text.")
    if size > max(ALWAYS_EXPANDED, MOST_EXPANSION * packed):
        raise error(f"{name} unpacks to more than {MOST_EXPANSION} times its size.")


@contextmanager
def opened(path: FilePath, error: type[ValueError], most: int = MOST_BYTES) -> Iterator[IO[bytes]]:
    """Any failure to read is raised as `error`."""
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            stored = os.fstat(file.fileno()).st_size
            require_modest_size(name, stored, stored, error, most)
            yield file
    except OSError as cause:
        raise error(f"Cannot read {name}: {cause.strerror or cause}.") from None


def read_text(path: FilePath, error: type[ValueError], most: int = MOST_BYTES) -> str:
    """The text of a file, which may be gzipped."""
    name = os.fspath(path)
    with opened(path, error, most) as file:
        return text_of(file, name, error, most, is_packed=name.lower().endswith(".gz"))


def text_of(
    raw: IO[bytes], name: str, error: type[ValueError], most: int = MOST_BYTES, *, is_packed: bool
) -> str:
    pieces, size = list[bytes](), 0
    file = gzip.GzipFile(fileobj=raw, mode="rb") if is_packed else raw
    try:
        while piece := file.read(2**22):
            pieces.append(piece)
            size += len(piece)
            require_modest_size(name, size, raw.tell() if is_packed else size, error, most)
    except (gzip.BadGzipFile, EOFError, zlib.error) as cause:
        raise error(f"Cannot read {name}: {cause}.") from None
    if not size:
        raise error(f"{name} is empty.")
    text = UnicodeDammit(b"".join(pieces), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        line = (text or "").partition("\0")[0].count("\n") + 1
        raise error(
            f"{name} is not a text file, or is damaged: line {line} has a byte that is no "
            "character. Save it as CSV or plain text, in UTF-8."
        )
    return text
