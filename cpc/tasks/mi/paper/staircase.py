"""The staircase experiment (Fig. 2): a critic is trained while the true information rises.

The information stays at each of `gaussians.LEVELS` for a fixed number of steps, which make one
stair. Training is a plain loop, because Lightning's overhead would take longer than a step of a
separable critic.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cpc import bounds
from cpc.errors import InputError
from cpc.hardware import has_fast_bf16
from cpc.tasks.mi.paper import gaussians
from cpc.tasks.mi.paper.gaussians import DIM, LEVELS, TASKS, Pairs

BATCH_SIZE = 64
LEARNING_RATE = 5e-4
STEPS_PER_STAIR = 4000
QUICK_STEPS_PER_STAIR = 60


class Method(NamedTuple):
    """A way to train a critic and to estimate the information with it.

    Attributes:
        title: The name in tables and plots.
        function: The name in `cpc.bounds` of the function whose value is reported.
        objective: The function of the scores that training maximises. It is None for MINE, which
            has a state, so that each run must make its own.
        readout: The function of the scores that is reported, or None if that is the objective.
        has_baseline: Whether the objective also takes a learned log baseline.
        alpha: The alpha of I_alpha, which sets its ceiling.
    """

    title: str
    function: str
    objective: Callable[..., Tensor] | None
    readout: Callable[[Tensor], Tensor] | None = None
    has_baseline: bool = False
    alpha: float = 0.0

    @property
    def kind(self) -> str:
        """Which bound the reported value is: "lower", "upper" or "neither"."""
        return bounds.KINDS[self.function]


def _i_alpha(alpha: float) -> Method:
    objective = partial(bounds.i_alpha, alpha=alpha)
    return Method(f"I_alpha {alpha}", "i_alpha", objective, has_baseline=True, alpha=alpha)


CRITICS = {"separable": bounds.SeparableCritic, "joint": bounds.JointCritic}
CRITIC_METHODS = {
    "infonce": Method("InfoNCE", "infonce", bounds.infonce),
    "nwj": Method("NWJ", "nwj", bounds.nwj),
    "tuba": Method("TUBA", "tuba", bounds.tuba, has_baseline=True),
    "js": Method("JS", "js_readout", bounds.js_objective, readout=bounds.js_readout),
    **{f"i_alpha_{alpha}": _i_alpha(alpha) for alpha in (0.01, 0.5, 0.99)},
    "mine": Method("MINE", "dv", objective=None, readout=bounds.dv),
    "smile": Method("SMILE", "smile", bounds.js_objective, readout=bounds.smile),
}
# These use the true conditional density in place of a learned critic.
KNOWN_DENSITY_METHODS = {
    "eq12": Method("Eq. 12", "encoder_lower", bounds.encoder_lower),
    "eq13": Method("Eq. 13", "encoder_upper", bounds.encoder_upper),
    "eq14": Method("Eq. 14", "encoder_tuba", bounds.encoder_tuba, has_baseline=True),
}


class StaircaseRun(NamedTuple):
    """The settings of one run up the staircase.

    Attributes:
        task: One of `gaussians.TASKS`.
        critic: A key of CRITICS, or "known" for the true conditional density.
        method_name: A key of CRITIC_METHODS or, with the known density, of KNOWN_DENSITY_METHODS.
        steps: The number of training steps on each stair.
        seed: The seed of the initial weights and of the batches.
    """

    task: str
    critic: str
    method_name: str
    steps: int = STEPS_PER_STAIR
    seed: int = 0

    @property
    def method(self) -> Method:
        """The method that `method_name` names."""
        return (CRITIC_METHODS | KNOWN_DENSITY_METHODS)[self.method_name]

    def train(self) -> NDArray[np.float32]:
        """Train, and return the trace: the estimate in nats at each step, [stairs, steps].

        Each estimate is from a batch not yet trained on. The trace is NaN after training diverges.
        This seeds the global random generator.
        """
        torch.manual_seed(self.seed)
        learner = _Learner(self.critic, self.method)
        generator = torch.Generator().manual_seed(self.seed)  # Each method gets the same batches.
        trace = np.full((len(LEVELS), self.steps), np.nan, np.float32)
        for stair, nats in enumerate(LEVELS):
            rho = gaussians.correlation(nats)
            batches = gaussians.draw(self.task, rho, (self.steps, BATCH_SIZE), generator)
            for step, (x, y) in enumerate(zip(batches.x, batches.y, strict=True)):
                objective, estimate = learner.evaluate(Pairs(x, y), rho)
                trace[stair, step] = estimate
                if not np.isfinite(objective.item()):
                    return trace
                learner.maximise(objective)
        return trace


class _Learner:
    """A run's critic and baseline, either of which may be absent, and their optimiser."""

    def __init__(self, critic: str, method: Method) -> None:
        self._critic = CRITICS[critic](DIM, DIM) if critic in CRITICS else None
        self._baseline = bounds.Baseline(DIM) if method.has_baseline else None
        self._objective = method.objective or bounds.MINE()
        self._readout = method.readout
        # Rounding only makes another critic, so bounds still hold. It saves time for the joint
        # critic, whose layers see K squared rows.
        self._use_bfloat16 = critic == "joint" and has_fast_bf16("cpu")

        parameters: list[Tensor] = []
        for network in self._critic, self._baseline:
            if network is not None:
                parameters += network.parameters()
        self._optimizer = None
        if parameters:
            self._optimizer = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)

    def evaluate(self, batch: Pairs, rho: float) -> tuple[Tensor, float]:
        """Return the training objective on a batch, and the estimate in nats."""
        if self._critic is None:
            scores = gaussians.log_conditional(batch, rho)
        else:
            with torch.autocast("cpu", torch.bfloat16, enabled=self._use_bfloat16):
                scores = self._critic(batch.y, batch.x)
        if self._baseline is None:
            objective = self._objective(scores)
        else:
            objective = self._objective(scores, self._baseline(batch.y))
        estimate = objective if self._readout is None else self._readout(scores.detach())
        return objective, estimate.item()

    def maximise(self, objective: Tensor) -> None:
        """Take one gradient step up `objective`, if there is anything to learn."""
        if self._optimizer is not None:
            self._optimizer.zero_grad()
            objective.neg().backward()
            self._optimizer.step()


