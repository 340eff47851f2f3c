"""Reads a model or a table from disk as text."""

import gzip
import os
import zlib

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


def read_text(path: FilePath, error: type[ValueError], most: int = MOST_BYTES) -> str:
    """The text of a file, which may be gzipped. Any failure is raised as `error`."""
    name, pieces, size = os.fspath(path), list[bytes](), 0
    try:
        with open(name, "rb") as raw:
            stored = os.fstat(raw.fileno()).st_size
            require_modest_size(name, stored, stored, error, most)
            is_packed = name.lower().endswith(".gz")
            file = gzip.GzipFile(fileobj=raw) if is_packed else raw
            while piece := file.read(2**22):
                pieces.append(piece)
                size += len(piece)
                require_modest_size(name, size, raw.tell() if is_packed else size, error, most)
    except (OSError, EOFError, zlib.error) as cause:
        raise error(f"Cannot read {name}: {getattr(cause, 'strerror', None) or cause}.") from None
    if not size:
        raise error(f"{name} is empty.")
    text = UnicodeDammit(b"".join(pieces), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise error(f"{name} is not a text file. Save it as CSV or plain text, in UTF-8.")
    return text
