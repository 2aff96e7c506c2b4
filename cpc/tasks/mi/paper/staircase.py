"""One critic, trained as the true information rises in stairs (Fig. 2).

A plain loop: Lightning's own work would take longer than a step of a separable critic.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cpc import bounds
from cpc.errors import InputError
from cpc.hardware import has_fast_bf16
from cpc.tasks.mi.paper import gaussians
from cpc.tasks.mi.paper.gaussians import DIM, LEVELS, TASKS, Pairs

BATCH, LEARNING_RATE = 64, 5e-4
STEPS, QUICK_STEPS = 4000, 60  # On each stair.
Formula = Callable[..., Tensor]


class Method(NamedTuple):
    title: str
    claim: str  # The function of cpc.bounds whose value is reported.
    objective: Formula | None  # None for MINE, which has a state.
    readout: Formula | None = None  # If it is not the objective itself.
    has_baseline: bool = False
    alpha: float = 0.0


def _interpolated(alpha: float) -> Method:
    def bound(scores: Tensor, log_baseline: Tensor) -> Tensor:
        return bounds.i_alpha(scores, log_baseline, alpha)

    return Method(f"I_alpha {alpha}", "i_alpha", bound, has_baseline=True, alpha=alpha)


METHODS = {
    "infonce": Method("InfoNCE", "infonce", bounds.infonce),
    "nwj": Method("NWJ", "nwj", bounds.nwj),
    "tuba": Method("TUBA", "tuba", bounds.tuba, has_baseline=True),
    "js": Method("JS", "js_readout", bounds.js_objective, bounds.js_readout),
    **{f"i_alpha_{alpha}": _interpolated(alpha) for alpha in (0.01, 0.5, 0.99)},
    "mine": Method("MINE", "dv", None, bounds.dv),
    "smile": Method("SMILE", "smile", bounds.js_objective, bounds.smile),
}
KNOWN = {  # With the true conditional in place of a critic.
    "eq12": Method("Eq. 12", "encoder_lower", bounds.encoder_lower),
    "eq13": Method("Eq. 13", "encoder_upper", bounds.encoder_upper),
    "eq14": Method("Eq. 14", "encoder_tuba", bounds.encoder_tuba, has_baseline=True),
}
CRITICS = {"separable": bounds.SeparableCritic, "joint": bounds.JointCritic}


class StaircaseRun(NamedTuple):
    task: str
    critic: str  # One of CRITICS, or "known".
    name: str
    steps: int = STEPS
    seed: int = 0

    @property
    def method(self) -> Method:
        return (METHODS | KNOWN)[self.name]

    def train(self) -> NDArray[np.float32]:
        """The estimate at each step, [stairs, steps], from a batch not yet trained on.

        It is NaN after training has diverged.
        """
        torch.manual_seed(self.seed)
        method = self.method
        critic = CRITICS[self.critic](DIM, DIM) if self.critic in CRITICS else None
        baseline = bounds.Baseline(DIM) if method.has_baseline else None
        objective = method.objective or bounds.MINE()
        weights = list(nn.ModuleList(filter(None, [critic, baseline])).parameters())
        optimizer = torch.optim.Adam(weights, LEARNING_RATE, fused=True) if weights else None
        # Rounding only makes another critic. It pays where there are K squared rows.
        is_mixed = self.critic == "joint" and has_fast_bf16("cpu")
        estimates = np.full((len(LEVELS), self.steps), np.nan, np.float32)
        generator = torch.Generator().manual_seed(self.seed)  # The same batches for each method.
        for stair, rho in zip(estimates, map(gaussians.correlation, LEVELS), strict=True):
            batches = gaussians.draw(self.task, rho, (self.steps, BATCH), generator)
            for step, (x, y) in enumerate(zip(*batches, strict=True)):
                with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
                    scores = critic(y, x) if critic else gaussians.log_conditional(Pairs(x, y), rho)
                value = objective(scores, baseline(y)) if baseline else objective(scores)
                stair[step] = (method.readout(scores.detach()) if method.readout else value).item()
                if not np.isfinite(value.item()):
                    return estimates
                if optimizer:
                    optimizer.zero_grad()
                    value.neg().backward()
                    optimizer.step()
        return estimates


def choose_climbs(
    tasks: Sequence[str] | None,
    critics: Sequence[str] | None,
    names: Sequence[str] | None,
    *,
    quick: bool,
    seed: int,
) -> list[StaircaseRun]:
    """Every combination that exists of those given. None means all."""
    every = [*product(TASKS, CRITICS, METHODS), *product(["gaussian"], ["known"], KNOWN)]
    for wanted, known in zip((tasks, critics, names), zip(*every, strict=True), strict=True):
        for unknown in set(wanted or ()) - set(known):
            raise InputError(
                f"{unknown!r} is unknown; choose from {', '.join(dict.fromkeys(known))}."
            )
    chosen = [
        StaircaseRun(task, critic, name, QUICK_STEPS if quick else STEPS, seed)
        for task, critic, name in every
        if task in (tasks or [task])
        and critic in (critics or [critic])
        and name in (names or [name])
    ]
    if not chosen:
        raise InputError(
            f"{', '.join(KNOWN)} go with the known critic and the gaussian task alone."
        )
    return chosen
