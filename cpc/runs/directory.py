"""A run directory as one job holds it. Only rank 0 touches it, so the others need not see it."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pytorch_lightning.utilities import rank_zero_info

from cpc.errors import InputError
from cpc.files import exists, locked, replacing
from cpc.runs.checkpoint import Checkpoint, DamagedError
from cpc.runs.files import (
    CONFIG,
    LAST_CHECKPOINT,
    METRICS,
    PREVIOUS_CHECKPOINT,
    PROBES,
    RECORD,
    kept_checkpoints,
)
from cpc.runs.resume import differences

VERSION = 1
CONFIG_HEADER = "Written by `cpc fit`. Pass this file to --config to repeat the run."


@dataclass(frozen=True)
class Earlier:
    """What the directory holds of an earlier start."""

    run: dict[str, Any] | None
    checkpoint: Checkpoint | None

    def identity(self, run: dict[str, Any]) -> str:
        """The id under which `run` goes on. Refuses one that would change a saved run."""
        changes = differences(self.run, run) if self.run else []
        compiled = self.checkpoint.about.get("compiled") if self.checkpoint else None
        if {compiled, run["config"]["model"].get("compile")} == {True, False}:
            changes.append(f"model.compile was {compiled}, now {not compiled}")
        if changes and self.checkpoint:
            raise InputError(
                f"{self.checkpoint.path} is another run ({'; '.join(changes)}); "
                "repeat its settings to resume it, or choose a new --run_dir."
            )
        if self.run and not changes:
            return str(self.run["id"])
        is_agents = "WANDB_SWEEP_ID" in os.environ  # A sweep's agent names the run itself.
        return os.environ["WANDB_RUN_ID"] if is_agents else secrets.token_hex(6)


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def claimed(self) -> Iterator[Earlier]:
        """Lock the directory against other jobs, and read what is there."""
        self._require_own_folder()
        with locked(self.path):
            yield self._read_earlier()

    def prepare(self, run: dict[str, Any]) -> None:
        """Make sure that `run` can be saved here, and move another run's results aside."""
        trial = (self.path / LAST_CHECKPOINT).with_name("writable")
        with replacing(trial):  # Fails now, and not at the first save.
            pass
        trial.unlink()
        earlier, probes = read_record(self.path), self.path / PROBES
        if earlier and earlier["id"] != run["id"] and exists(probes):
            probes.rename(probes.with_name(f"{PROBES}-{earlier['id']}"))

    def record(
        self, run: dict[str, Any], *, failure: str | None = None, warning: str | None = None
    ) -> None:
        """Make config.yaml and run.json describe `run`. They are left alone if they already do."""
        content = {"version": VERSION, "failure": failure, **run}
        if warning:
            content["warning"] = warning
        if content == read_record(self.path) and exists(self.path / CONFIG):
            return
        with replacing(self.path / CONFIG) as file:
            settings = yaml.safe_dump(run["config"], sort_keys=False)
            file.write(f"# {CONFIG_HEADER}\n{settings}".encode())
        with replacing(self.path / RECORD) as file:
            file.write(json.dumps(content, indent=1).encode())

    def _read_earlier(self) -> Earlier:
        checkpoint = self._newest_checkpoint()
        if checkpoint is None:
            # Killed before its first save, a run keeps its id. Cleared to start over, it does not.
            has_begun = exists((self.path / LAST_CHECKPOINT).parent)
            was_cleared = not has_begun or exists(self.path / PROBES)
            return Earlier(None if was_cleared else read_record(self.path), None)
        if checkpoint.run is None:
            raise InputError(f"{checkpoint.path} is not from `cpc fit`; choose a new --run_dir.")
        return Earlier(checkpoint.run, checkpoint)

    def _newest_checkpoint(self) -> Checkpoint | None:
        last = self.path / LAST_CHECKPOINT
        older = [self.path / PREVIOUS_CHECKPOINT, *reversed(kept_checkpoints(self.path))]
        damage: list[DamagedError] = []
        for path in filter(exists, [last, *older]):
            try:
                checkpoint = Checkpoint.read(path)
            except DamagedError as error:
                damage.append(error)
                continue
            if path != last:
                problem = "is damaged" if exists(last) else "is missing"
                rank_zero_info(
                    f"{last} {problem}; falling back to {path}, step {checkpoint.step:,}"
                )
                with replacing(last, keep_as=last.with_suffix(".damaged")) as file:
                    file.write(path.read_bytes())
            return checkpoint
        if damage:  # Starting over would bury what may yet be recovered.
            raise damage[0]
        return None

    def _require_own_folder(self) -> None:
        config = self.path / CONFIG
        is_ours = exists(config) and CONFIG_HEADER.encode() in config.read_bytes()
        is_ours |= exists(self.path / LAST_CHECKPOINT)
        for path in config, self.path / METRICS, self.path / RECORD:
            if exists(path) and not is_ours:
                raise InputError(f"{path} is not from `cpc fit`; choose a new --run_dir.")


def read_record(run_dir: Path) -> dict[str, Any] | None:
    """The run's id, settings, data and any failure, as of its latest checkpoint."""
    path = run_dir / RECORD
    if not exists(path):
        return None
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = record["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged; delete it, and run `cpc fit` again.") from error
    if version != VERSION:
        raise InputError(f"{path} has format version {version}, not {VERSION}; upgrade cpc.")
    return record
