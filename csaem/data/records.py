"""The event columns of NONMEM and Monolix tables.

Only MDV is understood so far. A table that needs the others is refused, since reading its doses or
censored values as plain measurements would give a wrong fit.
"""

from collections.abc import Collection

import numpy as np

from ..core.layout import Floats, Mask
from .events import Timeline


def measurement_rows(timeline: Timeline, covariates: Collection[str]) -> Mask:
    """Which rows, in the engine's order, may hold a measurement."""
    data = timeline.data

    def flags(*names: str) -> tuple[str, Floats]:
        column = data.find(names)
        values = data.numbers(column)[timeline.order] if column else np.zeros(len(timeline.order))
        return column or "", np.nan_to_num(values)

    column, censored = flags("CENS")
    timeline.refuse(censored != 0, f"csaem cannot yet fit censored values (column '{column}').")
    column, event = flags("EVID")
    no_doses = "csaem cannot yet read dosing records (column '{}'). For one dose at the start, "
    no_doses += "give it on every row and write A(0) = {}."
    timeline.refuse((event != 0) & (event != 2), no_doses.format(column, "Dose"))
    column, amount = flags("AMT", "AMOUNT")
    dosed = amount != 0
    if column in covariates:
        dosed[timeline.first_row[:-1] if not dosed.all() else slice(None)] = False
    timeline.refuse(dosed, no_doses.format(column, column))

    labels = data.find(["DVID", "OBSID", "YTYPE", "CMT"])
    if labels and labels not in covariates:
        text = data.text(labels).to_numpy()
        if len(known := text[text != ""]):
            cause = f"column '{labels}' labels several outputs; give each output its own column."
            data.refuse((text != "") & (text != known[0]), cause)
    return (flags("MDV")[1] == 0) & (event == 0)
