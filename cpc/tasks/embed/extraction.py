"""Computes the features of many files and writes them, going on past any file that is unusable."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from tqdm import tqdm

from cpc.tasks.embed.arrays import ArrayWriter
from cpc.tasks.embed.folder import FeatureFolder
from cpc.tasks.modalities import FileReader, Piece

LOG_SECONDS = 30
LONG_FILE_ROWS = 10_000  # Past this row, the progress also shows the position within the file.


@torch.no_grad()
def extract_features(
    reader: FileReader, folder: FeatureFolder, sources: dict[str, Path], features: str
) -> list[str]:
    """Write the `features`, "c" or "z", of `sources` to `folder`.

    Returns:
        The names of the sources that failed, in order. Each failure has been printed.
    """
    writer = _PieceWriter(folder, sources)
    try:
        pieces = reader.pieces(sources, features, writer.report_failure)
        for piece in _with_progress(pieces, file_count=len(sources)):
            writer.write(piece)
    finally:
        writer.abandon_unfinished()
    return list(writer.failures)


class _PieceWriter:
    """Appends each piece to the array of its source. Pieces of several sources may interleave."""

    def __init__(self, folder: FeatureFolder, sources: dict[str, Path]) -> None:
        self._folder = folder
        self._sources = sources
        self._unfinished: dict[str, ArrayWriter] = {}
        self.failures: dict[str, str] = {}  # What is wrong with each source that failed.

    def write(self, piece: Piece[str]) -> None:
        """Write `piece`, unless its source has failed."""
        name = piece.source
        if name not in self.failures:
            self._check(piece)
        if name in self.failures:
            if name in self._unfinished:
                self._unfinished.pop(name).abandon()
            return

        source = self._sources[name]
        if piece.first == 0:
            self._unfinished[name] = self._folder.begin(name, source)
        array = self._unfinished[name]
        array.append(piece.features)
        if piece.is_last:
            self._folder.finish(name, source, array)
            del self._unfinished[name]

    def report_failure(self, name: str, problem: str) -> None:
        """Print what is wrong with the source `name`, which then gets no array."""
        self.failures[name] = problem
        self._warn(name, problem)

    def abandon_unfinished(self) -> None:
        """Delete the temporary files of the arrays that never got their last piece."""
        for array in self._unfinished.values():
            with suppress(OSError):  # On a full disk, closing the file fails too.
                array.abandon()

    def _check(self, piece: Piece[str]) -> None:
        name = piece.source
        is_source_empty = piece.first == 0 and len(piece.features) == 0
        if not piece.features.sum().isfinite():
            self.report_failure(name, "gives features that are not finite; use another checkpoint")
        elif is_source_empty and self._folder.keeps_means:
            self.report_failure(name, "is too short to have a mean; remove it")
        elif is_source_empty:  # It still gets an array, which has no rows.
            self._warn(name, "is too short to give a single vector")

    def _warn(self, name: str, problem: str) -> None:
        tqdm.write(f"{self._sources[name]} {problem}.", file=sys.stderr)


def _with_progress(pieces: Iterator[Piece[str]], file_count: int) -> Iterator[Piece[str]]:
    """Yield `pieces`, and show a bar on a terminal, or print an occasional line to a log file."""
    finished = 0
    last_logged = time.monotonic()
    # With disable=None, tqdm disables the bar unless it writes to a terminal.
    with tqdm(
        desc="Embedding", total=file_count, unit="file", leave=False, miniters=0, disable=None
    ) as bar:
        for piece in pieces:
            yield piece
            newly_finished = 1 if piece.is_last else 0
            finished += newly_finished
            position = f"at row {piece.first:,}" if piece.first > LONG_FILE_ROWS else ""
            bar.set_postfix_str(position, refresh=False)
            bar.update(newly_finished)
            if bar.disable and time.monotonic() - last_logged > LOG_SECONDS:
                line = f"Embedded {finished:,} of {file_count:,} files"
                print(f"{line}, {position}" if position else line, file=sys.stderr)
                last_logged = time.monotonic()
