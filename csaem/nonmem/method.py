"""What a stream's $ESTIMATION says about the meaning of Y."""

import re

from .stream import Stream

PREDICTION, LIKELIHOOD, MINUS_TWO_LOG = range(3)  # what Y is, as F_FLAG has it


def flag_of(stream: Stream) -> int:
    """What the last $ESTIMATION takes Y to be."""
    keys = [key for record in stream.all("ESTIMATION")[-1:] for key, _ in record.options]
    if any(re.match(r"-2L", key) for key in keys):
        return MINUS_TWO_LOG
    return (
        LIKELIHOOD if any(len(k) > 2 and "LIKELIHOOD".startswith(k) for k in keys) else PREDICTION
    )


def lacks_interaction(stream: Stream) -> bool:
    """Whether the last $ESTIMATION is one of the classical methods, without INTERACTION."""
    if not (records := stream.all("ESTIMATION")):
        return False
    options = {key[:3]: value or "" for key, value in records[-1].options}
    return "INT" not in options and options.get("MET", "0")[:3] in ("0", "1", "ZER", "CON")
