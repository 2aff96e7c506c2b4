"""Audio: windows of a waveform at 16 kHz, encoded as frames."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cpc.data.audio import decoding
from cpc.data.audio.waveforms import SAMPLE_RATE, Waveform
from cpc.data.loading.held_out import Examples
from cpc.data.shards import Shards
from cpc.errors import InputError
from cpc.models import AudioEncoder, Backbone, Encoder
from cpc.models.modes import eval_mode
from cpc.runs.checkpoint import is_bundled
from cpc.tasks.modalities.frame_labels import FrameLabels
from cpc.tasks.modalities.interface import Modality
from cpc.tasks.modalities.reader import FileReader, Piece, ReportFailure
from cpc.tasks.modalities.recordings import features_of_recordings

ONLINE_TASKS = "phone", "speaker"


class Audio(Modality):
    """Speech and other sound."""

    encoder_type = AudioEncoder
    example_unit = "windows"
    position_unit = "frames"

    def describe_examples(self, encoder: Encoder, positions: Sequence[int]) -> str:
        """Describe the windows, with the receptive field of a frame if the encoder states one."""
        description = super().describe_examples(encoder, positions)
        if isinstance(encoder, AudioEncoder):
            description += f", each with a receptive field of {encoder.receptive_field} samples"
        return description

    def warning_about(self, encoder: Encoder) -> str | None:
        """Say if the encoder cannot stream, which `cpc probe` and `cpc embed` need."""
        if is_bundled(encoder):
            return None
        like = next(encoder.parameters(), torch.empty(0))
        try:
            with eval_mode(encoder):
                as_audio_encoder(encoder).require_streamable(like)
        except InputError as error:
            return f"`cpc probe` and `cpc embed` will refuse this model: {error}"
        return None

    def online_labels(
        self, shards: Shards, encoder: Encoder, examples: Examples
    ) -> dict[str, Tensor]:
        """Label each frame with its phone and its speaker, where the shards have several."""
        if not isinstance(encoder, AudioEncoder):  # The times of its frames are unknown.
            return {}
        samples = examples.inputs.shape[1]
        return {
            task: FrameLabels(shards, task).of_windows(
                examples.files, examples.starts, samples, encoder
            )
            for task in ONLINE_TASKS
            if len(shards.manifest.classes.get(task, [])) > 1
        }

    def reader(self, model: Backbone, view: dict[str, int], device: torch.device) -> FileReader:
        """Return a reader of audio files."""
        return AudioReader(model, view, device)


class AudioReader(FileReader):
    """Streams recordings of any length through the model."""

    modality = "audio"
    suffixes = decoding.SUFFIXES

    def about(self) -> dict[str, Any]:
        """Give the frames in a second, and the time of the first one's centre."""
        encoder = as_audio_encoder(self.model.encoder)
        return {
            "frame_rate": SAMPLE_RATE / encoder.hop,
            "first_frame_seconds": (encoder.first_centre + 0.5) / SAMPLE_RATE,
        }

    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: ReportFailure
    ) -> Iterator[Piece[str]]:
        """Yield the frames [frames, dim] of each recording, a few seconds at a time."""

        def read(name: str) -> Iterator[Waveform]:
            try:
                yield from decoding.read_file(sources[name])
            except InputError as error:
                fail(name, str(error))

        lengths = {name: decoding.declared_samples(path) for name, path in sources.items()}
        encoder = as_audio_encoder(self.model.encoder)
        context = self.model.context if features == "c" else None
        return features_of_recordings(encoder, context, lengths, read, self.device)


def as_audio_encoder(encoder: Encoder) -> AudioEncoder:
    """Return `encoder`, or refuse it if it is not made for audio."""
    if not isinstance(encoder, AudioEncoder):
        raise InputError(
            f"{type(encoder).__name__} is no encoder of audio; give the checkpoint its own "
            "kind of data, or derive it from cpc.models.AudioEncoder."
        )
    return encoder
