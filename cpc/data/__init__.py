"""Shards on disk, and the way from them to training batches."""
