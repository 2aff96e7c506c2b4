"""The choices that change a probe's score."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from cpc.errors import InputError, require_positive
from cpc.runs.results import usual
from cpc.tasks.probe.linear.audio import Alignment
from cpc.tasks.probe.linear.labelling import Task


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """Results compare only where all of these agree. None means what is usual for the task."""

    task: Task
    features: Literal["c", "z"] | None = None
    alignment: Alignment | None = None
    hidden: int | None = None
    sgd: int | None = None
    seed: int = 0

    def settled(self, unit: str) -> dict[str, Any]:
        """The task, and each choice that applies to it."""
        require_positive(hidden=self.hidden, sgd=self.sgd)
        given = {name: value for name, value in asdict(self).items() if value is not None}
        defaults = {"task": self.task} | usual(unit)
        for name in given.keys() - defaults.keys():
            raise InputError(f"--{name} does not apply to --task {self.task} here; drop it.")
        if unit == "prediction" and self.features == "z":
            raise InputError("--task next predicts from c; drop --features.")
        if self.sgd and self.hidden:
            raise InputError("the --sgd probe is linear; drop it, or --hidden.")
        return defaults | given
