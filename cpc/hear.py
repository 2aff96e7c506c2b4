"""The HEAR benchmark's common API (Turian et al. 2022), for a model trained on audio.

The embeddings are the contexts c. HEAR's tools take this module by its name, `cpc.hear`.
"""

import torch
from torch import Tensor, nn

import cpc
from cpc.data.audio.waveforms import BLOCK_SECONDS, SAMPLE_RATE
from cpc.errors import InputError
from cpc.models import AudioEncoder, Backbone


class HearModel(nn.Module):
    """A backbone with the attributes that HEAR requires. `load_model` makes one from a run.

    Args:
        backbone: A backbone whose encoder reads audio.

    Example:
        ```python
        import torch
        from cpc import hear
        from cpc.models import Backbone, GRUContext, LogMelEncoder

        model = hear.HearModel(Backbone(LogMelEncoder(dim=32), GRUContext(32, dim=64)))
        audio = 0.1 * torch.randn(2, model.sample_rate)
        assert hear.get_scene_embeddings(audio, model).shape == (2, 64)
        ```
    """

    sample_rate = SAMPLE_RATE

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        encoder = backbone.encoder
        if not isinstance(encoder, AudioEncoder):
            raise InputError("HEAR needs a checkpoint that was trained on audio; give one.")
        self.backbone = backbone
        self.hop = encoder.hop
        self.first_centre = encoder.first_centre
        self.timestamp_embedding_size = backbone.context.dim
        self.scene_embedding_size = backbone.context.dim


def load_model(model_file_path: str = "") -> HearModel:
    """Load a run directory or a checkpoint. The path is required, as no weights are bundled."""
    if not model_file_path:
        raise InputError("no weights are bundled; give a run of `cpc fit`, or a .ckpt file.")
    return HearModel(cpc.load(model_file_path)).eval()


@torch.no_grad()
def get_timestamp_embeddings(audio: Tensor, model: HearModel) -> tuple[Tensor, Tensor]:
    """Return the contexts [B, T, Dc] of `audio` [B, samples], and each frame's centre [B, T] in ms.

    Long audio is streamed through the model in chunks, to bound the memory that it takes.
    """
    chunks = audio.split(BLOCK_SECONDS * SAMPLE_RATE, dim=1)
    state = None
    pieces = []
    for chunk in chunks:
        features, state = model.backbone.stream(chunk, state, last=chunk is chunks[-1])
        pieces.append(features.c)
    c = torch.cat(pieces, dim=1)
    frames = torch.arange(c.shape[1], dtype=torch.float64)
    centres = frames * model.hop + model.first_centre + 0.5  # Sample n spans n to n + 1.
    milliseconds = centres * 1000 / SAMPLE_RATE
    return c, milliseconds.to(c).repeat(len(c), 1)


def get_scene_embeddings(audio: Tensor, model: HearModel) -> Tensor:
    """Return the mean context [B, Dc] of each clip of `audio` [B, samples]."""
    c, _ = get_timestamp_embeddings(audio, model)
    return c.mean(dim=1)
