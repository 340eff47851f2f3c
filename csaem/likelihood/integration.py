"""Applies a plan's rules to every subject, and measures the error."""

from collections.abc import Iterator

import numpy as np

from ..engine.engine import Engine
from ..engine.structs import Points, Rule
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.seeds import Seed
from .differences import Derivatives
from .plan import Errors, Integral, Plan
from .rules import Rules, thinned
from .tails import thinning_of

MOST_NUMBERS_AT_ONCE = 2**21
ALIKE = 0.05  # in a posterior's SDs, and in the log of its mass


def single(theta: Floats) -> Points:
    return Points(theta[None], np.zeros(1, np.int32), theta[None])


def integrate(
    engine: Engine, plan: Plan, rules: Rules, seed: Seed, points: Points, levels: Indices
) -> Integral:
    """The result's errors are still to be `measured`."""
    # Effects can make up for a change in a location, as in CL_pop*exp(eta), but not in a scale.
    mode_anchor = np.where(plan.problem.population.is_scale, points.anchor[0], points.anchor)
    if (mode_anchor != mode_anchor[0]).any() and not rules.is_costly:
        points = points._replace(mode_anchor=mode_anchor)
    n, _, d = plan.mixtures.centre.shape
    by_subject, rises = plan.problem.log_jacobian.copy(), np.zeros(len(points.theta))
    moments, efficiency = np.tile(np.eye(d + 1, d, -1), (n, 1, 1)), np.full(n, np.nan)
    rules, batches, alike = rules.for_levels(levels), list[Errors](), _alike(plan)
    for subjects, level in _batches(levels, len(points.theta) * rules.replicates):
        # In few dimensions Sobol points are so even that taking the mixed differences on only some
        # of them would be the main error.
        own = points._replace(parents=None) if level >= rules.first_sampled > 0 else points
        is_sampled = level >= rules.first_sampled
        distinct, copy = np.unique(subjects if is_sampled else alike[subjects], return_inverse=True)
        values, sums, sizes = _apply(engine, plan, rules.at(level, seed), own, distinct)
        if not is_sampled:
            estimate, moments[subjects] = values[0, copy], sums[0, 0, copy]
            errors = values[1:, copy] - estimate
        elif plan.filters and plan.filters.is_pooled:
            # Pooled values are averaged as they are; see pool_logs in src_c/filters/path_weights.h.
            estimate, count = values.mean(axis=0), len(values)
            errors = (values - estimate) / np.sqrt(count * (count - 1))
        else:
            estimate, count = _log_mean(values), len(values)
            errors = np.expm1(values - estimate) / np.sqrt(count * (count - 1))
            weights = np.exp(values[..., 0] - estimate[:, 0])
            mean = np.nansum(weights[..., None, None] * sums[:, 0], axis=0) / count
            moments[subjects] += mean - sums[:, 1].mean(axis=0)
            efficiency[subjects] = (1 / sizes[:, 1]).sum(0) / np.nansum(weights**2 / sizes[:, 0], 0)
        by_subject[subjects] += estimate[:, 0]
        rises += (estimate - estimate[:, :1]).sum(axis=0)
        batches.append(Errors(subjects, errors, is_signed=not is_sampled))
    totals, n_groups = by_subject.sum() + rises, len(points.anchor)
    return Integral(totals, by_subject, moments, efficiency, levels, n_groups, tuple(batches))


def measured(integral: Integral, aims: Floats, slopes: Derivatives | None = None) -> Integral:
    """Reduces the errors to their variances over each order's aim, and each subject's share of
    those. Gauss-Hermite errors may share a sign, so their squares are scaled up to the square of
    their sum."""
    squares, signed, unsigned = [], [np.zeros(1)] * 3, [np.zeros(1)] * 3
    for batch in integral.errors:
        nothing = batch.values[..., :0]
        derivatives = slopes.standardised(batch.values) if slopes else (nothing, nothing)
        parts = zip([batch.values[..., :1], *derivatives], aims)
        entries = [np.maximum(np.fmin(x / aim, 1e30), -1e30) for x, aim in parts]  # NaN is huge
        squares.append([(x * x).sum(axis=0) for x in entries])
        if batch.is_signed:
            signed = [total + x.sum(axis=(0, 1)) for total, x in zip(signed, entries)]
            unsigned = [total + x.sum(axis=0) for total, x in zip(unsigned, squares[-1])]
    variances, shares = [], np.zeros((3, len(integral.levels)))
    for order in range(3):
        growth = np.maximum(signed[order] ** 2 / np.maximum(unsigned[order], 1e-300), 1)
        each = [x[order] * growth**batch.is_signed for batch, x in zip(integral.errors, squares)]
        variances.append(variance := sum((x.sum(axis=0) for x in each), np.zeros(1)))
        for batch, x in zip(integral.errors, each):
            shares[order, batch.subjects] = x @ (variance / (variance.sum() or 1))
    return integral._replace(errors=(), variances=variances, shares=shares)


