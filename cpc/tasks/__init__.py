"""What the commands do: pretraining, agents, probes, embedding and MI estimation."""
