"""Probes: classifiers on frozen features, with their baselines."""
