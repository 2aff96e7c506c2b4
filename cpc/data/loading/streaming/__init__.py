"""Streams WebDataset shards that other tools wrote, from files or from http(s) URLs."""
