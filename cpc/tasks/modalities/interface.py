"""What pretraining and `cpc embed` ask of a kind of data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cpc.data.loading.held_out import Examples
from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.models import Backbone, Encoder
from cpc.tasks.modalities.reader import FileReader


class Modality:
    """A kind of data, such as audio. Every method has a default that assumes nothing of it.

    Attributes:
        encoder_type: The base class of its encoders. It identifies the modality of a model that
            was trained from a user's own DataLoader.
        example_unit: What one input of a batch is called, in the plural.
        position_unit: What one position of z stands for, in the plural.
    """

    encoder_type: type[Encoder] | None = None
    example_unit = "sequences"
    position_unit = "positions"

    def describe_examples(self, encoder: Encoder, positions: Sequence[int]) -> str:
        """Describe inputs whose latents have the shape `positions`, for the start of a run."""
        return f"{self.example_unit} of {' by '.join(map(str, positions))} {self.position_unit}"

    def adapt_encoder(self, encoder: Encoder, shards: Shards) -> None:
        """Give `encoder` what it needs of the training data, such as a tokeniser."""

    def warning_about(self, encoder: Encoder) -> str | None:
        """Say what will not work with `encoder` later, so that no training is spent in vain."""
        return None

    def view_of(self, inputs: Tensor) -> dict[str, int]:
        """Return the `Decoder.view` that would give `inputs` [B, ...], for a user's own batches."""
        return {}

    def online_labels(
        self, shards: Shards, encoder: Encoder, examples: Examples
    ) -> dict[str, Tensor]:
        """Label each position [B, *S] of `examples`, for each task that validation should probe.

        A position with no label has -1.
        """
        return {}

    def reader(self, model: Backbone, view: dict[str, int], device: torch.device) -> FileReader:
        """Return what turns users' files into the features of `model`."""
        raise InputError(
            f"{type(model.encoder).__name__} reads no kind of file that cpc knows; use it from "
            "Python, or pass --trust with the module that adds its modality."
        )
