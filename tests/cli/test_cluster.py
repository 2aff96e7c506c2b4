"""Several real processes, under each launcher."""

import json
import shutil

import pytest
import torch

from cpc.cli import main
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from cpc.runs.resume import differences
from cpc.tasks.probe.linear import evaluation
from tests.cli.jobs import eventually, fault, free_port
from tests.cli.outputs import assert_same_run, metrics, weights

GATHERED = ["--model.gather_negatives", "true", "--model.pool_size", "null"]


def assert_close_runs(run_dir, other):
    torch.testing.assert_close(weights(run_dir), weights(other), atol=1e-4, rtol=0)
    for got, want in zip(metrics(run_dir), metrics(other), strict=True):
        assert got["loss"] == pytest.approx(want["loss"], abs=1e-5)


def slurm(task, *, tasks=2, job=41):
    names = ["NTASKS", "NTASKS_PER_NODE", "NNODES", "PROCID", "LOCALID", "NODEID", "JOB_ID"]
    values = [tasks, tasks, 1, task, task, 0, job]
    variables = {f"SLURM_{name}": str(value) for name, value in zip(names, values, strict=True)}
    return variables | {"SLURM_JOB_NAME": "cpc", "SLURM_STEP_ID": "0"}


def test_three_ranks_survive_each_fault_to_the_bit(fit_arguments, tmp_path, start_ranks):
    """Three, since the order of a sum matters from there on."""
    options = [*GATHERED, "--model.loss", "i_alpha", "--trainer.devices", 3]
    options += ["--trainer.max_steps", 60, "--checkpoint_every", 7]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    for job in start_ranks(3, fit_arguments(whole, *options)):
        job.ends_with(0)

    for name, rank, status in ("SIGTERM", 1, 143), ("SIGKILL", 0, -9):
        step = Checkpoint.read(broken).step + 9 if broken.exists() else 2
        jobs = start_ranks(3, fit_arguments(broken, *options, *fault(name, step, rank=rank)))
        jobs[0].ends_with(status)
        for job in jobs[1:]:
            assert "Traceback" not in job.ends_with(1 if name == "SIGKILL" else status)
        assert 2 <= Checkpoint.read(broken).step < 60
    for job in start_ranks(3, fit_arguments(broken, *options)):
        job.ends_with(0)
    assert_same_run(broken, whole)


def test_a_signal_to_a_whole_job_saves_it_and_leaves_no_process(fit_arguments, tmp_path, start):
    options = ["--trainer.devices", 2, "--data.num_workers", 1, *fault("SIGUSR1", 1, group=True)]
    job = start(fit_arguments(tmp_path / "run", *options))
    assert "Traceback" not in job.ends_with(138) and Checkpoint.read(tmp_path / "run").step == 1
    eventually(lambda: not job.survivors())


def test_two_nodes_stop_together_and_notice_a_death(fit_arguments, run, tmp_path, start):
    def nodes(*more):
        options = ["--trainer.num_nodes", 2, "--data.batch_size", 2, *more]
        port = free_port()
        return [
            start(fit_arguments(tmp_path / f"node{n}", *options), NODE_RANK=n, MASTER_PORT=port)
            for n in (0, 1)
        ]

    for node in nodes(*fault("SIGTERM", 1, rank=1)):
        node.ends_with(143)
    for node in nodes("--model.loss", "nwj"):
        assert "model.loss was infonce, now nwj" in node.ends_with(1)
    survivor, _ = nodes(*fault("SIGKILL", 3, rank=1))
    assert "lost touch" in survivor.ends_with(1) and "Traceback" not in survivor.output
    for node in nodes():
        node.ends_with(0)
    assert not (tmp_path / "node1").exists()  # So nodes need no shared file system.
    assert_close_runs(tmp_path / "node0", run)  # Its pools of two are each a rank's batch.


@pytest.mark.parametrize("failing", [0, 1])
def test_one_ranks_error_ends_a_rank_that_would_never_notice(
    fit_arguments, tmp_path, start_ranks, failing
):
    """The sleep stands for a collective of NCCL's, which waits whatever becomes of its peers."""
    faults = fault("error", 2, rank=failing), fault("", 2, rank=1 - failing, sleep=1000)
    callbacks = [json.loads(each[1])[0] for each in faults]
    options = ["--trainer.devices", 2, "--trainer.callbacks", json.dumps(callbacks)]
    stuck_at_exit = "import atexit, time; atexit.register(time.sleep, 1000)"
    jobs = start_ranks(2, fit_arguments(tmp_path / "a", *options), before=stuck_at_exit)
    assert "a fault of this rank alone" in jobs[failing].ends_with(1)
    assert f"as rank {failing} failed" in jobs[1 - failing].ends_with(1, within=30)


