"""Tables and plots of the experiments of Poole et al. (2019), which `cpc mi` writes."""
