"""The solution of dx = (A x + b) dt as a sum of exponentials, written out for the tape.

A is taken in block triangular form, with blocks whose eigenvalues have formulas. So a state has
only the exponentials of the states upstream of it, and a zero in A costs nothing. Where rates are
complex or nearly equal the result is NaN, and the kernels use a method that needs no eigenvalues.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .symbolic.expressions import Expr

LARGEST_BLOCK = 2
MOST_STATES = 16  # the number of terms grows with its square
LEAST_GAP = 1e-4  # between two eigenvalues, as a share of their size
NEARLY_ZERO = 1e-100  # stands in for a rate of zero, so that expm1(rate t) / rate is t

Matrix = Sequence[Sequence[Expr]]


class Mode(NamedTuple):
    """An eigenvalue of a block, and the projector onto its eigenvector."""

    rate: Expr
    projector: Matrix


def solvable_states(slopes: Matrix) -> list[int]:
    """Those that have a closed form, which needs one for all that drives them."""
    solved: list[int] = []
    upstream, blocks = _upstream(slopes), _blocks(slopes)
    for block in blocks:
        drivers = upstream[block[0]] - set(block)
        # A transit chain has one rate throughout, and so too few eigenvectors.
        repeats = len(block) == 1 and any(
            slopes[k][k] is slopes[block[0]][block[0]] and [k] in blocks for k in drivers
        )
        fits = len(block) <= LARGEST_BLOCK and len(solved) + len(block) <= MOST_STATES
        if fits and not repeats and drivers <= set(solved):
            solved += block
    return sorted(solved)


def responses(
    slopes: Matrix, offsets: list[Expr], origins: list[Expr], time: Expr
) -> tuple[list[Expr], list[Expr]]:
    """The results of CS_FREE and CS_FORCED: exp(A t) origins, and the integral of exp(A s) b."""
    zero = time.graph.zero
    free, forced = [zero] * (2 * len(origins)), [zero] * (2 * len(origins))
    for i, terms in enumerate(_amplitudes(slopes, origins)):
        for rate, amplitude in terms.items():
            decay = (rate * time).then("exp")
            free[2 * i] += amplitude * decay
            free[2 * i + 1] += amplitude.then("abs") * decay if len(terms) > 1 else zero
    for i, terms in enumerate(_amplitudes(slopes, offsets)):
        for rate, amplitude in terms.items():
            nonzero = rate.then("eq", 0).then("where", NEARLY_ZERO, rate)
            growth, inverse = (nonzero * time).then("expm1"), 1 / nonzero
            forced[2 * i] += amplitude * inverse * growth
            forced[2 * i + 1] += amplitude.then("abs") * inverse * growth
    inputs = [x for x in offsets if x is not zero]
    return free, [*forced, *inputs] if inputs else []


def _upstream(slopes: Matrix) -> list[set[int]]:
    """For each state, itself and those that drive it, directly or not."""
    found = [{i, *(k for k, x in enumerate(row) if x.value != 0)} for i, row in enumerate(slopes)]
    for k, through in enumerate(found):
        for drivers in found:
            if k in drivers:
                drivers |= through
    return found


def _blocks(slopes: Matrix) -> list[list[int]]:
    """The groups of states that drive each other, each after those that drive it."""
    groups: dict[frozenset[int], list[int]] = {}
    for i, drivers in enumerate(_upstream(slopes)):
        groups.setdefault(frozenset(drivers), []).append(i)
    return [groups[drivers] for drivers in sorted(groups, key=len)]


def _amplitudes(slopes: Matrix, start: list[Expr]) -> list[dict[Expr, Expr]]:
    """exp(A t) start, as what multiplies exp(rate t) in each state, by rate."""
    terms: list[dict[Expr, Expr]] = [{} for _ in start]
    for block in _blocks(slopes):
        graph, rest = start[0].graph, [start[i] for i in block]
        own = [[slopes[i][k] for k in block] for i in block]
        modes = _modes(own)
        drivers = [k for k in range(len(start)) if any(slopes[i][k].value != 0 for i in block)]
        found: dict[Expr, list[Expr]] = {}
        for rate in dict.fromkeys(rate for k in drivers for rate in terms[k]):
            supply = [terms[k].get(rate, graph.zero) for k in drivers]
            inflow = _times([[slopes[i][k] for k in drivers] for i in block], supply)
            found[rate] = _times(_resolvent(own, modes, rate), inflow)
            rest = [x - y for x, y in zip(rest, found[rate])]
        for rate, projector in modes:
            earlier = found.get(rate, [graph.zero] * len(block))
            found[rate] = [x + y for x, y in zip(earlier, _times(projector, rest))]
        for k, i in enumerate(block):
            terms[i] = {rate: x[k] for rate, x in found.items() if x[k] is not graph.zero}
    return terms


def _times(matrix: Matrix, vector: list[Expr]) -> list[Expr]:
    return [vector[0].graph.total(a * x for a, x in zip(row, vector)) for row in matrix]


def _inverse_gap(a: Expr, b: Expr) -> Expr:
    gap = a - b
    return (a.then("abs") * LEAST_GAP).then("lt", gap.then("abs")).then("where", 1 / gap, math.nan)


def _resolvent(a: Matrix, modes: list[Mode], rate: Expr) -> Matrix:
    """The inverse of rate - A for a block, as its adjugate over its determinant."""
    scale = rate.graph.one
    for mode in modes:
        scale *= _inverse_gap(rate, mode.rate)
    return [[x * scale for x in row] for row in _adjugate(_shifted(a, rate))]


def _shifted(a: Matrix, rate: Expr) -> Matrix:
    return [[rate - x if i == k else -x for k, x in enumerate(row)] for i, row in enumerate(a)]


def _adjugate(a: Matrix) -> Matrix:
    if len(a) == 1:
        return [[a[0][0].graph.one]]
    return [[a[1][1], -a[0][1]], [-a[1][0], a[0][0]]]


def _modes(a: Matrix) -> list[Mode]:
    return [Mode(a[0][0], _adjugate(a))] if len(a) == 1 else _modes_of_two(a)


def _modes_of_two(a: Matrix) -> list[Mode]:
    """Each small quantity comes from a product, so that it keeps its relative accuracy."""
    mean, half, coupling = (a[0][0] + a[1][1]) * 0.5, (a[0][0] - a[1][1]) * 0.5, a[0][1] * a[1][0]
    root = (half * half + coupling).then("sqrt")
    root = mean.then("lt", 0).then("where", -root, root)
    fast = mean + root
    slow = (a[0][0] * a[1][1] - coupling) / fast
    is_first = (root * half).then("lt", 0)
    large = is_first.then("where", root - half, root + half)
    small, scale = coupling / large, _inverse_gap(fast, slow)
    p, q = (is_first.then("where", x, y) * scale for x, y in ((small, large), (large, small)))
    up, down = a[0][1] * scale, a[1][0] * scale
    return [Mode(fast, [[p, up], [down, q]]), Mode(slow, [[q, -up], [-down, p]])]
