"""The experiments of Poole et al. (2019), as tables and figures."""
