"""Summaries over the first axis, which runs over draws. Undefined draws are left out."""

import numpy as np
from scipy.special import ndtri

from ..runtime.arrays import Floats
from .weighing import even_points

BAND = [0.5, 0.025, 0.975]  # the median of simulations, and the ends of their band


def quantiles(values: Floats, shares: list[float]) -> Floats:
    """NumPy's own `nanquantile` loops in Python."""
    ordered = np.moveaxis(values, 0, -1).copy()
    ordered.sort()
    counts = np.full(ordered.shape[:-1], len(values))
    if (has_gaps := np.isnan(ordered[..., -1])).any():
        counts[has_gaps] = (~np.isnan(ordered[has_gaps])).sum(axis=-1)
    places = np.multiply.outer(np.maximum(counts - 1, 0), shares)
    below, above = (
        np.take_along_axis(ordered, side(places).astype(int), -1) for side in (np.floor, np.ceil)
    )
    with np.errstate(invalid="ignore"):  # the log of a level of 0 is infinite
        between = (1 - places % 1) * below + places % 1 * above
    return np.moveaxis(np.where(below == above, below, between), -1, 0)


def defined_mean(values: Floats) -> Floats:
    if np.isfinite(mean := values.mean(axis=0)).all():
        return np.asarray(mean)
    return np.asarray(np.ma.masked_invalid(values).mean(axis=0).filled(np.nan))


def moments(values: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of what is linear in the noisy states, from its values along the
    paths of `Engine.smooth`."""
    mean = values[0]
    away = np.subtract(values[1:], mean, out=np.zeros(values[1:].shape), where=~np.isinf(mean))
    return mean, (away**2).sum(axis=0)


def mixture_quantiles(
    mean: Floats, variance: Floats, shares: list[float], draws: int, generator: np.random.Generator
) -> Floats:
    """Of an even mixture of normals. One normal is exact; several get about so many stratified
    points between them."""
    if len(mean) == 1:
        return mean + np.multiply.outer(ndtri(shares), np.sqrt(variance[0]))
    if not variance.any():
        return quantiles(mean, shares)
    each, count = -(-draws // len(mean)), len(mean)
    # Each normal gets a point from each of `each` equal slices of the whole.
    z = ndtri(even_points(generator, 1, each * count, 1)).reshape(each, count)
    z = generator.permuted(z, axis=1)
    points = mean + np.sqrt(variance) * z.reshape(each, count, *[1] * (mean.ndim - 1))
    return quantiles(points.reshape(-1, *mean.shape[1:]), shares)
