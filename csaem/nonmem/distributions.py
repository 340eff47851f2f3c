"""Recognises what Y is on some rows: a normal error, censoring by M3, or a likelihood."""

import numpy as np

from ..model.symbolic.calculus import derivatives
from ..model.symbolic.expressions import Expr, nodes_of, substitute
from ..runtime.arrays import Floats, Mask
from .dataset import Dataset
from .draft import Draft
from .formulas import bare, inlined, kinds_in, values_of
from .method import LIKELIHOOD, PREDICTION
from .parameters import Block, Parameters
from .stream import Record


class Distributions:
    """`measured` has each row's DV, or the limit where `sides` says that it is censored."""

    def __init__(
        self,
        record: Record,
        draft: Draft,
        parameters: Parameters,
        dataset: Dataset,
        y: Expr,
        flags: Floats,
    ) -> None:
        self._record, self._draft = record, draft
        self._parameters, self._dataset = parameters, dataset
        self._graph, self._dv = y.graph, y.graph.input("column", "DV")
        self.measured = np.where(dataset.is_observation, dataset.column("DV"), np.nan)
        self.sides = np.zeros(len(dataset.frame))
        self._errors = self._error_blocks(y, flags)

    def _error_blocks(self, y: Expr, flags: Floats) -> list[Block]:
        """In the data of one subject, NONMEM's errors are its ETAs."""
        parameters = self._parameters
        if "EPS" in kinds_in(y) or (flags[self._dataset.is_observation] != PREDICTION).all():
            return parameters.errors
        if "ETA" in kinds_in(*self._draft.roots()) or self._dataset.frame["ID"].nunique() > 1:
            raise self._record.fault("Y has no EPS, and so no error.")
        return parameters.etas

    def normal(self, y: Expr) -> list[Expr]:
        """NONMEM takes Y to first order in its errors, so F*EXP(EPS(1)) is proportional."""
        graph, errors = self._graph, [x for b in self._errors for own in b.copies for x in own]
        used = [x for x in errors if y.uses([x])]
        if not used:
            raise self._record.fault("Y has no EPS on some records, and so no error.")
        y = inlined(y, used)
        try:
            slopes = [derivatives([y], x)[0] for x in used]
        except KeyError:
            raise self._record.fault("Y is not a smooth function of its errors.") from None
        mean, *slopes = substitute([y, *slopes], dict.fromkeys(used, graph.zero))
        terms, cross = list[Expr](), graph.zero
        for block in self._errors:
            self._require_independent(block)
            for own in block.copies:
                parts = {
                    k: block.sds[k] * slopes[used.index(x)] for k, x in enumerate(own) if x in used
                }
                terms += parts.values()
                for (i, j), correlation in block.correlations.items():
                    if {i, j} <= parts.keys():
                        cross += correlation * 2 * parts[i] * parts[j]
                for k in (k for k in parts if block.sds[k].value is None):
                    self._draft.hints.setdefault(
                        block.sds[k], _error_name(slopes[used.index(own[k])], mean)
                    )
        if len(terms) > 1:
            return [mean, (graph.total(x.then("pow", 2) for x in terms) + cross).then("sqrt")]
        return [mean, terms[0].then("abs")]

    def _require_independent(self, block: Block) -> None:
        observed = self._dataset.frame[self._dataset.is_observation]
        if block.correlations and "L2" in observed and observed.duplicated(["ID", "L2"]).any():
            raise block.record.fault(
                "errors that L2 correlates across records cannot be carried over."
            )

    def _trials(self, *roots: Expr) -> dict[Expr, Floats | float]:
        """Arbitrary values of all that is not data, for each row, three times over."""
        generator, size = np.random.default_rng(0), (3, len(self._dataset.frame))
        free = [x for x in nodes_of(roots) if x.op == "input"]
        values: dict[Expr, Floats | float] = {x: generator.uniform(0.5, 1.5, size) for x in free}
        values |= {
            x: start * generator.uniform(0.99, 1, size)
            for x, start in self._parameters.starts.items()
        }
        return values | {
            **self._dataset.inputs(),
            self._graph.input("time"): self._dataset.column("TIME"),
        }

    def censor(self, chance: Expr, rows: Mask, mean: Expr, sd: Expr) -> bool:
        """Marks the rows if the chance is a tail of their normal error, beyond a limit that only
        the data decide."""
        chance, side = bare(chance), 1
        if chance.op == "sub" and chance.args[0].value == 1:
            chance, side = bare(chance.args[1]), -1
        if chance.op != "normal_cdf":
            return False
        trials = self._trials(chance, mean, sd)
        z, centre, spread = (
            values_of(x, trials) + 0 * trials[self._dv] for x in (chance.args[0], mean, sd)
        )
        for sign in 1, -1:
            limits = np.atleast_2d(centre + sign * z * spread)[:, rows]
            slack = 1e-9 * np.abs(np.atleast_2d(centre)[:, rows]).max(axis=0)
            if (np.ptp(limits, axis=0) <= slack + 1e-9 * np.abs(limits[0])).all():
                self.measured[rows] = [
                    float(f"{x:.10g}") for x in np.where(np.abs(limits[0]) > slack, limits[0], 0)
                ]
                self.sides[rows] = side * sign
                return True
        return False

    def density(self, y: Expr, rows: Mask, flag: float) -> tuple[str, list[Expr]]:
        graph, dv = self._graph, self._dv
        if "EPS" in kinds_in(y):
            raise self._record.fault("where Y is a likelihood, it cannot have an EPS.")
        chance = y if flag == LIKELIHOOD else (-y / 2).then("exp")
        if not y.uses([dv]):  # the chance of what such a row stands for
            self.measured[rows] = 1
            return "Bernoulli", [chance]
        if np.isin(self.measured[rows], (0, 1)).all():
            no, yes = (
                substitute([inlined(chance, [dv])], {dv: x})[0] for x in (graph.zero, graph.one)
            )
            if np.allclose(values_of(no + yes, self._trials(y)), 1, rtol=1e-12, atol=0):
                return "Bernoulli", [yes]
        return "LogDensity", [bare(y).then("log") if flag == LIKELIHOOD else -y / 2]


def _error_name(slope: Expr, mean: Expr) -> str:
    return (
        "sigma_prop" if bare(slope) is bare(mean) else "sigma_add" if slope.value == 1 else "sigma"
    )
