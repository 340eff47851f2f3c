"""What kind of model the equations make, and so how its likelihood is computed."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..core.layout import Kind, Motion
from .calculus import jacobian, quotient, split_exponential
from .equations import Effect, Equations, Output, State
from .expressions import Expr, affine, nodes_of, rebuilt, rewrite
from .positive import on_log_scales, truncated
from .scheme import weak_step
from .tokens import fault

_JUMPS = ("lt", "le", "eq", "floor")


class Measurement(NamedTuple):
    """An output's three sections of the tape."""

    kind: Kind
    normal: list[Expr]
    density: list[Expr]
    arguments: list[Expr]
    has_long_tails: bool = False  # in the states, beyond those of the normal stand-in


@dataclass(frozen=True)
class System:
    """The results of the tape's sections, in the layouts of src_c/engine.h."""

    effects: list[Effect]
    states: list[State]  # the noisy ones first
    outputs: list[Output]
    n_noisy: int
    leads: list[int]  # for each of a step's normals
    motion: Motion
    start: list[Expr]
    switches: list[Expr]
    resets: list[Expr]
    dynamics: list[Expr]
    slopes: list[Expr]
    measurements: list[Measurement]
    out_of_reach: list[Output]  # exact ones that the last step's noise cannot meet

    @property
    def n_noises(self) -> int:
        return len(self.leads)

    @property
    def needs_particles(self) -> bool:
        is_general = any(m.kind is Kind.GENERAL for m in self.measurements)
        return self.n_noisy > 0 and (self.motion is Motion.STEPPED or is_general)

    @property
    def results(self) -> list[Expr]:
        """All that the likelihood given the effects depends on."""
        measured = [x for measurement in self.measurements for x in measurement.arguments]
        return [*self.start, *self.switches, *self.resets, *self.dynamics, *measured]

    def require_reach(self) -> None:
        """Particles meet an exact measurement by the noise of the last step before it."""
        for output in self.out_of_reach:
            raise fault(
                output.line,
                f"{output.name} is measured exactly, so particles need noise of its own for it: in "
                "its state's equation, or in continuous time in one that drives that state "
                "directly. Give it a small error instead.",
            )

    def with_output(self, output: Output) -> "System":
        """With one more output, which is taken before the others."""
        measurement = _measurement(output, self.states[: self.n_noisy])
        return replace(
            self, outputs=[output, *self.outputs], measurements=[measurement, *self.measurements]
        )


def system_of(
    equations: Equations, *, impute: bool = False, zeros: Collection[Expr] = ()
) -> System:
    """Random starts are left to the filter, unless they are better treated as effects: because
    they are not normal, or because no particles are then needed.

    With `impute`, noisy equations are taken in sub-steps even if their transition is known.
    Noise that has one of the `zeros` as a factor is left out.
    """
    states = [
        replace(
            s, noise={k: g for k, g in s.noise.items() if not any(quotient(g, x) for x in zeros)}
        )
        for s in equations.states
    ]
    states, outputs = on_log_scales(equations, states)
    normal = [
        x
        for x in equations.random_starts
        if all(affine(s.start, [x.deviate]) for s in states)
        and any(s.start.uses([x.deviate]) for s in states)
    ]
    if not all(affine(s.start, [x.deviate for x in normal]) for s in states):
        normal = []
    system = _system(equations, states, outputs, normal, impute)
    if system.needs_particles and normal and not any(output.is_exact for output in outputs):
        other = _system(equations, states, outputs, [], impute)
        system = system if other.needs_particles else other
    if system.needs_particles:
        system.require_reach()
    return system


