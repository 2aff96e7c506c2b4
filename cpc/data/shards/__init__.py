"""The shard format, in which `cpc prepare` stores a data set for training and probing.

`ShardWriter` writes a folder of shards from `Sample`s, and `Shards` reads one. Neither knows about
any modality, so they also serve a new kind of data: `ShardWriter` has an example.
"""

from cpc.data.shards.reader import Integers, Shards
from cpc.data.shards.writer import Sample, ShardWriter, fingerprint

__all__ = ["Integers", "Sample", "ShardWriter", "Shards", "fingerprint"]
