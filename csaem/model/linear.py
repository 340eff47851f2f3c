"""Recognises the models whose likelihood given the effects the Kalman filter computes exactly."""

from dataclasses import dataclass

from .equations import Effect, Equations, Output, State
from .expressions import Expr, affine, nodes_of, rewrite
from .tokens import fault


class NotLinear(Exception):
    """The filter does not apply, because of the given line."""

    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


@dataclass(frozen=True)
class LinearSystem:
    """The results of the tape's sections, in the layouts of src_c/engine.h."""

    effects: list[Effect]
    states: list[State]  # the noisy ones first
    n_noisy: int
    start: list[Expr]
    switches: list[Expr]
    dynamics: list[Expr]
    measurements: list[list[Expr]]

    @property
    def results(self) -> list[Expr]:
        """All that the likelihood given the effects depends on."""
        measured = [x for measurement in self.measurements for x in measurement]
        return [*self.start, *self.switches, *self.dynamics, *measured]


def linear_system(equations: Equations) -> LinearSystem:
    """Random starts are left to the filter if it can take them, and otherwise become effects."""
    starts = equations.random_starts
    normal = [s for s in starts if affine(s.value, [s.deviate])]
    for filtered in normal, []:
        try:
            return _system(equations, filtered)
        except NotLinear as obstacle:
            line, cause = obstacle.line, obstacle.cause
    raise fault(line, cause)


def _system(equations: Equations, filtered: list[Effect]) -> LinearSystem:
    deviates = [s.deviate for s in filtered]
    noisy = _noisy_states(equations.states, deviates)
    states = [*noisy, *(s for s in equations.states if s not in noisy)]
    dynamics, switches = _dynamics(equations, states, len(noisy))
    return LinearSystem(
        effects=[*equations.effects, *(s for s in equations.random_starts if s not in filtered)],
        states=states,
        n_noisy=len(noisy),
        start=_start(states, len(noisy), deviates),
        switches=switches,
        dynamics=dynamics,
        measurements=[_measurement(output, noisy) for output in equations.outputs],
    )


def _unsupported(line: int, what: str) -> NotLinear:
    return NotLinear(
        line,
        f"{what}. csaem cannot yet fit that: so far it fits equations that are linear in the "
        "states, with additive noise.",
    )


def _noisy_states(states: list[State], deviates: list[Expr]) -> list[State]:
    """Those with noise or a random start, and those that they drive."""
    noisy = [s for s in states if s.noise or s.start.uses(deviates)]
    for driver in noisy:
        noisy += [s for s in states if s not in noisy and s.drift.uses([driver.symbol])]
    return noisy


def _outer_square(rows: list[list[Expr]]) -> list[Expr]:
    """R R', flattened."""
    return [
        a[0].graph.total(x * y for x, y in (zip(a, b) if i <= j else zip(b, a)))
        for i, a in enumerate(rows)
        for j, b in enumerate(rows)
    ]


def _start(states: list[State], n_noisy: int, deviates: list[Expr]) -> list[Expr]:
    terms = []
    for state in states:
        if not (split := affine(state.start, deviates)):
            raise _unsupported(state.line, f"the start of {state.name} is not normal")
        terms.append(split)
    zero = [states[0].start.graph.zero] if states else []
    return [t[-1] for t in terms] + _outer_square([zero + t[:-1] for t in terms[:n_noisy]])


def _dynamics(
    equations: Equations, states: list[State], n_noisy: int
) -> tuple[list[Expr], list[Expr]]:
    symbols, zero = [s.symbol for s in states], equations.graph.zero
    motions = list(dict.fromkeys(name for s in states for name in s.noise))
    drifts, switches = [], []
    for state in states:
        if not (split := affine(state.drift, symbols)):
            raise _unsupported(state.line, f"the drift of {state.name} is not linear in the states")
        if any(factor.uses(symbols) for factor in state.noise.values()):
            raise _unsupported(state.line, f"the noise of {state.name} depends on a state")
        drifts.append(split)
        switches += _switches(state, equations.time)
    loadings = [[zero, *(s.noise.get(name, zero) for name in motions)] for s in states[:n_noisy]]
    slope, offset = [x for row in drifts for x in row[:-1]], [row[-1] for row in drifts]
    return slope + offset + _outer_square(loadings), list(dict.fromkeys(switches))


def _switches(state: State, time: Expr) -> list[Expr]:
    """The times at which comparisons on t change, which must be its only use."""
    parts = [state.drift, *state.noise.values()]
    crossings = {}
    for node in nodes_of(parts):
        is_test = node.op in ("lt", "le", "eq") and node.uses([time])
        if is_test and (line := affine(node.args[0] - node.args[1], [time])):
            crossings[node] = -line[1] / line[0]
    stand_ins = {node: time.graph.input("switch", node.number) for node in crossings}
    if any(rewrite(part, stand_ins.get).uses([time]) for part in parts):
        raise _unsupported(
            state.line,
            f"d{state.name} uses t other than in a comparison such as where(t < 2, a, b)",
        )
    return list(crossings.values())


def _measurement(output: Output, noisy: list[State]) -> list[Expr]:
    symbols, zero = [s.symbol for s in noisy], output.location.graph.zero
    split = affine(output.location, symbols)
    if not split:
        raise _unsupported(
            output.line, f"{output.name} is not linear in the states that have noise"
        )
    if output.scale and output.scale.uses(symbols):
        raise _unsupported(
            output.line, f"the SD of {output.name} depends on a state that has noise"
        )
    if not output.scale and not output.location.uses(symbols):
        raise NotLinear(
            output.line,
            f"{output.name} is measured exactly, but no system noise reaches it, so the data have "
            f"no likelihood. Add a dW term, or write: observe {output.name} ~ Normal(..., sigma)",
        )
    return [output.location, output.scale or zero, *split[:-1]]
