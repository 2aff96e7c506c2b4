"""A .npy file that is written before its length is known."""

import math
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpc.files import replacing


class ArrayWriter:
    """Joins pieces along their first axis. With `mean`, keeps only the mean of their vectors."""

    def __init__(self, path: Path, *, mean: bool) -> None:
        self._stack, self._keeps_mean = ExitStack(), mean
        self._file = self._stack.enter_context(replacing(path))
        self._shape: list[int] = []
        self._sum = torch.zeros((), dtype=torch.float64)

    def append(self, piece: Tensor) -> None:
        if not self._shape:
            self._shape = [0, *piece.shape[1:]]
            self._write_header(self._shape)
        self._shape[0] += len(piece)
        if self._keeps_mean:
            self._sum = self._sum + piece.flatten(0, -2).sum(dim=0, dtype=torch.float64)
        else:
            self._file.write(np.ascontiguousarray(piece, "<f4").ravel().data)

    def finish(self) -> int:
        """Returns the size in bytes. The file takes its name only with `keep`."""
        self._file.seek(0)
        if self._keeps_mean:
            np.save(self._file, (self._sum / math.prod(self._shape[:-1])).float().numpy())
            self._file.truncate()
        else:
            self._write_header(self._shape)  # numpy leaves room for the first axis to grow.
        return self._file.seek(0, os.SEEK_END)

    def keep(self) -> None:
        self._stack.close()

    def abandon(self) -> None:
        """Leave no file."""
        self._stack.__exit__(GeneratorExit, GeneratorExit(), None)

    def _write_header(self, shape: list[int]) -> None:
        header = {"descr": "<f4", "fortran_order": False, "shape": tuple(shape)}
        np.lib.format.write_array_header_1_0(self._file, header)
