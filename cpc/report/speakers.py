"""A two-dimensional map of contexts, coloured by speaker, as in the paper."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

import cpc
from cpc.data.audio import waveforms
from cpc.data.shards import Integers
from cpc.errors import InputError
from cpc.report.drawing import panels
from cpc.report.study import Run, Variant, picture_each

SPEAKERS, WINDOWS, SAMPLES = 10, 24, 16_000  # Windows of each speaker, and samples of each window.


def speaker_maps(
    variants: list[Variant], data: Path | None, trust: Sequence[str]
) -> tuple[Figure | None, list[str]]:
    """One map for the first run of each variant, and the reasons for any that cannot be drawn."""
    maps, notes = picture_each(variants, lambda run: _map(run, data, trust), "speaker map")
    if not maps:
        return None, notes
    figure, axes = panels(len(maps), across=3, height=3.1)
    for each, (label, (points, speakers)) in zip(axes, maps, strict=True):
        x, y = points.T
        each.scatter(x, y, c=speakers, cmap="tab10", vmin=0, vmax=9, s=12)
        each.set(title=label, xticks=[], yticks=[])
        each.spines[:].set(visible=True, color="#e5e7eb")
    return figure, notes


def _map(run: Run, data: Path | None, trust: Sequence[str]) -> tuple[np.ndarray, Integers]:
    shards, rng = run.shards(data), np.random.default_rng(0)
    lengths: Integers = shards.index["length"]
    groups, tested = shards.classes_of("speaker"), shards.items("test", "speaker")
    if len(speakers := np.unique(groups[tested])) < 2:
        raise InputError(f"the test split of {shards.folder} has under two speakers.")
    drawn: list[int] = []
    for speaker in rng.permutation(speakers)[:SPEAKERS].tolist():
        own: Integers = tested[groups[tested] == speaker]
        drawn += rng.choice(own, WINDOWS).tolist()
    items: Integers = np.array(drawn)
    starts = rng.integers(np.maximum(1, lengths[items] - SAMPLES + 1))
    with torch.no_grad():
        model = cpc.load(run.path, trust=trust)
        windows = torch.from_numpy(waveforms.read_windows(shards, items, starts, SAMPLES))
        c = torch.cat([model(each).c for each in windows.split(WINDOWS)]).numpy()
    # A single frame's context is mostly its phone; over a window the phones average out.
    real = np.maximum(1, np.minimum(lengths[items], SAMPLES) * c.shape[1] // SAMPLES)
    features = np.stack([each[:frames].mean(axis=0) for each, frames in zip(c, real, strict=True)])
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
    points = TSNE(perplexity=20, init="random", random_state=0, max_iter=500).fit_transform(
        features
    )
    return points, np.arange(len(speakers)).repeat(WINDOWS)
