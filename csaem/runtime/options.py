"""Checks of the plain options that the public functions share."""

import math
import numbers
from collections.abc import Collection

from .cores import usable_cores

MOST_COUNT = 10**8  # of anything that has no limit of its own
MOST_NUMBERS = 2 * 10**8  # in one result: 1.6 GB
PRECISIONS = (0.001, 100)


def whole_number(value: object, name: str, *, least: int, most: float = MOST_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise ValueError(f"{name} may be at most {most:,}.")
    return int(value)


def require_size(numbers: int, name: str, most: int = MOST_NUMBERS) -> None:
    """For a result whose size is a product of counts."""
    if numbers > most:
        raise ValueError(
            f"So many {name} would make {numbers:,} numbers, and a result may have at most "
            f"{most:,}."
        )


def chain_length(draws: int, burn_in: int, thin: int) -> tuple[int, int, int]:
    """Checks the three settings of a chain's length, and returns them."""
    draws, thin = whole_number(draws, "draws", least=1), whole_number(thin, "thin", least=1)
    burn_in = whole_number(burn_in, "burn_in", least=0)
    whole_number(burn_in + draws * thin, "burn_in + draws * thin", least=1)
    return draws, burn_in, thin


def checked_precision(value: object) -> float:
    least, most = PRECISIONS
    if not least <= (precision := positive_number(value, "precision")) <= most:
        raise ValueError(f"precision must be at least {least} and at most {most}.")
    return precision


def positive_number(value: object, name: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 0 < float(value) < math.inf
    ):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def finite_number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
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
        return min(whole_number(threads, "threads", least=1, most=math.inf), 1024)
    return usable_cores()


def central(level: object) -> tuple[float, float]:
    """The shares below the two ends of a central interval."""
    share = probability(level, "level")
    return (1 - share) / 2, (1 + share) / 2
