"""Derives every random stream from one seed, by what the stream is for."""

import hashlib
import math
import secrets
from dataclasses import dataclass
from typing import Self

import numpy as np

from .options import whole_number


@dataclass(frozen=True)
class Seed:
    """Streams are named, not taken in turn, so that none depends on what was drawn before."""

    number: int
    path: tuple[str | int, ...] = ()

    @classmethod
    def given(cls, seed: int | None) -> Self:
        return cls(
            secrets.randbits(32)
            if seed is None
            else whole_number(seed, "seed", least=0, most=math.inf)
        )

    def branch(self, *purpose: str | int) -> Self:
        return type(self)(self.number, (*self.path, *purpose))

    def key(self, *purpose: str | int) -> int:
        """A key for the engine, which derives each lane's stream from it."""
        name = "/".join(map(str, (self.number, *self.path, *purpose)))
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")

    def generator(self, *purpose: str | int) -> np.random.Generator:
        return np.random.default_rng(self.key(*purpose))
