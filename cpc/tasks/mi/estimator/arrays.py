"""Reads and checks a user's arrays, and flattens them to tables with a row for each pair."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cpc.errors import InputError

Table = NDArray[Any]  # [rows, columns]
Ids = NDArray[np.int64]  # [rows]: row indices, or a number for each row.
MAX_COLUMNS = 20_000
MAX_VALUES = 2**30


def read_array(path: Path) -> NDArray[Any]:
    """Map a .npy file into memory, read-only. Pickled objects are refused."""
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not a complete .npy file of numbers; write it with numpy.save."
        ) from error
    return array


def as_table(values: Any, name: str) -> Table:
    """Flatten an array, tensor or nested list [rows, ...] to a table [rows, columns].

    Anything but finite real numbers is refused, with a message that calls the array `name`.
    """
    array = _as_array(values, name)
    is_real = array.dtype.kind in "biuf"
    if not is_real or array.ndim == 0 or array.size == 0:
        raise InputError(
            f"{name} is {array.dtype} {list(array.shape)}; give real numbers, a row for each pair."
        )
    table = array.reshape(len(array), -1)
    if table.shape[1] > MAX_COLUMNS or table.size > MAX_VALUES:
        raise InputError(
            f"{name} is {list(array.shape)}, past {MAX_COLUMNS:,} columns or {MAX_VALUES:,} "
            "values; give fewer, with a row for each pair."
        )
    bad_rows = np.flatnonzero(~np.isfinite(table).all(axis=1))
    if len(bad_rows) > 0:
        raise InputError(
            f"{name} has NaN or infinity in {len(bad_rows):,} rows, first at index {bad_rows[0]}; "
            "drop those rows from both arrays."
        )
    return table


def _as_array(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        if values.dtype == torch.bfloat16:  # NumPy has no such type.
            values = values.float()
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values; drop those rows from both arrays.")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} has rows of unequal length; pad them.") from error