def test_gathered_ranks_equal_one_process_which_can_take_over(fit_arguments, tmp_path, start):
    one, two = tmp_path / "one", tmp_path / "two"
    assert main(fit_arguments(one, *GATHERED, "--data.batch_size", 8)) == 0
    torchrun = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    arguments = fit_arguments(two, *GATHERED, "--trainer.devices", 2, *fault("SIGUSR1", 3, rank=1))
    job = start([*torchrun, "-m", "cpc", *arguments], launcher="torch.distributed.run")
    assert "239 negatives for each prediction, gathered" in job.ends_with(1)  # torchrun's status.
    assert Checkpoint.read(two).step in (3, 4)  # The ranks compare signals every step or two.
    assert main(fit_arguments(two, *GATHERED, "--data.batch_size", 8)) == 0
    assert_close_runs(two, one)


@pytest.mark.parametrize(
    ("model", "processes", "batch_size", "difference"),
    [
        ({}, 2, 2, "processes were 1, now 2"),
        ({"negatives": "own_sequence"}, 2, 2, None),
        ({"gather_negatives": True}, 4, 1, None),
        ({"gather_negatives": True}, 2, 4, "1 processes x 4 inputs, now 2 x 4"),
    ],
)
def test_a_new_world_size_must_keep_the_objective(run, model, processes, batch_size, difference):
    old, new = read_record(run), read_record(run)
    for each in old, new:
        each["config"]["model"] |= model
    new["world_size"], new["config"]["data"]["batch_size"] = processes, batch_size
    assert [difference in each for each in differences(old, new)] == [True] * bool(difference)


def test_slurm_jobs_in_one_folder_keep_apart(fit_arguments, run, tmp_path, start, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(run / "checkpoints/last.ckpt", "hpc_ckpt_1.ckpt")  # Lightning would resume this.
    options = ["--trainer.devices", 2, "--data.batch_size", 2]
    arguments, port = fit_arguments("a", *options, *fault("SIGUSR1", 1, rank=1)), free_port()
    # salloc names its job so. And srun sends SIGTERM to the other tasks when one has exited.
    variables = {"MASTER_PORT": port, "SLURM_JOB_NAME": "interactive"}
    terminated = "import atexit, os; atexit.register(os.kill, os.getpid(), 15)"
    for task in [start(arguments, before=terminated, **(slurm(n) | variables)) for n in (0, 1)]:
        task.ends_with(138)
    for name, value in slurm(0, tasks=1, job=42).items():
        monkeypatch.setenv(name, value)
    assert main(fit_arguments("b")) == 0
    assert Checkpoint.read("a").step == 1 and read_record(tmp_path / "a")["world_size"] == 2
    assert_same_run(tmp_path / "b", run)


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        (slurm(0), [], "the job has 2 processes"),
        (slurm(0, tasks=1), ["--trainer.devices", 2], "the job has 1 processes"),
        (slurm(0), ["--trainer.num_nodes", 2], "tasks per node"),
        (slurm(0) | {"SLURM_NTASKS_PER_NODE": None}, [], "--ntasks-per-node=2"),
        (
            slurm(0) | {"SLURM_STEP_ID": None, "ENVIRONMENT": "BATCH"},
            ["--trainer.devices", 2],
            "put `srun` before",
        ),
        (slurm(0) | {"SLURM_STEP_ID": "4294967290"}, ["--trainer.devices", 2], "put `srun` before"),
        (slurm(0) | {"SLURM_JOB_NAME": "interactive"}, [], "the job has 2 processes"),
        ({"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "LOCAL_RANK": "0"}, [], "has 2 processes"),
    ],
)
def test_a_mismatch_with_the_launcher_stops_at_the_start(
    fit_arguments, tmp_path, refusal, monkeypatch, variables, options, message
):
    for name, value in ({"RANK": "0"} | variables).items():
        if value:
            monkeypatch.setenv(name, value)
    assert message in refusal(*fit_arguments(tmp_path / "a", *options))
    assert not (tmp_path / "a").exists()


def test_a_probe_counts_each_frame_once_on_more_ranks_than_files(
    run, shards, tmp_path, start_ranks, monkeypatch
):
    quick = "from cpc.tasks.probe.linear import evaluation; evaluation.MIN_STEPS = 150"
    monkeypatch.setattr(evaluation, "MIN_STEPS", 150)
    command = ["probe", str(run), "--data", str(shards), "--task", "phone", "--supervised", "2"]
    assert main([*command, "--out", str(tmp_path / "one"), "--trainer.accelerator", "cpu"]) == 0
    options = ["--out", tmp_path / "three", "--trainer.devices", 3, "--trainer.accelerator", "cpu"]
    outputs = [job.ends_with(0) for job in start_ranks(3, [*command, *options], before=quick)]
    assert "".join(outputs).count("Wrote") == 1
    one, three = (json.loads((tmp_path / name).read_text()) for name in ("one", "three"))
    assert one["protocol"] == three["protocol"] and one["protocol"]["files"]["test"] < 3
    for name, row in one["details"].items():
        assert three["details"][name]["test_frames"] == row["test_frames"]
        assert three["details"][name]["accuracy"] == pytest.approx(row["accuracy"], abs=0.02)
