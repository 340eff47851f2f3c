"""Which rows a condition in the model language keeps."""

import numpy as np

from ..model.language.grammar import expression_in
from ..model.symbolic.expressions import Expr, Graph, evaluate, inputs_of, nodes_of
from ..runtime.arrays import Floats, Indices, Mask
from ..runtime.errors import DataError, ModelError, listing, suggestion
from .cells import Cells
from .columns import MISSING


def kept_rows(
    cells: Cells,
    condition: str,
    subject: Indices,
    known: dict[str, Floats],
    is_event: Mask,
    placeholders: list[str],
) -> Mask:
    """A comparison with a missing cell is false. But a row that `is_event` stays with its subject
    unless its own cells rule it out; a 0 among the `placeholders` does not. `known` has columns
    that are already read."""
    root, values = _parsed(condition), dict[Expr, Floats]()

    def column_of(name: str) -> str:
        if column := cells.find([name]):
            return column
        hint = suggestion(name, cells.columns) or f" The columns are {listing(cells.columns)}."
        raise DataError(f"In where: '{name}' is not a column. Put a text in quotes.{hint}")

    for symbol, (name,) in inputs_of([root], "name").items():
        column = name if name in known else column_of(name)
        values[symbol] = known[column] if column in known else _numbers(cells, column)
        if column in placeholders:
            values[symbol] = np.where(is_event & (values[symbol] == 0), np.nan, values[symbol])
    for name, level in inputs_of([root], "level").values():
        if level in MISSING:
            cells.add_level(column_of(name), level)
    for symbol, (name, level) in inputs_of([root], "level").items():
        values[symbol] = cells.indicator(column_of(name), level, "In where")
    values = {symbol: _by_subject(x, subject) for symbol, x in values.items()}
    is_open = np.isnan(evaluate(root, values))
    for node in nodes_of([root]):
        if node.op in ("lt", "le", "eq") or node in inputs_of([node], "level"):
            values[node] = np.nan_to_num(evaluate(node, values))
    kept = np.broadcast_to(np.nan_to_num(evaluate(root, values)) != 0, subject.shape)
    is_spared = is_open & is_event
    stays = np.bincount(subject, kept & ~is_spared) > 0
    return np.where(is_spared, stays[subject], kept)


def _numbers(cells: Cells, column: str) -> Floats:
    """A censored value counts as the nearest that it can be."""
    values, is_text, sides, is_strict = cells.limits(column)
    values = cells.checked(column, values, is_text)
    return np.where(is_strict, np.nextafter(values, np.where(sides > 0, -np.inf, np.inf)), values)


def _parsed(condition: str) -> Expr:
    try:
        return expression_in(condition, Graph(), "where")
    except ModelError as error:
        raise DataError(str(error)) from None


def _by_subject(values: Floats, subject: Indices) -> Floats:
    """A column that is filled in only on first rows holds for whole subjects."""
    first = np.unique(subject, return_index=True)[1]
    return values[first][subject] if np.isnan(np.delete(values, first)).all() else values
