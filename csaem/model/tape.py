"""Lays a system out as registers and sections of instructions.

Whatever stays the same throughout a subject is hoisted into the first section, and runs once.
"""

import numpy as np

from ..core import native
from ..core.layout import Program, Section
from .equations import Equations
from .expressions import Expr, nodes_of
from .structure import System


def build_program(
    equations: Equations,
    system: System,
    population: list[Expr],
    fixed: list[Expr],
    varying: list[Expr],
) -> Program:
    """`fixed` and `varying` are the covariates, in the order of the events' columns."""
    changing = [*varying, equations.time, *(state.symbol for state in system.states)]
    inputs = [*equations.parameter_symbols, *(e.deviate for e in system.effects), *fixed, *changing]
    values = [effect.value for effect in system.effects]
    later = [values, system.start, system.switches, system.dynamics, *system.measurements]

    nodes = nodes_of([*population, *values, *system.results])
    constants = [node for node in nodes if node.value is not None]
    layout = [*inputs, *constants, *(node for node in nodes if node.args)]
    register = {node: number for number, node in enumerate(layout)}

    def section(steps: list[Expr], results: list[Expr]) -> Section:
        code = [
            [native.OPCODES[node.op], register[node], *[register[x] for x in node.args * 3][:3]]
            for node in steps
            if node.args
        ]
        registers = [register[x] for x in results]
        return Section(np.array(code, np.int32).reshape(-1, 5), np.array(registers, np.int32))

    hoisted = [node for node in nodes_of([*values, *system.results]) if not node.uses(changing)]
    return Program(
        n_parameters=len(equations.parameters),
        n_effects=len(system.effects),
        n_fixed=len(fixed),
        n_varying=len(varying),
        n_states=len(system.states),
        n_noisy=system.n_noisy,
        n_outputs=len(equations.outputs),
        n_registers=len(layout),
        steady=not any(x.uses(changing) for x in system.dynamics),
        discrete=equations.is_discrete,
        nonlinear=system.step_obstacle is not None,
        constants=np.array([node.value for node in constants], dtype=float),
        sections=[
            section(hoisted, []),
            section(nodes_of(population), population),
            *(section(nodes_of(results, set(hoisted)), results) for results in later),
        ],
    )
