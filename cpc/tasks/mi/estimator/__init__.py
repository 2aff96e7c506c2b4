"""The estimator behind `cpc.estimate_mi` and `cpc mi estimate`."""
