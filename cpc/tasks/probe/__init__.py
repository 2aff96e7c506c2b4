"""Classifiers on frozen features, with their baselines."""

from cpc.tasks.probe.evaluation import Bench
from cpc.tasks.probe.machine import Machine
from cpc.tasks.probe.protocol import Protocol

__all__ = ["Bench", "Machine", "Protocol"]
