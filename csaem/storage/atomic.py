"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..runtime.files import FilePath


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once all of it is on disk."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(None, "it is not a plain file", os.fspath(path))
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise OSError(None, "it is read-only", os.fspath(path))
    draft = os.path.join(os.path.dirname(target), f".csaem-{secrets.token_hex(6)}.part")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as cause:
        raise OSError(cause.errno, cause.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.remove(draft)
