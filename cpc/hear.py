"""The HEAR benchmark's common API (Turian et al. 2022), for a checkpoint of audio."""

import torch
from torch import Tensor, nn

import cpc
from cpc.data.audio.waveforms import BLOCK_SECONDS, SAMPLE_RATE
from cpc.errors import InputError
from cpc.models import AudioEncoder, Backbone


class HearModel(nn.Module):
    sample_rate = SAMPLE_RATE

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        if not isinstance(encoder := backbone.encoder, AudioEncoder):
            raise InputError("HEAR needs a checkpoint that was trained on audio; give one.")
        self.backbone, self.hop, self.first_centre = backbone, encoder.hop, encoder.first_centre
        self.timestamp_embedding_size = self.scene_embedding_size = backbone.context.dim


def load_model(model_file_path: str = "") -> HearModel:
    """The path is that of a run directory or a checkpoint. No weights are bundled."""
    if not model_file_path:
        raise InputError("no weights are bundled; give a run of `cpc fit`, or a .ckpt file.")
    return HearModel(cpc.load(model_file_path)).eval()


@torch.no_grad()
def get_timestamp_embeddings(audio: Tensor, model: HearModel) -> tuple[Tensor, Tensor]:
    """For `audio` [B, samples], c [B, frames, Dc], and each frame's centre [B, frames] in ms."""
    chunks, state, pieces = audio.split(BLOCK_SECONDS * SAMPLE_RATE, dim=1), None, []
    for chunk in chunks:
        features, state = model.backbone.stream(chunk, state, last=chunk is chunks[-1])
        pieces.append(features.c)
    c = torch.cat(pieces, dim=1)
    centres = torch.arange(c.shape[1], dtype=torch.float64) * model.hop + model.first_centre + 0.5
    return c, (centres * 1000 / SAMPLE_RATE).to(c).repeat(len(c), 1)


def get_scene_embeddings(audio: Tensor, model: HearModel) -> Tensor:
    """The mean of c over time, [B, Dc]."""
    return get_timestamp_embeddings(audio, model)[0].mean(dim=1)
