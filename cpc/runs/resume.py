"""Decides whether a command may resume the run in a directory, or would silently change it.

A run is described by its record: a dict that holds its `config`, its `world_size`, the checksum of
its data, and the `defaults` of its options.
"""

from collections.abc import Iterator
from typing import Any

# These settings decide where a run is and how it is monitored, but not what each step computes.
FREE_TO_CHANGE = {
    "checkpoint_every",
    "checkpoint_minutes",
    "data.asynchronous",
    "data.num_workers",
    "data.path",  # The data's checksum is compared instead.
    "data.skip_bad",  # Without it a run stops at a bad file, so no earlier step differs.
    "keep_checkpoints",
    "model.cuda_graph",
    "model.evaluate_every",
    "model.recompute",
    "run_dir",
    "trainer.accelerator",
    "trainer.callbacks",
    "trainer.check_val_every_n_epoch",
    "trainer.default_root_dir",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.max_time",
    "trainer.profiler",
    "trainer.strategy",
    "trainer.val_check_interval",
    "trust",
    "wandb",
    "wandb_checkpoints",
}
# These settings may change in some ways, so each has its own rule.
CHECKED_SEPARATELY = {
    "data.batch_size",
    "model.compile",  # It is compared with what the run chose at its first start.
    "trainer.devices",
    "trainer.max_steps",
    "trainer.num_nodes",
}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return a phrase for each change between two records that prevents `new` from resuming `old`.

    An empty list means that the run may resume.
    """
    old_config = with_defaults(old["config"], new.get("defaults", {}))
    changes = list(_changed_settings(old_config, new["config"]))
    if old["data_crc32"] != new["data_crc32"]:
        changes.append("the data is not the same")
    old_steps = old["config"]["trainer"]["max_steps"]
    new_steps = new["config"]["trainer"]["max_steps"]
    if new_steps < old_steps:
        changes.append(f"trainer.max_steps was {old_steps}, now {new_steps}, and can only grow")
    changes.extend(_changed_batching(old, new))
    return changes


def with_defaults(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return a run's `settings`, with the options that it predates taken from later `defaults`.

    This is sound because the default of a new option always gives the behaviour from before it.
    """
    if settings.get("class_path") != defaults.get("class_path"):
        return settings  # The defaults of one class say nothing about another.
    filled = dict(settings)
    for name, default in defaults.items():
        if name not in settings:
            filled[name] = default
        elif isinstance(settings[name], dict) and isinstance(default, dict):
            filled[name] = with_defaults(settings[name], default)
    return filled


def _changed_settings(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """Compare two values of the setting `key`, such as "model.encoder", and all that they nest."""
    if key in FREE_TO_CHANGE or key in CHECKED_SEPARATELY:
        return
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            option = key.replace(".init_args", "")
            yield f"{option} was {old}, now {new}"
        return
    if old.get("class_path") != new.get("class_path"):
        yield f"{key} was {old.get('class_path')}, now {new.get('class_path')}"
        return
    # An upgrade of Lightning may add or drop a trainer option, which must not block a resume.
    names = old.keys() & new.keys() if key == "trainer" else old.keys() | new.keys()
    for name in sorted(names):
        nested_key = f"{key}.{name}" if key else name
        yield from _changed_settings(old.get(name), new.get(name), nested_key)


def _changed_batching(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Compare the batch sizes, and the numbers of processes.

    The same global batch may be spread over a different number of processes, but only if that
    leaves the negatives of each input the same.
    """
    old_processes = old["world_size"]
    new_processes = new["world_size"]
    old_batch = old["config"]["data"]["batch_size"]
    new_batch = new["config"]["data"]["batch_size"]
    if old_processes == new_processes:
        if old_batch != new_batch:
            yield f"data.batch_size was {old_batch}, now {new_batch}"
        return
    model = new["config"]["model"]
    keeps_negatives = model.get("gather_negatives") or model["negatives"] == "own_sequence"
    if not keeps_negatives:
        yield (
            f"processes were {old_processes}, now {new_processes}, which only a run with gathered "
            "or own_sequence negatives may change"
        )
    elif old_processes * old_batch != new_processes * new_batch:
        yield (
            f"the global batch was {old_processes} processes x {old_batch} inputs, "
            f"now {new_processes} x {new_batch}"
        )
