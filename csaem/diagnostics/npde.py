"""Normalised prediction distribution errors: the data's ranks among simulations of them."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from tempfile import SpooledTemporaryFile

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..runtime.arrays import Floats, Indices
from ..runtime.options import whole_number
from .scene import Scene
from .simulation import MOST_REPLICATES, completed, measurements

LONGEST_BLOCK = 100  # of measurements that are decorrelated together
FEWEST_USUAL = 3 * LONGEST_BLOCK  # replicates, which no series is too long for
MOST_BYTES = 2**26  # of simulations in memory; more go to a temporary file
MOST_KEPT = 10**9  # numbers in that file


def npde(scene: Scene, replicates: int | None) -> pd.DataFrame:
    replicates = scene.affordable(1000, FEWEST_USUAL) if replicates is None else replicates
    count = whole_number(replicates, "replicates", least=2 * LONGEST_BLOCK, most=MOST_REPLICATES)
    scene.require("draws", lambda family: family.draw)
    slots, observed = scene.measured, completed(scene)
    has_draws = np.array([bool(output.family.draw) for output in scene.outputs])
    errors, owner = np.full(len(slots), np.nan), scene.timeline.subject[slots["row"]]
    for subjects in scene.batches(count, MOST_KEPT):
        seed = scene.seed.branch("npde", int(subjects[0]))
        part, _, outputs = scene.within(slots, subjects)
        own, generator = np.flatnonzero(has_draws[outputs]), seed.generator("ties")
        turn = np.arange(len(own)) - np.searchsorted(owner[part][own], owner[part][own])
        edges = [*np.flatnonzero(turn % LONGEST_BLOCK == 0), len(turn)]
        blocks = [own[first:end] for first, end in pairwise(edges)]
        simulations = measurements(scene, subjects, count, seed, of_survivors=False)
        for block, simulated in zip(blocks, _by_block(simulations, blocks), strict=True):
            values = np.hstack([observed[part][block, None], *simulated]).T
            for k, output in enumerate(scene.outputs):
                mine = outputs[block] == k
                values[:, mine] = output.family.transform(values[:, mine])
                if output.family.is_count:
                    values[:, mine] += generator.random((count + 1, mine.sum()))
            errors[part][block] = _decorrelated_scores(values)
    return scene.described(slots, {"npde": errors})


def _by_block(parts: Iterable[Floats], blocks: list[Indices]) -> Iterator[list[Floats]]:
    """For each block, its values[measurements][replicates] in each of parts[replicates][all].
    A series is simulated whole, but scored by blocks, so all its replicates must be kept."""
    with SpooledTemporaryFile(MOST_BYTES) as file:
        kept = []
        for part in parts:
            kept.append((file.tell(), len(part)))
            file.write(part.T.tobytes())
        for block in blocks:
            found = [np.empty((block[-1] + 1 - block[0], size)) for _, size in kept]
            for values, (start, _) in zip(found, kept):
                file.seek(start + block[0] * values.strides[0])
                file.readinto(values.data)
            yield found if len(found[0]) == len(block) else [x[block - block[0]] for x in found]


def _decorrelated_scores(values: Floats) -> Floats:
    """Of the first row. It helps to set the mean and covariance like any other, so that its rank
    among them is uniform however few they are."""
    values = values[np.isfinite(values).all(axis=1) | (np.arange(len(values)) == 0)]
    centred = values - values.mean(axis=0)
    scores = np.full(values.shape[1], np.nan)
    if len(values) <= 2 * values.shape[1]:
        return scores
    varies = centred[1:].std(axis=0) > 1e-10 * np.abs(values[0])
    whitened, root = np.linalg.qr(centred[:, varies])
    whitened *= np.sign(root.diagonal())
    scores[varies] = ndtri(((whitened < whitened[0]).sum(axis=0) + 0.5) / len(values))
    return scores
