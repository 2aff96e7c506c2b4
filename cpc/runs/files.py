"""The files of a run directory."""

from pathlib import Path

CONFIG, METRICS, RECORD = "config.yaml", "metrics.csv", "run.json"
LAST_CHECKPOINT, PREVIOUS_CHECKPOINT = "checkpoints/last.ckpt", "checkpoints/previous.ckpt"
PROBES = "probes"


def kept_checkpoint(run_dir: Path, step: int) -> Path:
    return run_dir / f"checkpoints/step-{step:09d}.ckpt"


def kept_checkpoints(run_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run_dir.glob("checkpoints/step-*.ckpt"))
