"""Runs, grouped into variants: runs that differ in nothing but their seed."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.report.drawing import printable
from cpc.runs.directory import read_record
from cpc.runs.files import RECORD
from cpc.runs.metrics import read_metrics
from cpc.runs.results import Result, results_of
from cpc.runs.resume import FREE_TO_CHANGE
from cpc.runs.wandb_log import loss_name

NO_DIFFERENCE = {"seed_everything", "model.compile", "trainer.devices", "trainer.num_nodes"}
LOSS_ORDER = ("none", "infonce", "i_alpha", "nwj")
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
    def step(self) -> int:
        """The step by which the run is judged: its last, or if unfinished the latest probed."""
        logged = int(self.rows[-1]["step"]) if self.rows else 0
        if logged == self.record["config"]["trainer"]["max_steps"]:
            return logged
        return max((result["step"] for result in self.results), default=logged)

    @property
    def settings(self) -> dict[str, str]:
        """Everything but the seed that can change a result."""
        config = self.record["config"]
        settings = {"loss": loss_name(config)} | dict(_flatten(config))
        del settings["model.loss"], settings["model.alpha"]
        settings["processes"] = str(self.record["world_size"])
        if not self.environment:
            settings["data"] = f"{self.record['data_crc32']:08x}"
        if self.step != config["trainer"]["max_steps"] and not self.failure:
            settings[STOPPED] = str(self.step)
        return settings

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
        for run in _find_runs(paths):
            twin = groups[json.dumps(run.settings, sort_keys=True)].setdefault(run.seed, run)
            if twin.path.resolve() != run.path.resolve():
                notes.append(f"{run.name} repeats the settings and seed of {twin.name}; left out.")
        members = [sorted(group.values(), key=lambda run: run.seed) for group in groups.values()]
        members.sort(key=lambda runs: LOSS_ORDER.index(runs[0].record["config"]["model"]["loss"]))
        members.sort(key=lambda runs: runs[0].environment)
        settings = [runs[0].settings for runs in members]
        names = dict.fromkeys(name for each in settings for name in each)
        differing = [name for name in names if len({each.get(name) for each in settings}) > 1]
        variants: list[Variant] = []
        for runs, own in zip(members, settings, strict=True):
            label = _label(runs[0], differing)
            if STOPPED in own:
                label += f" ({STOPPED} {own[STOPPED]})"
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


def _find_runs(paths: Sequence[Path]) -> Iterator[Run]:
    for path in paths:
        inside = sorted((each.parent for each in path.glob(f"*/{RECORD}")), key=_natural)
        folders = [path] if (path / RECORD).is_file() else inside
        if not folders:
            problem = f"has no {RECORD}" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}; give runs of `cpc fit`, or a folder of them.")
        for folder in folders:
            record = read_record(folder) or {}
            yield Run(folder, record, read_metrics(folder), results_of(folder, record["id"]))


def _natural(path: Path) -> list[float | str]:
    pieces = re.split(r"(\d+(?:\.\d+)?)", path.name)
    return [float(each) if number % 2 else each for number, each in enumerate(pieces)]


def _flatten(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if key in FREE_TO_CHANGE | NO_DIFFERENCE:
        return
    if not isinstance(value, dict):
        yield printable(key), printable("none" if value is None else str(value))
        return
    for name, each in value.items():
        if name == "class_path":
            yield key, printable(each.rpartition(".")[2])
        else:
            yield from _flatten(each, key if name == "init_args" else f"{key}.{name}".lstrip("."))


def _label(run: Run, differing: list[str]) -> str:
    settings = run.settings
    others = [e for e in differing if e not in ("loss", "data.env", STOPPED) and e in settings]
    parts = [f"{name.rpartition('.')[2]} {settings[name]}" for name in others]
    loss = settings["loss"].replace("infonce", "InfoNCE").replace("nwj", "NWJ").replace("i_", "I_")
    loss = "no CPC" if loss == "none" else loss
    place = f"{run.environment}: " if "data.env" in differing and run.environment else ""
    if len(others) > 3:  # Another recipe: the user's own name says more than a list would.
        name = re.sub(r"[_-]?seed\d+$", "", run.name) or run.name
        return f"{name}: {loss}, {settings['trainer.max_steps']} steps"
    return place + ", ".join([loss, *parts] if "loss" in differing or not parts else parts)
