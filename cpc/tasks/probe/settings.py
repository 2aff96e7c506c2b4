"""The choices that change a probe's score."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from cpc.errors import InputError, require_positive
from cpc.tasks.modalities.frame_labels import Alignment
from cpc.tasks.probe.catalogue import ProbeTask


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """The user's choices for a probe. Two results compare only if all of these agree.

    None stands for the task's default, which its entry in the table of probes gives.

    Attributes:
        task: The name of the task.
        features: Whether the contexts c or the latents z are probed.
        alignment: Whether a phone label goes to the frame that is nearest in time ("centre"), or
            to the frame with the same number ("start").
        hidden: The number of units in a hidden layer, which makes the classifier non-linear.
        sgd: Fit the classifier by the paper's SGD schedule instead, for this many steps.
        seed: The seed of the dev split, the random weights and the shuffling.

    Example:
        ```python
        from cpc.tasks.probe.settings import ProbeSettings

        settings = ProbeSettings(task="phone", features="z", hidden=256)
        ```
    """

    task: str
    features: Literal["c", "z"] | None = None
    alignment: Alignment | None = None
    hidden: int | None = None
    sgd: int | None = None
    seed: int = 0

    def resolved(self, task: ProbeTask) -> dict[str, Any]:
        """Return each setting that applies to `task`, with its defaults filled in, and its unit."""
        require_positive(hidden=self.hidden, sgd=self.sgd)
        given = {name: value for name, value in asdict(self).items() if value is not None}
        defaults = {"task": self.task, **task.defaults, "seed": 0}
        inapplicable = [name for name in given if name not in defaults]
        if inapplicable:
            raise InputError(
                f"--{inapplicable[0]} does not apply to --task {self.task} here; drop it."
            )
        if self.sgd and self.hidden:
            raise InputError("the --sgd probe is linear; drop it, or --hidden.")
        return defaults | given | {"unit": task.unit}
