"""Tells the outputs in Y apart, and writes each as an `observe` line."""

from typing import NamedTuple

import numpy as np

from ..model.symbolic.expressions import Expr, inputs_of, nodes_of, rewrite, substitute
from ..model.symbolic.functions import COMPARISONS
from ..runtime.arrays import Floats, Mask
from .dataset import Dataset
from .distributions import Distributions
from .draft import Draft
from .formulas import kinds_in
from .method import LIKELIHOOD, PREDICTION
from .parameters import Parameters
from .stream import Record

MOST_OUTPUTS = 12
_OF_EVENTS = ("EVID", "MDV", "AMT", "CMT")


class Output(NamedTuple):
    rows: Mask
    label: int
    form: str
    args: list[Expr]


class Outputs:
    """`measured` has each row's DV, or the limit where `sides` says that it is censored. `labels`
    tells the outputs apart."""

    def __init__(
        self,
        record: Record,
        draft: Draft,
        parameters: Parameters,
        dataset: Dataset,
        y: Expr,
        flag: Expr,
    ) -> None:
        self._draft, self._dataset = draft, dataset
        self._graph, self._dv = y.graph, y.graph.input("column", "DV")
        if not kinds_in(flag) <= {"column"}:
            raise record.fault("F_FLAG can be carried over only if the data alone decide it.")
        flags = dataset.values(flag)
        self._forms = Distributions(record, draft, parameters, dataset, y, flags)
        self.measured, self.sides = self._forms.measured, self._forms.sides
        self.labels = np.zeros(len(flags))
        column = self._telling_column(y)
        self._settled = [*inputs_of([flag], "column"), *filter(None, [column])]
        self._settled += [y.graph.input("column", name) for name in _OF_EVENTS]
        kinds = np.abs(dataset.values(column)) if column else np.ones(len(flags))
        self._outputs: list[Output] = []
        for kind in np.unique(kinds[dataset.is_observation]):
            self._read(y, flags, dataset.is_observation & (kinds == kind), int(kind))
        self._write()
        sds = [x.args[1] for x in self._outputs if x.form == "Normal"]
        self.follows_effects = bool(kinds_in(*sds) & {"ETA", "state"})  # whether an error's SD does

    def _telling_column(self, y: Expr) -> Expr | None:
        """One that changes within subjects, and on whose few values Y is made of other things."""
        dataset = self._dataset
        rows, moving = dataset.is_observation, inputs_of(self._draft.roots("equations"), "column")
        tests = [x for x in nodes_of([y]) if x.op in COMPARISONS and kinds_in(x) == {"column"}]
        for column, (name,) in inputs_of(tests, "column").items():
            values = dataset.column(name)
            levels = np.unique(values[rows])
            changes = dataset.frame[rows].groupby("ID")[name].nunique().max() > 1
            if column in moving or column is self._dv or (levels % 1).any() or not changes:
                continue
            self._settled = [column]
            cases = [self._on(rows & (values == level), y) for level in levels[: MOST_OUTPUTS + 1]]
            states = {frozenset(inputs_of([x], "state")) for x in cases}
            is_named = name in ("DVID", "CMT", "YTYPE", "TYPE", "FLAG")
            if len(levels) <= MOST_OUTPUTS and (
                len(states) > 1 or (is_named and len({*cases}) > 1)
            ):
                return column
        return None

    def _is_settled(self, x: Expr) -> bool:
        return x.op in COMPARISONS and kinds_in(x) == {"column"} and x.uses(self._settled)

    def _cases(self, rows: Mask, y: Expr) -> list[Mask]:
        """The rows, by how they answer the tests."""
        answers = [rows, *(self._dataset.values(x) for x in nodes_of([y]) if self._is_settled(x))]
        kinds = np.unique(np.array(answers), axis=1, return_inverse=True)[1].ravel()
        return [kinds == kind for kind in np.unique(kinds[rows])]

    def _on(self, rows: Mask, y: Expr) -> Expr:
        """Without the tests that these rows settle."""

        def settled(x: Expr) -> Expr | None:
            if self._is_settled(x):
                values = np.unique(self._dataset.values(x)[rows])
                return self._graph.constant(values[0]) if len(values) == 1 else None
            return None

        return rewrite(y, settled)

    def _read(self, y: Expr, flags: Floats, rows: Mask, label: int) -> None:
        if (odd := rows & ~np.isin(flags, range(3))).any():
            raise self._dataset.fault(int(odd.argmax()), "F_FLAG must be 0, 1 or 2.")
        normal = None
        for flag in np.unique(flags[rows]):
            own = rows & (flags == flag)
            if flag == PREDICTION:
                normal = Output(own, label, "Normal", self._forms.normal(self._on(own, y)))
                self._outputs.append(normal)
                continue
            for case in self._cases(own, y) if flag == LIKELIHOOD and normal else ():
                if normal and self._forms.censor(self._on(case, y), case, *normal.args):
                    normal.rows[case], own[case] = True, False
            if own.any():
                self._outputs.append(
                    Output(own, label, *self._forms.density(self._on(own, y), own, flag))
                )

    def _write(self) -> None:
        draft, outputs, graph = self._draft, self._outputs, self._graph
        stem = next((name for name, label in self._dataset.synonyms.items() if label == "DV"), "DV")
        is_distinct = len({x.label for x in outputs}) == len(outputs)
        self.name = stem if len(outputs) == 1 else "DV"  # of the column
        self.words: dict[Expr, str] = {}
        for k, output in enumerate(outputs, 1):
            label, symbol = output.label if is_distinct else k, graph.input("output", k)
            self.labels[output.rows] = label
            self.words[symbol] = stem if len(outputs) == 1 else f"{stem}_{label}"
            args = (
                substitute(output.args, {self._dv: symbol})
                if output.form == "LogDensity"
                else output.args
            )
            picked = f"(dvid={label})" * (len(outputs) > 1)
            slots = ", ".join(["{}"] * len(args))
            draft.add("outputs", f"observe {{}}{picked} ~ {output.form}({slots})", symbol, *args)
