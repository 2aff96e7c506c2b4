"""Probes the checkpoints of a run, and sends each result to the screen, a file and W&B."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from cpc import ranks
from cpc.errors import InputError
from cpc.files import BusyError, locked
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from cpc.runs.files import kept_checkpoints
from cpc.runs.health import diagnose
from cpc.runs.metrics import read_metrics
from cpc.runs.results import Result, read_result, result_path, write_result
from cpc.runs.wandb_log import mirrored
from cpc.tasks.probe.cautions import overlap_note, split_notes
from cpc.tasks.probe.evaluator import Evaluator
from cpc.tasks.probe.names import OTHER_SCORES, row_title
from cpc.tasks.probe.wandb_rows import send_results

Illustrate = Callable[[Result, Path], Path]  # Draws a result beside its file, and says where.
MOST_CLASSES = 12  # That are printed. Of more, the worst and the best are.


def probe_run(
    bench: Evaluator,
    run: Path,
    *,
    out: Path | None,
    all_checkpoints: bool,
    skip_done: bool,
    illustrate: Illustrate,
) -> None:
    """Rank 0 reads and writes for all, since a live run may save anew at any moment."""
    kept = ranks.from_first(lambda: kept_checkpoints(run) if all_checkpoints else [])
    is_writable = run.is_dir() and os.access(run, os.W_OK)
    results: dict[int, Result] = {}
    for path in *kept, run:
        checkpoint = ranks.from_first(partial(Checkpoint.read, path))
        target = out
        if out is None and is_writable:
            target = result_path(
                run, bench.protocol, checkpoint.step, bench.request.supervised_steps
            )
        if checkpoint.step in results:
            continue
        result = ranks.from_first(partial(_stored, checkpoint, target)) if skip_done else None
        if result is None:
            result = bench.evaluate(checkpoint)
            if warning := ranks.from_first(partial(_warning, run, checkpoint.step)):
                result["warning"] = warning
            ranks.from_first(partial(_report, result, target, illustrate))
        results[checkpoint.step] = result
    if ranks.rank() == 0 and is_writable:
        _send_to_wandb(run, list(results.values()))


def _stored(checkpoint: Checkpoint, target: Path | None) -> Result | None:
    """The result at `target`, if it is of this checkpoint's run."""
    result = read_result(target) if target else None
    is_own = result and checkpoint.run and result.get("run_id") == checkpoint.run["id"]
    return result if is_own else None


def _warning(run: Path, step: int) -> str | None:
    try:
        return diagnose(read_metrics(run), step)
    except InputError:  # The checkpoint can be probed whatever has become of metrics.csv.
        return None


def _report(result: Result, target: Path | None, illustrate: Illustrate) -> None:
    protocol = result["protocol"]
    print(_heading(protocol, result["step"]))
    scores = {"accuracy": "test", "interval": "95% interval", "dev_accuracy": "dev"} | OTHER_SCORES
    scores = {
        key: f"{title:>6}" for key, title in scores.items() if key in result["details"]["cpc"]
    }
    print(f"  {'':<15}", *scores.values(), sep="  ")
    for name, row in result["details"].items():
        figures = (_figure(row.get(key)).rjust(len(title)) for key, title in scores.items())
        print("  ".join([f"  {row_title(name):<15}", *figures]).rstrip())
    if result.get("split"):
        print(f"Split: {result['split']}.")
    for kind, count in result["interval_over"].items():
        print(f"The intervals are over {count:,} test {kind}.")
    if folds := result["details"]["cpc"].get("fold_accuracies"):
        print(f"By fold: {', '.join(map(_figure, folds))}; their mean is {fmean(folds):.1%}")
    ranked = sorted(result["per_class"].items(), key=lambda entry: -entry[1]["accuracy"])
    cells = [f"{name} {row['accuracy']:.0%}" for name, row in ranked]
    if len(cells) > MOST_CLASSES:
        cells[MOST_CLASSES // 2 : -MOST_CLASSES // 2] = ["..."]
    if cells:
        print(f"By class: {', '.join(cells)}")
    if "test_files_seen_in_pretraining" in result:
        print(overlap_note(result))
    for note in split_notes(result):
        print(note)
    if "warning" in result:
        print(f"Warning: the run {result['warning']}.")
    if target:
        write_result(target, result)
        has_confusions = cells and "metric" not in protocol
        picture = f" and {illustrate(result, target).name}" if has_confusions else ""
        print(f"Wrote {target}{picture}", flush=True)


def _figure(value: float | list[float] | None) -> str:
    if isinstance(value, list):
        return f"{100 * value[0]:.1f} to {100 * value[1]:.1f}"
    return "" if value is None else f"{value:.1%}"


def _heading(protocol: dict[str, Any], step: int) -> str:
    count, features = protocol["classes"], protocol["features"]
    if protocol["task"] == "next":
        return f"Next sentence among {count} of its book (chance {1 / count:.1%}, step {step:,})"
    kind = f"{protocol['hidden']} hidden units" if protocol.get("hidden") else "linear"
    kind += f", {protocol['sgd']:,} steps of SGD" if protocol.get("sgd") else ""
    scope = (
        f"mean of {sets} sets"
        if (sets := len(protocol.get("sets", ()))) > 1
        else f"{count} classes"
    )
    scope += f", {protocol['folds']} folds" if "folds" in protocol else ""
    task = f"{protocol['task'].capitalize()} {protocol.get('metric', 'accuracy')}"
    return f"{task} per {protocol['unit']}, {scope} ({kind}, on {features}, step {step:,})"


def _send_to_wandb(run_dir: Path, results: list[Result]) -> None:
    run = read_record(run_dir)
    if run is None or run["config"]["wandb"] is None:
        return
    try:
        with locked(run_dir), mirrored(run_dir, run) as mirror:
            if mirror:
                send_results(mirror, results)
    except BusyError:
        print(f"Not sent to W&B, as a job is writing to {run_dir}; probe again once it ends.")
