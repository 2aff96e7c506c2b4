"""One training run, as a comparison reads it from its directory."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.report.drawing import printable
from cpc.report.settings import UNFINISHED, settings_of
from cpc.runs.directory import read_record
from cpc.runs.files import RECORD
from cpc.runs.health import NO_PREDICTIONS, diagnose
from cpc.runs.metrics import read_metrics
from cpc.runs.results import Result, results_of
from cpc.runs.resume import with_defaults

NO_CPC = "none"
"""The loss of an agent that trains without CPC."""


@dataclass(frozen=True)
class Run:
    """What a run of `cpc fit` has left in its directory.

    Attributes:
        path: The run's directory.
        record: The content of its run.json.
        rows: The rows of its metrics.csv, in order of step.
        results: The results of all its probes, at any step.
    """

    path: Path
    record: dict[str, Any]
    rows: list[dict[str, float]]
    results: list[Result]

    @property
    def name(self) -> str:
        """The name of the run's directory."""
        return printable(self.path.resolve().name)

    @property
    def seed(self) -> int:
        """The seed, by which runs of different variants are paired."""
        return int(self.record["config"]["seed_everything"])

    @property
    def loss(self) -> str:
        """The name of the training loss, as `--model.loss` takes it."""
        return str(self.record["config"]["model"]["loss"])

    @property
    def modality(self) -> str:
        """The name of the kind of data that the run trained on, such as "audio"."""
        return str(self.record["modality"])

    @property
    def environment(self) -> str:
        """The name of an agent's environment. It is empty for any other run."""
        return printable(self.record["config"]["data"].get("env", ""))

    @property
    def failure(self) -> str | None:
        """The reason why training failed, or None if it did not."""
        return self.record.get("failure")

    @property
    def planned_steps(self) -> int:
        """The number of steps that the run was told to take."""
        return int(self.record["config"]["trainer"]["max_steps"])

    @property
    def final_step(self) -> int:
        """The step at which the run ended, or will end."""
        return int(self.record.get("stopped_early_at", self.planned_steps))

    @property
    def step(self) -> int:
        """The step at which the run is scored: its last, or the latest probed if unfinished."""
        logged = int(self.rows[-1]["step"]) if self.rows else 0
        if logged == self.final_step:
            return logged
        return max((result["step"] for result in self.results), default=logged)

    @cached_property
    def settings(self) -> dict[str, str]:
        """Everything but the seed that can change a result, by dotted name."""
        settings = settings_of(self.record, self.rows)
        if self.step != self.final_step and not self.failure:
            settings[UNFINISHED] = str(self.step)
        return settings

    @property
    def warning(self) -> str | None:
        """A sentence on what went wrong in training without raising an error, if anything did."""
        if self.environment and self.loss != NO_CPC and self.rows:
            has_predicted = any(math.isfinite(row.get("loss", math.nan)) for row in self.rows)
            if not has_predicted:
                return f"In {self.name}, {NO_PREDICTIONS}."
        problem = diagnose(self.rows, self.step)
        return f"{self.name} {problem}." if problem else None

    @property
    def cautions(self) -> list[str]:
        """The sentences that must go wherever this run's scores go."""
        cautions = [self.warning] if self.warning else []
        if self.final_step < self.planned_steps:
            cautions.append(
                f"{self.name} stopped early, at step {self.final_step:,} of {self.planned_steps:,}."
            )
        return cautions

    @property
    def last_validation(self) -> dict[str, float]:
        """The latest row of validation metrics up to `step`. It is empty if there is none."""
        for row in reversed(self.rows):
            if "mi_negatives" in row and row["step"] <= self.step:
                return row
        return {}

    @property
    def validation_set(self) -> str:
        """A key that is equal for runs whose validation metrics come from the same batches."""
        data = self.record["config"]["data"]
        return json.dumps([self.record["data_crc32"], data["decoder"], data.get("held_out")])

    def shards(self, instead: Path | None) -> Shards:
        """Open the shards that the run trained on, or those at `instead` if it is given."""
        folder = instead or self.record["data_folder"]
        if folder is None or not Path(folder).exists():
            raise InputError("its shards are not here; give a prepared folder with --data.")
        shards = Shards(folder)
        if shards.manifest.modality != self.modality:
            raise InputError(f"{folder} holds {shards.manifest.modality}; give another --data.")
        return shards


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Read the runs at `paths`, each of which is a run's directory or a folder of them."""
    folders = [folder for path in paths for folder in _run_folders(path)]
    records = [read_record(folder) or {} for folder in folders]
    _fill_in_defaults(records)
    runs = []
    for folder, record in zip(folders, records, strict=True):
        # An extension that was killed before it saved has left rows that are no part of the run.
        last_step = record["config"]["trainer"]["max_steps"]
        rows = [row for row in read_metrics(folder) if row["step"] <= last_step]
        runs.append(Run(folder, record, rows, results_of(folder, record["id"])))
    return runs


def _fill_in_defaults(records: list[dict[str, Any]]) -> None:
    """Give each record the options that only other records know, at their defaults.

    A run that is older than an option then pools with runs that leave that option alone.
    """
    distinct_defaults = {
        json.dumps(record["defaults"]): record["defaults"]
        for record in records
        if record.get("defaults")
    }
    for record in records:
        is_agent = "env" in record["config"]["data"]
        for defaults in distinct_defaults.values():
            if ("env" in defaults["data"]) == is_agent:
                record["config"] = with_defaults(record["config"], defaults)


def _run_folders(path: Path) -> list[Path]:
    if (path / RECORD).is_file():
        return [path]
    folders = [record.parent for record in path.glob(f"*/{RECORD}")]
    if not folders:
        problem = f"has no {RECORD}" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}; give runs of `cpc fit`, or a folder of them.")
    return sorted(folders, key=_natural_order)


def _natural_order(path: Path) -> list[float | str]:
    """Return a key that sorts the numbers in a name by value, so that 4 comes before 12."""
    pieces = re.split(r"(\d+(?:\.\d+)?)", path.name)  # The numbers land at the odd indices.
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
