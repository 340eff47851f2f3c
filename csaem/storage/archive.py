"""The format of saved work: a ZIP of one JSON document and the arrays that it refers to.

docs/format.md describes it. Reading one never runs code.
"""

import json
import math
import os
import zipfile
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np
import pandas as pd

from .. import __version__
from ..runtime.errors import DataError, ModelError
from ..runtime.files import FilePath
from .atomic import replacing

FORMAT = 2
DOCUMENT = "csaem.json"

Tree = Any  # None, numbers, texts, arrays, indexes and DataFrames, in lists and dictionaries
T = TypeVar("T")


def pack(file: IO[bytes], tree: Tree) -> None:
    arrays: list[np.ndarray[Any, Any]] = []
    document = json.dumps(_encoded(tree, arrays), allow_nan=False, indent=1)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def unpack(file: IO[bytes], check: Callable[[Any], None] = lambda document: None) -> Tree:
    """`check` sees the plain JSON first."""
    with zipfile.ZipFile(file) as archive:
        parts, size = archive.infolist(), file.seek(0, os.SEEK_END)
        if sum(part.file_size for part in parts) > size:  # so nothing can unpack to more
            raise zipfile.BadZipFile("it is compressed")
        document = json.loads(archive.read(DOCUMENT))
        check(document)
        arrays = {}
        for name in archive.namelist():
            if name != DOCUMENT:
                with archive.open(name) as member:
                    arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # which checks the CRC
    return _decoded(document, arrays)


def write(path: FilePath, kind: str, content: Tree) -> None:
    with replacing(path) as file:
        pack(file, {"format": FORMAT, "csaem": __version__, "kind": kind, "content": content})


def read(path: FilePath, builders: dict[str, Callable[[Tree], T]]) -> T:
    """With the builder for the file's kind."""
    name = os.fspath(path)

    def check(document: Any) -> None:
        if document["format"] > FORMAT or document["kind"] not in builders:
            raise DataError(
                f"{name} was saved by a newer csaem ({document['csaem']}). Upgrade to open it."
            )

    try:
        with open(name, "rb") as file:
            is_ours = file.read(30 + len(DOCUMENT))[30:] == DOCUMENT.encode()
            if not is_ours:
                raise DataError(f"{name} is not a file that csaem saved.")
            try:
                tree = unpack(file, check)
                return builders[tree["kind"]](tree["content"])
            except DataError:
                raise
            except ModelError as cause:
                raise DataError(f"The model in {name} cannot be read. {cause}") from None
            except Exception as cause:  # damage can show as almost any error
                raise DataError(f"{name} is damaged or incomplete ({cause}).") from None
    except OSError as cause:
        raise DataError(f"Cannot read {name}: {cause.strerror}.") from None


def _encoded(x: Tree, arrays: list[np.ndarray[Any, Any]]) -> Any:
    def each(values: Any) -> list[Any]:
        return [_encoded(value, arrays) for value in values]

    match x:
        case np.number() | np.bool_():
            return _encoded(x.item(), arrays)
        case float() if not math.isfinite(x):
            return {"$float": str(x)}
        case None | bool() | int() | float() | str():
            return x
        case list() | tuple():
            return each(x)
        case dict():
            return dict(zip(x, each(x.values())))
        case np.ndarray() if x.dtype.kind in "fiubmM":
            arrays.append(x)
            return {"$array": f"{len(arrays) - 1}.npy"}
        case np.ndarray():
            codes, values = pd.factorize(x)
            return {"$labels": each([codes.astype(np.int32), list(values)])}
        case pd.Index():
            return {"$index": each([x.name, _plain(x)])}
        case pd.DataFrame():
            columns = [_plain(x.iloc[:, k]) for k in range(x.shape[1])]
            return {"$table": each([x.index, list(x.columns), columns])}
    return str(x)  # a cell of some other type, such as a date


def _plain(column: "pd.Series[Any] | pd.Index[Any]") -> np.ndarray[Any, Any]:
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    if column.dtype.kind in "fiub":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return np.asarray(column.astype(object))


def _decoded(x: Any, arrays: dict[str, np.ndarray[Any, Any]]) -> Tree:
    if isinstance(x, list):
        return [_decoded(value, arrays) for value in x]
    if not isinstance(x, dict):
        return x
    match x := {key: _decoded(value, arrays) for key, value in x.items()}:
        case {"$float": text}:
            return float(text)
        case {"$array": name}:
            return arrays[name]
        case {"$labels": [codes, values]}:
            return np.fromiter([*values, np.nan], object)[codes]
        case {"$index": [name, values]}:
            return pd.Index(values, name=name)
        case {"$table": [index, names, columns]}:
            return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)
    return x
