"""What pretraining, agents and probes share when they train."""
