"""What can be read off the states' equations: who drives whom, what is linear, and what jumps."""

import math

from .closed_form import solvable_states
from .components import Output, State
from .equations import Equations
from .language.tokens import fault
from .symbolic.calculus import jacobian
from .symbolic.expressions import Expr, affine, inputs_of, nodes_of, rebuilt, rewrite, substitute
from .symbolic.program import Motion

_JUMPS = ("lt", "le", "eq", "floor")


def noisy_states(states: list[State], etas: list[Expr]) -> list[State]:
    """The states with noise or a random start, and those that they drive."""
    noisy = [s for s in states if s.noise or s.start.uses(etas)]
    return noisy + [s for s in driven_by(noisy, states) if s not in noisy]


def driven_by(drivers: list[State], states: list[State]) -> list[State]:
    """The states whose drifts depend on the drivers, directly or not."""
    queue, driven = list(drivers), dict[str, State]()
    for driver in queue:
        found = [s for s in states if s.name not in driven and s.drift.uses([driver.symbol])]
        driven |= {s.name: s for s in found}
        queue += found
    return list(driven.values())


def with_clock(states: list[State], time: Expr) -> tuple[list[State], list[Expr]]:
    """Comparisons on t keep the segment's time, which lies between switches; any other t becomes
    the running clock. Also returns the times at which the comparisons switch."""
    symbols, crossings = [s.symbol for s in states], {}
    for s in states:
        for node in nodes_of([s.drift, *s.noise.values()]):
            if node.op not in _JUMPS or not node.uses([time]) or node.uses(symbols):
                continue
            if node.op != "floor" and (line := affine(node.args[0] - node.args[1], [time])):
                crossings[node] = -line[1] / line[0]
            elif rewrite(node, dict.fromkeys(crossings, time.graph.input("switch")).get).uses(
                [time]
            ):
                raise fault(
                    s.line,
                    f"d{s.name} jumps at times that cannot be known in advance, so a solver could "
                    "step over them. Compare t itself, as in (2 < t < 3), or use a column.",
                )
    moved = {node: node for node in crossings} | {time: time.graph.input("clock")}
    states = [s.rewritten(lambda x: rewrite(x, moved.get)) for s in states]
    return states, list(dict.fromkeys(crossings.values()))


def _free_of_states(roots: list[Expr], states: list[State], time: Expr) -> list[Expr]:
    """The largest parts of the roots that follow the time, but no state."""
    symbols = [s.symbol for s in states]
    parts = [*roots, *(x for node in nodes_of(roots) if node.uses(symbols) for x in node.args)]
    return [x for x in dict.fromkeys(parts) if x.uses([time]) and not x.uses(symbols)]


def forcings_of(states: list[State]) -> list[Expr]:
    """The functions of time in the equations. Each term of a sum is listed too, so that no pulse
    hides behind another term."""
    if not states:
        return []
    clock, found = states[0].symbol.graph.input("clock"), []
    queue = _free_of_states(
        [x for s in states for x in (s.drift, *s.noise.values())], states, clock
    )
    for node in queue:
        moving = [x for x in node.args if x.uses([clock])]
        is_scaled = node.op in ("mul", "div") and len(moving) == 1
        is_scaled &= node.op == "mul" or moving == list(node.args[:1])
        is_scaled |= node.op in ("add", "sub") and len(moving) == 1
        if is_scaled or node.op in ("add", "sub", "neg", "where"):
            queue += [x for x in moving if x not in queue]
        if node.args and not (is_scaled or node.op in ("neg", "where")):
            found.append(node)
    return found


def has_hidden_volatility(states: list[State], outputs: list[Output]) -> bool:
    """Whether some system noise reaches the measurements only through the size of another."""
    measured = [s for s in states if any(x.uses([s.symbol]) for y in outputs for x in y.args)]
    seen = [s for s in states if any(x in measured for x in [s, *driven_by([s], states)])]
    hidden = [s.symbol for s in states if s.noise and s not in seen]
    return any(g.uses(hidden) for s in seen for g in s.noise.values())


def jumps_with_itself(state: State) -> bool:
    nodes = nodes_of([state.drift, *state.noise.values()])
    return any(x.op in _JUMPS and x.uses([state.symbol]) for x in nodes)


def has_root_noise(states: list[State]) -> bool:
    """Whether some noise is a root of the states, whose slope is unbounded if it can vanish."""
    nodes = nodes_of([loading for state in states for loading in state.noise.values()])
    symbols = [state.symbol for state in states]
    roots = [x for x in nodes if x.op == "sqrt" or (x.op == "pow" and (x.args[1].value or 0) < 1)]
    return any(x.args[0].uses(symbols) for x in roots)


def _times_after_doses(roots: list[Expr], time: Expr) -> list[Expr]:
    return [time - given for given in inputs_of(roots, "dose time")]


def rhythms_of(equations: Equations, states: list[State]) -> list[Expr]:
    """What makes one dosing interval differ from the one before."""
    graph, time = equations.graph, equations.time
    roots = [x for s in states for x in (s.drift, *s.noise.values())]
    roots += [x for dose in equations.doses for x in dose.options.values()]
    roots = substitute(
        roots, dict.fromkeys(_times_after_doses(roots, time), graph.input("row time"))
    )
    return _free_of_states(roots, states, time)


