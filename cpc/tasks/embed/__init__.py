"""Features of users' files, as .npy files. Nothing here needs Lightning."""

from cpc.tasks.embed.job import embed

__all__ = ["embed"]
