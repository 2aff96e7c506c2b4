"""A user's two arrays, checked, as tables of independent rows."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cpc.errors import InputError

Table = NDArray[Any]  # [rows, columns]
MAX_COLUMNS, MAX_VALUES = 20_000, 2**30
FEW = 256  # So few distinct rows of whole numbers are symbols, which repeat by nature.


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


def original_rows(x: Table, y: Table) -> NDArray[np.int64]:
    """The rows that are no copies. A critic could learn a copy by heart, and be tested on it.

    Symbols and rounded numbers repeat by chance, and dropping those would change their law. So
    repeats count as copies only where the values are too fine-grained for that.
    """
    ids = [_row_ids(x), _row_ids(y)]
    rows = np.arange(len(x))
    firsts = np.unique(ids[0] * len(x) + ids[1], return_index=True)[1]
    if len(firsts) < len(x):
        distinct = [x[firsts], y[firsts]]
        if any(map(_has_a_continuous_column, distinct)) or _is_too_varied(*distinct):
            rows = np.sort(firsts)
    for table, own in zip((x, y), ids, strict=True):  # As with one image under five captions.
        firsts = rows[np.unique(own[rows], return_index=True)[1]]
        if len(firsts) < len(rows) and _is_too_varied(table[firsts]):
            rows = np.sort(firsts)
    return rows


def _row_ids(table: Table) -> NDArray[np.int64]:
    """Equal for equal rows."""
    packed = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    return np.unique(packed, return_inverse=True)[1]


def _has_a_continuous_column(distinct: Table) -> bool:
    return distinct.dtype.kind == "f" and any(
        (column % 1).any() and len(np.unique(column)) > 0.9 * len(column) for column in distinct.T
    )


def _is_too_varied(*distinct: Table) -> bool:
    """Whether independent columns like these would give hardly a repeat among so many rows."""
    rows = len(distinct[0])
    counts = (np.unique(each, return_counts=True)[1] for table in distinct for each in table.T)
    log_chance = sum(np.log(np.square(each / rows).sum()) for each in counts)
    return rows > FEW and bool(log_chance + 2 * np.log(rows) < 1)
