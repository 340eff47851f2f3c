"""The rows that a table implies besides its own.

They are the doses of ADDL, those that lead up to a steady state, and any dose that shares its row
with a measurement. Where covariates hold backwards, a row just after each of the table's hands over
to the next one's values; and one hands back from an added steady state.
"""

from typing import NamedTuple

import numpy as np

from ..core.layout import Floats, Indices, Mask, Opening
from .records import Records

MOST_ADDED_DOSES = 5_000_000
SAME_TIME = 1e-9  # relative: a repeated dose this near to a row is at its time


class Schedule(NamedTuple):
    """The engine's rows. `source` and `donor` are places among the table's rows, once in order."""

    source: Indices  # the row that implies it
    donor: Indices  # whose covariates it has
    time: Floats
    opening: Floats
    is_own: Mask  # whether it is the table's
    gives_dose: Mask  # that of its source


class _Rows(NamedTuple):
    source: Indices
    time: Floats
    rank: Floats  # among rows at one time
    gives_dose: Mask
    opening: Floats


def scheduled(records: Records, order: Indices, is_measured: Mask, run_in: int) -> Schedule:
    """`run_in` is the number of doses between a steady state and the row that asks for it."""
    data, place = records.data, np.arange(len(order))
    turns = place.astype(np.float64)
    time, steady, interval = data.time[order], records.steady[order], records.interval[order]
    is_dose = (records.is_dose & ~records.ends_infusion)[order]
    restarts = records.is_reset[order] & (steady != 1)
    is_first = np.diff(data.subject_of_row[order], prepend=-1) > 0
    epoch = np.cumsum(is_first | restarts | (steady == 1))  # nothing carries over between these
    moves = is_dose & (is_measured[order] | (steady == 2))

    def rows(source: Indices, steps: Indices | int, rank: Floats | float, opening: Floats) -> _Rows:
        at, rank = time[source] + steps * interval[source], np.broadcast_to(rank, source.shape)
        return _Rows(source, at, rank, np.ones(len(source), dtype=bool), opening)

    last = time[np.searchsorted(epoch, epoch, side="right") - 1]
    repeats = _repeats(records, order, last - time, run_in)
    later, count = _counted(repeats)
    earlier, back = _counted(np.where(steady == 1, run_in, 0))
    moved = np.flatnonzero(moves)
    holds_back = (np.diff(epoch) == 0) & (np.diff(time) > 0) & (data.covariates == "next")
    hands = np.flatnonzero(np.append(holds_back, False) | (steady == 2))
    parts = [
        _Rows(place, time, turns, is_dose & ~moves, restarts * float(Opening.RESTART)),
        rows(moved, 0, turns[moved] + 0.25, (steady[moved] == 2) * float(Opening.ADD_STEADY)),
        _Rows(hands, time[hands], turns[hands] + 0.5, hands < 0, np.zeros(len(hands))),
        rows(earlier, -back, -1.0, (back == run_in) * float(Opening.STEADY)),
        rows(later, count, -1.0, np.zeros(len(later))),
    ]
    every = _Rows(*map(np.concatenate, zip(*parts)))
    if len(every.source) == len(place):
        return Schedule(place, place, time, every.opening, place >= 0, every.gives_dose)
    is_repeat = np.arange(len(every.source)) >= len(every.source) - len(later)
    if len(later):
        every.time[is_repeat] = _snapped(every.time[is_repeat], interval[later], time)
    turn = np.lexsort((every.rank, every.time, epoch[every.source]))
    source, at, _, gives_dose, opening = _Rows._make(x[turn] for x in every)
    is_own = turn < len(place)
    before = np.cumsum(is_own) - 1
    after = np.minimum(before + 1, place[-1])
    looks_ahead = (time[after] == at) | (data.covariates == "next")
    donor = np.where(is_repeat[turn], np.where(looks_ahead, after, before), source)
    donor += ~is_own & ~gives_dose & np.append(holds_back, False)[source]
    return Schedule(source, donor, at, opening, is_own, gives_dose)


def _repeats(records: Records, order: Indices, time_left: Floats, run_in: int) -> Indices:
    """Of the doses that ADDL asks for, those that come in time to matter."""
    repeats = records.repeats[order]
    has = repeats > 0
    room = time_left[has] / records.interval[order][has]
    repeats[has] = np.minimum(repeats[has], np.floor(room + SAME_TIME))
    if (total := np.cumsum(repeats + run_in * (records.steady[order] == 1)))[-1] > MOST_ADDED_DOSES:
        cause = f"with this row, ADDL and SS add more than {MOST_ADDED_DOSES:,} doses to the table."
        raise records.data.fault(int(order[(total > MOST_ADDED_DOSES).argmax()]), cause)
    return repeats.astype(np.int64)


def _counted(counts: Indices) -> tuple[Indices, Indices]:
    """Each place so many times, and 1, 2, ... beside it."""
    places = np.repeat(np.arange(len(counts)), counts)
    return places, np.arange(len(places)) + 1 - (np.cumsum(counts) - counts)[places]


def _snapped(times: Floats, intervals: Floats, known: Floats) -> Floats:
    """Three steps of 0.1 must come to a measurement's 0.3."""
    known, slack = np.unique(known), SAME_TIME * intervals + 4 * np.spacing(np.abs(times))
    nearest = known[np.minimum(np.searchsorted(known, times - slack), len(known) - 1)]
    return np.where(np.abs(nearest - times) <= slack, nearest, times)
