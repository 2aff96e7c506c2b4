"""Recordings, their labels in time, and how shards hold them."""
