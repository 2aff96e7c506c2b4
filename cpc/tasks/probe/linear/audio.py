"""Frozen features of whole recordings, paired with the labels of their frames or files."""

import math
from collections.abc import Generator, Iterator
from functools import cached_property, partial
from itertools import count

import torch
from torch import Tensor

from cpc.data.audio import waveforms
from cpc.data.decoders import AudioWindows
from cpc.data.loading.batches import Batches
from cpc.data.shards import Integers
from cpc.models import MFCCEncoder
from cpc.tasks.modalities import Piece
from cpc.tasks.modalities.audio import as_audio_encoder
from cpc.tasks.modalities.frame_labels import FrameLabels
from cpc.tasks.modalities.recordings import features_of_recordings
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.labelling import Labelling
from cpc.tasks.probe.linear.store import LabelledFeatures

SUPERVISED_BATCH_SIZE = 8


class AudioLabelling(Labelling):
    """What the probes of audio share: the MFCC baseline, and supervised training on frames."""

    fixed_baseline = "mfcc"

    @cached_property
    def frame_labels(self) -> FrameLabels:
        """The labels of the task, aligned with an encoder's frames as the settings ask."""
        return FrameLabels(self.shards, self.label_kind, self.settings.alignment or "centre")

    def fixed_extractor(self) -> FeatureExtractor:
        """Return the extractor of MFCC features."""
        return FeatureExtractor(MFCCEncoder(), None, {})

    def training_batches(
        self, extractor: FeatureExtractor, items: Integers, *, seed: int
    ) -> Generator[tuple[Tensor, Tensor]]:
        """Yield endless random windows [B, samples], with the labels [B, S] of their frames."""
        encoder = as_audio_encoder(extractor.encoder)
        decoder = AudioWindows()
        batches = Batches(self.shards, items, decoder, batch_size=SUPERVISED_BATCH_SIZE, seed=seed)
        for crops in map(batches.crops, count()):
            # Starting at a multiple of the hop keeps frames where they lie in the whole recording.
            crops = crops._replace(starts=crops.starts - crops.starts % encoder.hop)
            labels = self.frame_labels.of_windows(
                crops.items, crops.starts, decoder.window, encoder
            )
            yield decoder.decode(self.shards, crops), labels

    def _encode(
        self, extractor: FeatureExtractor, items: Integers, device: torch.device
    ) -> Iterator[Piece[int]]:
        """Yield the features of every frame. The pieces of several recordings may alternate."""
        encoder = as_audio_encoder(extractor.encoder)
        lengths = dict(zip(items.tolist(), self.shards.index["length"][items], strict=True))
        read = partial(waveforms.read_blocks, self.shards)
        for piece in features_of_recordings(encoder, extractor.context, lengths, read, device):
            self.require_finite(piece.features, piece.source)
            yield piece


class FrameLabelling(AudioLabelling):
    """One class for each frame, such as its phone or its speaker.

    Frames far outnumber features, so the penalties are weaker and there are fewer epochs.
    """

    penalties = (1e-3, 1e-4, 1e-5, 1e-7)
    min_epochs = 3
    max_dev_items = math.inf
    allows_full_batch = False

    def extract(
        self, extractor: FeatureExtractor, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, LabelledFeatures]]:
        """Yield one row of features for each frame that has a label."""
        encoder = as_audio_encoder(extractor.encoder)
        # This holds the labelled frames, and their labels, of each recording that is under way.
        alignments: dict[int, tuple[Integers, Integers]] = {}
        for item, first_frame, features, is_last in self._encode(extractor, items, device):
            if first_frame == 0:
                alignments[item] = self.frame_labels.of_recording(item, encoder)
            frames, labels = alignments.pop(item) if is_last else alignments[item]
            start, end = frames.searchsorted([first_frame, first_frame + len(features)])
            piece_features = features[torch.from_numpy(frames[start:end] - first_frame)]
            piece_labels = torch.from_numpy(labels[start:end])
            piece_items = torch.full_like(piece_labels, item)
            yield int(is_last), LabelledFeatures(piece_features, piece_labels, piece_items)


class RecordingLabelling(AudioLabelling):
    """One class for each recording, whose features are the mean over its frames."""

    def extract(
        self, extractor: FeatureExtractor, items: Integers, device: torch.device
    ) -> Iterator[tuple[int, LabelledFeatures]]:
        """Yield one row of features for each recording."""
        sums: dict[int, Tensor] = {}
        for item, first_frame, features, is_last in self._encode(extractor, items, device):
            sums[item] = sums.get(item, 0) + features.sum(dim=0, dtype=torch.float64)
            if is_last:
                num_frames = first_frame + len(features)
                mean = (sums.pop(item) / max(1, num_frames)).float()
                yield 1, self.labelled_item(mean, item)
