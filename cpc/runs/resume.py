"""Whether a command continues the run in a directory, or would quietly change it."""

from collections.abc import Iterator
from typing import Any

# Settings that decide where a run is and how it is watched, but not what each step computes.
FREE_TO_CHANGE = {
    "checkpoint_every",
    "checkpoint_minutes",
    "data.asynchronous",
    "data.num_workers",
    "data.path",  # The content is compared instead.
    "data.skip_bad",  # Without it, no run gets past a bad file.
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
# These may change in some ways, so each has its own rule.
COMPARED_APART = {
    "data.batch_size",
    "model.compile",  # With what the first start chose.
    "trainer.devices",
    "trainer.max_steps",
    "trainer.num_nodes",
}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Each way in which run `new` would not be a continuation of run `old`."""
    earlier = with_defaults(old["config"], new.get("defaults", {}))
    changes = list(_changed_settings(earlier, new["config"]))
    if old["data_crc32"] != new["data_crc32"]:
        changes.append("the data is not the same")
    steps, new_steps = (run["config"]["trainer"]["max_steps"] for run in (old, new))
    if new_steps < steps:
        changes.append(f"trainer.max_steps was {steps}, now {new_steps}, and can only grow")
    return changes + list(_changed_layout(old, new))


def with_defaults(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Add to a run's `settings` the options that it predates, from a later run's `defaults`.

    This is sound because the default of a new option always gives the behaviour from before it.
    """
    if settings.get("class_path") != defaults.get("class_path"):
        return settings
    filled = dict(settings)
    for name, default in defaults.items():
        if name not in settings:
            filled[name] = default
        elif isinstance(settings[name], dict) and isinstance(default, dict):
            filled[name] = with_defaults(settings[name], default)
    return filled


def _changed_settings(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if key in FREE_TO_CHANGE | COMPARED_APART:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("class_path") != new.get("class_path"):
            yield f"{key} was {old.get('class_path')}, now {new.get('class_path')}"
            return
        # An upgrade of Lightning may add or drop a trainer option, which must not block a resume.
        names = old.keys() & new.keys() if key == "trainer" else old.keys() | new.keys()
        for name in sorted(names):
            yield from _changed_settings(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key.replace('.init_args', '')} was {old}, now {new}"


def _changed_layout(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """The same windows may be spread over other processes, if that leaves the negatives alone."""
    (count, size), (new_count, new_size) = (
        (run["world_size"], run["config"]["data"]["batch_size"]) for run in (old, new)
    )
    model = new["config"]["model"]
    if count == new_count:
        if size != new_size:
            yield f"data.batch_size was {size}, now {new_size}"
    elif not model.get("gather_negatives") and model["negatives"] != "own_sequence":
        yield (
            f"processes were {count}, now {new_count}, which only a run with gathered or "
            "own_sequence negatives may change"
        )
    elif count * size != new_count * new_size:
        yield (
            f"the global batch was {count} processes x {size} inputs, now {new_count} x {new_size}"
        )