def _system(
    equations: Equations,
    states: list[State],
    outputs: list[Output],
    filtered: list[Effect],
    impute: bool,
) -> System:
    graph, deviates = equations.graph, [s.deviate for s in filtered]
    noisy = _noisy_states(states, deviates)
    states, m = [*noisy, *(s for s in states if s not in noisy)], len(noisy)
    motions = list(dict.fromkeys(name for s in noisy for name in s.noise))
    switches: list[Expr] = []
    if not equations.is_discrete:
        states, switches = _with_clock(truncated(equations, states), equations.time)

    linear = None if impute and m and not equations.is_discrete else _linear(states, m, motions)
    width = m if linear is not None else max(len(motions), len(deviates))
    motions += [""] * (width - len(motions)) if linear is None else []
    if linear is not None:
        motion, dynamics = Motion.LINEAR, linear
    elif equations.is_discrete:
        roots = [s.noise.get(name, graph.zero) for s in noisy for name in motions]
        motion, dynamics = Motion.STEPPED, [*(s.drift for s in states), *roots]
    elif m:
        motion, dynamics = Motion.STEPPED, weak_step(states, m, motions)
    else:
        motion, dynamics = Motion.ODE, [*(s.drift for s in states), *_regime(states)]

    dynamics = _by_reciprocals(dynamics, states)

    starts = [affine(s.start, deviates) or [] for s in states]
    padding = [graph.zero] * (width - len(deviates))
    kept = [
        1 - graph.input("row of", s.reset_after) if s.reset_after else graph.one for s in states
    ]
    return System(
        effects=[*equations.effects, *(s for s in equations.random_starts if s not in filtered)],
        states=states,
        outputs=outputs,
        n_noisy=m,
        leads=list(range(m)) if motion is Motion.LINEAR else _leads(noisy, motions),
        motion=motion,
        start=[*(t[-1] for t in starts), *(x for t in starts[:m] for x in t[:-1] + padding)],
        switches=switches,
        resets=kept if any(s.reset_after for s in states) else [],
        dynamics=dynamics,
        slopes=_slopes(motion, dynamics, states, m, width),
        measurements=[_measurement(_floored(output, states), noisy) for output in outputs],
        out_of_reach=[]
        if motion is Motion.LINEAR and not equations.is_discrete
        else _out_of_reach(outputs, noisy, motion, dynamics[len(states) :], width),
    )


def _out_of_reach(
    outputs: list[Output], noisy: list[State], motion: Motion, roots: list[Expr], width: int
) -> list[Output]:
    """Each exact output claims one of the step's normals that move it."""
    free, left = list(range(width)), []
    for output in (output for output in outputs if output.is_exact):
        zero = output.args[0].graph.zero
        moved = [i for i, s in enumerate(noisy) if output.args[0].uses([s.symbol])]
        if motion is Motion.LINEAR:
            reach = [k for k in free if k in moved and noisy[k].noise]
        else:
            reach = [k for k in free if any(roots[i * width + k] is not zero for i in moved)]
        if reach:
            own = [k for k in reach if k in moved]
            free.remove((own or reach)[0])
        else:
            left.append(output)
    return left


def _regime(states: list[State]) -> list[Expr]:
    """A number that changes whenever the drift jumps with the states, if it can."""
    symbols = [s.symbol for s in states]
    nodes = [x for x in nodes_of(s.drift for s in states) if x.uses(symbols)]
    jumps = [x for x in nodes if x.op in _JUMPS]
    jumps += [x.args[1].then("lt", 0) for x in nodes if x.op == "div" and x.args[1].uses(symbols)]
    if not jumps:
        return []
    return [symbols[0].graph.total(x * math.log(k + 2) for k, x in enumerate(jumps))]


def _slopes(
    motion: Motion, dynamics: list[Expr], states: list[State], m: int, q: int
) -> list[Expr]:
    symbols = [s.symbol for s in states]
    if motion is not Motion.STEPPED:
        return jacobian(dynamics[: len(states)], symbols) if motion is Motion.ODE else []
    graph, roots = symbols[0].graph, dynamics[len(states) :]
    # Only the noise as written counts: what the scheme adds to it changes nothing in the limit.
    varies = [any(g.uses(symbols[:m]) for g in s.noise.values()) for s in states]
    noise = [
        graph.total(roots[i * q + k] * graph.input("normal", k) for k in range(q) if varies[i])
        for i in range(m)
    ]
    stretches = jacobian(noise, symbols[:m])
    for i in range(0, m * m, m + 1):  # a root's slope has no bound near 0, but a step's effect has
        stretches[i] = stretches[i] / (stretches[i].then("abs") * 3 + 1)
    return [a + b for a, b in zip(jacobian(dynamics[:m], symbols[:m]), stretches)]


def _by_reciprocals(roots: list[Expr], states: list[State]) -> list[Expr]:
    """Division is slow, so a state is multiplied instead by a reciprocal that can be hoisted."""
    symbols = [s.symbol for s in states]

    def multiplied(node: Expr) -> Expr | None:
        if node.op == "div" and node.args[0].uses(symbols) and not node.args[1].uses(symbols):
            return node.args[0] * (1 / node.args[1])
        return None

    return rebuilt(roots, multiplied)


def _leads(noisy: list[State], motions: list[str]) -> list[int]:
    leads: list[int] = []
    for name in motions:
        free = [i for i, s in enumerate(noisy) if name in s.noise and i not in leads]
        leads.append(free[0] if free else -1)
    return leads


