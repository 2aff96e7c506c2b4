"""Where metrics go: metrics.csv always, and W&B on request."""

import csv
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_info, rank_zero_only

from cpc.errors import InputError
from cpc.runs.files import METRICS, replacing


class MetricsFile(Logger):
    """Appends to metrics.csv as rows arrive. Lightning's CSVLogger would erase it on a resume."""

    def __init__(self, run_dir: Path) -> None:
        super().__init__()
        self._path = run_dir / METRICS
        self._columns = ["step"]

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self._path.parent)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The settings are in config.yaml."""

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run will log again."""
        if self._path.exists():
            rows = [row for row in self._read() if int(row["step"]) <= step]
            self._columns = list(rows[0]) if rows else ["step"]
            self._rewrite(rows)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if new := [name for name in metrics if name not in self._columns]:
            self._columns += new
            self._rewrite(self._read() if self._path.exists() else [])
        row = {name: f"{value:.6g}" for name, value in metrics.items()} | {"step": str(step)}
        with self._path.open("a", newline="") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)

    def _read(self) -> list[dict[str, str]]:
        whole_lines = self._path.read_text().split("\n")[:-1]  # A kill can cut the last one.
        return list(csv.DictReader(whole_lines))

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())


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
    name = run_dir.resolve().name
    try:
        logger = WandbLogger(name, run_dir, id=run_id, project=project, mode=mode, config=config)
        run = logger.experiment
    except wandb.Error as error:
        raise InputError(f"--wandb {project}: {error}") from error
    with run:  # Finishes the run, as failed if training raises.
        yield [logger]
