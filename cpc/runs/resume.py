"""Whether a command continues the run in a directory, or would quietly change it."""

from collections.abc import Iterator
from typing import Any

from cpc.errors import InputError
from cpc.runs.checkpoint import Checkpoint

# Settings that decide where a run is and how it is watched, but not what each step computes.
FREE_TO_CHANGE = {
    "checkpoint_every",
    "data.num_workers",
    "data.path",  # The content is compared instead.
    "model.compile",
    "model.cuda_graph",
    "run_dir",
    "trainer.accelerator",
    "trainer.callbacks",
    "trainer.devices",  # Their number is compared instead.
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.max_steps",
    "trainer.max_time",
    "trainer.num_nodes",
    "trainer.profiler",
    "wandb",
}


def stored_run(checkpoint: Checkpoint) -> dict[str, Any]:
    if checkpoint.run is None:
        raise InputError(f"{checkpoint.path} is not from `cpc fit`; choose a new --run_dir.")
    return checkpoint.run


def require_same_run(checkpoint: Checkpoint, run: dict[str, Any]) -> None:
    """Refuse, and show the difference, unless `run` describes the run in `checkpoint`."""
    stored = stored_run(checkpoint)
    changes = list(_changes(stored["config"], run["config"]))
    if stored["data_crc32"] != run["data_crc32"]:
        changes.append("the shards hold other data")
    if stored["world_size"] != run["world_size"]:
        changes.append(f"processes were {stored['world_size']}, now {run['world_size']}")
    if changes:
        raise InputError(
            f"{checkpoint.path} is another run ({'; '.join(changes)}); "
            "repeat its settings to resume it, or choose a new --run_dir."
        )


def _changes(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if key in FREE_TO_CHANGE:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("class_path") != new.get("class_path"):
            yield f"{key} was {old.get('class_path')}, now {new.get('class_path')}"
            return
        # An upgrade of Lightning may add or drop a trainer option, which must not block a resume.
        names = old.keys() & new.keys() if key == "trainer" else old.keys() | new.keys()
        for name in sorted(names):
            yield from _changes(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key.replace('.init_args', '')} was {old}, now {new}"
