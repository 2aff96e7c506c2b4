"""metrics.csv, which holds each logged step once however often the run restarts."""

import csv
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from cpc.errors import InputError, writing_to
from cpc.files import exists, replacing
from cpc.runs.files import METRICS


def read_metrics(run_dir: Path) -> list[dict[str, float]]:
    """The rows, without their empty cells."""
    return [
        {name: float(value) for name, value in row.items() if value}
        for row in _read(run_dir / METRICS)
    ]


class MetricsFile(Logger):
    """Appends to metrics.csv as rows arrive. Lightning's CSVLogger would erase it on a resume.

    A row is complete when the task logs its `seconds`. What callbacks log before that joins it.
    """

    def __init__(self, run_dir: Path) -> None:
        super().__init__()
        self._path = run_dir / METRICS
        self._columns = ["step"]
        self._row: dict[str, float] = {}
        self.on_row: Callable[[dict[str, float]], None] = lambda _: None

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
        if exists(self._path):
            rows = [row for row in _read(self._path) if int(row["step"]) <= step]
            self._columns = list(rows[0]) if rows else ["step"]
            self._rewrite(rows)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._row |= metrics
        if "seconds" not in metrics or step is None:
            return
        row, self._row = self._row, {}
        if new := [name for name in row if name not in self._columns]:
            self._columns += new
            self._rewrite(_read(self._path))
        cells = {name: f"{float(value):.6g}" for name, value in row.items()} | {"step": str(step)}
        with writing_to(self._path), self._path.open("a", newline="") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerow(cells)
        self.on_row(row | {"step": step})

    @rank_zero_only
    def sync(self) -> None:
        """Make the rows so far safe from a power cut."""
        if exists(self._path):
            with writing_to(self._path), self._path.open("ab") as file:
                os.fsync(file.fileno())

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())


def _read(path: Path) -> list[dict[str, str]]:
    if not exists(path):
        return []
    try:
        # A kill can cut the last line, and a power cut can leave zeros in place of the last few.
        whole_lines = path.read_text("utf-8-sig").partition("\0")[0].split("\n")[:-1]
        rows = list(csv.DictReader(whole_lines))
        for row in rows:
            int(row["step"]), [float(value) for value in row.values() if value]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not as `cpc fit` wrote it; restore it, or move it.") from error
    return rows
