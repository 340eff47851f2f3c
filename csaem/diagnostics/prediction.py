"""Predictions and hidden states, with bands, given whatever measurements a subject has."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from ..data.events import last_known
from ..data.schedule import Grid
from ..engine.quantities import Quantities
from ..model.families.family import Family
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.options import central, whole_number
from .posterior import MOST_PATHS, ensembles, logged_states
from .scene import Scene
from .summaries import defined_mean, mixture_quantiles, moments, quantiles

USUAL_DRAWS, FEWEST_DRAWS = 1000, 100


def predictions(scene: Scene, level: float, draws: int | None, uncertainty: bool) -> pd.DataFrame:
    asked = _every_output(scene, np.flatnonzero(scene.timeline.is_asked))
    return _predicted(
        scene, asked if scene.timeline.has_times else scene.slots, level, draws, uncertainty
    )


def _predicted(
    scene: Scene, slots: pd.DataFrame, level: float, draws: int | None, uncertainty: bool
) -> pd.DataFrame:
    bands, tails, draws = np.empty((5, len(slots))), list(central(level)), _for_bands(scene, draws)
    is_gaussian = not scene.problem.system.needs_particles
    size = 1 + scene.problem.system.n_noisy * is_gaussian
    for subjects, seed, shares in ensembles(
        scene, draws, uncertainty, as_moments=is_gaussian, reads_effects=False
    ):
        part, rows, outputs = scene.within(slots, subjects)
        given = _joined([arguments[:, rows, outputs] for _, arguments in shares], size)
        for k, output in enumerate(scene.outputs):
            own, generator = _only(outputs == k), seed.generator("errors", k)
            summary = _normal_bands if is_gaussian and output.family.is_normal else _drawn_bands
            bands[:, part][:, own] = summary(
                output.family, given[:, :, own], tails, draws, generator
            )
    bands[:3, _is_over(scene, slots)] = 0
    names = ["individual", "lower", "upper", "measured_lower", "measured_upper"]
    return scene.described(slots, {"population": scene.typical(slots), **dict(zip(names, bands))})


def _joined(shares: list[Floats], size: int) -> Floats:
    """[size][draws]..., from shares that each have `size` sets of draws."""
    shares = [x.reshape(size, len(x) // size, *x.shape[1:]) for x in shares]
    return np.concatenate(shares, axis=1) if len(shares) > 1 else shares[0]


def _only(is_wanted: Mask) -> Mask | slice:
    """A slice takes no copy."""
    return slice(None) if is_wanted.all() else is_wanted


def _normal_bands(
    family: Family, given: Floats, tails: list[float], draws: int, generator: np.random.Generator
) -> Floats:
    """From the arguments along the smoother's paths."""
    mean, variance = moments(given[..., 0])
    own = mixture_quantiles(mean, variance, [0.5, *tails], draws, generator)
    measured = mixture_quantiles(mean, variance + given[0, ..., 1] ** 2, tails, draws, generator)
    own, measured = family.restore(own), family.restore(measured)  # which may turn them round
    return np.vstack([own[0], np.sort(own[1:], axis=0), np.sort(measured, axis=0)])


