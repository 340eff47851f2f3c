"""Shares a table's doses out among a model's dose lines."""

import numpy as np
import pandas as pd

from ...model.doses import Dose
from ...model.features import Features
from ...model.language.tokens import fault
from ...runtime.arrays import Floats, Indices, Mask
from ...runtime.errors import DataError, listing
from ..cells import plain_label
from ..records import DURATION_IS_MODELLED, RATE_IS_MODELLED, Records

# What a row does to a state that a negative CMT names.
TURNS_ON, EMPTIES, TURNS_OFF = range(3)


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
    span = np.where(records.is_endless, records.interval, span)
    keeps_span = records.is_endless | data.rules.is_from_monolix  # whatever the fraction
    is_endless = records.is_endless & (not data.rules.is_first_edition)
    given = {
        "amount": records.amount,
        "span": np.where(keeps_span, 0, span),
        "duration": np.where(span > 0, keeps_span * span, records.duration),
        "endless": is_endless,
        "whole": is_endless & (np.sum(takes, axis=0) == 1),
    }
    inputs, is_answered = dict[tuple[int, str], Floats](), np.zeros(len(rate), dtype=bool)
    for number, (line, rows) in enumerate(zip(lines, takes)):
        option = next((key for key in asks if key in line.options), None)
        is_modelled = rows & (asks[option] | is_silent) if option else rows & False
        is_modelled &= ~records.is_endless | asks["rate"]
        is_answered |= is_modelled
        for name, values in given.items():
            inputs[number, name] = np.where(rows, values, 0.0)
        inputs[number, "modelled"] = is_modelled.astype(float)
    for option, rows in asks.items():
        cause = f"RATE leaves this dose's {option} to the model. Add {option}=... to its dose line."
        data.refuse(rows & ~is_answered & bool(lines), cause)
    return inputs


def states_turned_off(
    records: Records, lines: list[Dose], order: Indices, is_measured: Mask
) -> dict[str, Floats]:
    """A negative CMT empties a compartment. It stays empty until an event names it again, or a
    reset. But if it is measured before that, the table can only mean it to fill again at once.

    For each such state, in the table's order: what each row does to it, or NaN."""
    data = records.data
    if not ((column := data.role("cmt")) and lines) or data.rules.is_first_edition:
        return {}
    number, found = data.numbers_or_text(column)[0], dict[str, Floats]()
    for value in np.unique(number[number < 0]):
        label = f"{-value:g}"
        own = [x for x in lines if plain_label(x.label or "") == label]
        own = own or [x for x in lines if label == "1" and x.label is None]
        if not own:
            raise data.fault(
                int((number == value).argmax()),
                f"a negative {column} empties compartment {label}, but the model does not say "
                "which state that is. Name it in a line such as: dose "
                f"{lines[0].state}(cmt={label})",
            )
        rows = order[((np.abs(number) == -value) | records.is_reset)[order]]
        subject = pd.Series(data.subject_of_row[rows])
        is_read_next = pd.Series(is_measured[rows]).groupby(subject).shift(-1, fill_value=False)
        marks = np.full(len(number), np.nan)
        marks[rows] = np.where(
            number[rows] == value, np.where(is_read_next, EMPTIES, TURNS_OFF), TURNS_ON
        )
        if not records.is_dose[rows][~records.is_reset[rows]].any():
            # NONMEM's output compartment is off until it is first turned on.
            firsts = rows[~subject.duplicated().to_numpy()]
            marks[firsts[(number[firsts] > 0) & ~is_measured[firsts]]] = EMPTIES
        found |= dict.fromkeys((x.state for x in own), marks)
    return found


def remarks_on_doses(records: Records, lines: list[Dose], features: Features) -> list[str]:
    notes, is_slowed = [], records.data.rules.is_from_monolix and (records.rate > 0).any()
    for number, line in enumerate(lines):
        if (number, "amount") in features.idle:
            if line.state not in features.emptied:
                notes.append(f"No dose enters {line.state} by model line {line.line}.")
            continue
        if (number, "modelled") in features.idle:
            notes += [
                f"The {option} on model line {line.line} is not used: no RATE asks for it."
                for option in line.options.keys() & {"rate", "duration"}
            ]
        if "fraction" in line.options and (number, "whole") not in features.idle:
            notes.append(
                f"As in NONMEM, the fraction on model line {line.line} does not scale an infusion "
                "at steady state that has no amount."
            )
        if "fraction" in line.options and is_slowed:
            notes.append(
                "The table has Monolix's columns. As there, the fraction on model line "
                f"{line.line} lowers an infusion's rate, and leaves its duration."
            )
    return notes


def _rows_taken(records: Records, lines: list[Dose]) -> list[Mask]:
    data, is_dose = records.data, records.is_dose & ~(records.is_endless & (records.rate == 0))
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
