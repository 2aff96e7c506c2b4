"""Feature extraction: the work of `cpc embed`, which writes a .npy file for each input file.

`job.embed` finds the input files with `sources`, and has the modality's reader compute their
features. `extraction` writes those to a `folder`. Nothing here imports Lightning.
"""

from cpc.tasks.embed.job import embed

__all__ = ["embed"]
