"""Reads back what a run wrote."""

import csv

import torch

from cpc.runs.checkpoint import Checkpoint


def metrics(run_dir):
    with (run_dir / "metrics.csv").open() as file:
        return [
            {name: float(value) for name, value in row.items() if value}
            for row in csv.DictReader(file)
        ]


def weights(run_dir):
    return Checkpoint.read(run_dir).content["state_dict"]


def assert_same_run(run_dir, other):
    """The same bits in the weights, optimiser and schedule, and the same rows but for times."""
    states = [Checkpoint.read(each).content for each in (run_dir, other)]
    for part in lambda each: each["state_dict"], lambda each: each["optimizer_states"][0]["state"]:
        torch.testing.assert_close(*map(part, states), rtol=0, atol=0)
    assert states[0]["lr_schedulers"] == states[1]["lr_schedulers"]
    for row, twin in zip(metrics(run_dir), metrics(other), strict=True):
        assert all(row[name] == twin[name] for name in twin if "second" not in name)
