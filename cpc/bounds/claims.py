"""What each function of this package says of the mutual information, in expectation."""

import math
from typing import Literal

from cpc.errors import InputError

Kind = Literal["lower", "upper", "neither"]
KINDS: dict[str, Kind] = {
    "ba_lower": "lower",
    "ba_upper": "upper",
    "dv": "neither",
    "encoder_lower": "lower",
    "encoder_tuba": "lower",
    "encoder_upper": "upper",
    "i_alpha": "lower",
    "i_alpha_loo": "lower",
    "infonce": "lower",
    "js_objective": "neither",
    "js_readout": "lower",
    "MINE": "lower",
    "nwj": "lower",
    "smile": "neither",
    "total_correlation": "upper",  # On the total correlation.
    "tuba": "lower",
    "uba": "neither",
}


def ceiling(name: str, size: int, *, alpha: float | None = None, cap: float | None = None) -> float:
    """The most that `name` can give for `size` candidates in a row, the positive included."""
    if name not in KINDS:
        raise InputError(f"{name!r} is unknown; choose from {', '.join(KINDS)}.")
    if name in ("infonce", "encoder_lower"):
        return math.log(size)
    if name.startswith("i_alpha") and alpha is None:
        raise InputError(f"the ceiling of {name} depends on alpha; pass it.")
    if name.startswith("i_alpha") and alpha:
        return math.log((size - 1) / alpha) + (alpha < 1)
    if name in ("nwj", "tuba") and cap:
        return cap + (name == "tuba")
    return 0.0 if name == "js_objective" else math.inf
