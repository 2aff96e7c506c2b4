"""Probes of sentence encoders."""
