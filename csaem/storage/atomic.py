"""Writes a file whole or not at all.

On Linux a draft has no name until it is complete, so a killed save leaves nothing. Where the system
cannot do that, it leaves a draft whose lock has lapsed, for the next save to clear.
"""

import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..runtime.files import FilePath

DRAFT, DIGITS = ".csaem-{}.part", 12


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once all of it is on disk."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(None, "it is not a plain file", os.fspath(path))
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise OSError(None, "it is read-only", os.fspath(path))
    folder = Path(target).parent
    draft = folder / DRAFT.format(secrets.token_hex(DIGITS // 2))
    try:
        _clear_drafts(folder)
        nameless = _nameless(folder)
        with nameless or _named(draft) as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # any src_dir_fd makes Python call linkat, which can follow the link
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
            os.replace(draft, target)
    except OSError as cause:
        raise OSError(cause.errno, cause.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.remove(draft)


def _locked(descriptor: int) -> BinaryIO:
    with suppress(OSError):  # without locks, nothing is cleared either
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return open(descriptor, "wb")


def _named(draft: Path) -> BinaryIO:
    while True:
        file = _locked(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
        if draft.exists():  # another save may have cleared it before it was locked
            return file
        file.close()


def _nameless(folder: Path) -> BinaryIO | None:
    with suppress(AttributeError, OSError):
        os.stat("/proc/self/fd")
        return _locked(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666))
    return None


def _clear_drafts(folder: Path) -> None:
    for draft in folder.glob(DRAFT.format("[0-9a-f]" * DIGITS)):
        with suppress(OSError):
            if stat.S_ISREG(draft.lstat().st_mode):
                with open(draft, "r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    draft.unlink()
