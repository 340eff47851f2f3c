"""A table as the kernels take it; `cs_events` in src_c/runtime/engine.h has the shapes."""

from dataclasses import dataclass
from enum import IntEnum

from ..runtime.arrays import Floats, Indices


class Opening(IntEnum):
    """Of a row."""

    CONTINUE = 0
    RESTART = 1
    STEADY = 2
    ADD_STEADY = 3


@dataclass(frozen=True)
class Events:
    first_row: Indices
    start_time: Floats
    fixed: Floats
    time: Floats
    gap: Floats
    varying: Floats
    values: Floats
    opening: Floats
    legs: Floats
    substeps: Floats
    tolerance: float = 1e-8
