"""From a checkpoint and a list of inputs to a folder of features."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import torch
from tqdm import tqdm

from cpc.data.files.folders import describe_strays, find_files
from cpc.errors import InputError, writing_to
from cpc.files import locked
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.embed.arrays import ArrayWriter
from cpc.tasks.embed.folder import FeatureFolder
from cpc.tasks.modalities import FileReader, Piece, find_modality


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
    """Write all that can be written, and only then raise for any file that was unusable."""
    model = checkpoint.backbone(trust=trust).to(device)
    modality = find_modality(checkpoint.modality, model.encoder)
    reader = modality.reader(model, checkpoint.view, device)
    if lines:
        reader = reader.line_by_line()
    features = features or reader.default_features
    about = {
        "checkpoint_sha256": checkpoint.sha256,
        "step": checkpoint.step,
        "modality": reader.modality,
        "features": features,
        "dim": (model.context if features == "c" else model.encoder).dim,
        "mean": mean,
    }
    sources, folder = _find_sources(inputs, reader), FeatureFolder(out, about | reader.about())
    if out.is_file():
        raise InputError(f"--out {out} is a file; give a folder.")
    with locked(out), writing_to(out):
        left = folder.claim(sources)
        failed = _write(reader, folder, left, features)
        for name in [] if mean else sources.keys() - failed:
            folder.add_line_numbers(name, partial(reader.line_numbers, sources[name]))
    done = f", and {len(sources) - len(left):,} were done already" * (len(left) < len(sources))
    print(f"Wrote {len(left) - len(failed):,} files of {features} to {out}{done}")
    if failed:
        raise InputError(
            f"{len(failed):,} of {len(sources):,} files have no features, such as "
            f"{sources[failed[0]]}; mend those named above, and run this again."
        )


def _find_sources(inputs: Sequence[Path], reader: FileReader) -> dict[str, Path]:
    """By the name of their features."""
    sources: dict[str, Path] = {}
    strays = []
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given} does not exist; give files or folders of {reader.modality}.")
        root = given if given.is_dir() else given.parent
        for name in find_files(given, ("",)) if given.is_dir() else [given.name]:
            if name.startswith(".") or not name.lower().endswith(reader.suffixes):
                strays += [name] * (not name.endswith(".npy"))
                continue
            path, output = root / name, str(PurePosixPath(name).with_suffix(".npy"))
            if (other := sources.setdefault(output, path)) != path and not other.samefile(path):
                raise InputError(
                    f"{other} and {path} would both become {output}; rename one, or give a "
                    "folder that holds them under different names."
                )
    if not sources:
        raise InputError(
            f"the checkpoint takes {reader.modality}, and {inputs[0]} has none; give files such "
            f"as {reader.suffixes[0]}."
        )
    if strays:
        print(f"Passed over {describe_strays(strays)}")
    return sources


@torch.no_grad()
def _write(
    reader: FileReader, folder: FeatureFolder, sources: dict[str, Path], features: str
) -> list[str]:
    """Returns the names of those that failed."""
    failed: dict[str, None] = {}
    begun: dict[str, ArrayWriter] = {}

    def fail(name: str, problem: str) -> None:
        failed[name] = None
        tqdm.write(f"{sources[name]} {problem}.", sys.stderr)

    try:
        pieces = _showing_progress(reader.pieces(sources, features, fail), len(sources))
        for name, first, piece, is_last in pieces:
            is_empty = not first + len(piece) and name not in failed
            if name not in failed and not piece.sum().isfinite():
                fail(name, "gives features that are not finite; use another checkpoint")
            elif is_empty and folder.keeps_means:
                fail(name, "is too short to have a mean; remove it")
            elif is_empty:
                tqdm.write(f"{sources[name]} is too short to give a single vector.", sys.stderr)
            if name in failed:
                if name in begun:
                    begun.pop(name).abandon()
                continue
            if not first:
                begun[name] = folder.begin(name, sources[name])
            begun[name].append(piece)
            if is_last:
                folder.finish(name, sources[name], begun[name])
                del begun[name]
    finally:
        for array in begun.values():
            with suppress(OSError):  # Closing a file on a full disk fails again.
                array.abandon()
    return list(failed)


def _showing_progress(pieces: Iterator[Piece[str]], files: int) -> Iterator[Piece[str]]:
    """On a terminal, a bar. In a log file, a line every half minute."""
    finished, logged = 0, time.monotonic()
    with tqdm(None, "Embedding", files, False, unit="file", miniters=0, disable=None) as bar:
        for piece in pieces:
            yield piece
            finished += piece.is_last
            within = f", at row {piece.first:,}" if piece.first > 10_000 else ""  # Of a long file.
            bar.set_postfix_str(within.lstrip(", "), refresh=False)
            bar.update(piece.is_last)
            if bar.disable and time.monotonic() - logged > 30:
                print(f"Embedded {finished:,} of {files:,} files{within}", file=sys.stderr)
                logged = time.monotonic()
