"""The subjects that a report plots, with their predictions and residuals."""

import numpy as np
import pandas as pd

from ...estimation.estimates import Estimates
from ...runtime.arrays import Indices
from ...runtime.seeds import Seed
from ..npde import npde
from ..prediction import curves
from ..residuals import one_step_residuals
from ..scene import Scene, observations

MOST_SUBJECTS, MOST_MEASUREMENTS = 1000, 30_000
DRAWS = 200


class Shown:
    """`counts` has the number of each subject's measurements."""

    def __init__(self, fit: Estimates, counts: Indices) -> None:
        self.fit, self.time = fit, fit.data.time_column
        generator = Seed(fit.seed).generator("report")
        order = generator.permutation(np.flatnonzero(counts))[:MOST_SUBJECTS]
        self.subjects = np.sort(order[np.cumsum(counts[order]) - counts[order] < MOST_MEASUREMENTS])
        self.scene = scene = Scene(fit, subjects=fit.data.subjects[self.subjects])
        self.seen = observations(scene.problem.binding)
        self.families = {
            x.name: x.family for x in scene.outputs if (self.seen["output"] == x.name).any()
        }
        self.measured = [name for name, family in self.families.items() if not family.most_events]
        self.outputs = [name for name, family in self.families.items() if family.draw]
        self.scored = [name for name, family in self.families.items() if family.log_tails]
        self.curves = curves(scene, 0.9, 120 if len(self.subjects) < 3 else 40, DRAWS)
        self.table = self.curves.dropna(subset="observed", ignore_index=True).assign(
            residual=one_step_residuals(scene)["residual"] if self.scored else np.nan,
            npde=npde(scene, None)["npde"] if self.outputs else np.nan,
        )


def of_output(table: pd.DataFrame, output: str) -> pd.DataFrame:
    return table[table["output"] == output]
