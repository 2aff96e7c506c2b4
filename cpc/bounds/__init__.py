"""Variational lower bounds on mutual information (Poole et al. 2019), in nats, to be maximised."""

from cpc.bounds.rows import NWJ_CAP, Rows, i_alpha_rows, infonce_rows, nwj_rows, soft_cap, tuba_rows
from cpc.bounds.square import i_alpha, infonce, nwj, rows_of

__all__ = [
    "NWJ_CAP",
    "Rows",
    "i_alpha",
    "i_alpha_rows",
    "infonce",
    "infonce_rows",
    "nwj",
    "nwj_rows",
    "rows_of",
    "soft_cap",
    "tuba_rows",
]
