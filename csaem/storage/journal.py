"""A checkpoint: results by key, appended to a file as they come.

Work is resumed by running it again from the start, and looking up whatever was already done. Since
one seed always gives the same bits, the result is that of a run left alone.
"""

import copy
import hashlib
import io
import os
import struct
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..engine.engine import Engine
from ..engine.structs import Chains, Particles
from ..runtime import native
from ..runtime.arrays import Floats
from ..runtime.errors import DataError
from ..runtime.files import FilePath
from ..runtime.seeds import Seed
from .archive import Tree, pack, unpack
from .atomic import replacing

MAGIC = b"csaem checkpoint\n"
_HEAD = struct.Struct("<QI")  # a record's length and CRC
WORTHWHILE_SECONDS, BYTES_A_SECOND = 0.005, 2e6  # other results are cheaper to find again


def fingerprint(*parts: Tree) -> str:
    digest = hashlib.blake2b(digest_size=16)

    def feed(x: Tree) -> None:
        if isinstance(x, dict):
            feed(list(x.items()))
        elif isinstance(x, list | tuple):
            digest.update(f"[{len(x)}".encode())
            for part in x:
                feed(part)
        elif isinstance(x, pd.DataFrame):
            feed([list(x.columns), pd.util.hash_pandas_object(x, index=False).to_numpy()])
        elif isinstance(x, pd.Index):
            feed(x.tolist())
        elif isinstance(x, np.ndarray):
            digest.update(f"{x.shape}".encode() + x.tobytes())
        else:
            digest.update(f"{x!r};".encode())

    feed(parts)
    return digest.hexdigest()


class Journal:
    """`work` is everything but the seed that the results depend on. Without a seed, that of the
    file is taken. Without a path, nothing is kept."""

    def __init__(self, path: FilePath | None, work: Callable[[], Tree], seed: int | None) -> None:
        self._path, self._records, self.seed = path, dict[str, Tree](), Seed.given(seed)
        if path is None:
            return
        mark = fingerprint(__version__, native.instruction_sets(), work())
        if not (os.path.exists(path) and os.path.getsize(path)):
            with replacing(path) as file:
                file.write(MAGIC + _record("work", [mark, self.seed.number]))
            return
        end = self._read(path)
        known, number = self._records.pop("work", (None, None))
        if known != mark or seed not in (None, number):
            raise DataError(
                f"{os.fspath(path)} is not a checkpoint of this model, table, seed and settings, "
                "under this version of csaem on this kind of processor. Name another file."
            )
        self.seed = Seed(number)
        os.truncate(path, end)

    def get(self, key: str) -> Tree:
        """None if it is not there."""
        return self._records.get(key)

    def add(self, key: str, result: Tree) -> None:
        if self._path is not None:
            with open(self._path, "ab") as file:
                file.write(_record(key, result))

    def _read(self, path: FilePath) -> int:
        """Returns where the last whole record ends."""
        with open(path, "rb") as file:
            end, size = 0, os.path.getsize(path)
            is_sound = file.read(len(MAGIC)) == MAGIC
            while is_sound and len(head := file.read(_HEAD.size)) == _HEAD.size:
                length, crc = _HEAD.unpack(head)
                content = file.read(min(length, size))
                if is_sound := 0 < length == len(content) and zlib.crc32(content) == crc:
                    key, self._records[key] = unpack(io.BytesIO(content))
                    end = file.tell()
        return end

    def engine_type(self) -> type[Engine]:
        """Engines whose costly results go through this journal."""
        return Engine if self._path is None else type("Engine", (_Journaled,), {"journal": self})


def _record(key: str, result: Tree) -> bytes:
    pack(content := io.BytesIO(), [key, result])
    return _HEAD.pack(len(content.getvalue()), zlib.crc32(content.getvalue())) + content.getvalue()


def _kept(name: str) -> Callable[..., Any]:
    def method(self: "_Journaled", *args: Any) -> Any:
        return self.recall([name, args], lambda: getattr(Engine, name)(self, *args))

    return method


class _Journaled(Engine):
    journal: Journal
    particles: Particles | None = None
    conditional, simulate, complete = map(_kept, ["conditional", "simulate", "complete"])
    find_modes, integrate, laplace = map(_kept, ["find_modes", "integrate", "laplace"])

    def using(self, particles: Particles) -> "_Journaled":
        twin = super().using(particles)
        twin.particles = particles
        return twin

    def metropolis(self, theta: Floats, chains: Chains, *args: Any, **named: Any) -> None:
        def advanced() -> list[Floats | None]:
            Engine.metropolis(self, theta, chains, *args)
            return list(chains)

        call = ["metropolis", theta, chains.eta, chains.spread, chains.path is None, args]
        for array, values in zip(chains, self.recall(call, advanced)):
            if array is not None:
                array[...] = values

    def recall(self, call: Tree, compute: Callable[[], Tree]) -> Tree:
        events, scheme = self.events, [len(section.code) for section in self.program.sections]
        settings = events.substeps, events.solver, events.mesh, events.first_row, self.particles
        key = fingerprint(*settings, events.fixed, events.n_levels, scheme, call)
        if (result := self.journal.get(key)) is not None:
            return copy.deepcopy(result)
        began, result = time.perf_counter(), compute()
        seconds = time.perf_counter() - began
        parts = result if isinstance(result, tuple | list) else [result]
        size = sum(x.nbytes for x in parts if x is not None)
        if seconds > WORTHWHILE_SECONDS + size / BYTES_A_SECOND:
            self.journal.add(key, result)
        return result
