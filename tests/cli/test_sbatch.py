"""The SLURM scripts, with stand-ins for SLURM's commands."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "configs/cluster"
JOB = {"JOB_ID": "7", "NNODES": "2", "NTASKS_PER_NODE": "8", "CPUS_PER_TASK": "6"}
JOB |= {"ARRAY_JOB_ID": "5", "ARRAY_TASK_ID": "5"}


def submit(folder, script, *arguments, status=0):
    for name, code in ("srun", status), ("scontrol", 0):
        (folder / name).write_text(f'#!/bin/sh\nprintf "%s|" {name} "$@"; echo; exit {code}\n')
        (folder / name).chmod(0o755)
    variables = {f"SLURM_{name}": value for name, value in JOB.items()}
    variables["PATH"] = f"{folder}:{os.environ['PATH']}"
    command = ["bash", SCRIPTS / script, *arguments]
    result = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
    assert result.returncode == status
    return result.stdout.splitlines()


@pytest.mark.parametrize("status", [0, 1, 138, 143])
@pytest.mark.parametrize(("script", "job"), [("pretrain.sbatch", "7"), ("sweep.sbatch", "5_5")])
def test_only_the_early_signal_requeues(tmp_path, script, job, status):
    calls = submit(tmp_path, script, "a", "b", status=status)
    assert (f"scontrol|requeue|{job}|" in calls) == (status == 138)


def test_the_allocation_and_the_arguments_reach_fit(tmp_path):
    (call,) = submit(tmp_path, "pretrain.sbatch", "--run_dir", "my run")
    assert call.endswith("cpc|fit|--trainer.num_nodes|2|--trainer.devices|8|--run_dir|my run|")


def test_an_array_task_trains_and_probes_its_own_run(tmp_path):
    fit, *probes = submit(tmp_path, "sweep.sbatch", "shards", "out", "--config", "speech-fast")
    assert "out/nwj-seed1|--model.loss|nwj|--seed_everything|1|--config|speech-fast|" in fit
    assert ["probe|out/nwj-seed1|" in each for each in probes] == [True, True]


def test_an_array_task_refuses_a_recipe_that_was_edited(tmp_path):
    for rate, status in (0.1, 0), (0.1, 0), (0.2, 1):
        (tmp_path / "my recipe.yaml").write_text(f"model: {{learning_rate: {rate}}}")
        calls = submit(tmp_path, "sweep.sbatch", "a", "b", "--config=my recipe.yaml", status=status)
        assert bool(calls) == (status == 0)
