"""From users' files to shards, and from shards to training batches."""