def choose_runs(
    tasks: Sequence[str] | None,
    critics: Sequence[str] | None,
    method_names: Sequence[str] | None,
    *,
    quick: bool,
    seed: int,
) -> list[StaircaseRun]:
    """Return a run for every valid combination of the given names. None selects all of its kind."""
    tasks = _selected(tasks, TASKS)
    critics = _selected(critics, [*CRITICS, "known"])
    method_names = _selected(method_names, [*CRITIC_METHODS, *KNOWN_DENSITY_METHODS])
    valid = [
        *product(TASKS, CRITICS, CRITIC_METHODS),
        *product(["gaussian"], ["known"], KNOWN_DENSITY_METHODS),
    ]
    steps = QUICK_STEPS_PER_STAIR if quick else STEPS_PER_STAIR
    runs = [
        StaircaseRun(task, critic, method_name, steps, seed)
        for task, critic, method_name in valid
        if task in tasks and critic in critics and method_name in method_names
    ]
    if not runs:
        names = ", ".join(KNOWN_DENSITY_METHODS)
        raise InputError(f"{names} go with the known critic and the gaussian task alone.")
    return runs


def _selected(wanted: Sequence[str] | None, choices: Sequence[str]) -> Sequence[str]:
    if not wanted:
        return choices
    for name in wanted:
        if name not in choices:
            raise InputError(f"{name!r} is unknown; choose from {', '.join(choices)}.")
    return wanted
