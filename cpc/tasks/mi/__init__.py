"""Mutual information of independent pairs: an `estimator`, and the experiments of the `paper`."""
