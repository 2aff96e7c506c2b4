"""Which windows make up a batch: a pure function of the seed and the batch's number."""

import numpy as np

from cpc.data.shards import Integers
from cpc.errors import InputError


class WindowSampler:
    """Draws windows that never overlap within a batch, each item in proportion to its length.

    An item is cut into slots of one window. A batch takes distinct slots, and moves all the slots
    of an item by one random offset, so that every start can occur. An item shorter than a window
    has one slot. Each `run` consecutive windows come from one of the `groups`.
    """

    def __init__(
        self, lengths: Integers, groups: Integers, *, window: int, size: int, run: int, seed: int
    ) -> None:
        self._window, self._size, self._run, self._seed = window, size, run, seed
        self._order = np.argsort(groups, kind="stable")
        starts = np.maximum(1, lengths[self._order] - window + 1)
        slots = np.maximum(1, starts // window)
        self._offsets = starts - (slots - 1) * window
        self._item_edges = np.append(0, slots.cumsum())
        first_items = np.unique(groups[self._order], return_index=True)[1]
        self._group_edges = self._item_edges[np.append(first_items, len(lengths))]
        runs = np.diff(self._group_edges) // run
        self._run_edges = np.append(0, runs.cumsum())
        self.unused_groups: Integers = groups[self._order[first_items[runs == 0]]]
        if (room := self._run_edges[-1] * run) < size:
            kind = f" in runs of {run} from one speaker or book" if run > 1 else ""
            advice = "lower --model.pool_size" if run > 1 else "add data"
            raise InputError(
                f"the data has room for {room} separate inputs{kind}, but a step takes {size}; "
                f"lower --data.batch_size, or {advice}."
            )

    def draw(self, number: int) -> tuple[Integers, Integers]:
        """The item and the start of each window in batch `number`, over all ranks."""
        rng = np.random.default_rng([self._seed, number])
        runs = rng.choice(self._run_edges[-1], self._size // self._run, replace=False)
        groups = _bin(self._run_edges, runs).repeat(self._run)
        slots = np.empty(self._size, dtype=np.int64)
        for group in np.unique(groups):
            first, last = self._group_edges[group : group + 2]
            wanted = groups == group
            slots[wanted] = first + rng.choice(last - first, wanted.sum(), replace=False)
        items = _bin(self._item_edges, slots)
        distinct, which = np.unique(items, return_inverse=True)
        offsets = rng.integers(self._offsets[distinct])[which]
        return self._order[items], (slots - self._item_edges[items]) * self._window + offsets


def _bin(edges: Integers, values: Integers) -> Integers:
    return np.searchsorted(edges, values, side="right") - 1
