"""Correlations among effects, among Brownian motions, and among random starts."""

from collections.abc import Callable

from ..runtime.errors import suggestion
from .language.scope import Scope
from .language.statements import BROWNIAN, Statement
from .language.tokens import fault
from .symbolic.expressions import Expr, inputs_of


class Correlations:
    """`values` are by pair, the later name first. `order` is that of the Cholesky factor."""

    def __init__(self, statements: list[Statement], scope: Scope) -> None:
        self._scope, self.values = scope, dict[tuple[str, str], Expr]()
        self._rows: dict[str, dict[str, Expr]] = {}
        effects = [s.name for s in statements if s.kind == "effect"]
        starts = [s.name for s in statements if s.kind == "start" and s.form and s.args]
        motions = list(
            dict.fromkeys(n for s in statements for n in s.names if BROWNIAN.fullmatch(n))
        )
        known, self._pairs = (
            list(dict.fromkeys([*effects, *starts, *motions])),
            dict[tuple[str, str], Statement](),
        )
        for s in (s for s in statements if s.kind == "corr"):
            for name in (name for name in s.keys if name not in known):
                cause = (
                    f"'{name}' is not an effect with a continuous distribution, a state with a "
                    "Normal or LogNormal start, or a Brownian motion that an equation uses."
                )
                raise fault(s.line, cause + suggestion(name, known))
            if not any({*s.keys} <= {*kind} for kind in (effects, starts, motions)):
                raise fault(
                    s.line,
                    "a correlation joins two effects, two random starts or two Brownian motions. "
                    "To correlate a start with an effect, make it an effect too: X(0) = x0.",
                )
            if len({scope.declared[n].partner.casefold() for n in s.keys if n in effects}) > 1:
                raise fault(s.line, "correlated effects must be drawn on the same occasions.")
            earlier, later = sorted(s.keys, key=known.index)
            if (given := self._pairs.setdefault((later, earlier), s)) is not s:
                raise fault(s.line, f"this correlation is already given on line {given.line}.")
        self._blocks = {name: {name} for name in known}
        for later, earlier in self._pairs:
            joined = self._blocks[later] | self._blocks[earlier]
            self._blocks |= dict.fromkeys(joined, joined)
        self.order = [name for name in known if len(self._blocks[name]) > 1]

    def needs(self, name: str) -> list[str]:
        """A row of the factor needs every earlier row of its block, and its own correlations."""
        given = [n for (later, _), s in self._pairs.items() if later == name for n in s.names]
        return [*self._above(name), *given]

    def mix(self, name: str, unit: Callable[[str], Expr]) -> dict[Expr, Expr]:
        """The name's row of the Cholesky factor, by the independent variables that `unit` names."""
        return {unit(other): weight for other, weight in self._row(name).items()}

    def _above(self, name: str) -> list[str]:
        earlier = self.order[: self.order.index(name)] if name in self.order else []
        return [other for other in earlier if other in self._blocks[name]]

    def _row(self, name: str) -> dict[str, Expr]:
        if name in self._rows:
            return self._rows[name]
        graph, row = self._scope.graph, dict[str, Expr]()
        for earlier in self._above(name):
            if statement := self._pairs.get((name, earlier)):
                self.values[name, earlier] = self._value(statement)
            above = self._row(earlier)
            shared = graph.total(row[k] * above[k] for k in row if k in above)
            rest = self.values.get((name, earlier), graph.zero) - shared
            if rest is not graph.zero:
                row[earlier] = rest / above[earlier]
        row[name] = (1 - graph.total(x * x for x in row.values())).then("sqrt")
        if (own := row[name].value) is not None and not own > 0:
            line = max(s.line for (later, _), s in self._pairs.items() if later == name)
            raise fault(line, f"the correlations of {name} contradict those of the others.")
        return self._rows.setdefault(name, row)

    def _value(self, statement: Statement) -> Expr:
        (value,) = self._scope.resolve(statement)
        parameters = sum(x.input_bits for x in inputs_of([value], "parameter"))
        if value.input_bits != parameters:
            raise fault(statement.line, "a correlation may use only parameters and numbers.")
        if value.value is not None and abs(value.value) >= 1:
            raise fault(statement.line, "a correlation must lie strictly between -1 and 1.")
        return value
