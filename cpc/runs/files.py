"""The names of the files in a run directory, relative to that directory."""

from pathlib import Path

CONFIG = "config.yaml"  # The settings, in the form that --config takes.
METRICS = "metrics.csv"  # One row for each logged step.
RECORD = "run.json"  # The run's id, settings and data, and any failure.
LAST_CHECKPOINT = "checkpoints/last.ckpt"
PREVIOUS_CHECKPOINT = "checkpoints/previous.ckpt"  # A fallback, in case the last is damaged.
PROBES = "probes"  # The folder of probe results.


def kept_checkpoint(run_dir: Path, step: int) -> Path:
    """Return the path of the checkpoint of `step` that later saves do not replace."""
    return run_dir / f"checkpoints/step-{step:09d}.ckpt"


def kept_checkpoints(run_dir: Path) -> list[Path]:
    """List the checkpoints that later saves do not replace, oldest first."""
    return sorted(run_dir.glob("checkpoints/step-*.ckpt"))