def _noisy_states(states: list[State], deviates: list[Expr]) -> list[State]:
    """Those with noise or a random start, and those that they drive."""
    noisy = [s for s in states if s.noise or s.start.uses(deviates)]
    for driver in noisy:
        noisy += [s for s in states if s not in noisy and s.drift.uses([driver.symbol])]
    return noisy


def _with_clock(states: list[State], time: Expr) -> tuple[list[State], list[Expr]]:
    """Comparisons on t keep the leg's time, which lies between switches; any other t becomes the
    running clock. Also returns the times at which the comparisons switch."""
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
                    f"d{s.name} jumps at times that cannot be foreseen, so a solver could step "
                    "over them. Compare t itself, as in (2 < t < 3), or use a column.",
                )
    moved = {node: node for node in crossings} | {time: time.graph.input("clock")}
    states = [s.rewritten(lambda x: rewrite(x, moved.get)) for s in states]
    return states, list(dict.fromkeys(crossings.values()))


def _linear(states: list[State], n_noisy: int, motions: list[str]) -> list[Expr] | None:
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
    roots = [[s.noise.get(name, graph.zero) for name in motions] for s in states[:n_noisy]]
    diffusion = [
        graph.total(x * y for x, y in (zip(a, b) if i <= j else zip(b, a)))
        for i, a in enumerate(roots)
        for j, b in enumerate(roots)
    ]
    return [*(x for row in rows for x in row[:-1]), *(row[-1] for row in rows), *diffusion]


def _floored(output: Output, states: list[State]) -> Output:
    """A measurement sees a truncated state as the equations do, unless it is linear in it."""
    floors = {s.symbol: s.value for s in states if s.value.op == "max"}
    args = [x if affine(x, floors) else rewrite(x, floors.get) for x in output.args]
    return replace(output, args=args)


def _measurement(output: Output, noisy: list[State]) -> Measurement:
    symbols, args, family = [s.symbol for s in noisy], output.args, output.family
    y = args[0].graph.input("measured")
    if output.is_exact and not args[0].uses(symbols):
        raise fault(
            output.line,
            f"{output.name} is measured exactly, but no system noise reaches it, so the data have "
            f"no likelihood. Add a dW term, or write: observe {output.name} ~ Normal(..., sigma)",
        )
    mean, variance, link_slope = family.moments(y, *args)
    terms = affine(mean, symbols)
    density = [] if output.is_exact else _by_reciprocals([family.log_density(y, *args)], noisy)
    if family.is_normal and terms and not variance.uses(symbols):
        return Measurement(Kind.NORMAL, [*args, *terms[:-1]], density, args)
    if output.is_exact:
        raise fault(
            output.line,
            f"{output.name} is measured exactly, so it must be linear in the states that have "
            "noise. Transform the column so that it is, or give it a small error.",
        )
    if family.is_normal and not mean.uses(symbols) and variance.uses(symbols):
        # Only the spread tells of the states, as in stochastic volatility: a line for the log SD.
        square, guided = (y - mean) * (y - mean) / variance, args[1].then("log")
        weight = (square + 1).then("max", 2)
        normal = [y - (square - 1) / weight, 1 / weight.then("sqrt"), *jacobian([guided], symbols)]
        return Measurement(Kind.GENERAL, normal, density, args, has_long_tails=True)
    slopes, is_known = jacobian([mean], symbols), not any(x.uses(symbols) for x in args)
    if family.is_normal and variance.uses(symbols):
        # An SD that follows the states gives the likelihood a long tail, which a guide must cover.
        variance = variance * 2 + (y - mean) * (y - mean) / 10
    if link_slope and terms:
        variance = variance.then("max", 0.5)  # or a count of 0 would pass for an exact measurement
    elif link_slope and not is_known:
        # Newton's step on a log or logit overshoots from afar. This bounds it, with the same score.
        residual = y - mean
        share = link_slope / link_slope.then("max", (link_slope + residual.then("abs") - 1) / 2)
        mean, variance = y - residual * share, variance * share
    normal = [mean, variance.then("sqrt"), *slopes]
    if is_known:
        return Measurement(Kind.KNOWN, normal, density, args)
    exponent, factor = split_exponential(args[0], symbols)
    is_log_linear = affine(exponent, symbols) and not factor.uses(symbols)
    is_tame = link_slope and is_log_linear and not any(x.uses(symbols) for x in args[1:])
    return Measurement(Kind.GENERAL, normal, density, args, has_long_tails=not is_tame)
