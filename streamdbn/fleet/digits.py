"""Numbers for charts, which need few digits."""

import numpy as np

from streamdbn.arrays import Floats

_DIGITS = 7
_MOST_DECIMALS = 22  # a float holds the powers of ten exactly up to this one


def shortened(*series: Floats) -> list[list[float]]:
    """Rounded, so that their JSON is half as long. They must be equally long, and cost little more than one."""
    values = np.array(series)
    with np.errstate(all="ignore"):
        decimals = _DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        scale = 10.0 ** np.fmin(np.fmax(decimals, 0), _MOST_DECIMALS)
        rounded = np.where(decimals > _MOST_DECIMALS, values, np.rint(values * scale) / scale)
    return list(rounded.tolist())
