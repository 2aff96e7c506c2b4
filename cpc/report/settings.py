"""Lists what distinguishes a run from others: all but its seed that can change its result."""

import json
import math
import zlib
from collections.abc import Iterator
from typing import Any

from cpc.report.drawing import printable
from cpc.runs.resume import FREE_TO_CHANGE
from cpc.runs.wandb_log import loss_name
from cpc.tasks.training.schedule import rate_factor

# Runs that differ only in these options belong to one variant.
IGNORED = {"seed_everything", "model.compile", "trainer.devices", "trainer.num_nodes"}
# These two events count as settings, because a run that met one is unlike a run that did not.
EXTENDED = "extended after step"
UNFINISHED = "unfinished at step"
LIGHTNING = "pytorch_lightning."
# Lightning's callbacks with these endings only watch a run. Any other may change what it computes.
PASSIVE_CALLBACKS = ("Monitor", "Checkpoint", "ProgressBar", "ModelSummary", "Timer")


def settings_of(record: dict[str, Any], rows: list[dict[str, float]]) -> dict[str, str]:
    """Return the settings of the run with this `record` and `rows` of metrics, by dotted name."""
    config = record["config"]
    settings = {"loss": loss_name(config)} | dict(_flatten(config))
    del settings["model.loss"], settings["model.alpha"]  # "loss" holds both.
    settings["processes"] = str(record["world_size"])
    if "env" not in config["data"]:
        settings["data"] = f"{record['data_crc32']:08x}"
    settings["trainer.callbacks"] = printable(_active_callbacks(config))
    if "stopped_early_at" in record:
        # The interval between validations decides where EarlyStopping can stop.
        interval = config["model"].get("evaluate_every") or config["trainer"]["val_check_interval"]
        settings["validation"] = printable(str(interval or "default"))
    extended_after = _last_step_off_schedule(config, rows)
    if extended_after:
        settings[EXTENDED] = str(extended_after)
    return settings


def _flatten(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the text of each option in a nested config."""
    if key in FREE_TO_CHANGE or key in IGNORED:
        return
    if not isinstance(value, dict):
        yield printable(key), printable(_value_text(value))
        return
    for name, inner in value.items():
        if name == "class_path":
            # A user's class keeps its module, since two modules may well use one name.
            yield key, printable(inner.rpartition(".")[2] if inner.startswith("cpc.") else inner)
        elif name == "init_args":
            yield from _flatten(inner, key)
        else:
            yield from _flatten(inner, f"{key}.{name}".lstrip("."))


def _value_text(value: Any) -> str:
    """Return an option's value as text, in which 1.0 and 1 are the same."""
    if value is None:
        return "none"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e9:
        return str(int(value))
    return str(value)


def _active_callbacks(config: dict[str, Any]) -> str:
    """List the callbacks that may change training, each with a checksum of its arguments."""
    callbacks = config["trainer"].get("callbacks") or []
    if not isinstance(callbacks, list):
        callbacks = [callbacks]
    descriptions = []
    for callback in callbacks:
        name = callback["class_path"]
        if name.startswith(LIGHTNING):
            if name.endswith(PASSIVE_CALLBACKS):
                continue
            name = name.rpartition(".")[2]
        arguments = json.dumps(callback.get("init_args", {}), sort_keys=True)
        descriptions.append(f"{name} {zlib.crc32(arguments.encode()) % 2**16:04x}")
    return ", ".join(descriptions) or "none"


def _last_step_off_schedule(config: dict[str, Any], rows: list[dict[str, float]]) -> int | None:
    """Return the last step whose logged learning rate is not the one that `config` plans.

    There is such a step if the run was extended after its rate had begun to fall. That run is not
    the same as one that was long from the start.
    """
    if config.get("lr_scheduler"):  # A user's scheduler does not depend on max_steps.
        return None
    model = config["model"]
    optimizer = config.get("optimizer")
    peak = optimizer.get("init_args", {}).get("lr") if optimizer else model["learning_rate"]
    if peak is None:
        return None
    for row in reversed(rows):
        planned = peak * rate_factor(
            int(row["step"]) - 1,
            steps=config["trainer"]["max_steps"],
            warmup_steps=model.get("warmup_steps", 0),
            decay_share=model["decay_share"],
        )
        if not math.isclose(row.get("learning_rate", planned), planned, rel_tol=1e-4):
            return int(row["step"])
    return None
