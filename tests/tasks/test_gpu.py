"""The GPU path against float64 on the CPU. These skip where there is no GPU."""

from copy import deepcopy
from functools import partial

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import cpc
from cpc import models
from cpc.cli import main
from cpc.cli.fit.run import FitCLI
from cpc.contrast import Objective, scoring
from cpc.tasks.pretrain.cuda_graph import GraphedLoss
from cpc.tasks.pretrain.step import TrainingStep
from tests.cli.outputs import metrics, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = ["--trainer.accelerator", "gpu", "--trainer.devices", 1]


def training_step(context=models.GRUContext, compiled=False, **options):
    backbone = models.Backbone(models.WaveformEncoder(channels=[64] * 5), context(64, dim=32))
    objective = Objective(64, 32, steps=3, **options)
    torch.nn.init.normal_(objective.heads, std=0.1)
    return TrainingStep(backbone, objective, compiled=compiled)


def batch(device="cuda"):
    lengths = torch.tensor([4800, 4800, 2000, 4800], device=device)
    return 0.05 * torch.randn(4, 4800, device=device), lengths, torch.zeros(4, 0, device=device)


def gradient(loss, module):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(module.parameters()))])


@pytest.mark.parametrize(
    ("loss", "compiled"), [("infonce", False), ("i_alpha", False), ("nwj", False), ("nwj", True)]
)
def test_the_bfloat16_graph_is_close_to_float64(loss, compiled, monkeypatch):
    monkeypatch.setattr(scoring, "GPU_TILE", 60 * 120)
    context = {"nwj": models.LSTMContext, "i_alpha": models.TransformerContext}.get(
        loss, models.GRUContext
    )
    step, (audio, lengths, noise) = training_step(context, compiled, loss=loss), batch("cpu")
    exact = TrainingStep(deepcopy(step.backbone), deepcopy(step.objective), compiled=False).double()
    want = exact(audio.double(), lengths, noise).loss
    with torch.autocast("cuda", torch.bfloat16):
        got = GraphedLoss(step.cuda(), *batch())(audio.cuda(), lengths.cuda(), noise.cuda())[0]
    assert got.item() == pytest.approx(want.item(), abs=0.02)
    similarity = torch.cosine_similarity(gradient(got, step).cpu(), gradient(want, exact), dim=0)
    assert similarity > 0.98  # Rounding flips a few ReLUs.


