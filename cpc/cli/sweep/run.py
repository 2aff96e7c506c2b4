"""Carries out a sweep: the fits, then the probes, then the report."""

import os
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from cpc.cli import compare
from cpc.cli.sweep.frozen import freeze, require_same_recipes
from cpc.cli.sweep.grid import Choices, cells, read_grid
from cpc.cli.sweep.jobs import Jobs
from cpc.contrast import LOSSES
from cpc.data.shards import Shards
from cpc.errors import DivergedError, InputError
from cpc.runs.directory import read_record
from cpc.tasks.probe.catalogue import tasks_for
from cpc.tasks.probe.evaluator import evaluator_type

DEFAULT_SEEDS = [0, 1, 2]
# These options of `cpc fit` are refused, in favour of the sweep's own.
SET_BY_THE_GRID = {
    "--model.loss": "--losses",
    "--model.alpha": "--alphas",
    "--seed_everything": "--seeds",
    "--run_dir": "--out",
}


def run_sweep(options: Namespace, fit_options: list[str]) -> None:
    """Do whatever is left of the sweep that `options` describe. Each fit gets `fit_options`."""
    grid, constants = _grid(options, fit_options)
    trust = [f"--trust={module}" for module in options.trust]
    shared = [*constants, *fit_options, *trust]
    runs = [options.out / name for name in grid]
    wandb_sweep = os.environ.get("WANDB_SWEEP_ID")
    if wandb_sweep:
        require_same_recipes(shared, options.out, wandb_sweep)
    fits = [[*shared, *grid[run.name], f"--run_dir={run}"] for run in runs]

    with TemporaryDirectory(prefix="cpc-sweep-") as folder, Jobs(options.jobs) as jobs:
        jobs.run(
            [["fit", *frozen] for frozen in freeze(fits, Path(folder))],
            shown=[["fit", *arguments] for arguments in fits],
            may_fail=lambda number: _has_diverged(runs[number]),
        )
        failed = [run for run in runs if _has_diverged(run)]
        finished = [run for run in runs if run not in failed]
        if finished:
            jobs.run([[*command, *trust] for command in _probe_commands(finished, options)])

    if not wandb_sweep:  # There an agent runs one cell, and W&B compares them.
        compare.main([*map(str, runs), f"--out={options.out / 'report'}", *trust])
    if failed:
        names = ", ".join(run.name for run in failed)
        raise DivergedError(
            f"{len(failed)} of {len(runs)} runs diverged ({names}); see the report."
        )


def _grid(options: Namespace, fit_options: list[str]) -> tuple[Choices, list[str]]:
    """Return the options of each run, and those that a grid file sets for all of them."""
    axes, constants = read_grid(options.grid) if options.grid else ({}, [])
    losses = options.losses or axes.get("losses", list(LOSSES))
    seeds = options.seeds or axes.get("seeds", DEFAULT_SEEDS)
    vary = options.vary or axes.get("vary", [])

    varied = {f"--{entry.partition('=')[0]}": "--vary" for entry in vary}
    set_by_sweep = varied | SET_BY_THE_GRID
    for argument in fit_options:
        option = argument.partition("=")[0]
        if option in set_by_sweep:
            instead = set_by_sweep[option]
            raise InputError(f"the sweep sets {option} for each run; use {instead} alone.")
    for option in varied:
        if option in SET_BY_THE_GRID:
            raise InputError(f"--vary cannot set {option[2:]}; use {SET_BY_THE_GRID[option]}.")
    return cells(losses, options.alphas, vary, seeds), constants


def _has_diverged(run: Path) -> bool:
    record = read_record(run)
    return bool(record and record["failure"])


def _probe_commands(runs: list[Path], options: Namespace) -> list[list[str]]:
    """Return few commands of many runs, since the runs of a command share their baselines."""
    record = read_record(runs[0]) or {}
    if "env" in record["config"]["data"]:  # An agent's returns are its score.
        return []
    data = options.probe_data or record["data_folder"]
    if data is None:
        print("Streamed shards have no labels to probe; give --probe_data a prepared folder.")
        return []
    tasks = options.tasks
    if tasks is None:
        tasks = _tasks_with_labels(Path(data), record["modality"])
    common = [f"--data={data}", "--skip_done"]
    if options.all_checkpoints:
        common.append("--all_checkpoints")
    commands_per_task = min(len(runs), max(1, options.jobs // max(1, len(tasks))))
    return [
        ["probe", *map(str, runs[first::commands_per_task]), f"--task={task}", *common]
        for task in tasks
        for first in range(commands_per_task)
    ]


def _tasks_with_labels(data: Path, modality: str) -> list[str]:
    tasks = [task for task in tasks_for(data) if task.modality == modality]
    if not tasks:
        found = Shards(data).manifest.modality  # This refuses what is no folder of shards.
        if found != modality:
            raise InputError(f"{data} holds {found}, not {modality}; give another --probe_data.")
    return [task.name for task in tasks if evaluator_type(task).can_score(task, data)]
