"""Writes a .npy file piece by piece, before its length is known."""

import math
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpc.files import replacing

DTYPE = "<f4"  # Little-endian float32.


class ArrayWriter:
    """Concatenates pieces [rows, ..., dim] along their first axis, into one .npy file.

    Call `append` for each piece, and then `finish` and `keep`. The file has a temporary name until
    then, so a file at `path` is always complete.

    Args:
        path: The file to write.
        mean: Whether to write only the mean [dim] over all other axes.
    """

    def __init__(self, path: Path, *, mean: bool) -> None:
        self._keeps_mean = mean
        self._stack = ExitStack()
        self._file = self._stack.enter_context(replacing(path))
        self._shape: list[int] = []  # The shape of all the pieces so far, once concatenated.
        self._sum = torch.zeros((), dtype=torch.float64)

    def append(self, piece: Tensor) -> None:
        """Add the rows of `piece` [rows, ..., dim], which must be on the CPU."""
        if not self._shape:
            self._shape = [0, *piece.shape[1:]]
            self._write_header()
        self._shape[0] += len(piece)
        if self._keeps_mean:
            self._sum = self._sum + piece.flatten(0, -2).sum(dim=0, dtype=torch.float64)
        else:
            self._file.write(np.ascontiguousarray(piece, DTYPE).ravel().data)

    def finish(self) -> int:
        """Complete the file under its temporary name, and return its size in bytes."""
        self._file.seek(0)
        if self._keeps_mean:
            mean = self._sum / math.prod(self._shape[:-1])
            np.save(self._file, mean.float().numpy())
            self._file.truncate()
        else:
            self._write_header()  # NumPy pads a header, so that the first axis has room to grow.
        return self._file.seek(0, os.SEEK_END)

    def keep(self) -> None:
        """Close the finished file, and give it its final name."""
        self._stack.close()

    def abandon(self) -> None:
        """Close the file, and delete it."""
        # `replacing` deletes its temporary file when it is left with an exception.
        self._stack.__exit__(GeneratorExit, GeneratorExit(), None)

    def _write_header(self) -> None:
        header = {"descr": DTYPE, "fortran_order": False, "shape": tuple(self._shape)}
        np.lib.format.write_array_header_1_0(self._file, header)