def test_the_graph_follows_inputs_weights_and_seed_and_never_waits():
    step = training_step(num_negatives=9).cuda()
    graphed = GraphedLoss(step, *batch())
    for seed in range(3):
        inputs, results = batch(), []
        step.objective.heads.data = 1.5 * step.objective.heads.data
        for function in step, graphed:
            torch.manual_seed(seed)
            torch.cuda.set_sync_debug_mode("error")
            loss = function(*inputs)[0]
            results.append((loss, gradient(0.5 * loss, step)))
            torch.cuda.set_sync_debug_mode("default")
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_fit_gives_the_same_run_with_and_without_the_graph(fit_arguments, tmp_path):
    for graph in "true", "false":
        options = ["--model.cuda_graph", graph, "--trainer.accumulate_grad_batches", 2]
        assert main(fit_arguments(tmp_path / graph, *ON_GPU, *options)) == 0
    torch.testing.assert_close(
        weights(tmp_path / "true"), weights(tmp_path / "false"), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_a_gpu_run_learns_resumes_and_loads_on_the_cpu(fit_arguments, tmp_path, precision):
    for steps in 60, 120:
        options = ["--trainer.precision", precision, "--trainer.max_steps", steps]
        assert (
            main(fit_arguments(tmp_path, *ON_GPU, *options, "--trainer.log_every_n_steps", 15)) == 0
        )
    assert metrics(tmp_path)[-1]["loss"] < -0.3
    model, audio = cpc.load(tmp_path), 0.05 * torch.randn(2, 16000)
    want = model(audio).c
    torch.testing.assert_close(model.cuda()(audio.cuda()).c.cpu(), want, atol=5e-3, rtol=0)


def test_fit_waits_for_the_gpu_only_when_it_logs(fit_arguments, tmp_path):
    class Strict(pl.Callback):
        def on_train_batch_start(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if 10 <= trainer.global_step < 18 else "default")

    options = ["--trainer.max_steps", 20, "--trainer.log_every_n_steps", 10]
    cli = FitCLI(fit_arguments(tmp_path, *ON_GPU, *options)[1:])
    cli.trainer.callbacks.insert(0, Strict())
    cli.fit()
    assert [row["step"] for row in metrics(tmp_path)] == [10, 20]


@pytest.mark.parametrize("path", [["--model.cuda_graph", "true"], ["--model.recompute", 2]])
def test_images_train_on_the_gpu_as_they_do_eagerly(image_fit, tmp_path, path):
    options = [*ON_GPU, "--model.encoder.zoom", 0.2, "--model.encoder.trim", 2]
    assert main(image_fit(tmp_path / "eager", *options, "--model.cuda_graph", "false")) == 0
    assert main(image_fit(tmp_path / "fast", *options, *path)) == 0
    eager, fast = ([row["loss"] for row in metrics(tmp_path / each)] for each in ("eager", "fast"))
    assert fast == pytest.approx(eager, abs=2e-3)


def test_text_trains_as_a_graph_and_probes(text_fit, text_shards, tmp_path):
    assert main(text_fit(tmp_path, *ON_GPU)) == 0
    model = cpc.load(tmp_path)
    tokens = model.encoder.tokenise(["The bala came to the bemos.", "No."])[None]
    want = model(tokens).z
    torch.testing.assert_close(model.cuda()(tokens.cuda()).z.cpu(), want, atol=1e-4, rtol=0)
    assert main(["probe", str(tmp_path), "--data", str(text_shards), "--task", "next"]) == 0


def test_streamed_features_equal_those_of_the_whole(run):
    model, audio = cpc.load(run).cuda(), 0.05 * torch.randn(2, 16000, device="cuda")
    first, state = model.stream(audio[:, :7001])
    rest, _ = model.stream(audio[:, 7001:], state, last=True)
    torch.testing.assert_close(torch.cat([first.c, rest.c], 1), model(audio).c, atol=2e-3, rtol=0)


def test_held_out_figures_agree_with_the_cpu(fit_arguments, tmp_path):
    plain = ["--model.encoder.band_mask=0", "--model.encoder.colouring=0", "--data.held_out=4"]
    assert main(fit_arguments(tmp_path / "cpu", *plain)) == 0
    assert main(fit_arguments(tmp_path / "gpu", *plain, *ON_GPU)) == 0
    cpu, gpu = (metrics(tmp_path / device)[-1] for device in ("cpu", "gpu"))
    names = [name for name in cpu if name.startswith("mi/")]
    assert names and [gpu[name] for name in names] == pytest.approx(
        [cpu[name] for name in names], abs=5e-3
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_a_plain_trainer_graphs_a_dataloader_with_a_short_last_batch(compiled, caplog):
    loader = DataLoader(0.1 * torch.randn(22, 3200), 8)

    def trained(**options):
        torch.manual_seed(0)
        encoder = models.LogMelEncoder(dim=16, hidden=32, band_mask=4)
        sgd = partial(torch.optim.SGD, lr=0.5)
        model = cpc.Pretrain(
            encoder, models.GRUContext, steps=2, num_negatives=10, optimizer=sgd, **options
        )
        trainer = pl.Trainer(max_epochs=2, devices=1, logger=False, enable_checkpointing=False)
        trainer.fit(model, loader, loader)
        assert trainer.callback_metrics["val/loss"] < 0 and torch.initial_seed() == 0
        return model.state_dict()

    tuned = trained(compile=compiled)
    assert "as a CUDA graph" in caplog.text and "tuned step is off" not in caplog.text
    torch.testing.assert_close(tuned, trained(cuda_graph=False), atol=2e-3, rtol=0)
