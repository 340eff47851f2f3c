"""Any expression in a model's names, along paths that have been drawn."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..data.binding.covariates import covariates_in
from ..model.occasions import on_occasions
from ..model.symbolic.expressions import Expr, evaluate, nodes_of, substitute
from ..runtime.arrays import Floats, Indices
from ..runtime.errors import DataError
from .problem import Problem

_OF_A_SUBJECT = ("parameter", "eta", "column", "level", "combination")


class Paths(NamedTuple):
    """Draws for a run of a problem's subjects, which begins with subject `first`."""

    first: int
    theta: Floats
    eta: Floats  # [draws][subjects][effects]
    combinations: Floats | None  # [draws][subjects], of the discrete effects
    time: Floats | None = None  # [draws][rows], if the rows were moved
    states: Floats | None = None  # [draws][rows][states]
    rows: Indices | None = None  # in order, if those two have only some of the subjects' rows

    def places(self, rows: Indices, problem: Problem) -> Indices:
        """Where the problem's rows are in `time` and `states`."""
        if self.rows is None:
            return rows - int(problem.timeline.first_row[self.first])
        return np.searchsorted(self.rows, rows)

    def on(self, rows: Indices, problem: Problem) -> "Paths":
        """With only these rows."""
        own = self.places(rows, problem)
        time, states = (x if x is None else x[:, own] for x in (self.time, self.states))
        return self._replace(time=time, states=states, rows=rows)

    def with_states(self, states: Floats) -> "Paths":
        """There may be several for each draw, one whole set after another."""
        turns = np.arange(len(states)) % len(self.eta)
        combinations, time = (x if x is None else x[turns] for x in (self.combinations, self.time))
        return Paths(self.first, self.theta, self.eta[turns], combinations, time, states, self.rows)

    @classmethod
    def single(cls, problem: Problem, theta: Floats, eta: Floats, states: Floats | None) -> "Paths":
        """One path for each subject, with the discrete effects as the problem has them."""
        fixed, has_groups = problem.engine.events.fixed, problem.model.equations.groups
        combinations = fixed[None, :, -1] if has_groups else None
        return cls(
            0, theta, eta[None], combinations, None, None if states is None else states[None]
        )


class Quantities:
    def __init__(self, problem: Problem, roots: list[Expr]) -> None:
        equations, binding = problem.model.equations, problem.binding
        meanings = on_occasions(equations.effects, dict(binding.features.occasions))[1]
        self._problem, self._roots = problem, substitute(roots, meanings)
        self._inputs = [x for x in nodes_of(self._roots) if x.op == "input"]
        packed = [*problem.covariates[0], *problem.covariates[1]]
        others = [x for x in self._inputs if x not in packed]
        self._covariates = covariates_in(binding, problem.timeline, others)

    def along(self, paths: Paths, rows: Indices) -> Floats:
        """Returns values[quantities][draws][rows], on some rows of the paths' subjects."""
        problem, timeline = self._problem, self._problem.timeline
        equations, system = problem.model.equations, problem.system
        subject, own = timeline.subject[rows] - paths.first, paths.places(rows, problem)
        values: dict[Expr, Any] = problem.covariates_on(rows)
        values |= {x: column[rows] for x, column in self._covariates.items()}
        values |= dict(zip(equations.parameter_symbols, paths.theta))
        for k, effect in enumerate(system.effects):
            if effect.eta in self._inputs:
                values[effect.eta] = paths.eta[:, subject, k]
        for k, state in enumerate(system.states):
            symbol = equations.graph.input("state", state.name)
            if symbol in self._inputs and paths.states is not None:
                values[symbol] = paths.states[:, own, k]
        if paths.combinations is not None:
            values[equations.graph.input("combination")] = paths.combinations[:, subject]
        if paths.time is not None:
            values[equations.time] = paths.time[:, own]
        found = np.empty((len(self._roots), len(paths.eta), len(rows)))
        for k, root in enumerate(self._roots):
            found[k] = evaluate(root, values)
        return found


def describes_a_subject(x: Expr) -> bool:
    """Whether it is free of the time, the states, and all that has gone before."""
    return all(n.label[0] in _OF_A_SUBJECT for n in nodes_of([x]) if isinstance(n.label, tuple))


def definitions_along(
    problem: Problem, paths: Paths, rows: Indices, names: list[str]
) -> dict[str, Floats]:
    """The named expressions along one draw. One that the model does not use may read a column that
    has gaps, and is then left out."""
    found, definitions = {}, problem.model.equations.definitions
    for name in names:
        with suppress(DataError):
            found[name] = Quantities(problem, [definitions[name]]).along(paths, rows)[0, 0]
    return found
