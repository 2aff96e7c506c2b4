"""Probes of sentence encoders."""

from cpc.tasks.probe.text.classes import SentenceProbe
from cpc.tasks.probe.text.next_sentence import NextSentenceProbe

__all__ = ["NextSentenceProbe", "SentenceProbe"]