def _drawn_bands(
    family: Family, given: Floats, tails: list[float], draws: int, generator: np.random.Generator
) -> Floats:
    """From the arguments in the first set of draws."""
    centres = family.centre(given[0])
    own = quantiles(centres, [0.5, *tails])
    if family.most_events:  # a chance is averaged over what is not known
        own[0] = defined_mean(centres)
    repeated = np.repeat(given[0], -(-draws // len(centres)), axis=0)
    return np.vstack([own, quantiles(family.sample(generator, repeated), tails)])


def _is_over(scene: Scene, slots: pd.DataFrame) -> Mask:
    """The slots of an Event that has already happened."""
    timeline, is_over = scene.timeline, np.zeros(len(slots), dtype=bool)
    for k, found in enumerate(scene.problem.binding.measurements.by_output):
        if found.output.family.most_events == 1:
            last = last_known(
                timeline.from_table(found.values), timeline.first_row, includes_own=False
            )
            is_over |= (slots["output"].to_numpy() == k) & (last[slots["row"]] == 1)
    return is_over


def expression_bands(
    scene: Scene,
    expressions: str | Iterable[str],
    level: float,
    draws: int | None,
    uncertainty: bool,
) -> pd.DataFrame:
    texts = list(expressions) if isinstance(expressions, list | tuple) else [expressions]
    roots = [scene.fit.model.equations.expression(text, "expressions") for text in texts]
    shares, quantities = [0.5, *central(level)], Quantities(scene.problem, roots)
    rows, bands = _summarised(
        scene, quantities, lambda x: quantiles(x[0], shares), _for_bands(scene, draws), uncertainty
    )
    columns = {"population": quantities.along(scene.typical_paths[0], rows)[:, 0].T.ravel()}
    columns |= dict(zip(["individual", "lower", "upper"], bands))
    names = np.tile(np.array(texts, object), len(rows))
    return scene.labelled(np.repeat(rows, len(texts)), {"output": names, **columns})


def hidden_states(scene: Scene, level: float, draws: int | None, uncertainty: bool) -> pd.DataFrame:
    states, tails, system = (
        scene.fit.model.equations.states,
        list(central(level)),
        scene.problem.system,
    )
    is_gaussian, draws = not system.needs_particles, _for_bands(scene, draws)
    by_log = logged_states(system)
    is_log, generator = (
        np.array([state.name in by_log for state in states]),
        scene.seed.generator("bands"),
    )

    def of_draws(values: Floats) -> Floats:
        mean = defined_mean(values[0])
        variance = defined_mean((values[0] - mean) ** 2)
        variance *= 1 if is_gaussian else draws / (draws - 1)  # the former's draws are stratified
        return np.array([mean, np.sqrt(variance), *quantiles(values[0], tails)])

    def of_moments(values: Floats) -> Floats:
        sign = np.where(is_log, np.sign(defined_mean(values[0])), 1)
        mean, variance = moments(
            np.where(is_log, np.log(np.abs(values) + 1e-300), values) if by_log else values
        )
        ends = mixture_quantiles(mean, variance, tails, draws, generator)
        ends = np.sort(sign * np.where(is_log, np.exp(ends), ends), axis=0)
        mean = np.where(is_log, np.exp(mean + variance / 2), mean)
        variance = np.where(is_log, mean**2 * np.expm1(variance), variance)
        centre = defined_mean(mean)
        return np.array(
            [sign * centre, np.sqrt(defined_mean(variance + (mean - centre) ** 2)), *ends]
        )

    quantities, summary = (
        Quantities(scene.problem, [state.symbol for state in states]),
        of_moments if is_gaussian and system.n_noisy else of_draws,
    )
    rows, found = _summarised(
        scene, quantities, summary, draws, uncertainty, as_moments=is_gaussian, reads_effects=False
    )
    columns = dict(zip(["mean", "sd", "lower", "upper"], found))
    names = np.tile(np.array([state.name for state in states], object), len(rows))
    return scene.labelled(np.repeat(rows, len(states)), {"state": names, **columns})


def _summarised(
    scene: Scene,
    quantities: Quantities,
    summary: Callable[[Floats], Floats],
    draws: int,
    uncertainty: bool,
    *,
    as_moments: bool = False,
    reads_effects: bool = True,
) -> tuple[Indices, Floats]:
    """The rows that were asked for, and [statistics][rows * quantities]. `summary` gets
    values[sets][draws][rows][quantities]."""
    timeline, parts, size = scene.timeline, [], 1 + scene.problem.system.n_noisy * as_moments
    rows = np.flatnonzero(timeline.is_asked if timeline.has_times else timeline.is_own)
    for subjects, _, shares in ensembles(
        scene, draws, uncertainty, as_moments=as_moments, reads_effects=reads_effects
    ):
        own = scene.among(rows, subjects)
        values = [np.moveaxis(quantities.along(paths, own), 0, -1) for paths, _ in shares]
        parts.append(summary(_joined(values, size)))
    found = np.concatenate(parts, axis=1)
    return rows, found.reshape(len(found), -1)


def _for_bands(scene: Scene, draws: int | None) -> int:
    count = scene.affordable(USUAL_DRAWS, FEWEST_DRAWS) if draws is None else draws
    return whole_number(count, "draws", least=2, most=MOST_PATHS)


def curves(scene: Scene, level: float, points: int = 120, draws: int = 400) -> pd.DataFrame:
    """Predictions dense enough to draw, on both sides of every dose. The measurements' rows are
    among them, with what was `observed`."""
    scene = scene.with_times(Grid(points, scene.fit.model.equations.is_discrete))
    slots = _every_output(scene, np.flatnonzero(~scene.timeline.is_run_in))
    slots = slots.merge(scene.slots, "left").fillna({"censored": 0}).astype({"censored": int})
    with np.errstate(all="ignore"):
        return _predicted(scene, slots, level, scene.affordable(draws, draws // 3), False)


def _every_output(scene: Scene, rows: Indices) -> pd.DataFrame:
    count = len(scene.outputs)
    return pd.DataFrame({"row": np.repeat(rows, count), "output": np.tile(range(count), len(rows))})
