"""Threads and memory follow the job's own limits, and other work on its cores."""

import os
import subprocess
import sys
import threading

import psutil
import pytest
import torch

from cpc import cgroups, hardware, threads
from cpc.cli import memory
from cpc.tasks.pretrain.step import TrainingStep
from tests.cli.jobs import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
VERSION_2 = {
    "membership": "0::/slurm/job/step\n",
    "slurm/job/step/cpu.max": "max 100000\n",
    "slurm/job/step/memory.max": "max\n",
    "slurm/job/cpu.max": "150000 100000\n",
    "slurm/job/memory.max": "1000000\n",
}
VERSION_1 = {
    "membership": "5:memory:/job\n4:cpu,cpuacct:/docker/outside\n1:name=systemd:/\n0::/\n",
    "memory/job/memory.limit_in_bytes": "1000000\n",
    "memory/memory.limit_in_bytes": "9223372036854771712\n",
    "cpu/cpu.cfs_quota_us": "150000\n",  # A container sees its own group at the root.
    "cpu/cpu.cfs_period_us": "100000\n",
}


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    return write


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2], ids=["v1", "v2"])
def test_the_tightest_group_sets_the_limit(groups, files):
    assert hardware.usable_cores() == len(os.sched_getaffinity(0))
    groups(files)
    assert cgroups.core_limit() == 1.5
    assert hardware.usable_cores() == 1
    assert hardware.total_memory(torch.device("cpu")) == 1_000_000


def test_threads_follow_the_quota(groups, monkeypatch):
    groups(VERSION_2)
    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(2)
    threads.fit_threads_to_cores.__wrapped__()
    assert torch.get_num_threads() == 1


def test_a_busy_neighbour_is_noticed():
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as neighbour:
        try:
            cores = hardware.allowed_cores()
            eventually(lambda: threads.cores_used_by_others(cores) > threads.CROWDED_CORES)
        finally:
            neighbour.kill()


def test_idle_teams_outnumber_the_cores_only_while_they_are_wanted(start):
    job = start([], launcher=__name__, OMP_NUM_THREADS=2)
    assert "teams came and went" in job.ends_with(0)


@pytest.mark.parametrize(
    "allocate", [lambda: torch.empty(2**50), lambda: bytearray(2**60)], ids=["torch", "python"]
)
def test_a_failed_allocation_says_what_to_lower(
    fit_arguments, tmp_path, refusal, monkeypatch, allocate
):
    monkeypatch.setattr(TrainingStep, "forward", lambda *_: allocate())
    assert "out of memory; lower --data.batch_size" in refusal(*fit_arguments(tmp_path))


@pytest.mark.parametrize("kills", [3, 4])
def test_a_kill_is_explained_if_the_kernel_counted_it(tmp_path, kills):
    counter = tmp_path / "memory.events"
    counter.write_text("oom 9\noom_kill 3\n")
    script = f"""
import os, pathlib, time
from cpc.cli import memory
counter = pathlib.Path({str(counter)!r})
memory.cgroups.kill_counter = lambda: counter
with memory.explaining_lack_of_memory("fit"):
    time.sleep(0.5)
    counter.write_text("oom_kill {kills}")
    os.kill(os.getpid(), 9)
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert (memory.ADVICE["fit"] in errors) == (kills == 4) and errors.count("\n") <= 1


if __name__ == "__main__":
    torch.set_num_threads(2)
    torch.ones(2**20)
    count = psutil.Process().num_threads
    python_threads = threading.active_count()
    before = count()
    release = threads._stop_spinning(teams=3)
    eventually(lambda: count() >= before + 2 * 3)
    release.set()
    eventually(lambda: count() < before + 3 and threading.active_count() == python_threads)
    print("teams came and went")
