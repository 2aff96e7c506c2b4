"""What a checkpoint remembers of the data that its weights have seen."""

from typing import NamedTuple

import torch
from torch import Tensor


class TrainingData(NamedTuple):
    """The fields are stored in a checkpoint under their own names.

    Attributes:
        modality: The modality of the shards. A user's own DataLoader names none.
        view: The scale at which the encoder saw its inputs, as `Decoder.view` gives it.
        fingerprints: One for each training file, so that a probe can detect a leak. None means
            that the files are not all known.
    """

    modality: str | None
    view: dict[str, int]
    fingerprints: Tensor | None

    def after(self, earlier: "TrainingData | None") -> "TrainingData":
        """Add the files of any `earlier` training of the same weights."""
        if earlier is None or self.fingerprints is None:
            return self
        if earlier.fingerprints is None:
            return self._replace(fingerprints=None)
        known = earlier.fingerprints.cpu()
        others = known[~torch.isin(known, self.fingerprints)]
        return self._replace(fingerprints=torch.cat([self.fingerprints, others]))
