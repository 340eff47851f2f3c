"""What each name in a model means, and the order in which its statements can be resolved."""

import graphlib
import math
from collections.abc import Callable, Iterable

from ..symbolic.expressions import Expr, Graph, inputs_of, substitute
from .statements import BROWNIAN, Statement
from .tokens import fault

_RESERVED = {"t": "time", "dt": "the step in time", "pi": "the number 3.14159..."}
_DECLARING = ("parameter", "definition", "effect", "group", "equation")


def by_name(statements: Iterable[Statement], repeated: str) -> dict[str, Statement]:
    found: dict[str, Statement] = {}
    for s in statements:
        if found.setdefault(s.name, s) is not s:
            raise fault(s.line, f"'{s.name}' {repeated} on line {found[s.name].line}.")
    return found


def in_order(
    statements: dict[str, Statement], needs: Callable[[Statement], Iterable[str]]
) -> list[Statement]:
    """The statements, each after those that it needs."""
    needed = {name: [n for n in needs(s) if n in statements] for name, s in statements.items()}
    try:
        return [statements[name] for name in graphlib.TopologicalSorter(needed).static_order()]
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        steps = ", which uses ".join(f"'{n}' (line {statements[n].line})" for n in cycle[1:])
        cause = f"the definition is circular: '{cycle[0]}' uses {steps}."
        raise fault(statements[cycle[0]].line, cause) from None


class Scope:
    """Declared names first, then reserved ones; any other name is a data column."""

    def __init__(self, statements: list[Statement], graph: Graph) -> None:
        self.graph = graph
        declaring = [s for s in statements if s.kind in _DECLARING]
        self.declared = by_name(declaring, "is already declared")
        self.meanings = {
            "t": graph.input("time"),
            "tad": graph.input("time") - graph.input("dose time"),
            "dt": graph.input("differential", "dt"),
            "pi": graph.constant(math.pi),
        }
        for s in declaring:
            if s.name in _RESERVED or BROWNIAN.fullmatch(s.name):
                meaning = _RESERVED.get(s.name, "a step of Brownian motion")
                raise fault(s.line, f"'{s.name}' means {meaning}; choose another name.")
        self.column_lines: dict[str, int] = {}
        for s in statements:
            for name, line in s.names.items():
                if BROWNIAN.fullmatch(name):
                    self.meanings[name] = graph.input("differential", name)
                elif name not in self.declared and name not in (*_RESERVED, "tad"):
                    self.meanings[name] = graph.input("column", name)
                    self.column_lines.setdefault(name, line)
            if s.kind == "effect" and s.partner and s.partner not in self.column_lines:
                raise fault(s.line, f"'per' takes a column of the data, not '{s.partner}'.")
            for name, _ in inputs_of(s.args, "level").values():
                if name not in self.column_lines:
                    raise fault(s.line, f"only a column can be compared with text, not '{name}'.")

    def resolve(self, statement: Statement) -> list[Expr]:
        """The statement's expressions over the model's inputs alone."""
        names = inputs_of(statement.args, "name")
        meanings = {node: self.meanings[name] for node, (name,) in names.items()}
        resolved = substitute(statement.args, meanings)
        is_differential = statement.kind == "equation" and not statement.is_discrete
        if not is_differential and (found := inputs_of(resolved, "differential")):
            ((name,), *_) = found.values()
            cause = f"'{name}' belongs in an equation such as dX = (...)*dt + gamma*dW."
            raise fault(statement.line, cause)
        if any(x.value is not None and not math.isfinite(x.value) for x in resolved):
            raise fault(statement.line, "this is not a finite number, whatever the parameters are.")
        return resolved
