"""The fused kernels against whole score matrices. With no GPU, Triton interprets them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cpc.contrast.negatives import NEVER, choose_candidates

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
DTYPE = torch.bfloat16 if ON_GPU else torch.float32
TOLERANCE = 0.01 if ON_GPU else 1e-5


@pytest.fixture(scope="module")
def fused():
    triton = pytest.importorskip("triton")
    from cpc.contrast import kernels

    with pytest.MonkeyPatch.context() as patch:
        if not ON_GPU:  # There is nothing to time, and small blocks make ragged edges.
            for kernel in kernels._forward, kernels._backward:
                patch.setattr(kernel, "configs", [triton.Config({"HELD": 32, "STREAMED": 16})])
        yield kernels.FusedScores.apply


def whole_matrix(queries, keys, candidates, cap):
    raw = queries @ keys.mT
    scores = raw if cap is None else cap * torch.tanh(raw / cap)
    columns = candidates.column_ids[:, None]
    is_negative = (columns != candidates.row_ids[..., None]) & (columns != NEVER)
    scores = scores.where(is_negative, -1e30)
    return raw.diagonal(dim1=2, dim2=3), scores.logsumexp(3), scores.amax(3)


@pytest.mark.parametrize("cap", [None, 5.0])
@pytest.mark.parametrize(
    ("negatives", "options", "key_steps", "dim"),
    [
        ("batch", {}, 2, 256),
        ("other_sequences", {"pool_size": 2}, 1, 64),
        ("own_sequence", {}, 2, 16),
        ("batch", {"num_negatives": 9}, 1, 32),
        ("batch", {"borrowed": 2}, 2, 128),
    ],
)
def test_statistics_and_gradients_equal_the_whole_matrix(
    fused, negatives, options, key_steps, dim, cap
):
    length = 77 if ON_GPU else 19
    real = torch.arange(length) < torch.tensor([[length], [1], [0], [12]])
    options = {"pool_size": None, "num_negatives": None} | options
    candidates = choose_candidates(real.to(DEVICE), negatives, **options)
    groups, rows = candidates.row_ids.shape
    columns = candidates.column_ids.shape[1]
    queries = (2 * dim**-0.5 * torch.randn(2, groups, rows, dim)).to(DEVICE, DTYPE)
    keys = torch.randn(groups, columns, key_steps, dim).to(DEVICE, DTYPE).movedim(2, 0)
    has_negatives = candidates.num_negatives > 0
    upstream = torch.randn(2, 2, groups, rows, device=DEVICE) * has_negatives

    def evaluate(function, dtype):
        leaves = [tensor.to(dtype).detach().requires_grad_() for tensor in (queries, keys)]
        statistics = function(leaves[0], leaves[1].expand(2, -1, -1, -1), candidates, cap)
        gradients = torch.autograd.grad(statistics[:2], leaves, tuple(upstream))
        return *(statistic[:, has_negatives] for statistic in statistics), *gradients

    for got, want in zip(
        evaluate(fused, DTYPE), evaluate(whole_matrix, torch.float64), strict=True
    ):
        assert (got - want).norm() < TOLERANCE * want.norm()


@pytest.mark.skipif(ON_GPU, reason="the test above has compiled them")
def test_the_kernels_compile_for_a_gpu(fused, tmp_path):
    variables = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    sizes = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
    assert [int(size) > 0 for size in sizes.split()] == [True, True]