def matched(maps: Floats, moments: Floats, subjects: Mask) -> Floats:
    """Moment matching: refits these subjects' affine maps to the moments that were measured under
    them."""
    subjects = subjects & np.isfinite(moments).all(axis=(1, 2))
    mean, second = moments[subjects, :1].transpose(0, 2, 1), moments[subjects, 1:]
    # A coarse rule may put all its weight on one node, so its moments are not taken whole: the
    # centre moves by one SD at most, and the spread is taken about where it ends up.
    shift = mean / np.maximum(np.linalg.norm(mean, axis=1, keepdims=True), 1)
    spread = second - shift @ (2 * mean - shift).transpose(0, 2, 1)
    values, vectors = np.linalg.eigh(spread)
    chol = np.linalg.cholesky(
        vectors * (0.75 * values.clip(0) + 0.25)[:, None] @ vectors.swapaxes(1, 2)
    )
    stretch, offset, maps = maps[subjects, :, :-1], maps[subjects, :, -1:], maps.copy()
    maps[subjects] = np.concatenate([stretch @ chol, offset + stretch @ shift], axis=2)
    return maps


def _alike(plan: Plan) -> Indices:
    """For each subject, the first with the same data and nearly the same proposal. A Gauss-Hermite
    rule would give them the same result, so it is applied only once."""
    first, mixtures = plan.problem.originals, plan.mixtures
    if np.array_equal(first, own := np.arange(len(first))):
        return own
    centre, mass = mixtures.centre[:, 0], mixtures.log_total
    is_near = np.abs(centre - centre[first]) < ALIKE * np.linalg.norm(mixtures.chol[:, 0], axis=2)
    is_near &= (np.abs(plan.moment_maps - plan.moment_maps[first]) < ALIKE).all(axis=2)
    counts = np.isfinite(mixtures.log_mass).sum(axis=1)
    has_same_modes = (counts == counts[first]) & (np.abs(mass - mass[first]) < ALIKE)
    return np.where(is_near.all(axis=1) & has_same_modes, first, own)


def _batches(levels: Indices, numbers_each: int) -> Iterator[tuple[Indices, int]]:
    size = max(MOST_NUMBERS_AT_ONCE // numbers_each, 1)
    for level in np.flatnonzero(np.bincount(levels + 1)[1:]).tolist():
        subjects = np.flatnonzero(levels == level)
        for first in range(0, len(subjects), size):
            yield subjects[first : first + size], level


def _apply(
    engine: Engine, plan: Plan, rules: list[Rule], points: Points, subjects: Indices
) -> tuple[Floats, Floats, Floats]:
    """Returns loglik[replicates][subjects][points], summed over components, and then the main
    components' moments and effective sample sizes. Those are [replicates][2][subjects], where the
    second of the two is the control variate's."""
    mixtures, maps = plan.mixtures, plan.moment_maps
    present = np.isfinite(mixtures.log_mass[subjects])
    present[:, 0] = True
    row, rank = np.nonzero(present)
    which, main = subjects[row] * present.shape[1] + rank, np.flatnonzero(rank == 0)
    count = len(rules[0].keys)
    loglik = np.empty((count * len(rules), 2, len(which), len(points.theta)))
    moments = np.empty((len(loglik), 2, len(which), maps.shape[2], maps.shape[1]))
    sizes = np.empty(loglik.shape[:3])
    thinning = thinning_of(mixtures.take(subjects))[present] if len(row) > len(main) else rank + 1
    for factor in np.flatnonzero(np.bincount(thinning)).tolist():
        alike = thinning == factor
        for k, rule in enumerate(rules):
            found = engine.integrate(points, mixtures, maps, thinned(rule, factor), which[alike])
            for whole, part in zip((loglik, moments, sizes), found):
                whole[k * count : (k + 1) * count, :, alike] = part
    own, control = loglik[:, 0], loglik[:, 1]
    if rules[0].interpolation is not None:
        own = loglik[0]
    if rules[0].log_weight is None:
        # The ratio is taken of the replicates' means, which has the least bias.
        pooled, own = _log_mean(own) - _log_mean(control), own - control
        own += np.nan_to_num(pooled - _log_mean(own))
    if len(which) > len(subjects):
        return np.logaddexp.reduceat(own, main, axis=1), moments[:, :, main], sizes[:, :, main]
    return own, moments, sizes


def _log_mean(values: Floats) -> Floats:
    top = np.nan_to_num(values.max(axis=0), neginf=0)
    return np.asarray(top + np.log(np.exp(values - top).mean(axis=0)))
