"""Classifiers on frozen features, with their baselines."""

from cpc.tasks.probe.evaluation import Protocol, evaluate

__all__ = ["Protocol", "evaluate"]
