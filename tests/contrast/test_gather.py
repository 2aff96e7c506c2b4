"""Four real ranks under DDP, against the plain loop on their joint batch."""

import os
from itertools import product

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from cpc.contrast import LOSSES
from cpc.models import PADDING
from tests.contrast import reference

LENGTHS = torch.tensor([6, 6, 2, 5, 6, 0, 1, 4])  # Unequal, so the ranks' counts are too.
SEGMENT = torch.where(torch.arange(6) < LENGTHS[:, None], 0, PADDING)


class Network(nn.Module):
    def __init__(self, dims, **options):
        super().__init__()
        self.encoder, self.context = (nn.Linear(3, dim).double() for dim in dims)
        self.objective = reference.random_objective(*dims, steps=3, gather=True, **options)

    def forward(self, inputs, segment):
        return self.objective(self.context(inputs), self.encoder(inputs), segment)


def check_gradients(own):
    pools = [("batch", None), ("batch", 4), ("batch", 2), ("other_sequences", None)]
    cases = product(LOSSES, [*pools, ("own_sequence", None)], [(2, 4), (4, 2)])
    for loss, (negatives, pool_size), dims in cases:
        torch.manual_seed(0)
        network = Network(dims, loss=loss, negatives=negatives, pool_size=pool_size)
        inputs = torch.randn(8, 6, 3, dtype=torch.float64)
        c, z = network.context(inputs), network.encoder(inputs)
        want, _ = reference.loss_and_accuracies(network.objective, c, z, SEGMENT)
        gradients = torch.autograd.grad(want, list(network.parameters()))
        parallel = DistributedDataParallel(network)
        parallel(inputs[own], SEGMENT[own]).loss.backward()
        torch.testing.assert_close(tuple(each.grad for each in network.parameters()), gradients)


def check_drawn_negatives_come_from_every_rank(own):
    objective = reference.random_objective(2, 2, steps=2, gather=True, num_negatives=20)
    c, z = torch.randn(2, 2, 6, 2, dtype=torch.float64)
    loss = objective(c, z.requires_grad_()).loss
    (loss * (own.start == 0)).backward()
    assert z.grad.any()


def main():
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{os.environ['STORE']}", rank=rank, world_size=4)
    check_gradients(slice(2 * rank, 2 * rank + 2))
    check_drawn_negatives_come_from_every_rank(slice(2 * rank, 2 * rank + 2))
    dist.barrier()
    os._exit(0)  # A gloo thread that is still freeing tensors can abort an ordinary exit.


def test_gathered_gradients_are_those_of_one_large_batch(start, tmp_path):
    for job in [start([], launcher=__name__, RANK=n, STORE=tmp_path / "store") for n in range(4)]:
        job.ends_with(0)


if __name__ == "__main__":
    main()
