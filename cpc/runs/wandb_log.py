"""W&B as a mirror of metrics.csv: one run, in which each step arrives once and in order."""

import json
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_info, rank_zero_only

from cpc.errors import InputError, Stopped
from cpc.runs.metrics import read_metrics

STEP = "trainer/global_step"  # The axis that WandbLogger defines.
FINISH_SECONDS = 45.0  # What is not uploaded by then stays on disk for `wandb sync`.


class WandbMirror(WandbLogger):
    """Passes over the steps that a killed run had already sent, and now repeats."""

    sent = 0

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if step is None or step > self.sent:
            super().log_metrics(metrics, step)


@contextmanager
def wandb_loggers(
    project: str | None, run_dir: Path, run_id: str, config: dict[str, Any]
) -> Iterator[list[Logger]]:
    """No logger without a `project`. It never prompts: with no API key it records offline."""
    if project is None:
        yield []
        return
    import wandb

    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_CACHE_DIR", str(run_dir.resolve() / "wandb" / "cache"))
    mode = wandb.setup().settings.mode
    if mode == "online" and not wandb.login(prompt=False, verify=False):
        mode = "offline"
        rank_zero_info(f"W&B has no API key, so it records offline in {run_dir / 'wandb'}")
    sent_offline = max(_offline_steps(run_dir, run_id), default=0)
    # Its metadata would hold the command line, and so any signed URL.
    settings = wandb.Settings(finish_timeout=FINISH_SECONDS, x_disable_meta=True)
    options = {"project": project, "mode": mode, "config": config, "settings": settings}
    try:
        logger = WandbMirror(run_dir.resolve().name, run_dir, id=run_id, **options)  # type: ignore[arg-type]
        run = logger.experiment
    except wandb.Error as error:
        raise InputError(f"--wandb {project}: {error}") from error
    logger.sent = max(sent_offline, run.summary.get(STEP, 0) if mode == "online" else 0)
    for row in read_metrics(run_dir):  # A kill loses what W&B had not yet written.
        step = int(row.pop("step"))
        logger.log_metrics(row, step)
    status = 1
    try:
        yield [logger]
        status = 0
    except Stopped as stop:
        run.mark_preempting()
        status = stop.status
        raise
    finally:
        run.finish(status)


def _offline_steps(run_dir: Path, run_id: str) -> Iterator[int]:
    """The steps in the run's offline files, for which wandb has no reader of its own.

    After a 7-byte header, a file is LevelDB's log format: blocks of 32 KiB, holding fragments of
    records, each behind a checksum, a size and a kind.
    """
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    block, header, final_kinds = 2**15, struct.Struct("<IHB"), (1, 4)
    for path in run_dir.glob(f"wandb/offline-run-*/run-{run_id}.wandb"):
        content, position, record = path.read_bytes(), header.size, b""
        while position + header.size <= len(content):
            _, size, kind = header.unpack_from(content, position)
            position += header.size + size
            record += content[position - size : position]
            if kind in final_kinds and position <= len(content):
                for item in Record.FromString(record).history.item:
                    if STEP in (item.key, *item.nested_key):
                        yield json.loads(item.value_json)
                record = b""
            if -position % block < header.size:
                position += -position % block
