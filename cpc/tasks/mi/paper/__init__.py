"""The experiments of Poole et al. (2019), "On Variational Bounds of Mutual Information"."""
