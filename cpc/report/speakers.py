"""Maps contexts to two dimensions and colours them by speaker, as in the CPC paper."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

import cpc
from cpc.data.audio import waveforms
from cpc.data.shards import Integers, Shards
from cpc.errors import InputError
from cpc.report.drawing import label_panel, panels
from cpc.report.run import Run

SPEAKERS = 10  # At most this many are mapped, since the colour map has ten colours.
WINDOWS_PER_SPEAKER = 24
WINDOW_SAMPLES = 16_000  # This is one second.


class SpeakerMap(NamedTuple):
    """The places of N windows of audio on a map.

    Attributes:
        points: The t-SNE coordinates of each window [N, 2].
        speakers: The speaker of each window [N], numbered from 0.
    """

    points: np.ndarray
    speakers: Integers


def map_speakers(run: Run, data: Path | None, trust: Sequence[str]) -> SpeakerMap:
    """Map the mean contexts of random windows of test files. All runs get the same windows."""
    shards = run.shards(data)
    rng = np.random.default_rng(0)
    items = _draw_test_files(shards, rng)
    lengths: Integers = shards.index["length"][items]
    starts = rng.integers(np.maximum(1, lengths - WINDOW_SAMPLES + 1))
    with torch.no_grad():
        model = cpc.load(run.path, trust=trust)
        windows = torch.from_numpy(waveforms.read_windows(shards, items, starts, WINDOW_SAMPLES))
        c = torch.cat([model(batch).c for batch in windows.split(WINDOWS_PER_SPEAKER)]).numpy()

    # A single frame's context is mostly its phone. Over a window, the phones average out.
    real_frames = np.maximum(1, np.minimum(lengths, WINDOW_SAMPLES) * c.shape[1] // WINDOW_SAMPLES)
    means = np.stack(
        [contexts[:frames].mean(axis=0) for contexts, frames in zip(c, real_frames, strict=True)]
    )
    standardised = (means - means.mean(axis=0)) / (means.std(axis=0) + 1e-9)
    tsne = TSNE(perplexity=20, init="random", random_state=0, max_iter=500)
    speakers = np.arange(len(items)) // WINDOWS_PER_SPEAKER
    return SpeakerMap(tsne.fit_transform(standardised), speakers)


def draw_maps(maps: dict[str, SpeakerMap]) -> Figure:
    """Draw a panel for each map, titled with its key."""
    figure, all_axes = panels(len(maps), across=3, height=3.2)
    for axes, (label, speaker_map) in zip(all_axes, maps.items(), strict=True):
        x, y = speaker_map.points.T
        axes.scatter(x, y, c=speaker_map.speakers, cmap="tab10", vmin=0, vmax=SPEAKERS - 1, s=12)
        label_panel(
            axes,
            title=label,
            subtitle="one cluster for each colour is better",
            x="t-SNE 1 (no unit)",
            y="t-SNE 2 (no unit)",
        )
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#e5e7eb")
    return figure


def _draw_test_files(shards: Shards, rng: np.random.Generator) -> Integers:
    """Draw `WINDOWS_PER_SPEAKER` test files, with replacement, for one speaker after another."""
    test_items = shards.items("test", "speaker")
    test_speakers = shards.classes_of("speaker")[test_items]
    speakers = np.unique(test_speakers)
    if len(speakers) < 2:
        raise InputError(f"the test split of {shards.folder} has under two speakers.")
    drawn = [
        rng.choice(test_items[test_speakers == speaker], WINDOWS_PER_SPEAKER)
        for speaker in rng.permutation(speakers)[:SPEAKERS]
    ]
    return np.concatenate(drawn)
