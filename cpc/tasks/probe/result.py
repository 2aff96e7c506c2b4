"""What every probe's result holds. docs/probes.md describes it."""

from typing import Any

import numpy as np

from cpc.data.shards import Integers
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import VERSION, Result

ResultRow = dict[str, Any]
"""The scores of CPC or of one baseline, from 0 to 1.

A row has "accuracy", its 95% "interval" as [low, high], and "dev_accuracy". It may also have
"per_class", and the keys of `names.OTHER_SCORES`.
"""


def network_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Describe the checkpoint's architecture, and its view of the inputs, without its weights."""
    network = {part: checkpoint.about[part] for part in ("encoder", "context")}
    if checkpoint.view:
        network["view"] = checkpoint.view
    return network


def result_of(
    checkpoint: Checkpoint,
    protocol: dict[str, Any],
    rows: dict[str, ResultRow],
    test_fingerprints: Integers | None = None,
) -> Result:
    """Assemble the part of a result that all probes share.

    Args:
        checkpoint: The checkpoint that was probed.
        protocol: The evaluator's protocol.
        rows: The scores of "cpc" and of each baseline, by name.
        test_fingerprints: The fingerprints of the test files. If they are given, the result
            counts those that pretraining saw.
    """
    cpc_row = rows["cpc"]
    run = checkpoint.run
    result = {
        "version": VERSION,
        "accuracy": cpc_row["accuracy"],
        "interval": cpc_row["interval"],
        "dev_accuracy": cpc_row["dev_accuracy"],
        "baselines": {name: row["accuracy"] for name, row in rows.items() if name != "cpc"},
        "protocol": protocol,
        "checkpoint": str(checkpoint.path),
        "run_id": run["id"] if run else None,
        "step": checkpoint.step,
        "network": network_of(checkpoint),
        "pretrained_on_these_shards": run["data_crc32"] == protocol["data_crc32"] if run else None,
        "per_class": cpc_row.get("per_class", {}),
        "details": {name: _without_per_class(row) for name, row in rows.items()},
    }
    if test_fingerprints is not None:
        result["test_files_seen_in_pretraining"] = _count_seen(checkpoint, test_fingerprints)
    return result


def _without_per_class(row: ResultRow) -> ResultRow:
    return {key: value for key, value in row.items() if key != "per_class"}


def _count_seen(checkpoint: Checkpoint, fingerprints: Integers) -> int | None:
    """Count the files that pretraining saw, or return None if it kept no record."""
    if checkpoint.fingerprints is None:
        return None
    return int(np.isin(fingerprints, checkpoint.fingerprints).sum())
