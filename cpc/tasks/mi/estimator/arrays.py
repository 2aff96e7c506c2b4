"""A user's two arrays, checked, as tables with a row for each pair."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cpc.errors import InputError

Table = NDArray[Any]  # [rows, columns]
MAX_COLUMNS, MAX_VALUES = 20_000, 2**30


def read_array(path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is no whole .npy file of numbers; write it with numpy.save."
        ) from error
    return array


def as_table(values: Any, name: str) -> Table:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values; drop those rows from both arrays.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} has rows of unequal length; pad them.") from error
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(
            f"{name} is {array.dtype} {list(array.shape)}; give real numbers, a row for each pair."
        )
    table = array.reshape(len(array), -1)
    if table.shape[1] > MAX_COLUMNS or table.size > MAX_VALUES:
        raise InputError(
            f"{name} is {list(array.shape)}, past {MAX_COLUMNS:,} columns or {MAX_VALUES:,} "
            "values; give fewer, with a row for each pair."
        )
    if len(bad := np.flatnonzero(~np.isfinite(table).all(axis=1))):
        raise InputError(
            f"{name} has NaN or infinity in {len(bad):,} rows, first at index {bad[0]}; drop "
            "those rows from both arrays."
        )
    return table
