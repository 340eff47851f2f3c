"""Shares a table's doses out among a model's dose lines."""

import numpy as np

from ...model.doses import Dose
from ...model.language.tokens import fault
from ...runtime.arrays import Floats, Mask
from ...runtime.errors import DataError, listing
from ..cells import plain_label
from ..records import DURATION_IS_MODELLED, RATE_IS_MODELLED, Records


def dose_inputs(
    records: Records, lines: list[Dose], *, is_lenient: bool
) -> dict[tuple[int, str], Floats]:
    """What `intake` takes, for each line, in the table's order."""
    data, rate = records.data, records.rate
    if lines and not (records.is_dose.any() or is_lenient):
        where = f"in column '{records.amount_column}'"
        if not records.amount_column:
            where = f"among {listing(data.columns)}. Name their column with read_data(amt=...)"
        raise DataError(str(fault(lines[0].line, f"the data have no doses {where}.")))
    takes = _rows_taken(records, lines) if lines else []
    is_silent = not (data.role("rate") or data.role("dur"))
    asks = {"rate": rate == RATE_IS_MODELLED, "duration": rate == DURATION_IS_MODELLED}
    span = np.divide(records.amount, rate, out=np.zeros(len(rate)), where=rate > 0)
    given = {
        "amount": records.amount,
        "span": np.where(records.ends_infusion, 0, span),  # no fraction shortens an endless one
        "duration": np.where(records.ends_infusion, span, np.where(rate > 0, 0, records.duration)),
    }
    inputs, is_answered = dict[tuple[int, str], Floats](), np.zeros(len(rate), dtype=bool)
    for number, (line, rows) in enumerate(zip(lines, takes)):
        option = next((key for key in asks if key in line.options), None)
        is_modelled = rows & (asks[option] | is_silent) if option else rows & False
        is_answered |= is_modelled
        for name, values in given.items():
            inputs[number, name] = np.where(rows, values, 0.0)
        inputs[number, "modelled"] = is_modelled.astype(float)
    for option, rows in asks.items():
        cause = f"RATE leaves this dose's {option} to the model. Add {option}=... to its dose line."
        data.refuse(rows & ~is_answered & bool(lines), cause)
    return inputs


def _rows_taken(records: Records, lines: list[Dose]) -> list[Mask]:
    data, is_dose = records.data, records.is_dose
    wanted = {line.label and plain_label(line.label) for line in lines}
    column = _compartment_column(records)
    labels = data.labels(column) if column else None
    if labels is None or not (found := labels.among(is_dose & ~labels.matching("0"))):
        if len(wanted) > 1 and "1" not in wanted and is_dose.any():
            cause = "there are several dose lines, but no column CMT or ADM to choose between them."
            raise DataError(str(fault(lines[0].line, cause)))
        return [is_dose & (len(wanted) == 1 or line.label == "1") for line in lines]
    takes = [labels.matching(line.label or line.state) & is_dose for line in lines]
    is_default = is_dose & ((labels.codes < 0) | labels.matching("0"))
    if wanted == {None} and len(found) == 1 and not np.any(takes):
        takes = [is_dose for _ in lines]
    for k, line in enumerate(lines):
        takes[k] = takes[k] | (is_default & (len(wanted) == 1 or line.label == "1"))
    if (left := is_dose & ~np.logical_or.reduce(takes)).any():
        label = next(iter(labels.among(left)), "1")
        raise data.fault(
            int(left.argmax()),
            f"no dose line takes this dose. Column '{column}' gives doses to {listing(found)}; "
            f"each needs a line such as: dose {lines[0].state}(cmt="
            f"{label if label.isdecimal() else repr(label)})",
        )
    return takes


def _compartment_column(records: Records) -> str | None:
    """Of CMT and ADM, the one that tells the doses apart."""
    data = records.data
    columns = [column for name in data.names["cmt"] if (column := data.find([name]))]
    counts = [len(data.labels(column).among(records.is_dose)) for column in columns]
    if len(columns) > 1 and min(counts) > 1:
        first, second = map(data.labels, columns)
        differ = [np.array([*x.names, ""])[x.codes] for x in (first, second)]
        cause = (
            f"{listing(columns)} give this dose different routes. Choose with read_data(cmt=...)."
        )
        data.refuse(records.is_dose & (differ[0] != differ[1]), cause)
    return columns[counts.index(max(counts))] if columns else None
