"""Turns a checkpoint and a list of input files into a folder of features."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from cpc.errors import InputError, writing_to
from cpc.files import locked
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.embed.extraction import extract_features
from cpc.tasks.embed.folder import FeatureFolder
from cpc.tasks.embed.sources import find_sources
from cpc.tasks.modalities import find_modality


def embed(
    checkpoint: Checkpoint,
    inputs: Sequence[Path],
    out: Path,
    *,
    features: str | None = None,
    mean: bool = False,
    lines: bool = False,
    device: torch.device,
    trust: Sequence[str] = (),
) -> None:
    """Write the features of each input file to `out`, as a float32 array [rows, ..., dim].

    Args:
        checkpoint: The pretrained model.
        inputs: Files, and folders to search for files.
        out: The output folder. Arrays there that are up to date are not computed again.
        features: "c" for contexts, or "z" for latents. The default depends on the modality.
        mean: Whether to write only the mean vector [dim] of each file.
        lines: Whether text gets a row for each line, instead of each sentence.
        device: Where the model runs.
        trust: The user's modules, whose classes the checkpoint may name.

    Raises:
        InputError: Some files were unusable. The features of all the others have been written.
    """
    model = checkpoint.backbone(trust=trust).to(device)
    modality = find_modality(checkpoint.modality, model.encoder)
    reader = modality.reader(model, checkpoint.view, device)
    if lines:
        reader = reader.line_by_line()
    features = features or reader.default_features
    sources = find_sources(inputs, reader)
    metadata = {
        "checkpoint_sha256": checkpoint.sha256,
        "step": checkpoint.step,
        "modality": reader.modality,
        "features": features,
        "dim": model.context.dim if features == "c" else model.encoder.dim,
        "mean": mean,
        **reader.about(),
    }
    folder = FeatureFolder(out, metadata)
    if out.is_file():
        raise InputError(f"--out {out} is a file; give a folder.")

    with locked(out), writing_to(out):
        pending = folder.claim(sources)
        failed = extract_features(reader, folder, pending, features)
        if not mean:
            for name in sources.keys() - failed:
                folder.add_line_numbers(name, partial(reader.line_numbers, sources[name]))

    summary = f"Wrote {len(pending) - len(failed):,} files of {features} to {out}"
    if len(pending) < len(sources):
        summary += f", and {len(sources) - len(pending):,} were done already"
    print(summary)
    if failed:
        raise InputError(
            f"{len(failed):,} of {len(sources):,} files have no features, such as "
            f"{sources[failed[0]]}; fix those named above, and run this again."
        )
