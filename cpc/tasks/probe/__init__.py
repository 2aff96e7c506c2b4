"""Probes, which measure how useful frozen features are for a downstream task.

`catalogue` is the table of probes, and says how to add one. Each entry names an `Evaluator`, from
`linear` or `text`, which scores a checkpoint and its baselines. `reporting` runs an evaluator over
the checkpoints of a run, and stores the results.
"""
