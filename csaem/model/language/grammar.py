"""Reads expressions from a statement's tokens. Names stay unresolved, as inputs of kind "name"."""

import math

from ...runtime.errors import ModelError, listing, suggestion
from ..symbolic.expressions import Expr, Graph
from ..symbolic.functions import COMPARISONS, FUNCTIONS
from .tokens import Token, fault, tokenize

_PYTHON_WORDS = frozenset(
    {"import", "from", "def", "class", "return", "if", "else", "for", "while", "and", "or", "not"}
)
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_LOOKING_BACK = ("previous", "tad", "dosed")
# What other languages call our functions.
_OTHER_NAMES = {
    other: ours
    for ours, others in {
        "previous": "lag prev shift",
        "log": "ln",
        "where": "ifelse if",
        "expit": "logistic sigmoid invlogit inv_logit plogis",
        "normal_cdf": "pnorm phi normcdf ndtr",
        "lgamma": "gammaln gamln loggamma",
        "dosed": "podo",
    }.items()
    for other in others.split()
}


class Reader:
    """A cursor over one statement."""

    def __init__(self, tokens: list[Token], graph: Graph) -> None:
        self.tokens = [*tokens, Token("end", "", tokens[-1].line)]
        self.position = 0
        self.graph = graph
        self.names: dict[str, int] = {}  # those read in expressions, with their lines
        self.keywords: dict[str, Expr] = {}  # arguments that were given by name

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def advance(self) -> Token:
        self.position += 1
        return self.peek(-1)

    def accept(self, *texts: str) -> str | None:
        return self.advance().text if self.peek().text in texts else None

    def expect(self, text: str) -> None:
        if self.accept(text) is None:
            raise self.unexpected(f"'{text}'" if text else "the end of the statement")

    def name(self, what: str = "a name") -> str:
        if self.peek().kind != "name":
            raise self.unexpected(what)
        return self.advance().text

    def fault(self, cause: str) -> ModelError:
        return fault(self.peek().line, cause)

    def unexpected(self, wanted: str) -> ModelError:
        token = self.peek()
        found = f"'{token.text}'" if token.text else "the end of the line"
        advice = ""
        if any(t.text in _PYTHON_WORDS for t in self.tokens):
            advice = (
                " Model text is not Python: write where(c, a, b) for a choice, (a)*(b) for 'and', "
                "and max(a, b) for 'or'."
            )
        elif self.position and self.peek(-1).kind == "number" and token.kind == "name":
            advice = " A product needs '*'."
        return self.fault(f"expected {wanted}, but found {found}.{advice}")

    def arguments(self, *keywords: str) -> list[Expr]:
        self.expect("(")
        args = [] if self.peek().text == ")" or self.peek(1).text == "=" else [self.expression()]
        while self.accept(",") and self.peek(1).text != "=":
            args.append(self.expression())
        if self.peek().kind == "name" and self.peek(1).text == "=" and (key := self.name()):
            if key not in keywords:
                raise self.fault(f"give the arguments in order, without '{key}='.")
            self.expect("=")
            self.keywords[key] = self.expression()
        self.expect(")")
        return args

    def expression(self) -> Expr:
        """A sum, or comparisons in a chain such as a < t <= b."""
        if level := self._level():
            return level
        left, holds = self._sum(), None
        while symbol := self.accept(*COMPARISONS):
            right = self._sum()
            holds = (holds or self.graph.one) * COMPARISONS[symbol](left, right)
            left = right
        return holds or left

    def _level(self) -> Expr | None:
        """A test of a text column, such as Variety == "P"."""
        sides, test = {token.kind: token for token in (self.peek(), self.peek(2))}, self.peek(1)
        if sides.keys() != {"name", "text"} or test.text not in ("==", "!="):
            return None
        self.position += 3
        self.names.setdefault(sides["name"].text, test.line)
        level = self.graph.input("level", sides["name"].text, sides["text"].text[1:-1])
        return level if test.text == "==" else 1 - level

    def _sum(self) -> Expr:
        total = self._product()
        while symbol := self.accept("+", "-"):
            total = total.then(_ARITHMETIC[symbol], self._product())
        return total

    def _product(self) -> Expr:
        total = self._signed_power()
        while symbol := self.accept("*", "/"):
            total = total.then(_ARITHMETIC[symbol], self._signed_power())
        return total

    def _signed_power(self) -> Expr:
        """Powers group from the right, and bind tighter than a sign: -a^-b is -(a^(-b))."""
        tower: list[tuple[bool, Expr]] = []
        while not tower or self.accept("**", "^"):
            negative = False
            while sign := self.accept("+", "-"):
                negative ^= sign == "-"
            tower.append((negative, self._atom()))
        result = self.graph.one
        for negative, base in reversed(tower):
            result = -base.then("pow", result) if negative else base.then("pow", result)
        return result

    def _atom(self) -> Expr:
        token = self.peek()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                raise self.fault(f"the number {token.text} is too large.")
            return self.graph.constant(float(self.advance().text))
        if token.kind == "text":
            raise self.fault('a text can only be compared with a column, as in (Variety == "P").')
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        name = self.name("a number, a name or '('")
        if self.peek().text == "(":
            return self._call(name)
        self.names.setdefault(name, token.line)
        return self.graph.input("name", name)

    def _look_back(self, function: str) -> Expr:
        """These take a name, not a value."""
        graph = self.graph
        self.expect("(")
        name = self.name("an output's name" if function == "previous" else "a dosed state's name")
        default = self.expression() if function == "previous" and self.accept(",") else graph.zero
        self.expect(")")
        if function == "tad":
            return graph.input("time") - graph.input("dose time", name)
        if function == "dosed":
            return graph.input("dosed", name)
        is_known, value = (graph.input("previous", name, part) for part in ("is known", "value"))
        return is_known.then("where", value, default)

    def _call(self, name: str) -> Expr:
        if name in _LOOKING_BACK:
            return self._look_back(name)
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, *_LOOKING_BACK]
            meant = _OTHER_NAMES.get(name.casefold())
            hint = f" Did you mean '{meant}'?" if meant else suggestion(name, known)
            hint = hint or f" The functions are {listing(known, 50)}."
            raise self.fault(f"'{name}' is not a function of the model language.{hint}")
        function, args = FUNCTIONS[name], self.arguments()
        if len(args) < function.n_args or (len(args) > function.n_args and not function.takes_more):
            count = f"{function.n_args}{' or more' if function.takes_more else ''}"
            raise self.fault(f"{name}() takes {count} argument(s), not {len(args)}.")
        return function.build(*args)


def expression_in(text: object, graph: Graph, role: str) -> Expr:
    """Reads an argument that holds one expression."""
    try:
        statements = list(tokenize(text)) if isinstance(text, str) else []
        if len(statements) != 1:
            raise fault(1, "give one expression, as text.")
        reader = Reader(statements[0], graph)
        root = reader.expression()
        reader.expect("")
    except ModelError as error:
        raise ModelError(f"In {role}: {str(error).split(': ', 1)[-1]}") from None
    return root
