"""LightningModules: pretraining and probes."""
