"""Probes the checkpoints of a run, and sends each result to the screen, a file and W&B."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cpc import ranks
from cpc.errors import InputError
from cpc.files import BusyError, locked
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from cpc.runs.files import kept_checkpoints
from cpc.runs.health import diagnose
from cpc.runs.metrics import read_metrics
from cpc.runs.results import Result, read_result, result_path, write_result
from cpc.runs.wandb_log import logging_to_wandb
from cpc.tasks.probe.evaluator import Evaluator
from cpc.tasks.probe.printing import print_result
from cpc.tasks.probe.wandb_rows import send_results

ConfusionPlotter = Callable[[Result, Path], Path]
"""A function that plots a result's confusion matrix beside its file, and returns the new path."""


def probe_run(
    evaluator: Evaluator,
    run: Path,
    *,
    out: Path | None,
    all_checkpoints: bool,
    skip_done: bool,
    plot_confusion: ConfusionPlotter,
) -> None:
    """Probe a run's last checkpoint, or all of them, and report each result.

    Every rank must call this. Rank 0 reads and writes for all, since a run that is still training
    may replace its checkpoint at any moment.

    Args:
        evaluator: The probe.
        run: A run directory, or a checkpoint file.
        out: The file for the result. With None, it goes to the run directory if that is writable.
        all_checkpoints: Whether to probe the run's kept checkpoints too.
        skip_done: Whether to skip a checkpoint whose result is stored already.
        plot_confusion: What plots the confusion matrix of each result that is written.
    """
    kept = ranks.from_first(lambda: kept_checkpoints(run) if all_checkpoints else [])
    is_writable = run.is_dir() and os.access(run, os.W_OK)
    results_by_step: dict[int, Result] = {}
    for path in *kept, run:
        checkpoint = ranks.from_first(partial(Checkpoint.read, path))
        if checkpoint.step in results_by_step:  # The last checkpoint may be a kept one too.
            continue
        result_file = out
        if out is None and is_writable:
            supervised_steps = evaluator.request.supervised_steps
            result_file = result_path(run, evaluator.protocol, checkpoint.step, supervised_steps)

        result = None
        if skip_done:
            result = ranks.from_first(partial(_stored_result, checkpoint, result_file))
        if result is None:
            result = evaluator.evaluate(checkpoint)
            warning = ranks.from_first(partial(_training_warning, run, checkpoint.step))
            if warning:
                result["warning"] = warning
            ranks.from_first(partial(_print_and_write, result, result_file, plot_confusion))
        results_by_step[checkpoint.step] = result
    if ranks.rank() == 0 and is_writable:
        _send_to_wandb(run, list(results_by_step.values()))


def _stored_result(checkpoint: Checkpoint, path: Path | None) -> Result | None:
    """Return the result at `path`, if there is one and it is of this checkpoint's run."""
    result = read_result(path) if path else None
    if result and checkpoint.run and result.get("run_id") == checkpoint.run["id"]:
        return result
    return None


def _training_warning(run: Path, step: int) -> str | None:
    """Return what had gone wrong with pretraining by `step`, if its metrics show anything."""
    try:
        return diagnose(read_metrics(run), step)
    except InputError:  # The checkpoint can be probed whatever has become of metrics.csv.
        return None


def _print_and_write(result: Result, path: Path | None, plot_confusion: ConfusionPlotter) -> None:
    print_result(result)
    if path is None:
        return
    write_result(path, result)
    written = str(path)
    is_accuracy = "metric" not in result["protocol"]  # Other metrics have no confusion matrix.
    if result["per_class"] and is_accuracy:
        written += f" and {plot_confusion(result, path).name}"
    print(f"Wrote {written}", flush=True)


def _send_to_wandb(run_dir: Path, results: list[Result]) -> None:
    record = read_record(run_dir)
    if record is None or record["config"]["wandb"] is None:
        return
    try:
        with locked(run_dir), logging_to_wandb(run_dir, record) as wandb_logger:
            if wandb_logger:
                send_results(wandb_logger, results)
    except BusyError:
        print(f"Not sent to W&B, as a job is writing to {run_dir}; probe again once it ends.")
