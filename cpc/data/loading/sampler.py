"""Chooses the windows of each batch, as a pure function of the seed and the batch's number."""

import numpy as np

from cpc.data.shards import Integers
from cpc.errors import InputError


class WindowSampler:
    """Draws windows that never overlap within a batch, each item in proportion to its length.

    An item is cut into slots of one window. A batch takes distinct slots, and moves all the slots
    of an item by one random offset, so that every start can occur. An item shorter than a window
    has one slot.

    Args:
        lengths: The length of each item, in the unit of `window`.
        groups: The group of each item, such as its speaker.
        window: The length of a window.
        size: The number of windows in a batch, over all ranks.
        run: Each run of this many consecutive windows comes from one group.
        seed: Fixes the draws.

    Attributes:
        unused_groups: The groups that are too small to fill a run, and so are never drawn.
    """

    def __init__(
        self, lengths: Integers, groups: Integers, *, window: int, size: int, run: int, seed: int
    ) -> None:
        self._window = window
        self._size = size
        self._run = run
        self._seed = seed

        # Sorting the items by group gives each group a consecutive range of slots.
        self._order = np.argsort(groups, kind="stable")
        start_counts = np.maximum(1, lengths[self._order] - window + 1)
        slot_counts = np.maximum(1, start_counts // window)
        self._offset_counts = start_counts - (slot_counts - 1) * window

        # Item i has the slots from _item_edges[i] up to _item_edges[i + 1]. In the same way,
        # _group_edges delimits the slots of each group, and _run_edges its runs.
        self._item_edges = np.append(0, slot_counts.cumsum())
        distinct_groups, first_items = np.unique(groups[self._order], return_index=True)
        self._group_edges = self._item_edges[np.append(first_items, len(lengths))]
        run_counts = np.diff(self._group_edges) // run
        self._run_edges = np.append(0, run_counts.cumsum())
        self.unused_groups: Integers = distinct_groups[run_counts == 0]

        capacity = self._run_edges[-1] * run
        if capacity < size:
            in_runs = f" in runs of {run} from one speaker or book" if run > 1 else ""
            advice = "lower --model.pool_size" if run > 1 else "add data"
            raise InputError(
                f"the data has room for {capacity} separate inputs{in_runs}, but a step takes "
                f"{size}; lower --data.batch_size, or {advice}."
            )

    def draw(self, number: int) -> tuple[Integers, Integers]:
        """Return the item [size] and the start [size] of each window in batch `number`."""
        rng = np.random.default_rng([self._seed, number])
        runs = rng.choice(self._run_edges[-1], self._size // self._run, replace=False)
        groups = _bin_of(runs, self._run_edges).repeat(self._run)

        slots = np.empty(self._size, dtype=np.int64)
        for group in np.unique(groups):
            first, stop = self._group_edges[group : group + 2]
            is_in_group = groups == group
            slots[is_in_group] = first + rng.choice(stop - first, is_in_group.sum(), replace=False)

        items = _bin_of(slots, self._item_edges)
        distinct_items, index_in_distinct = np.unique(items, return_inverse=True)
        offsets = rng.integers(self._offset_counts[distinct_items])[index_in_distinct]
        slots_in_item = slots - self._item_edges[items]
        return self._order[items], slots_in_item * self._window + offsets


def _bin_of(values: Integers, edges: Integers) -> Integers:
    """Return, for each of `values`, the i for which edges[i] <= value < edges[i + 1]."""
    return np.searchsorted(edges, values, side="right") - 1
