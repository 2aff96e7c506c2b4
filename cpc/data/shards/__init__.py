"""The shard format: its manifest, reader and writer."""

from cpc.data.shards.reader import Integers, Shards

__all__ = ["Integers", "Shards"]
