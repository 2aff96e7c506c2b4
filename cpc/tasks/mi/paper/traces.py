"""Trains many staircase runs in parallel, and stores the trace of each.

A trace is a run's estimate at every step, in nats, with shape [stairs, steps].
"""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from cpc.files import replacing
from cpc.hardware import keep_freed_memory, usable_cores
from cpc.processes import end_with_parent
from cpc.tasks.mi.estimator.arrays import read_array
from cpc.tasks.mi.paper.staircase import StaircaseRun

TRACES_FOLDER = "staircase-v1"  # The format's version is in the folder's name.
Traces = dict[StaircaseRun, np.ndarray]


def load_or_train(runs: Sequence[StaircaseRun], out: Path) -> Traces:
    """Return the trace of each run, and train only those that are not yet stored under `out`.

    Each trace is stored as soon as it is finished, so the same command continues after a stop.
    """
    missing = [run for run in runs if not _trace_path(run, out).exists()]
    missing.sort(key=lambda run: run.critic)  # The joint critics are slowest, and so start first.
    workers = min(len(missing), usable_cores())
    if workers < 2:
        for run in missing:
            _store(run, run.train(), out)
    else:
        _train_in_parallel(missing, out, workers)
    return {run: read_array(_trace_path(run, out)) for run in runs}


def _trace_path(run: StaircaseRun, out: Path) -> Path:
    name = f"{run.task}-{run.critic}-{run.method_name}-{run.steps}-{run.seed}.npy"
    return out / TRACES_FOLDER / name


def _store(run: StaircaseRun, trace: np.ndarray, out: Path) -> None:
    with replacing(_trace_path(run, out)) as file:
        np.save(file, trace)


def _train_in_parallel(runs: Sequence[StaircaseRun], out: Path, workers: int) -> None:
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawn, initializer=_start_worker, initargs=(os.getpid(),))
    try:
        jobs = {pool.submit(run.train): run for run in runs}
        finished = as_completed(jobs)
        for job in tqdm(finished, desc="Staircases", total=len(jobs), leave=False, disable=None):
            _store(jobs[job], job.result(), out)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _start_worker(parent: int) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    end_with_parent(parent)
