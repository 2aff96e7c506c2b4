"""Variational bounds on mutual information, as differentiable functions that return nats.

Equation numbers refer to Poole et al. (2019), "On Variational Bounds of Mutual Information".

A critic scores K contexts against K candidates. `scores[i, j]` is its value for context i and
candidate j, so the positive pairs lie on the diagonal and the rest of a row are its negatives.
A bound holds in expectation, for independent pairs that the critic has not trained on. One batch
may exceed the true information.

Example:
    ```python
    import torch
    from cpc import bounds

    critic = bounds.SeparableCritic(20, 20)
    x, y = torch.randn(2, 64, 20)
    loss = -bounds.infonce(critic(x, y))
    loss.backward()
    ```
"""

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
