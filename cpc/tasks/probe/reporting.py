"""Probes the checkpoints of a run, and sends each result to the screen, a file and W&B."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cpc import ranks
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import RunDirectory, read_record
from cpc.runs.files import kept_checkpoints
from cpc.runs.results import (
    OTHER_SCORES,
    ROW_NAMES,
    Result,
    overlap_note,
    read_result,
    result_path,
    tag,
    usual,
    write_result,
)
from cpc.runs.wandb_log import mirrored
from cpc.tasks.probe.result import Evaluator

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
            target = result_path(run, bench.description, checkpoint.step, bench.supervised_steps)
        is_done = skip_done and ranks.from_first(partial(_is_done, checkpoint, target))
        if checkpoint.step not in results and not is_done:
            result = results[checkpoint.step] = bench.evaluate(checkpoint)
            ranks.from_first(partial(_report, result, target, illustrate))
    if results and ranks.rank() == 0 and is_writable:
        _send_to_wandb(run, list(results.values()))


def _is_done(checkpoint: Checkpoint, target: Path | None) -> bool:
    result = read_result(target) if target else None
    return bool(result and checkpoint.run and result.get("run_id") == checkpoint.run["id"])


def _report(result: Result, target: Path | None, illustrate: Illustrate) -> None:
    protocol = result["protocol"]
    print(_heading(protocol, result["step"]))
    scores = {"accuracy": "test", "dev_accuracy": "dev"} | OTHER_SCORES
    scores = {
        key: f"{title:>6}" for key, title in scores.items() if key in result["details"]["cpc"]
    }
    print(f"  {'':<15}", *scores.values(), sep="  ")
    for name, row in result["details"].items():
        figures = (f"{row[key]:>{len(title)}.1%}" for key, title in scores.items())
        print(f"  {ROW_NAMES[name]:<15}", *figures, sep="  ")
    ranked = sorted(result["per_class"].items(), key=lambda entry: -entry[1]["accuracy"])
    cells = [f"{name} {row['accuracy']:.0%}" for name, row in ranked]
    if len(cells) > MOST_CLASSES:
        cells[MOST_CLASSES // 2 : -MOST_CLASSES // 2] = ["..."]
    if cells:
        print(f"By class: {', '.join(cells)}")
    if "test_files_seen_in_pretraining" in result:
        print(overlap_note(result))
    if target:
        write_result(target, result)
        picture = f" and {illustrate(result, target).name}" if cells else ""
        print(f"Wrote {target}{picture}", flush=True)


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
    task = protocol["task"].capitalize()
    return f"{task} accuracy per {protocol['unit']}, {scope} ({kind}, on {features}, step {step:,})"


def _send_to_wandb(run_dir: Path, results: list[Result]) -> None:
    run = read_record(run_dir)
    if run is None or run["config"]["wandb"] is None:
        return
    with RunDirectory(run_dir) as directory:
        if not directory.lock():
            print(f"Not sent to W&B, as a job is writing to {run_dir}; probe again once it ends.")
            return
        with mirrored(run_dir, run) as mirror:
            for result in results if mirror else []:
                assert mirror is not None
                mirror.log(_wandb_row(result, with_table=result is results[-1]), result["step"])


def _wandb_row(result: Result, *, with_table: bool) -> dict[str, object]:
    import wandb

    protocol, details = result["protocol"], result["details"]
    is_usual = usual(protocol["unit"]).items() <= protocol.items()
    is_usual &= bool(result["pretrained_on_these_shards"]) or len(protocol.get("sets", ())) == 5
    prefix = f"probe/{protocol['task']}" + ("" if is_usual else f"-{tag(protocol)}")
    row: dict[str, object] = {
        f"{prefix}/{name}": each["accuracy"] for name, each in details.items()
    }
    for key in OTHER_SCORES.keys() & details["cpc"].keys():
        row |= {f"{prefix}/{key}/{name}": each[key] for name, each in details.items()}
    if with_table:
        rows = [[ROW_NAMES[name], e["accuracy"], e["dev_accuracy"]] for name, e in details.items()]
        table = wandb.Table(["features", "accuracy", "dev accuracy"], rows)
        row[f"{prefix}/table"] = table
        row[f"{prefix}/bars"] = wandb.plot.bar(table, "features", "accuracy", title=prefix)
        classes = [[name, e["accuracy"], e["count"]] for name, e in result["per_class"].items()]
        row[f"{prefix}/classes"] = wandb.Table(["class", "accuracy", "count"], classes)
    return row
