"""What sets a run apart from others: all but its seed that can change its result."""

import json
import math
import zlib
from collections.abc import Iterator
from typing import Any

from cpc.report.drawing import printable
from cpc.runs.resume import FREE_TO_CHANGE
from cpc.runs.wandb_log import loss_name
from cpc.tasks.training.schedule import rate_factor

NO_DIFFERENCE = {"seed_everything", "model.compile", "trainer.devices", "trainer.num_nodes"}
EXTENDED = "extended after step"
LIGHTNING = "pytorch_lightning."
# Lightning's callbacks that only watch a run. Any other callback may change what it computes.
WATCHERS = ("Monitor", "Checkpoint", "ProgressBar", "ModelSummary", "Timer")


def settings_of(record: dict[str, Any], rows: list[dict[str, float]]) -> dict[str, str]:
    """The settings of the run with this `record` and these `rows` of metrics, by dotted name."""
    config = record["config"]
    settings = {"loss": loss_name(config)} | dict(_flatten(config))
    del settings["model.loss"], settings["model.alpha"]
    settings["processes"] = str(record["world_size"])
    if "env" not in config["data"]:
        settings["data"] = f"{record['data_crc32']:08x}"
    settings["trainer.callbacks"] = printable(_active_callbacks(config))
    if "stopped_early_at" in record:  # It decides where EarlyStopping can stop.
        intervals = config["model"].get("evaluate_every"), config["trainer"]["val_check_interval"]
        settings["validation"] = printable(str(intervals[0] or intervals[1] or "default"))
    if step := _last_step_off_schedule(config, rows):
        settings[EXTENDED] = str(step)
    return settings


def _flatten(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if key in FREE_TO_CHANGE | NO_DIFFERENCE:
        return
    if not isinstance(value, dict):
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e9
        text = "none" if value is None else str(int(value) if is_whole else value)
        yield printable(key), printable(text)
        return
    for name, inner in value.items():
        if name == "class_path":  # Two users' modules may well use one name.
            yield key, printable(inner.rpartition(".")[2] if inner.startswith("cpc.") else inner)
        else:
            yield from _flatten(inner, key if name == "init_args" else f"{key}.{name}".lstrip("."))


def _active_callbacks(config: dict[str, Any]) -> str:
    given = config["trainer"].get("callbacks") or []
    described = []
    for callback in given if isinstance(given, list) else [given]:
        path = callback["class_path"]
        if not (path.startswith(LIGHTNING) and path.endswith(WATCHERS)):
            name = path.rpartition(".")[2] if path.startswith(LIGHTNING) else path
            arguments = json.dumps(callback.get("init_args", {}), sort_keys=True)
            described.append(f"{name} {zlib.crc32(arguments.encode()) % 2**16:04x}")
    return ", ".join(described) or "none"


def _last_step_off_schedule(config: dict[str, Any], rows: list[dict[str, float]]) -> int | None:
    """A run that was extended after its rate had begun to fall is not the longer run."""
    model, steps = config["model"], config["trainer"]["max_steps"]
    if config.get("lr_scheduler"):  # A user's scheduler does not depend on max_steps.
        return None
    optimizer = config.get("optimizer")
    peak = optimizer.get("init_args", {}).get("lr") if optimizer else model["learning_rate"]
    if peak is None:
        return None
    shape = {"warmup_steps": model.get("warmup_steps", 0), "decay_share": model["decay_share"]}
    for row in reversed(rows):
        planned = peak * rate_factor(int(row["step"]) - 1, steps=steps, **shape)
        if not math.isclose(row.get("learning_rate", planned), planned, rel_tol=1e-4):
            return int(row["step"])
    return None
