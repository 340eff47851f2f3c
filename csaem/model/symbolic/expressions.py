"""Expressions as a graph in which equal subexpressions are one node.

Nodes are numbered as they are made, so arguments always precede their users and every pass over an
expression is a plain loop. Operations are the tape's own, and nothing is reordered or expanded: a
formula is computed as its author wrote it.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import count

from numpy.typing import ArrayLike

from ...runtime import native
from ...runtime.errors import ModelError

MOST_NODES = 60_000


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Expr:
    """A constant or an input, told apart by `label`; or an operation on `args`."""

    graph: "Graph"
    number: int
    op: str
    args: tuple["Expr", ...]
    label: Hashable
    input_bits: int

    @property
    def value(self) -> float | None:
        """The number that this always is, if it is a constant."""
        return self.label if isinstance(self.label, float) else None

    def uses(self, inputs: Iterable["Expr"]) -> bool:
        return any(self.input_bits & x.input_bits for x in inputs)

    def __add__(self, other: "Operand") -> "Expr":
        return self.graph.apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Expr":
        return self.graph.apply("sub", self, other)

    def __mul__(self, other: "Operand") -> "Expr":
        return self.graph.apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Expr":
        return self.graph.apply("div", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return self.graph.apply("sub", other, self)

    def __rtruediv__(self, other: float) -> "Expr":
        return self.graph.apply("div", other, self)

    def __neg__(self) -> "Expr":
        return self.graph.apply("neg", self)

    def then(self, op: str, *others: "Operand") -> "Expr":
        """The operation with this as its first argument."""
        return self.graph.apply(op, self, *others)


Operand = Expr | float


class Graph:
    """Makes and owns the nodes of one model."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Expr] = {}
        self._numbers, self._bits = count(), count()
        self.zero, self.one = self.constant(0), self.constant(1)

    def constant(self, value: float) -> Expr:
        return self._node(repr(float(value) + 0.0), "constant", (), float(value) + 0.0, 0)

    def input(self, kind: str, *name: Hashable) -> Expr:
        key = (kind, *name)
        return self._nodes.get(key) or self._node(key, "input", (), key, 1 << next(self._bits))

    def apply(self, op: str, *operands: Operand) -> Expr:
        if operands[-1] is self.zero and op in ("add", "mul") and isinstance(operands[0], Expr):
            return operands[0] if op == "add" else self.zero  # most entries of a large system
        if operands[0] is self.zero and op == "mul":
            return self.zero
        args = tuple(x if isinstance(x, Expr) else self.constant(x) for x in operands)
        values = [x.value for x in args if x.value is not None]
        is_constant = len(values) == len(args)
        # A power goes by way of its log, so a whole one is more exact as a product.
        if (op == "pow" or not is_constant) and (simpler := self._simplify(op, args)):
            return simpler
        if is_constant:
            return self.constant(float(native.apply(op, *values)))
        bits = 0
        for x in args:
            bits |= x.input_bits
        return self._node((op, *args), op, args, None, bits)

    def total(self, terms: Iterable[Expr]) -> Expr:
        return sum(terms, self.zero)

    def _node(
        self, key: Hashable, op: str, args: tuple[Expr, ...], label: Hashable, bits: int
    ) -> Expr:
        if key not in self._nodes:
            require_few_nodes(len(self._nodes))
            # Threads share a model, so of two nodes that are made at once the first is kept.
            self._nodes.setdefault(key, Expr(self, next(self._numbers), op, args, label, bits))
        return self._nodes[key]

    def _simplify(self, op: str, args: tuple[Expr, ...]) -> Expr | None:
        first, last = args[0], args[-1]
        match op, first.value, last.value:
            case ("add" | "sub", _, 0) | ("mul" | "div" | "pow", _, 1) | ("mul" | "div", 0, _):
                return first
            case ("add", 0, _) | ("mul", 1, _) | ("mul", _, 0):
                return last
            case ("sub", 0, _) | ("mul", -1, _):
                return -last
            case "mul", _, -1:
                return -first
            case "pow", _, 0.5:
                return first.then("sqrt")
            case "pow", _, float(power) if power.is_integer() and 1 < power <= 64:
                half = first.then("pow", power // 2)
                return half * half * first if power % 2 else half * half
            case "pow", _, float(power) if power.is_integer() and -64 <= power < 0:
                return 1 / first.then("pow", -power)
            case "where", float(condition), _ if condition == condition:
                return args[1] if condition else last
            case "where", _, _ if args[1] is last:
                return last
        if (op, first.op) in {("log", "exp"), ("neg", "neg")}:
            return first.args[0]
        return None


def require_few_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise ModelError(f"The model would take more than {MOST_NODES:,} operations.")


def nodes_of(roots: Iterable[Expr], hidden: Collection[Expr] = ()) -> list[Expr]:
    """Everything that the roots are made of, arguments first, without looking into `hidden`."""
    pending, found = list(roots), set()
    while pending:
        node = pending.pop()
        if node not in found and node not in hidden:
            found.add(node)
            pending += node.args
    return sorted(found, key=lambda node: node.number)


def inputs_of(roots: Iterable[Expr], kind: str) -> dict[Expr, tuple[str, ...]]:
    """The inputs of one kind that the roots use, and their names."""
    return {
        node: node.label[1:]
        for node in nodes_of(roots)
        if isinstance(node.label, tuple) and node.label[0] == kind
    }


def rewrite(root: Expr, replace: Callable[[Expr], Expr | None]) -> Expr:
    """The expression with the nodes that `replace` has an answer for swapped for that answer."""
    return _mapped([root], replace, lambda node: None)[0]


def substitute(roots: list[Expr], values: Mapping[Expr, Expr]) -> list[Expr]:
    return _mapped(roots, values.get, lambda node: None)


def rebuilt(roots: list[Expr], improve: Callable[[Expr], Expr | None]) -> list[Expr]:
    """Like `rewrite`, but `improve` sees each node once its arguments have been improved."""
    return _mapped(roots, lambda node: None, improve)


def _mapped(
    roots: list[Expr], before: Callable[[Expr], Expr | None], after: Callable[[Expr], Expr | None]
) -> list[Expr]:
    new: dict[Expr, Expr] = {}
    for node in nodes_of(roots):
        made = before(node) or (
            node.graph.apply(node.op, *(new[x] for x in node.args)) if node.args else node
        )
        new[node] = after(made) or made
    return [new[root] for root in roots]


def evaluate(root: Expr, inputs: Mapping[Expr, ArrayLike]) -> ArrayLike:
    values = dict(inputs)
    for node in nodes_of([root], inputs):
        args = [values[x] for x in node.args]
        values[node] = native.apply(node.op, *args) if node.value is None else node.value
    return values[root]


def affine(root: Expr, variables: Collection[Expr]) -> list[Expr] | None:
    """[b1, ..., bn, a] such that root = b1 x1 + ... + bn xn + a, or None if there are none."""
    graph = root.graph
    bits = sum(x.input_bits for x in variables)
    terms: dict[Expr, list[Expr]] = {}

    def split(node: Expr) -> list[Expr]:
        return terms.get(node) or [*(graph.zero for _ in variables), node]

    for node in nodes_of([root]):
        if not node.input_bits & bits:
            continue
        varies = [bool(x.input_bits & bits) for x in node.args]
        match node.op, varies:
            case "input", _:
                terms[node] = [graph.constant(x is node) for x in variables] + [graph.zero]
            case "add" | "sub" | "neg", _:
                terms[node] = [graph.apply(node.op, *xs) for xs in zip(*map(split, node.args))]
            case "mul" | "div", [True, False]:
                terms[node] = [x.then(node.op, node.args[1]) for x in split(node.args[0])]
            case "mul", [False, True]:
                terms[node] = [node.args[0] * x for x in split(node.args[1])]
            case "where", [False, _, _]:
                branches = zip(split(node.args[1]), split(node.args[2]))
                terms[node] = [node.args[0].then("where", *pair) for pair in branches]
            case _:
                return None
    return split(root)
