"""Image files, and how shards hold them."""
