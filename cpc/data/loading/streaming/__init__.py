"""WebDataset shards from other tools, read as a stream."""
