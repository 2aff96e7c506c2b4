"""What every probe's result holds. docs/probes.md describes it."""

from typing import Any

import numpy as np

from cpc.data.shards import Integers
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.results import VERSION, Result


def network_of(checkpoint: Checkpoint) -> dict[str, Any]:
    network = {part: checkpoint.about[part] for part in ("encoder", "context")}
    return network | ({"view": checkpoint.view} if checkpoint.view else {})


def result_of(
    checkpoint: Checkpoint,
    protocol: dict[str, Any],
    rows: dict[str, dict[str, Any]],
    tested: Integers | None = None,
) -> Result:
    """`rows` has the figures of cpc and of each baseline; `tested`, the test's fingerprints."""
    details = {n: {k: v for k, v in row.items() if k != "per_class"} for n, row in rows.items()}
    run, known = checkpoint.run, checkpoint.fingerprints
    result = {
        "version": VERSION,
        "accuracy": rows["cpc"]["accuracy"],
        "interval": rows["cpc"]["interval"],
        "dev_accuracy": rows["cpc"]["dev_accuracy"],
        "baselines": {name: row["accuracy"] for name, row in rows.items() if name != "cpc"},
        "protocol": protocol,
        "checkpoint": str(checkpoint.path),
        "run_id": run["id"] if run else None,
        "step": checkpoint.step,
        "network": network_of(checkpoint),
        "pretrained_on_these_shards": run["data_crc32"] == protocol["data_crc32"] if run else None,
        "per_class": rows["cpc"].get("per_class", {}),
        "details": details,
    }
    if tested is not None:
        seen = None if known is None else int(np.isin(tested, known).sum())
        result["test_files_seen_in_pretraining"] = seen
    return result
