"""Linear evaluation on prepared shards, for any modality."""
