"""Variational bounds on mutual information, in nats. Equations are from Poole et al. (2019)."""

from cpc.bounds.claims import KINDS, ceiling
from cpc.bounds.critics import Baseline, JointCritic, QuadraticCritic, SeparableCritic
from cpc.bounds.densities import (
    ba_lower,
    ba_upper,
    encoder_lower,
    encoder_tuba,
    encoder_upper,
    gaussian_log_densities,
    total_correlation,
)
from cpc.bounds.mine import MINE
from cpc.bounds.rows import NWJ_CAP, Rows, i_alpha_rows, infonce_rows, nwj_rows, soft_cap, tuba_rows
from cpc.bounds.square import (
    dv,
    i_alpha,
    i_alpha_loo,
    infonce,
    js_objective,
    js_readout,
    nwj,
    rows_of,
    smile,
    tuba,
    uba,
)

__all__ = [
    "KINDS",
    "MINE",
    "NWJ_CAP",
    "Baseline",
    "JointCritic",
    "QuadraticCritic",
    "Rows",
    "SeparableCritic",
    "ba_lower",
    "ba_upper",
    "ceiling",
    "dv",
    "encoder_lower",
    "encoder_tuba",
    "encoder_upper",
    "gaussian_log_densities",
    "i_alpha",
    "i_alpha_loo",
    "i_alpha_rows",
    "infonce",
    "infonce_rows",
    "js_objective",
    "js_readout",
    "nwj",
    "nwj_rows",
    "rows_of",
    "smile",
    "soft_cap",
    "total_correlation",
    "tuba",
    "tuba_rows",
    "uba",
]
