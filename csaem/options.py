"""Checks of the plain options that the public functions share."""

import numbers


def whole_number(value: object, name: str, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
