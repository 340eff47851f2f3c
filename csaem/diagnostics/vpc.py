"""The visual predictive check: percentiles of the data against those of simulations."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.errors import DataError
from ..runtime.options import central, whole_number
from .bins import axis_values, bins_of
from .scene import Scene
from .simulation import MOST_REPLICATES, completed, measurements
from .summaries import BAND, quantiles


class Layout(NamedTuple):
    """The options of `Fit.vpc` that say how the measurements are grouped and scaled."""

    x: str
    corrected: bool
    by: str | None = None
    bins: int | ArrayLike | None = None


def predictive_checks(
    scene: Scene, layouts: list[Layout], level: float, replicates: int | None
) -> list[pd.DataFrame]:
    """One for each layout, from the same simulations."""
    replicates = scene.affordable(500, 100) if replicates is None else replicates
    count = whole_number(replicates, "replicates", least=20, most=MOST_REPLICATES)
    shares = sorted([0.5, *central(level)])
    scene.require("draws", lambda family: family.draw)
    checks = [_Check(scene, layout, shares) for layout in layouts]
    everyone = np.arange(len(scene.data.subjects))
    for values in measurements(scene, everyone, count, scene.seed.branch("vpc"), of_survivors=True):
        for check in checks:
            check.add(values)
    observed, is_censored = completed(scene), scene.measured["censored"].to_numpy() != 0
    return [check.table(observed, is_censored) for check in checks]


class _Check:
    def __init__(self, scene: Scene, layout: Layout, shares: list[float]) -> None:
        self._along, self._shares, self._by = axis_values(scene, layout.x), shares, layout.by
        self._groups = bins_of(scene, self._along, layout.by, layout.bins)
        self._scale = _corrections(scene, self._groups) if layout.corrected else 1.0
        self._simulated: list[list[Floats]] = [[] for _ in self._groups]

    def add(self, values: Floats) -> None:
        """Simulated values[replicates][measurements]."""
        values = self._scale * values
        for found, (*_, members) in zip(self._simulated, self._groups):
            found.append(quantiles(values.take(members, axis=1).T, self._shares).T)

    def table(self, observed: Floats, is_censored: Mask) -> pd.DataFrame:
        observed, shares, rows = self._scale * observed, self._shares, []
        for found, (output, stratum, members) in zip(self._simulated, self._groups):
            where, seen = self._along[members], quantiles(observed[members], shares)
            bands = quantiles(np.concatenate(found), BAND).T
            place = [output, stratum, np.median(where), where.min(), where.max(), len(members)]
            in_order = is_censored[members][np.argsort(observed[members])]
            drawn = in_order[np.round(np.multiply(shares, len(members) - 1)).astype(int)]
            for share, y, band, is_drawn in zip(shares, seen, bands, drawn):
                rows.append([*place, 100 * share, y, *band, is_drawn])
        names = "output stratum x x_min x_max count percentile observed simulated lower upper"
        table = pd.DataFrame(rows, columns=[*names.split(), "imputed"]).round({"percentile": 6})
        return table if self._by else table.drop(columns="stratum")


def _corrections(scene: Scene, groups: list[tuple[str, str, Indices]]) -> Floats:
    """What brings each population prediction to the median of its bin."""
    typical = scene.typical(scene.measured)
    if (typical < 0).any():
        raise DataError("Prediction correction scales by the prediction, but some are negative.")
    scale = np.ones(len(typical))
    for *_, members in groups:
        own = typical[members]
        scale[members] = np.divide(np.median(own), own, out=np.ones(len(own)), where=own > 0)
    return scale
