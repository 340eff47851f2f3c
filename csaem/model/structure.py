"""What kind of model the equations make, and so which filters can run it."""

from dataclasses import dataclass
from typing import NamedTuple

from ..errors import ModelError
from .equations import Effect, Equations, Output, State
from .expressions import Expr, affine, nodes_of, rewrite
from .tokens import fault


class Obstacle(NamedTuple):
    """Why the Kalman filter does not apply."""

    line: int
    cause: str


@dataclass(frozen=True)
class System:
    """The results of the tape's sections, in the layouts of src_c/engine.h."""

    effects: list[Effect]
    states: list[State]  # the noisy ones first
    n_noisy: int
    start: list[Expr]
    switches: list[Expr]
    dynamics: list[Expr]
    measurements: list[list[Expr]]
    step_obstacle: Obstacle | None  # a step in discrete time that is not linear
    measurement_obstacle: Obstacle | None

    @property
    def obstacle(self) -> Obstacle | None:
        return self.step_obstacle or self.measurement_obstacle

    @property
    def results(self) -> list[Expr]:
        """All that the likelihood given the effects depends on."""
        measured = [x for measurement in self.measurements for x in measurement]
        return [*self.start, *self.switches, *self.dynamics, *measured]


def system_of(equations: Equations) -> System:
    """Random starts are left to the filter, unless they are better treated as effects: because
    they are not normal, or because the Kalman filter then applies."""
    normal = [s for s in equations.random_starts if affine(s.value, [s.deviate])]
    if not all(affine(s.start, [x.deviate for x in normal]) for s in equations.states):
        normal = []
    system = _system(equations, normal)
    if system.measurement_obstacle and normal:
        exact = any(output.scale is None for output in equations.outputs)
        if not exact and not (other := _system(equations, [])).obstacle:
            return other
    return system


def _system(equations: Equations, filtered: list[Effect]) -> System:
    deviates = [s.deviate for s in filtered]
    noisy = _noisy_states(equations.states, deviates)
    states = [*noisy, *(s for s in equations.states if s not in noisy)]
    rows, obstacle = _linear_rows(equations, states)
    measured = [_measurement(output, noisy) for output in equations.outputs]
    switches = (
        [] if equations.is_discrete else [x for s in states for x in _switches(s, equations.time)]
    )
    return System(
        effects=[*equations.effects, *(s for s in equations.random_starts if s not in filtered)],
        states=states,
        n_noisy=len(noisy),
        start=_start(states, len(noisy), deviates),
        switches=list(dict.fromkeys(switches)),
        dynamics=[
            *(x for row in rows for x in row[:-1]),
            *(row[-1] for row in rows),
            *_diffusion(noisy),
        ],
        measurements=[results for results, _ in measured],
        step_obstacle=obstacle,
        measurement_obstacle=next((obstacle for _, obstacle in measured if obstacle), None),
    )


def _unsupported(line: int, what: str) -> ModelError:
    return fault(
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
    terms = [affine(state.start, deviates) or [] for state in states]
    return [t[-1] for t in terms] + _outer_square(
        [[t[0].graph.zero, *t[:-1]] for t in terms[:n_noisy]]
    )


def _linear_rows(
    equations: Equations, states: list[State]
) -> tuple[list[list[Expr]], Obstacle | None]:
    """Each state's slopes and offset. A step that is not linear is all offset."""
    symbols, rows = [s.symbol for s in states], []
    for state in states:
        split = affine(state.drift, symbols)
        if split and not any(factor.uses(symbols) for factor in state.noise.values()):
            rows.append(split)
            continue
        cause = f"the noise of {state.name} depends on a state"
        if not split:
            part = "next value" if equations.is_discrete else "drift"
            cause = f"the {part} of {state.name} is not linear in the states"
        if not equations.is_discrete:
            raise _unsupported(state.line, cause)
        no_slopes = [equations.graph.zero] * len(states)
        return [[*no_slopes, s.drift] for s in states], Obstacle(state.line, cause)
    return rows, None


def _diffusion(noisy: list[State]) -> list[Expr]:
    motions = ["", *dict.fromkeys(name for s in noisy for name in s.noise)]
    return _outer_square(
        [[s.noise.get(name, s.symbol.graph.zero) for name in motions] for s in noisy]
    )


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


def _measurement(output: Output, noisy: list[State]) -> tuple[list[Expr], Obstacle | None]:
    symbols, zero = [s.symbol for s in noisy], output.location.graph.zero
    if not output.scale and not output.location.uses(symbols):
        raise fault(
            output.line,
            f"{output.name} is measured exactly, but no system noise reaches it, so the data have "
            f"no likelihood. Add a dW term, or write: observe {output.name} ~ Normal(..., sigma)",
        )
    split, cause = affine(output.location, symbols), None
    if not split:
        cause = f"{output.name} is not linear in the states that have noise"
    elif output.scale and output.scale.uses(symbols):
        cause = f"the SD of {output.name} depends on a state that has noise"
    gradient = split[:-1] if split else [zero] * len(symbols)
    obstacle = Obstacle(output.line, cause) if cause else None
    return [output.location, output.scale or zero, *gradient], obstacle
