"""Pretrain a grid of losses, settings and seeds, then probe and compare the runs.

Options that are not listed here go to each `cpc fit`. Run it again to finish what is left.
"""

import os
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cpc.cli import bundled, compare
from cpc.cli.grid import LOSSES, cells, read_grid
from cpc.cli.parser import Parser
from cpc.data.shards import Shards
from cpc.data.shards.manifest import MANIFEST
from cpc.errors import DivergedError, InputError, require_positive
from cpc.runs.results import TASKS

SET_BY_THE_GRID = {
    "--model.loss": "--losses",
    "--model.alpha": "--alphas",
    "--seed_everything": "--seeds",
    "--run_dir": "--out",
}


def main(argv: list[str]) -> None:
    options, fit_options = _parse(argv)
    grid = cells(options.losses, options.alphas, options.vary, options.seeds)
    runs = [options.out / name for name in grid]

    from cpc.cli.frozen import freeze, require_same_recipes
    from cpc.cli.jobs import Jobs
    from cpc.runs.directory import read_record

    def diverged(run: Path) -> bool:
        record = read_record(run)
        return bool(record and record["failure"])

    if sweep_id := os.environ.get("WANDB_SWEEP_ID"):
        require_same_recipes(fit_options, options.out, sweep_id)
    asked = [[*fit_options, *grid[run.name], f"--run_dir={run}"] for run in runs]
    with TemporaryDirectory(prefix="cpc-sweep-") as folder, Jobs(options.jobs) as jobs:
        jobs.run(
            [["fit", *frozen] for frozen in freeze(asked, Path(folder))],
            shown=[["fit", *arguments] for arguments in asked],
            may_fail=lambda number: diverged(runs[number]),
        )
        failed = [run for run in runs if diverged(run)]
        if finished := [run for run in runs if run not in failed]:
            jobs.run(_probes(finished, read_record(finished[0]) or {}, options))
    if not sweep_id:  # An agent runs one cell, and W&B compares them.
        trust = [f"--trust={module}" for module in options.trust]
        compare.main([*map(str, runs), f"--out={options.out / 'report'}", *trust])
    if failed:
        names = ", ".join(run.name for run in failed)
        raise DivergedError(
            f"{len(failed)} of {len(runs)} runs diverged ({names}); see the report."
        )


def _parse(argv: list[str]) -> tuple[Namespace, list[str]]:
    parser = Parser(prog="cpc sweep", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a folder for the runs and the report")
    add("--grid", help=f"a W&B sweep file, or one of {', '.join(bundled.sweeps())}")
    add("--losses", nargs="+", help="default: infonce i_alpha nwj; also i_alpha:A, or for A2C none")
    add("--alphas", nargs="+", type=float, help="for i_alpha (default 0.5)")
    add("--seeds", nargs="+", type=int, help="default: 0 1 2")
    add("--vary", nargs="+", action="extend", metavar="SETTING=A,B", help="as in model.steps=4,8")
    add("--tasks", nargs="*", choices=TASKS, help="default: all that have labels")
    add("--probe_data", type=Path, help="as --data of `cpc probe` (default: the training data)")
    add("--all_checkpoints", action="store_true", help="probe the kept checkpoints too")
    add("--trust", action="append", default=[], metavar="MODULE", help="as for `cpc probe`")
    add("--jobs", type=int, default=1, help="runs at once, sharing the cores, and a GPU each")
    options, fit_options = parser.parse_known_args(argv)
    require_positive(jobs=options.jobs)
    axes, constants = read_grid(options.grid) if options.grid else ({}, [])
    defaults = {"losses": list(LOSSES), "seeds": [0, 1, 2], "vary": []}
    for name, values in (defaults | axes).items():
        setattr(options, name, getattr(options, name) or values)
    varied = {f"--{entry.partition('=')[0]}": "--vary" for entry in options.vary}
    for option in (each.partition("=")[0] for each in fit_options):
        if instead := (varied | SET_BY_THE_GRID).get(option):
            raise InputError(f"the sweep sets {option} for each run; use {instead} alone.")
    for option in varied.keys() & SET_BY_THE_GRID:
        raise InputError(f"--vary cannot set {option[2:]}; use {SET_BY_THE_GRID[option]}.")
    return options, [*constants, *fit_options]


def _probes(runs: list[Path], record: dict[str, Any], options: Namespace) -> list[list[str]]:
    """Few commands of many runs, since the runs of a command share their baselines."""
    if record["modality"] == "episodes":  # An agent's returns are its score.
        return []
    if (data := options.probe_data or record["data_folder"]) is None:
        print("Streamed shards have no labels to probe; give --probe_data a prepared folder.")
        return []
    tasks = _possible_tasks(Path(data), record) if options.tasks is None else options.tasks
    common = [f"--data={data}", "--skip_done", *["--all_checkpoints"] * options.all_checkpoints]
    common += [f"--trust={module}" for module in options.trust]
    shares = min(len(runs), max(1, options.jobs // max(1, len(tasks))))
    return [
        ["probe", *map(str, runs[share::shares]), f"--task={task}", *common]
        for task in tasks
        for share in range(shares)
    ]


def _possible_tasks(data: Path, record: dict[str, Any]) -> list[str]:
    from cpc.data.passages import held_out_books

    if record["modality"] == "text" and not (data / MANIFEST).exists():
        return ["label"]
    if (shards := Shards(data)).manifest.modality == "text":
        return ["next"] if held_out_books(shards) else []
    tasks = [task for task, names in shards.manifest.classes.items() if len(names) > 1]
    return [task for task in tasks if shards.trials(task) and not shards.unseen_classes(task)]
