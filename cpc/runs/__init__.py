"""The run directory: checkpoints, metrics and resuming."""
