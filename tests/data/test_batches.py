from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from cpc.data.decoders import AudioWindows
from cpc.data.loading.batches import Batches
from cpc.data.loading.sampler import WindowSampler
from cpc.data.shards import Shards
from cpc.errors import InputError
from tests.data.recordings import prepare, write


def sampler(lengths, groups=None, *, size, run=1, seed=0):
    groups = np.zeros(len(lengths), int) if groups is None else np.array(groups)
    return WindowSampler(np.array(lengths), groups, window=10, size=size, run=run, seed=seed)


@given(st.lists(st.integers(1, 200), min_size=6, max_size=12), st.integers(0, 10**9))
def test_windows_lie_inside_their_item_and_never_overlap(lengths, number):
    items, starts = sampler(lengths, size=6).draw(number)
    assert ((starts >= 0) & (starts + 10 <= np.maximum(np.array(lengths)[items], 10))).all()
    for one, other in combinations(range(6), 2):
        assert items[one] != items[other] or abs(starts[one] - starts[other]) >= 10


def test_every_start_occurs_and_long_items_come_more_often():
    draws = [sampler([40, 100], size=1).draw(number) for number in range(3000)]
    items, starts = np.concatenate(draws, axis=1)
    assert set(starts[items == 0]) == set(range(31)) and set(starts[items == 1]) == set(range(91))
    assert items.mean() == pytest.approx(91 / (31 + 91), abs=0.03)


@given(st.integers(0, 1000))
def test_runs_come_from_one_speaker_and_speakers_too_small_are_named(number):
    groups = np.array([2, 0, 2, 1, 0])
    grouped = sampler([90, 50, 30, 12, 60], groups, size=8, run=4)
    items, starts = grouped.draw(number)
    assert all(len(set(run)) == 1 for run in groups[items].reshape(2, 4))
    assert len(set(zip(items, starts, strict=True))) == 8
    assert grouped.unused_groups.tolist() == [1]


def test_too_little_data_for_one_batch_is_refused():
    with pytest.raises(InputError, match="room for 2 separate inputs"):
        sampler([10, 10], size=3)


def test_a_window_holds_one_file_and_then_marked_silence(tmp_path):
    lengths = {1: 464, 2: 999, 3: 1000, 4: 3000, 5: 1500}
    for value, length in lengths.items():
        write(tmp_path / f"audio/{value}/a.wav", np.full(length, value / 8))
    shards = prepare(tmp_path)
    batches = Batches(shards, shards.items("train"), AudioWindows(1000), batch_size=4, seed=0)
    for number in range(30):
        for window, length in zip(*batches[number][:2], strict=True):
            assert length == min(1000, lengths[int(window[0] * 8)])
            assert (window[:length] == window[0]).all() and not window[length:].any()


def test_no_two_windows_of_a_step_overlap_over_ranks_and_accumulated_batches(shards):
    data = Shards(shards)
    layout = {"batch_size": 5, "world_size": 3, "accumulation": 4}
    ranks = [
        Batches(data, data.items("train"), AudioWindows(8000), seed=0, rank=rank, **layout)
        for rank in range(3)
    ]
    crops = [batches.crops(number) for batches in ranks for number in range(4, 8)]
    windows = np.concatenate([(crop.items, crop.starts) for crop in crops], axis=1).T
    for (item, start), (other, other_start) in combinations(windows, 2):
        assert item != other or abs(start - other_start) >= 8000


def test_crops_differ_by_step_rank_and_seed_but_not_by_workers(shards):
    def batches(batch_size=2, seed=0, **ranks):
        data = Shards(shards)
        options = {"batch_size": batch_size, "seed": seed, **ranks}
        return Batches(data, data.items("train"), AudioWindows(800), **options)

    def load(dataset, workers=0):
        loader = DataLoader(dataset, batch_size=None, sampler=range(6), num_workers=workers)
        return torch.stack([batch.inputs for batch in loader])

    ranks = torch.cat([load(batches(rank=rank, world_size=2), 2) for rank in (0, 1)], dim=1)
    assert torch.equal(ranks, load(batches(batch_size=4)))
    everything = torch.cat([ranks, load(batches(seed=1))], dim=1).flatten(0, 1)
    assert len(everything.unique(dim=0)) == len(everything)
