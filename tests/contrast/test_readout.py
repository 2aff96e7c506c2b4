import math

import numpy as np
import pytest
import torch

from cpc.contrast import Objective
from cpc.contrast.readout import ALPHA, BOUNDS, ceilings, read_out
from cpc.models import PADDING
from tests.bounds import oracle


def critic(matrix, loss="infonce"):
    objective = Objective(matrix.shape[1], matrix.shape[0], steps=1, loss=loss).double()
    objective.heads.data = matrix[None].double()
    return objective


def means(objective, c, z, reference, segment=None):
    segment = torch.zeros(z.shape[:-1]) if segment is None else segment
    readout = read_out(objective, 1, c.double(), z.double(), segment, reference.double())
    return {name: readout.nats[name][readout.counted].mean().item() for name in BOUNDS}


@pytest.mark.parametrize("loss", ["infonce", "nwj"])
def test_each_position_gives_the_oracles_bounds(loss):
    matrix, reference = 3 * torch.randn(3, 2).double(), torch.randn(50, 2).double()
    c, z = torch.randn(1, 5, 4, 3).double(), torch.randn(1, 5, 4, 2).double()
    cap = (lambda s: 20 * (s / 20).tanh()) if loss == "nwj" else (lambda s: s)
    want = []
    for time in range(3):
        queries = c[0, :, time] @ matrix
        offsets = cap(queries @ reference.T).exp().mean(dim=1, keepdim=True).log()
        scores = (cap(queries @ z[0, :, time + 1].T) - offsets).numpy()
        alpha = oracle.alpha_row(scores, np.zeros(5), ALPHA)
        want.append([oracle.infonce(scores), alpha, oracle.nwj(np.minimum(scores + 1, 10))])
    got = means(critic(matrix, loss), c, z, reference)
    assert list(got.values()) == pytest.approx(np.mean(want, axis=0))


def test_an_ideal_critic_is_tight_whatever_the_offset_of_its_rows():
    """Gaussians that share 1 nat. Their log ratio is bilinear in (x, 1, offset), (y, y^2, 1)."""
    rho = math.sqrt(1 - math.exp(-2))
    x, reference = torch.randn(60, 16, 17), torch.randn(2000)
    y = (rho * x + math.sqrt(1 - rho**2) * torch.randn_like(x)).roll(1, dims=2)
    objective = critic(torch.diag(torch.tensor([rho, -(rho**2) / 2, 1])) / (1 - rho**2))

    def latents(y):
        return torch.stack([y, y**2, y**0], dim=-1)

    plain, shifted = (
        means(objective, torch.stack([x, x**0, offset], dim=-1), latents(y), latents(reference))
        for offset in (0 * x, 30 * torch.randn_like(x))
    )
    assert shifted == pytest.approx(plain, abs=1e-4)
    assert plain["infonce"] < plain["i_alpha"] < 1.02 and plain["nwj"] == pytest.approx(1, abs=0.04)


def test_sequences_that_repeat_one_symbol_cannot_inflate_a_bound():
    """With every frame of the other sequences as a negative, InfoNCE would read 6.67 nats."""
    symbols = torch.eye(256)[torch.randint(256, (150, 8, 1)).expand(-1, -1, 3)]
    got = means(critic(50 * torch.eye(256)), symbols, symbols, torch.eye(256))
    assert got["infonce"] == pytest.approx(2.06, abs=0.02)
    assert all(got[name] < min(math.log(256), ceilings(8)[name]) for name in BOUNDS[:2])
    assert got["nwj"] == pytest.approx(math.log(256), abs=0.5)


def test_padding_is_no_target_negative_or_rival():
    objective, reference = critic(torch.randn(3, 3)), torch.randn(9, 3)
    c, z = torch.randn(2, 1, 4, 6, 3)
    segment = torch.zeros(1, 4, 6)
    segment[0, 3] = PADDING
    z[0, 3] = 1e3
    want = means(objective, c[:, :3], z[:, :3], reference)
    assert means(objective, c, z, reference, segment) == pytest.approx(want)


def test_a_hit_must_beat_its_own_sequence_too():
    z = torch.eye(8).view(1, 2, 4, 8).double()
    right, stuck = torch.eye(8).roll(1, dims=1), torch.eye(8).roll(1, dims=1) + 2 * torch.eye(8)
    for matrix, share in (right, 1), (stuck, 0):
        readout = read_out(critic(matrix), 1, z, z, torch.zeros(1, 2, 4), z[0, 0])
        assert readout.hits.float().mean() == share
