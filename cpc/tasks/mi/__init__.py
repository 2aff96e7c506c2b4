"""Mutual information of independent pairs: an estimator, and the experiments of Poole et al."""
