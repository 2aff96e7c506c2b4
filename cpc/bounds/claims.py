"""Which functions of this package are bounds, and the most that each can return."""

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
    "total_correlation": "upper",  # This bounds the total correlation, not the information.
    "tuba": "lower",
    "uba": "neither",
}
"""Whether each function is, in expectation, a lower bound, an upper bound or neither."""


def ceiling(name: str, size: int, *, alpha: float | None = None, cap: float | None = None) -> float:
    """Return the largest value that a bound can take, in nats, or infinity if it has no limit.

    An estimate near its ceiling says only that the true information is at least that large.

    Args:
        name: The name of a function of this package, which is a key of `KINDS`.
        size: The number of candidates in a row, K, the positive included.
        alpha: The alpha of `i_alpha` or `i_alpha_loo`. Those two require it.
        cap: The cap of `nwj` or `tuba`, if one is used.
    """
    if name not in KINDS:
        raise InputError(f"{name!r} is unknown; choose from {', '.join(KINDS)}.")
    if name in ("infonce", "encoder_lower"):
        return math.log(size)
    if name in ("i_alpha", "i_alpha_loo"):
        return _i_alpha_ceiling(name, size, alpha)
    if name == "nwj" and cap:
        return cap
    if name == "tuba" and cap:
        return cap + 1
    if name == "js_objective":
        return 0.0
    return math.inf


def _i_alpha_ceiling(name: str, size: int, alpha: float | None) -> float:
    if alpha is None:
        raise InputError(f"the ceiling of {name} depends on alpha; pass it.")
    if alpha == 0:
        return math.inf
    log_ratio = math.log((size - 1) / alpha)
    return log_ratio + 1 if alpha < 1 else log_ratio
