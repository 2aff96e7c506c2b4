"""The choices that change a probe's score."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from cpc.errors import InputError, require_positive
from cpc.tasks.modalities.frame_labels import Alignment
from cpc.tasks.probe.catalogue import ProbeTask


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """Results compare only where all of these agree. None stands for the task's default."""

    task: str
    features: Literal["c", "z"] | None = None
    alignment: Alignment | None = None
    hidden: int | None = None
    sgd: int | None = None
    seed: int = 0

    def settled(self, task: ProbeTask) -> dict[str, Any]:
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
