"""Comparisons of runs: the table, the plots, the page and the W&B dashboard."""
