"""Lays a system out as registers and sections of instructions.

Whatever stays the same throughout a subject, or throughout a segment, is hoisted into a section of
its own, and runs once.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np

from ..runtime import native
from .closed_form import responses
from .equations import Equations
from .families.censoring import chances
from .structure import System
from .symbolic.expressions import Expr, affine, nodes_of
from .symbolic.program import Motion, Program, Section


def build_program(
    equations: Equations,
    system: System,
    population: list[Expr],
    fixed: list[Expr],
    varying: list[Expr],
    *,
    tails: bool = False,
    prior: Expr | None = None,
) -> Program:
    """`fixed` and `varying` are the covariates, in the order of the events' columns."""
    graph, states = equations.graph, [state.symbol for state in system.states]
    clock, step, measured = map(graph.input, ("clock", "step", "measured"))
    normals = [graph.input("normal", k) for k in range(system.n_noises)]
    inflows = [graph.input("inflow", k) for k in range(len(system.targets))]
    origins = [graph.input("origin", k) for k in range(system.n_closed)]
    changing = [*varying, equations.time, clock, step, measured, *inflows, *normals]
    changing += [*states, *origins]
    inputs = [*equations.parameter_symbols, *(e.deviate for e in system.effects), *fixed, *changing]
    before = [
        [*(e.value for e in system.effects), *(e.normal for e in system.effects)],
        system.start,
        [state.value for state in system.states],
        system.switches,
        system.resets,
        system.dose_results,
    ]
    after = [
        part
        for output, m in zip(system.outputs, system.measurements)
        for part in (
            m.normal,
            m.density,
            m.arguments,
            chances(output, m.arguments) if tails else [],
        )
    ]
    moving = [*system.dynamics, *system.slopes]
    free, forced = responses(*_closed_system(system), origins, step)
    n_stepped = len(states) - system.n_closed
    stepped = [*system.dynamics[:n_stepped], *system.dynamics[len(states) :]]
    roots = [*moving, *free, *forced, *(x for results in [*before, *after] for x in results)]

    priors = [prior] if prior else []
    nodes = nodes_of([*population, *priors, *roots])
    constants = [node for node in nodes if node.value is not None]
    layout = [*inputs, *constants, *(node for node in nodes if node.args)]
    register = {node: number for number, node in enumerate(layout)}

    n_uses = Counter([*population, *priors, *roots, *(x for node in nodes for x in node.args)])

    def section(wanted: list[Expr], done: Collection[Expr], *, is_read: bool = True) -> Section:
        code = [
            [native.OPCODES[op], register[node], *[register[x] for x in args * 3][:3]]
            for node, (op, args) in _fused(nodes_of(wanted, done), n_uses).items()
        ]
        registers = [register[x] for x in wanted if is_read]
        return Section(np.array(code, np.int32).reshape(-1, 5), np.array(registers, np.int32))

    by_subject = {node for node in nodes_of(roots) if not node.uses(changing)}
    by_segment = {node for node in nodes_of(moving) if not node.uses([clock, *normals, *states])}
    by_segment |= {node for node in nodes_of([*free, *forced]) if not node.uses([step])}
    return Program(
        n_parameters=len(equations.parameters),
        n_effects=len(system.effects),
        n_fixed=len(fixed),
        n_varying=len(varying),
        n_states=len(states),
        n_noisy=system.n_noisy,
        n_closed=system.n_closed,
        n_transit=system.n_transit,
        n_noises=system.n_noises,
        n_registers=len(layout),
        motion=system.motion,
        steady=not any(x.uses(changing) for x in system.dynamics),
        discrete=equations.is_discrete,
        kinds=np.array([m.kind for m in system.measurements], np.int32),
        has_tails=tails,
        has_prior=bool(priors),
        has_delays=system.n_dose_edges > 0,
        targets=np.array(system.targets, np.int32),
        leads=np.array(system.leads, np.int32),
        has_varying_noise=any(x.uses(normals) for x in system.slopes),
        is_defensive=any(m.has_long_tails for m in system.measurements),
        constants=np.array([node.value for node in constants], dtype=float),
        sections=[
            section(list(by_subject), (), is_read=False),
            section(population, ()),
            *(section(results, by_subject) for results in before),
            section(priors, ()),
            section(list(by_segment), by_subject, is_read=False),
            section(system.dynamics, by_segment),
            section(system.slopes, {*by_segment, *nodes_of(system.dynamics)}),
            section(stepped if system.motion is Motion.ODE else [], by_segment),
            section(free, by_segment),
            section(forced, by_segment),
            *(section(results, by_subject) for results in after),
        ],
    )


def _closed_system(system: System) -> tuple[list[list[Expr]], list[Expr]]:
    """The slopes and offsets of the states that have a closed form."""
    n, first, dynamics = len(system.states), len(system.states) - system.n_closed, system.dynamics
    if system.motion is Motion.ODE:
        symbols = [state.symbol for state in system.states[first:]]
        rows = [affine(drift, symbols) or [] for drift in dynamics[first:n]]
    else:
        rows = [[*dynamics[i * n : (i + 1) * n], dynamics[n * n + i]] for i in range(first, n)]
    return [row[:-1] for row in rows], [row[-1] for row in rows]


def _fused(nodes: list[Expr], n_uses: Counter[Expr]) -> dict[Expr, tuple[str, tuple[Expr, ...]]]:
    """Each node's instruction. A product that only one sum uses is folded into it."""
    steps = {node: (node.op, node.args) for node in nodes if node.args}
    for node in [node for node in nodes if node.op in ("add", "sub")]:
        left, right = node.args
        ops = ("mul_add", "mul_add") if node.op == "add" else ("mul_sub", "sub_mul")
        for op, product, other in zip(ops, (left, right), (right, left)):
            if product.op == "mul" and product in steps and n_uses[product] == 1:
                steps[node] = op, (*steps.pop(product)[1], other)
                break
    return steps
