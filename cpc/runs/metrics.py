"""Reads and writes metrics.csv, which holds each logged step once, even across restarts."""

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
    """Return the rows of a run's metrics.csv, without their empty cells."""
    return [
        {name: float(value) for name, value in row.items() if value}
        for row in _read(run_dir / METRICS)
    ]


class MetricsFile(Logger):
    """A logger that appends to metrics.csv. Lightning's CSVLogger would erase it on a resume.

    A row is complete when the task logs its `seconds`. What callbacks log before that joins it.

    Args:
        run_dir: The folder that holds the file.

    Attributes:
        on_row: Is called with each complete row, once that is written.
    """

    def __init__(self, run_dir: Path) -> None:
        super().__init__()
        self._path = run_dir / METRICS
        self._columns = ["step"]
        self._pending: dict[str, float] = {}
        self.on_row: Callable[[dict[str, float]], None] = lambda _: None

    @property
    def name(self) -> str:
        """The name is empty, so that Lightning adds no folder for it."""
        return ""

    @property
    def version(self) -> str:
        """The version is empty, because every start of a run writes to the same file."""
        return ""

    @property
    def save_dir(self) -> str:
        """The run directory, which holds metrics.csv."""
        return str(self._path.parent)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, because the settings are in config.yaml."""

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run will log again."""
        if exists(self._path):
            rows = [row for row in _read(self._path) if int(row["step"]) <= step]
            self._columns = list(rows[0]) if rows else ["step"]
            self._rewrite(rows)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Add `metrics` to the pending row, and write the row if they complete it."""
        self._pending |= metrics
        if "seconds" not in metrics or step is None:
            return
        row = self._pending
        self._pending = {}
        new_columns = [name for name in row if name not in self._columns]
        if new_columns:
            self._columns += new_columns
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
        """Replace the file with `rows`, under the current columns."""
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())


def _read(path: Path) -> list[dict[str, str]]:
    """Return the file's complete rows as text, and refuse a file that holds more than numbers."""
    if not exists(path):
        return []
    try:
        # A kill can cut the last line, and a power cut can leave zeros in place of the last few.
        text = path.read_text("utf-8-sig").partition("\0")[0]
        whole_lines = text.split("\n")[:-1]
        rows = list(csv.DictReader(whole_lines))
        for row in rows:
            _require_numbers(row)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not as `cpc fit` wrote it; restore it, or move it.") from error
    return rows


def _require_numbers(row: dict[str, str]) -> None:
    """Raise unless the step is a whole number, and every other cell is a number or empty."""
    int(row["step"])
    for cell in row.values():
        if cell:
            float(cell)
