"""Looks for posterior mass that a plan's integration rules miss.

A rule cannot measure the error from a mode or a tail that none of its nodes reach, so those are
searched for separately.
"""

from dataclasses import replace

import numpy as np

from ..runtime.arrays import Floats, Mask
from ..runtime.seeds import Seed
from .integration import integrate, matched, measured, single
from .modes import with_further_modes
from .plan import Plan
from .rules import Rules
from .tails import explore

AWKWARD_EFFICIENCY, NEARLY_NORMAL = 0.4, 0.9  # relative to that for a normal posterior
MANY_NODES = 250  # a posterior that needs a larger Gauss-Hermite rule is far from normal
FIRST_BATCH = 12  # subjects


def awkward(plan: Plan) -> Mask:
    """Marks the subjects whose posteriors may have tails that no rule centred on one mode
    reaches."""
    assert plan.integral
    return (plan.integral.efficiency < AWKWARD_EFFICIENCY) | plan.mixtures.has_tails


def with_tails(plan: Plan, theta: Floats, rules: Rules, seed: Seed, subjects: Mask) -> Plan:
    """Adds mixture components in the tails of these subjects' posteriors. A subject that gets any
    moves to importance sampling, since Gauss-Hermite rules do poorly where components overlap."""
    found, shares, unreached = explore(plan.problem.engine, theta, plan.mixtures, subjects, seed)
    plan = replace(
        plan, is_explored=plan.is_explored | subjects, unreached=plan.unreached + unreached
    )
    if not (is_new := shares > 0).any():
        return plan
    first, (_, d, _) = rules.first_sampled, plan.moment_maps.shape
    return replace(
        plan,
        mixtures=found,
        levels=np.where(is_new, plan.levels.clip(first, first + 2), plan.levels),
        moment_maps=np.where(is_new[:, None, None], np.eye(d, d + 1), plan.moment_maps),
    )


def audited(
    plan: Plan, theta: Floats, rules: Rules, seed: Seed, aims: Floats, has_value: bool
) -> Plan:
    """Returns the plan with any further modes, tail components and wider rules that it needs. If
    no value is reported, a rule is widened only where it understates its own error."""
    if not rules.n_effects:
        return plan
    assert plan.integral
    admitted = 1 if has_value else max(plan.integral.error_ratios[0], 1)
    plan = replace(_widened(plan, theta, rules, seed, aims * admitted), unreached=0.0)
    modes = with_further_modes(plan.problem.engine, theta, plan.mixtures, seed.branch("modes"))
    if np.abs(modes.log_total - plan.mixtures.log_total).sum() > aims[0] / 10:
        plan = replace(plan, mixtures=modes)
    # Tails are costly to follow, so the least normal posteriors go first, and the rest follow for
    # as long as that finds something.
    assert plan.integral
    has_many_nodes = (rules.sizes[plan.levels] * (plan.levels >= 0)).max(axis=0) > MANY_NODES
    efficiency = np.nan_to_num(plan.integral.efficiency, nan=np.inf)
    efficiency[np.isinf(efficiency) & has_many_nodes] = AWKWARD_EFFICIENCY
    efficiency[plan.mixtures.has_tails] = 0
    ranked = np.argsort(efficiency, kind="stable")[: (efficiency < NEARLY_NORMAL).sum()]
    explored, found, count = plan, np.inf, 0
    while count < len(ranked) and found > aims[0] / 4:
        batch = np.isin(np.arange(len(efficiency)), ranked[count : 2 * count + FIRST_BATCH])
        before, count = explored.mixtures.log_total, 2 * count + FIRST_BATCH
        explored = with_tails(explored, theta, rules, seed.branch("tails"), batch)
        found = (explored.mixtures.log_total - before).sum()
    # A subject's first tail component may cover mass that the nodes already reach. Later ones cover
    # mass that was missed, so they count for more.
    shares = explored.mixtures.log_total - plan.mixtures.log_total
    if shares @ np.where(plan.mixtures.has_tails, 6, 1) > aims[0] / 2:
        return explored
    return replace(plan, unreached=explored.unreached + float(shares.sum()))


def _widened(plan: Plan, theta: Floats, rules: Rules, seed: Seed, aims: Floats) -> Plan:
    """Compares each Gauss-Hermite rule with a much wider one, and gives that to the subjects on
    which they disagree. Two successive rules can agree by chance, or because both stop short of a
    long tail."""
    assert plan.integral
    own = plan.integral.levels
    if not (is_gauss_hermite := (own >= 0) & (own < rules.first_sampled)).any():
        return plan
    wider = np.array([rules.much_wider(level) for level in range(rules.first_sampled)])
    wider = np.where(is_gauss_hermite, wider[own * is_gauss_hermite], -1)
    found = measured(integrate(plan.problem.engine, plan, rules, seed, single(theta), wider), aims)
    noise = aims[0] * np.sqrt(found.shares[0]) * (wider >= rules.first_sampled)
    missed = (np.abs(found.by_subject - plan.integral.by_subject) - 3 * noise).clip(
        0
    ) * is_gauss_hermite
    allowed = aims[0] / 5
    if not missed[wider > own].sum() > allowed:
        return plan
    chosen = missed > allowed / (2 * len(missed))
    return replace(
        plan,
        levels=np.where(chosen, np.maximum(plan.levels, wider), plan.levels),
        moment_maps=matched(plan.moment_maps, found.moments, chosen),
    )