def with_trends_held(equations: Equations, states: list[State]) -> list[State]:
    """For a steady state, which looks back for ever: a trend in a rate, traced back past time 0,
    would take it to 0 or beyond. So it is held there. Cycles, comparisons and tad are left as they
    are."""
    graph, time, symbols = equations.graph, equations.time, [s.symbol for s in states]
    tads = _times_after_doses([x for s in states for x in (s.drift, *s.noise.values())], time)
    held = time.then("max", graph.input("earliest time"))

    def in_trend(node: Expr) -> Expr | None:
        is_kept = node in tads or node.op in ("sin", "cos", "tan", *_JUMPS)
        return node if is_kept else held if node is time else None

    def in_rate(node: Expr) -> Expr | None:
        if node.op in ("input", "add", "sub", "where", *_JUMPS) or not node.uses(symbols):
            return None
        return graph.apply(
            node.op, *(x if x.uses(symbols) else rewrite(x, in_trend) for x in node.args)
        )

    return [s.rewritten(lambda x: rebuilt([x], in_rate)[0]) for s in states]


def linear_terms(states: list[State], n_noisy: int, motions: list[str]) -> list[Expr] | None:
    """slope[n][n], offset[n] and diffusion[m][m], if these are constant between switches."""
    if not states:
        return []
    graph, symbols = states[0].symbol.graph, [s.symbol for s in states]
    clock, rows = graph.input("clock"), []
    for s in states:
        terms = affine(s.drift, symbols)
        if not terms or s.drift.uses([clock]):
            return None
        if any(g.uses([*symbols, clock]) for g in s.noise.values()):
            return None
        rows.append(terms)
    loadings = [[s.noise.get(name, graph.zero) for name in motions] for s in states[:n_noisy]]
    diffusion = [
        graph.total(x * y for x, y in (zip(a, b) if i <= j else zip(b, a)))
        for i, a in enumerate(loadings)
        for j, b in enumerate(loadings)
    ]
    return [*(x for row in rows for x in row[:-1]), *(row[-1] for row in rows), *diffusion]


def is_linear_in(noisy: list[State]) -> bool:
    """Whether the equations are linear in the noisy states. The coefficients may follow the time
    and the other states."""
    symbols = [s.symbol for s in noisy]
    return all(
        affine(s.drift, symbols) and not any(g.uses(symbols) for g in s.noise.values())
        for s in noisy
    )


def linear_upstream(states: list[State]) -> list[State]:
    """The states that make a linear system of their own, with constant coefficients between
    switches."""
    symbols, clock = [s.symbol for s in states], states[0].symbol.graph.input("clock")
    others = [s for s in states if s.drift.uses([clock]) or not affine(s.drift, symbols)]
    others += driven_by(others, states)
    return [s for s in states if s not in others]


def with_closed_form(linear: list[State]) -> list[State]:
    """Of states that make a linear system, those that have a closed form."""
    symbols = [s.symbol for s in linear]
    slopes = [(affine(s.drift, symbols) or [])[:-1] for s in linear]
    return [linear[i] for i in solvable_states(slopes)]


def by_coupling(states: list[State]) -> list[State]:
    """A hub, such as the blood among organs, goes last, to keep the Jacobian's factors sparse."""
    return sorted(states, key=lambda s: sum(s.drift.uses([x.symbol]) for x in states))


def regime(states: list[State]) -> list[Expr]:
    """A number that changes whenever the drift jumps with the states, if it can."""
    symbols = [s.symbol for s in states]
    nodes = [x for x in nodes_of(s.drift for s in states) if x.uses(symbols)]
    jumps = [x for x in nodes if x.op in _JUMPS]
    jumps += [x.args[1].then("lt", 0) for x in nodes if x.op == "div" and x.args[1].uses(symbols)]
    if not jumps:
        return []
    return [symbols[0].graph.total(x * math.log(k + 2) for k, x in enumerate(jumps))]


def slopes_of(
    motion: Motion, dynamics: list[Expr], states: list[State], m: int, q: int
) -> list[Expr]:
    symbols = [s.symbol for s in states]
    if motion is not Motion.STEPPED:
        if motion is not Motion.ODE:
            return []
        return jacobian(dynamics[: len(states)], [*symbols, symbols[0].graph.input("clock")])
    graph, loadings = symbols[0].graph, dynamics[len(states) :]
    # Only the noise as written counts: what the scheme adds to it changes nothing in the limit.
    varies = [any(g.uses(symbols[:m]) for g in s.noise.values()) for s in states]
    noise = [
        graph.total(loadings[i * q + k] * graph.input("normal", k) for k in range(q) if varies[i])
        for i in range(m)
    ]
    stretches = jacobian(noise, symbols[:m])
    for i in range(0, m * m, m + 1):  # sqrt's slope is unbounded near 0, but a step's effect is not
        stretches[i] = stretches[i] / (stretches[i].then("abs") * 3 + 1)
    return [a + b for a, b in zip(jacobian(dynamics[:m], symbols[:m]), stretches)]


def driven_states_of(noisy: list[State], motions: list[str]) -> list[int]:
    """For each Brownian motion, the first state that it drives and that no earlier one has taken,
    or -1."""
    driven_states: list[int] = []
    for name in motions:
        free = [i for i, s in enumerate(noisy) if name in s.noise and i not in driven_states]
        driven_states.append(free[0] if free else -1)
    return driven_states
