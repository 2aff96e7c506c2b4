"""Reads back what a run wrote."""

import csv
import json
import struct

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


def wandb_records(path):
    """The records of an offline run file: a header, then fragments in 32 KiB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (room := -position % 2**15) and room < 7:
            position += room
            continue
        size, kind = struct.unpack_from("<HB", data, position + 4)
        pending += data[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4) and position <= len(data):  # A whole record, or its last fragment.
            yield Record.FromString(pending)
            pending = b""


def wandb_history(path):
    rows = (record.history.item for record in wandb_records(path) if record.history.item)
    return [
        {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in row}
        for row in rows
    ]
