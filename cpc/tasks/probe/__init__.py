"""Classifiers on frozen features, with their baselines."""

from cpc.tasks.probe.evaluation import Bench, Protocol
from cpc.tasks.probe.machine import Machine

__all__ = ["Bench", "Machine", "Protocol"]
