"""Jobs on NCCL over loopback, with every rank on the first GPU. These skip where there is none."""

import signal
import time

import pytest
import torch

from cpc.cli import main
from tests.cli.jobs import fault, free_port
from tests.cli.outputs import metrics, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = ["--trainer.accelerator=gpu", "--trainer.devices=1"]
LONGER = ["--trainer.max_steps=40", "--model.learning_rate=0.0001"]


@pytest.fixture
def start_nodes(start):
    """NCCL lets ranks share a GPU only if each claims to be on a host of its own."""

    def started(count, arguments):
        shared = {"MASTER_PORT": free_port(), "WORLD_SIZE": count, "LOCAL_RANK": 0}
        shared |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}
        arguments = [*arguments, *ON_GPU, f"--trainer.num_nodes={count}"]
        return [
            start(arguments, NODE_RANK=node, NCCL_HOSTID=f"node{node}", **shared)
            for node in range(count)
        ]

    return started


def test_cpc_check_holds_on_two_ranks(start_nodes):
    first, second = (job.ends_with(0, within=240) for job in start_nodes(2, ["check"]))
    assert "joined by nccl" in first and "skipped" not in first and "FAILED" not in second


@pytest.mark.parametrize(
    ("count", "options", "path"),
    [
        (1, ["--trainer.strategy=ddp", "--model.compile=true"], ", compiled, as a CUDA graph"),
        (2, [], "as a CUDA graph"),
        (2, ["--model.gather_negatives=true", "--model.pool_size=null"], "gathered across"),
    ],
)
def test_a_signalled_job_resumes_to_the_end_of_a_plain_one(
    start_nodes, fit_arguments, tmp_path, count, options, path
):
    same = [*LONGER, "--model.encoder.band_mask=0", "--model.encoder.colouring=0"]
    arguments = fit_arguments(tmp_path / "job", *same, *options)
    for job in start_nodes(count, [*arguments, *fault("SIGUSR1", 3, rank=count - 1)]):
        job.ends_with(128 + signal.SIGUSR1, within=240)
    output, *_ = (job.ends_with(0) for job in start_nodes(count, arguments))
    assert path in output and "Warning" not in output

    pool = 8 if "gathered" in path else 4
    alone = [f"--data.batch_size={4 * count}", f"--model.pool_size={pool}"]
    plain = fit_arguments(tmp_path / "plain", *same, *alone, *ON_GPU, "--model.cuda_graph=false")
    assert main(plain) == 0
    assert [row["step"] for row in metrics(tmp_path / "job")] == list(range(2, 41, 2))
    torch.testing.assert_close(
        weights(tmp_path / "job"), weights(tmp_path / "plain"), atol=5e-4, rtol=0
    )


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_on_one_rank_ends_both(start_nodes, fit_arguments, tmp_path, failing):
    jobs = start_nodes(2, fit_arguments(tmp_path, *LONGER, *fault("error", 5, rank=failing)))
    assert "a fault of this rank alone" in jobs[failing].ends_with(1)
    failed_at = time.monotonic()
    jobs[1 - failing].ends_with(1)
    assert time.monotonic() - failed_at < 30
