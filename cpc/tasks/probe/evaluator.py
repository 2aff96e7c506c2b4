"""What `cpc probe` and `cpc sweep` ask of a probe."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from cpc.errors import InputError
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import Result
from cpc.tasks.probe.catalogue import ProbeTask, find_task
from cpc.tasks.probe.settings import ProbeSettings
from cpc.tasks.training.devices import Devices


@dataclass(frozen=True)
class ProbeRequest:
    """All that the user has asked of a probe, apart from the checkpoints.

    Attributes:
        data: A folder of shards, or the task's `other_data`.
        settings: The choices that change the score.
        devices: Where the probe runs.
        supervised_steps: Also train the network on the labels, for this many steps.
        trust: The modules that a checkpoint may import.
        column_titles: For data in a table, the title of the column that has each role.
        tag_separator: For data in a table, what separates the labels within a cell.
    """

    data: Path
    settings: ProbeSettings
    devices: Devices = field(default_factory=Devices)
    supervised_steps: int | None = None
    trust: Sequence[str] = ()
    column_titles: dict[str, str] = field(default_factory=dict)
    tag_separator: str | None = None

    def single_device(self) -> torch.device:
        """Return the device for a probe that runs in one process and trains no network."""
        trainer = self.devices.trainer()
        if self.supervised_steps or trainer.world_size > 1:
            raise InputError("this probe takes neither --supervised nor several processes.")
        return trainer.strategy.root_device


class Evaluator(ABC):
    """Scores checkpoints, and their baselines, on one task and one set of data.

    A subclass reads and checks its data in the constructor, where it also sets `protocol`. Its
    `evaluate` passes one row of scores for "cpc", and one for each baseline, to `result_of`. It
    adds "interval_over" to that result: the kind and number of independent test units, such as
    {"speakers": 40}.

    Attributes:
        task: Its entry in the table of probes.
        request: What the user has asked for.
        protocol: All that decides whether two results compare. It is stored in each. It starts
            with `request.settings.resolved(task)`, and must add "classes", the number of classes,
            and "data_crc32", a checksum of the data.
    """

    protocol: dict[str, Any]

    def __init__(self, task: ProbeTask, request: ProbeRequest) -> None:
        self.task = task
        self.request = request

    @classmethod
    @abstractmethod
    def can_score(cls, task: ProbeTask, data: Path) -> bool:
        """Say whether `data` has the labels and splits for `task`, so that a sweep runs it."""

    @abstractmethod
    def evaluate(self, checkpoint: Checkpoint) -> Result:
        """Probe a checkpoint and its baselines alike. docs/probes.md describes the result."""


def evaluator_type(task: ProbeTask) -> type[Evaluator]:
    """Import the class that runs `task`."""
    evaluator_class: type[Evaluator] = pkgutil.resolve_name(task.evaluator)
    return evaluator_class


def make_evaluator(request: ProbeRequest) -> Evaluator:
    """Build the evaluator that the table of probes has for the request's task and data."""
    task = find_task(request.settings.task, request.data)
    if (request.column_titles or request.tag_separator) and not task.other_data:
        raise InputError("--text_column and its like are for a table of sentences; drop them.")
    return evaluator_type(task)(task, request)
