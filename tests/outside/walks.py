"""A whole modality from outside the package, with a probe and a loss: random walks in a plane.

A walk is a .walk file of text, with the two coordinates of one step on each line.
"""

import io
from pathlib import Path

import numpy as np
import torch
from torch import nn

from cpc.bounds import Rows, infonce_rows
from cpc.contrast import LOSSES, Loss
from cpc.data.decoders import Decoder
from cpc.data.shards import Sample, ShardWriter, fingerprint
from cpc.errors import InputError
from cpc.models import Encoder
from cpc.tasks.modalities import MODALITIES, Modality, WholeFileReader
from cpc.tasks.probe.catalogue import PROBES, ProbeTask
from cpc.tasks.probe.linear.labelling import ItemLabelling


def parse(content):
    """Return the steps [time, 2] of a walk."""
    try:
        return torch.from_numpy(np.loadtxt(io.BytesIO(content), np.float32).reshape(-1, 2))
    except ValueError as error:
        raise InputError("holds no walk; write two numbers on each line") from error


def prepare(source, out):
    """Write shards from files at source/SPLIT/CLASS/NAME.walk."""
    paths = sorted(Path(source).glob("*/*/*.walk"))
    classes = sorted({path.parent.name for path in paths})

    def sample(path):
        content = path.read_bytes()
        return Sample(
            name=str(path.relative_to(source)),
            split=path.parent.parent.name,
            length=len(parse(content)),
            members={"walk": content},
            fingerprint=fingerprint(content),
            label=classes.index(path.parent.name),
        )

    with ShardWriter(Path(out), ["walk"]) as writer:
        writer.write(map(sample, paths))
        writer.finish("walks", {"label": classes}, left_out={})


class WalkWindows(Decoder):
    """Gives training its batches [B, window, 2]."""

    modality = "walks"

    def __init__(self, window: int = 16):
        self.window = window

    def decode(self, shards, crops):
        windows = torch.zeros(len(crops.items), self.window, 2)
        for window, item, start in zip(windows, crops.items, crops.starts, strict=True):
            steps = parse(shards.read(item, "walk"))[start : start + self.window]
            window[: len(steps)] = steps
        return windows


class WalkEncoder(Encoder):
    """Gives a latent for each step."""

    hop = 1

    def __init__(self, dim: int = 8):
        super().__init__(dim=dim)
        self.linear = nn.Linear(2, dim)

    def forward(self, inputs):
        return self.linear(inputs).tanh()


class WalkReader(WholeFileReader):
    """Gives `cpc embed` its inputs."""

    modality = "walks"
    suffixes = (".walk",)

    def read(self, path):
        return parse(path.read_bytes())


class Walks(Modality):
    encoder_type = WalkEncoder
    example_unit = "walks"
    position_unit = "steps"

    def reader(self, model, view, device):
        return WalkReader(model, view, device)


class WalkLabelling(ItemLabelling):
    """Gives `cpc probe` its inputs."""

    def read(self, item):
        return parse(self.shards.read(item, "walk"))


class SharpInfoNCE(Loss):
    """InfoNCE with the positive's score doubled, which is no bound, and only an example."""

    title = "Sharp InfoNCE"

    def bound(self, rows, log_baseline):
        return infonce_rows(Rows(2 * rows.positive, rows.log_negatives, rows.num_negatives))


MODALITIES["walks"] = Walks()
LOSSES["sharp"] = SharpInfoNCE
PROBES.append(
    ProbeTask(
        name="label",
        modality="walks",
        unit="walk",
        title="Heading",
        defaults={"features": "c", "hidden": None},
        labelling=f"{__name__}:WalkLabelling",
    )
)
