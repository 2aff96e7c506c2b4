"""Claims a run directory for one job, and finds what an earlier start left in it.

Only rank 0 touches the directory, so the other ranks need not be able to see it.
"""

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

VERSION = 1  # The version of run.json's format.
CONFIG_HEADER = "Written by `cpc fit`. Pass this file to --config to repeat the run."


@dataclass(frozen=True)
class EarlierStart:
    """What a run directory holds from an earlier start. Both are None for a new directory."""

    run: dict[str, Any] | None  # That run's id, settings and data.
    checkpoint: Checkpoint | None  # Its newest readable checkpoint.

    def run_id_for(self, run: dict[str, Any]) -> str:
        """Return the id for `run`: the earlier one if it is the same run, or else a new one.

        It refuses a `run` whose settings or data differ from those of a saved checkpoint.
        """
        changes = differences(self.run, run) if self.run else []
        was_compiled = self.checkpoint.about.get("compiled") if self.checkpoint else None
        is_compiled = run["config"]["model"].get("compile")  # None leaves the choice open.
        if None not in (was_compiled, is_compiled) and was_compiled != is_compiled:
            changes.append(f"model.compile was {was_compiled}, now {is_compiled}")
        if changes and self.checkpoint:
            raise InputError(
                f"{self.checkpoint.path} is another run ({'; '.join(changes)}); "
                "repeat its settings to resume it, or choose a new --run_dir."
            )
        if self.run and not changes:
            return str(self.run["id"])
        if "WANDB_SWEEP_ID" in os.environ:  # The agent of a W&B sweep names the run itself.
            return os.environ["WANDB_RUN_ID"]
        return secrets.token_hex(6)


class RunDirectory:
    """The folder at `path`, in which `cpc fit` keeps a run's settings, metrics and checkpoints."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def claimed(self) -> Iterator[EarlierStart]:
        """Lock the directory against other jobs, and read what is there."""
        self._require_own_folder()
        with locked(self.path):
            yield self._read_earlier()

    def prepare(self, run: dict[str, Any]) -> None:
        """Make sure that `run` can be saved here, and move another run's results aside."""
        trial = (self.path / LAST_CHECKPOINT).with_name("writable")
        with replacing(trial):  # A read-only folder fails here, and not at the first save.
            pass
        trial.unlink()
        earlier = read_record(self.path)
        probes = self.path / PROBES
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

    def _read_earlier(self) -> EarlierStart:
        checkpoint = self._newest_checkpoint()
        if checkpoint is None:
            # A run that was killed before its first save keeps its id. One whose checkpoints were
            # deleted, to start over, does not.
            has_begun = exists((self.path / LAST_CHECKPOINT).parent)
            was_cleared = not has_begun or exists(self.path / PROBES)
            return EarlierStart(None if was_cleared else read_record(self.path), None)
        if checkpoint.run is None:
            raise InputError(f"{checkpoint.path} is not from `cpc fit`; choose a new --run_dir.")
        return EarlierStart(checkpoint.run, checkpoint)

    def _newest_checkpoint(self) -> Checkpoint | None:
        """Read the newest checkpoint that is not damaged, and restore last.ckpt from it."""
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
        """Refuse a folder in which a run would overwrite files that `cpc fit` did not write."""
        config = self.path / CONFIG
        has_our_config = exists(config) and CONFIG_HEADER.encode() in config.read_bytes()
        if exists(self.path / LAST_CHECKPOINT) or has_our_config:
            return
        for path in config, self.path / METRICS, self.path / RECORD:
            if exists(path):
                raise InputError(f"{path} is not from `cpc fit`; choose a new --run_dir.")


def read_record(run_dir: Path) -> dict[str, Any] | None:
    """Read run.json, or return None if there is none.

    It holds the run's id, settings, data and any failure, as of the latest checkpoint.
    """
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
