"""Classifiers on frozen features, with their baselines."""

from cpc.tasks.probe.evaluation import Protocol, evaluate
from cpc.tasks.probe.machine import Machine

__all__ = ["Machine", "Protocol", "evaluate"]
