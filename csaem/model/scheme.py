"""One sub-step of a nonlinear equation, with weak order 2 and no derivatives.

As in Platen's scheme, drift and noise are read again at the end of an Euler step, and one noise's
length to either side of it. The terms are gathered by their degree in the step's normals z:

    X' = mean + root . z + sum over j <= k of bend[j, k] (z[j] z[k] - [j = k]).

So a step is normal but for `bend`, which vanishes under additive noise, and a guide can shift it.
"""

from itertools import combinations_with_replacement

from .equations import State
from .expressions import Expr, substitute


def weak_step(states: list[State], n_noisy: int, motions: list[str]) -> list[Expr]:
    """mean[states], root[noisy][motions] and, unless it is all zero, bend[noisy][pairs]."""
    graph = states[0].symbol.graph
    clock, h, zero = graph.input("clock"), graph.input("step"), graph.zero
    root_h = h.then("sqrt")
    fields = [[s.drift for s in states]]
    fields += [[s.noise.get(name, zero) for s in states] for name in motions]

    def read_at(point: list[Expr]) -> list[list[Expr]]:
        moved = {s.symbol: x for s, x in zip(states, point)} | {clock: clock + h}
        return [substitute(field, moved) for field in fields]

    ahead = [s.symbol + s.drift * h for s in states]
    centre = read_at(ahead)
    sides = [
        [read_at([x.then(op, g * root_h) for x, g in zip(ahead, noise)]) for op in ("add", "sub")]
        for noise in fields[1:]
    ]

    def over_step(field: int, i: int, length: Expr) -> Expr:
        """The trapezoid rule, with the far end averaged over the noise."""
        near, far = fields[field][i], centre[field][i]
        pairs = [(a[field][i], b[field][i]) for a, b in sides if a[field][i] is not b[field][i]]
        if not pairs:
            return near * length if far is near else (near + far) * (length / 2)
        flanks = graph.total(a + b for a, b in pairs)
        return (near - far * (len(pairs) - 1) + flanks * 0.5) * (length / 2)

    def across(field: int, i: int, j: int) -> Expr:
        a, b = (side[field][i] for side in sides[j])
        return zero if a is b else a - b

    noisy, each = range(n_noisy), range(len(motions))
    mean = [s.symbol + over_step(0, i, h) for i, s in enumerate(states)]
    root = [over_step(k + 1, i, root_h) + across(0, i, k) * (h / 4) for i in noisy for k in each]
    bend = [
        (across(k + 1, i, j) + (across(j + 1, i, k) if j < k else 0)) * (root_h / 4)
        for i in noisy
        for j, k in combinations_with_replacement(each, 2)
    ]
    return mean + root + (bend if any(x is not zero for x in bend) else [])
