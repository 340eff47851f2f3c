"""The types of arrays."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def runs(bounds: Indices, chosen: Indices) -> Indices:
    """The numbers from bounds[k] up to bounds[k + 1], for each chosen k in turn."""
    counts = np.diff(bounds)[chosen]
    return np.arange(counts.sum()) + np.repeat(bounds[chosen] - np.cumsum(counts) + counts, counts)
