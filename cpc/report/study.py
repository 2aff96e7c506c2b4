"""Runs, grouped into variants: runs that differ in nothing but their seed."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cpc.contrast import LOSSES
from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.report.drawing import printable
from cpc.report.settings import EXTENDED, settings_of
from cpc.runs.directory import read_record
from cpc.runs.files import RECORD
from cpc.runs.health import NO_PREDICTIONS, diagnose
from cpc.runs.metrics import read_metrics
from cpc.runs.results import Result, results_of
from cpc.runs.resume import with_defaults

STOPPED = "unfinished at step"
MAX_PICTURES = 9


@dataclass(frozen=True)
class Run:
    path: Path
    record: dict[str, Any]
    rows: list[dict[str, float]]
    results: list[Result]

    @property
    def name(self) -> str:
        return printable(self.path.resolve().name)

    @property
    def seed(self) -> int:
        return int(self.record["config"]["seed_everything"])

    @property
    def failure(self) -> str | None:
        return self.record.get("failure")

    @property
    def final_step(self) -> int:
        """The step at which the run ended, or will end."""
        planned = self.record["config"]["trainer"]["max_steps"]
        return int(self.record.get("stopped_early_at", planned))

    @property
    def step(self) -> int:
        """The step by which the run is judged: its last, or if unfinished the latest probed."""
        logged = int(self.rows[-1]["step"]) if self.rows else 0
        if logged == self.final_step:
            return logged
        return max((result["step"] for result in self.results), default=logged)

    @cached_property
    def settings(self) -> dict[str, str]:
        """Everything but the seed that can change a result."""
        settings = settings_of(self.record, self.rows)
        if self.step != self.final_step and not self.failure:
            settings[STOPPED] = str(self.step)
        return settings

    @property
    def warning(self) -> str | None:
        """A sentence on what went wrong in training, though it raised no error."""
        has_cpc_loss = self.record["config"]["model"]["loss"] != "none"
        if has_cpc_loss and self.environment and self.rows and not self._has_predicted():
            return f"In {self.name}, {NO_PREDICTIONS}."
        problem = diagnose(self.rows, self.step)
        return f"{self.name} {problem}." if problem else None

    @property
    def cautions(self) -> list[str]:
        """Sentences that must go wherever this run's figures go."""
        cautions = [self.warning] if self.warning else []
        planned = self.record["config"]["trainer"]["max_steps"]
        if self.final_step < planned:
            cautions.append(
                f"{self.name} stopped early, at step {self.final_step:,} of {planned:,}."
            )
        return cautions

    def _has_predicted(self) -> bool:
        return any(math.isfinite(row.get("loss", math.nan)) for row in self.rows)

    @property
    def yardstick(self) -> str:
        """Equal for runs whose held-out figures come from the same batches."""
        data = self.record["config"]["data"]
        return json.dumps([self.record["data_crc32"], data["decoder"], data.get("held_out")])

    @property
    def modality(self) -> str:
        return str(self.record["modality"])

    @property
    def environment(self) -> str:
        """That of an agent. Any other run has none."""
        return printable(self.record["config"]["data"].get("env", ""))

    def shards(self, instead: Path | None) -> Shards:
        folder = instead or self.record["data_folder"]
        if folder is None or not Path(folder).exists():
            raise InputError("its shards are not here; give a prepared folder with --data.")
        shards = Shards(folder)
        if shards.manifest.modality != self.modality:
            raise InputError(f"{folder} holds {shards.manifest.modality}; give another --data.")
        return shards


@dataclass(frozen=True)
class Variant:
    label: str
    settings: dict[str, str]
    runs: list[Run]  # One for each seed, with no failure.
    failed: list[Run]


