"""Reads a model or a table from disk as text."""

import gzip
import os
import zlib

from bs4 import UnicodeDammit

FilePath = str | os.PathLike[str]

MOST_BYTES = 2**31


def read_text(path: FilePath, error: type[ValueError]) -> str:
    """The text of a file, which may be gzipped. Any failure is raised as `error`."""
    name = os.fspath(path)
    try:
        with gzip.open(name) if name.lower().endswith(".gz") else open(name, "rb") as file:
            content = bytearray()
            while piece := file.read(2**20):
                content += piece
                if len(content) > MOST_BYTES:
                    raise error(f"{name} holds more than {MOST_BYTES >> 30} GB of text.")
    except (OSError, EOFError, zlib.error) as cause:
        raise error(f"Cannot read {name}: {getattr(cause, 'strerror', None) or cause}.") from None
    if not content:
        raise error(f"{name} is empty.")
    text = UnicodeDammit(bytes(content), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise error(f"{name} is not a text file. Save it as CSV or plain text, in UTF-8.")
    return text
