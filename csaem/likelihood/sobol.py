"""Sobol's points. SciPy has them too, but takes longer to import than many a whole fit."""

from collections.abc import Iterator
from functools import cache
from itertools import count

import numpy as np

from ..runtime.arrays import Floats

BITS = 30
# Joe and Kuo's (2008) first direction numbers. Any odd ones will do, so later axes draw theirs.
INITIAL = [
    (1,),
    (1, 3),
    (1, 3, 1),
    (1, 1, 1),
    (1, 1, 3, 3),
    (1, 3, 5, 13),
    (1, 1, 5, 5, 17),
    (1, 1, 5, 5, 5),
    (1, 1, 7, 11, 19),
    (1, 1, 5, 1, 1),
    (1, 1, 1, 3, 11),
    (1, 3, 5, 5, 31),
]


def _primitive_polynomials() -> Iterator[int]:
    """Over GF(2), as bits: those modulo which x has the longest possible period."""
    for polynomial in count(3, 2):
        degree, power, period = polynomial.bit_length() - 1, 1, 0
        while not period or power != 1:
            power, period = power << 1, period + 1
            power ^= polynomial * (power >> degree)
        if period == 2**degree - 1:
            yield polynomial


def _directions(d: int) -> list[list[int]]:
    generator, axes = np.random.default_rng(0), [[1] * BITS]
    for axis, polynomial in zip(range(d - 1), _primitive_polynomials()):
        degree = polynomial.bit_length() - 1
        drawn = 2 * generator.integers(2 ** np.arange(degree)) + 1
        numbers = list(INITIAL[axis] if axis < len(INITIAL) else drawn.tolist())
        while len(numbers) < BITS:
            new = numbers[-degree]
            for k in range(1, degree + 1):
                new ^= (polynomial >> (degree - k) & 1) * numbers[-k] << k
            numbers.append(new)
        axes.append(numbers)
    return axes[:d]


@cache
def sobol(size: int, d: int) -> Floats:
    """The first points[d][size] in the unit cube; `size` is a power of two."""
    directions = np.array(_directions(d), np.int64).reshape(d, BITS) << np.arange(BITS)[::-1]
    points = np.zeros((d, 1), np.int64)
    for k in range(size.bit_length() - 1):
        points = np.hstack([points, points ^ directions[:, k, None]])
    return np.ascontiguousarray(points / 2**BITS)