@dataclass(frozen=True)
class Study:
    variants: list[Variant]
    differing: list[str]  # The names of the settings in which the variants differ.
    notes: list[str]

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "Study":
        groups: dict[str, dict[int, Run]] = defaultdict(dict)
        notes = []
        for run in _read_runs(paths):
            twin = groups[json.dumps(run.settings, sort_keys=True)].setdefault(run.seed, run)
            if twin.path.resolve() != run.path.resolve():
                notes.append(f"{run.name} repeats the settings and seed of {twin.name}; left out.")
        members = [sorted(group.values(), key=lambda run: run.seed) for group in groups.values()]
        members.sort(key=lambda runs: _loss_order(runs[0]))
        members.sort(key=lambda runs: runs[0].environment)
        settings = [runs[0].settings for runs in members]
        names = dict.fromkeys(name for each in settings for name in each)
        differing = [name for name in names if len({each.get(name) for each in settings}) > 1]
        variants: list[Variant] = []
        for runs, own in zip(members, settings, strict=True):
            label = _label(runs[0], differing)
            for event in EXTENDED, STOPPED:
                label += f" ({event} {own[event]})" if event in own else ""
            if label in [each.label for each in variants]:
                label += f" ({len(variants) + 1})"
            failed = [run for run in runs if run.failure]
            variants.append(Variant(label, own, [run for run in runs if not run.failure], failed))
            notes += [f"{run.name} failed, and counts in no mean: {run.failure}" for run in failed]
        return cls(variants, differing, notes)


def picture_each[Picture](
    variants: list[Variant], make: Callable[[Run], Picture], what: str
) -> tuple[list[tuple[str, Picture]], list[str]]:
    """Each variant's label and its first run's picture, and the reasons for any that has none."""
    pictures, notes = [], []
    for variant in variants[:MAX_PICTURES]:
        try:
            pictures.append((variant.label, make(variant.runs[0])))
        except (InputError, OSError) as error:
            notes.append(f"No {what} for {variant.label}: {error}")
    return pictures, notes


def _read_runs(paths: Sequence[Path]) -> Iterator[Run]:
    folders = [folder for path in paths for folder in _run_folders(path)]
    records = [read_record(folder) or {} for folder in folders]
    # So that a run from before an option existed pools with those that leave it at its default.
    defaults = {json.dumps(record.get("defaults")): record.get("defaults") for record in records}
    for folder, record in zip(folders, records, strict=True):
        for known in filter(None, defaults.values()):
            if ("env" in known["data"]) == ("env" in record["config"]["data"]):
                record["config"] = with_defaults(record["config"], known)
        # An extension that was killed before it saved has left rows that are no part of the run.
        last = record["config"]["trainer"]["max_steps"]
        rows = [row for row in read_metrics(folder) if row["step"] <= last]
        yield Run(folder, record, rows, results_of(folder, record["id"]))


def _run_folders(path: Path) -> list[Path]:
    if (path / RECORD).is_file():
        return [path]
    if folders := sorted((record.parent for record in path.glob(f"*/{RECORD}")), key=_natural):
        return folders
    problem = f"has no {RECORD}" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}; give runs of `cpc fit`, or a folder of them.")


def _natural(path: Path) -> list[float | str]:
    pieces = re.split(r"(\d+(?:\.\d+)?)", path.name)
    return [float(each) if number % 2 else each for number, each in enumerate(pieces)]


def _loss_order(run: Run) -> int:
    """Put agents without CPC first, then the table's losses in order, and then any other."""
    order = ["none", *LOSSES]
    name = run.record["config"]["model"]["loss"]
    return order.index(name) if name in order else len(order)


def _loss_title(run: Run) -> str:
    name = run.record["config"]["model"]["loss"]
    titles = {"none": "no CPC"} | {key: loss.title for key, loss in LOSSES.items()}
    return printable(run.settings["loss"].replace(name, titles.get(name, name), 1))


def _label(run: Run, differing: list[str]) -> str:
    settings = run.settings
    shown_apart = "loss", "data.env", EXTENDED, STOPPED
    others = [name for name in differing if name in settings and name not in shown_apart]
    parts = [f"{name.rpartition('.')[2]} {settings[name]}" for name in others]
    loss = _loss_title(run)
    place = f"{run.environment}: " if "data.env" in differing and run.environment else ""
    if len(others) > 3:  # Another recipe: the user's own name says more than a list would.
        name = re.sub(r"[_-]?seed\d+$", "", run.name) or run.name
        return f"{name}: {loss}, {settings['trainer.max_steps']} steps"
    return place + ", ".join([loss, *parts] if "loss" in differing or not parts else parts)
