"""Probes of sentence encoders."""

from cpc.tasks.probe.text.classes import SentenceBench
from cpc.tasks.probe.text.next_sentence import NextSentenceBench

__all__ = ["NextSentenceBench", "SentenceBench"]
