"""Checks of the plain options that the public functions share."""

import math
import numbers
import os
from collections.abc import Collection


def whole_number(value: object, name: str, *, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise ValueError(f"{name} may be at most {most:,}.")
    return int(value)


def positive_number(value: object, name: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 0 < float(value) < math.inf
    ):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def one_of(value: str, name: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
    return value


def probability(value: object, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}.")
    return float(value)


def thread_count(threads: int | None) -> int:
    if threads is not None:
        return min(whole_number(threads, "threads", least=1), 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
