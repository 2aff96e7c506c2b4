"""The GPU's branches, on a pretend GPU unless there is a real one. test_gpu.py needs a real one."""

import json
import multiprocessing
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.data import DataLoader

import cpc
from cpc import hardware, models
from cpc.cli import main
from cpc.cli.fit.run import FitCLI
from cpc.tasks.pretrain import tuned_step
from cpc.tasks.pretrain.step import TrainingStep
from tests.cli.outputs import metrics
from tests.data.stories import write_sets
from tests.tasks.pretend_gpu import CUDA, PretendGPU

HAS_GPU = torch.cuda.is_available()
only_pretended = pytest.mark.skipif(HAS_GPU, reason="test_gpu.py covers this on a real GPU")


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


@pytest.fixture
def on_gpu(monkeypatch):
    """A context within which every command finds a GPU. A pretend one must also be used."""
    monkeypatch.setattr("cpc.tasks.probe.linear.evaluation.MIN_STEPS", 20)

    @contextmanager
    def pretending():
        with monkeypatch.context() as patch, PretendGPU() as gpu:
            patch.setattr(SingleDeviceStrategy, "root_device", property(lambda _: CUDA))
            patch.setattr(CPUAccelerator, "setup_device", lambda *_: None)
            patch.setattr(torch, "Generator", Generator)
            patch.setattr("cpc.tasks.pretrain.plan.total_memory", lambda _: 2**36)
            patch.setattr(torch.cuda, "is_available", lambda: False)
            patch.setattr(torch.cuda, "device_count", lambda: 1)
            patch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda _: None)  # It needs cuDNN.
            # A graph needs the real thing. In its place the step runs as it is, and is checked.
            patch.setattr(tuned_step, "GraphedLoss", lambda step, *_: step.forward)
            patch.setattr(torch.cuda, "get_rng_state", lambda _: None)
            patch.setattr(torch.cuda, "set_rng_state", lambda *_: None)
            yield
            assert gpu.operations

    return nullcontext if HAS_GPU else pretending


def run_command(*arguments):
    assert main([str(each) for each in arguments]) == 0


@only_pretended
def test_the_pretend_gpu_is_as_strict_as_a_real_one():
    with PretendGPU():
        there, here = torch.ones(2, device="cuda"), torch.ones(2)
        assert (2 * there).is_cuda and (there.cpu() + here).numpy().tolist() == [2, 2]
        for mistake in lambda: there + here, there.numpy, lambda: here[there.long()]:
            with pytest.raises((RuntimeError, TypeError)):
                mistake()


@only_pretended
@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("loss", ["infonce", "i_alpha"])
@pytest.mark.parametrize("modality", ["fit_arguments", "image_fit", "text_fit"])
def test_pretraining_and_resuming_agree_with_the_cpu(request, modality, loss, on_gpu, tmp_path):
    arguments, options = request.getfixturevalue(modality), ["--model.loss", loss]
    run_command(*arguments(tmp_path / "cpu", *options, "--model.decay_share=0"))
    with on_gpu():
        for steps in 4, 6:
            more = ["--model.decay_share=0", "--trainer.max_steps", steps]
            run_command(*arguments(tmp_path / "gpu", *options, *more))
    got, want = (metrics(tmp_path / device)[-1] for device in ("gpu", "cpu"))
    for name in "loss", "mi/infonce/mean":
        assert got.get(name) == pytest.approx(want.get(name), abs=2e-3)


def test_a_plain_trainer_trains_and_validates(on_gpu):
    clips = [{"inputs": 0.1 * torch.randn(3200), "lengths": 3000} for _ in range(6)]
    with on_gpu():
        model = cpc.Pretrain(models.LogMelEncoder(band_mask=4), models.GRUContext, steps=2)
        devices = {"accelerator": "gpu" if HAS_GPU else "cpu", "devices": 1}
        trainer = pl.Trainer(max_epochs=2, logger=False, enable_checkpointing=False, **devices)
        trainer.fit(model, DataLoader(clips, 4), DataLoader(clips, 4))
        assert float(trainer.callback_metrics["val/loss"]) < 0


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_an_agent_trains(on_gpu, tmp_path, env):
    options = ["--data.env", env, "--trainer.max_steps", 2, "--trainer.precision", "32-true"]
    with on_gpu():
        run_command("fit", "--config", "a2c-fast", *options, "--run_dir", tmp_path)
    assert np.isfinite(metrics(tmp_path)[-1]["loss"])


@pytest.fixture(scope="module")
def text_run(text_fit, tmp_path_factory):
    run_command(*text_fit(folder := tmp_path_factory.mktemp("text_run")))
    return folder


@pytest.fixture
def sentence_sets(tmp_path):
    write_sets(tmp_path / "sets")
    return tmp_path / "sets"


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize(
    ("trained", "data", "options"),
    [
        ("run", "shards", ["--task=phone", "--supervised=2"]),
        ("run", "shards", ["--task=speaker", "--features=z", "--hidden=4"]),
        ("image_run", "image_shards", ["--task=label", "--supervised=2"]),
        ("image_run", "image_shards", ["--task=label", "--sgd=3"]),
        ("text_run", "text_shards", ["--task=next"]),
        ("text_run", "sentence_sets", ["--task=label"]),
    ],
)
def test_probes_agree_with_the_cpu(request, on_gpu, tmp_path, trained, data, options):
    command = ["probe", request.getfixturevalue(trained), "--data", request.getfixturevalue(data)]
    run_command(*command, *options, "--out", tmp_path / "cpu", "--trainer.accelerator=cpu")
    children = set(multiprocessing.active_children())
    with on_gpu():
        run_command(*command, *options, "--out", tmp_path / "gpu")
    assert set(multiprocessing.active_children()) <= children  # No loader's worker is left.
    got, want = (json.loads((tmp_path / device).read_text()) for device in ("gpu", "cpu"))
    assert got["accuracy"] == pytest.approx(want["accuracy"], abs=0.02)
    assert got["baselines"] == pytest.approx(want["baselines"], abs=0.07)  # 2 images of 30.


@pytest.mark.parametrize("features", ["c", "z"])
@pytest.mark.parametrize(
    ("trained", "data", "source"),
    [
        ("run", "shards", "audio/speaker0"),
        ("image_run", "image_shards", "source/val"),
        ("text_run", "text_shards", "books"),
    ],
)
def test_embedding_agrees_with_the_cpu(request, on_gpu, tmp_path, trained, data, source, features):
    folder = request.getfixturevalue(data).parent / source
    command = ["embed", request.getfixturevalue(trained), folder, "--features", features]
    run_command(*command, "--out", tmp_path / "cpu", "--device", "cpu")
    with on_gpu():
        run_command(*command, "--out", tmp_path / "gpu", "--device", "cuda")
    paths = [path.relative_to(tmp_path / "cpu") for path in tmp_path.glob("cpu/**/*.npy")]
    assert paths
    for path in paths:
        got, want = (np.load(Path(tmp_path, device, path)) for device in ("gpu", "cpu"))
        np.testing.assert_allclose(got, want, atol=1e-4)


@only_pretended
@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_cpc_check_holds(on_gpu, monkeypatch, capsys):
    monkeypatch.setattr("cpc.tasks.pretrain.self_check.GraphedLoss", lambda step, *_: step)
    monkeypatch.setattr("cpc.tasks.pretrain.self_check.can_compile", lambda: False)
    monkeypatch.setattr(hardware, "total_memory", lambda _: 2**36)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Pretend")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    with on_gpu():
        run_command("check")
    assert "1 x Pretend" in capsys.readouterr().out


@pytest.mark.parametrize("loss", ["infonce", "nwj", "i_alpha"])
@pytest.mark.parametrize(
    ("modality", "options"),
    [
        ("fit_arguments", ["--model.num_negatives=9"]),
        ("fit_arguments", ["--model.encoder=WaveformEncoder", "--model.context=GRUContext"]),
        ("fit_arguments", ["--model.context=TransformerContext"]),
        ("image_fit", ["--model.encoder.trim=2", "--model.encoder.rotate=10"]),
        ("image_fit", ["--model.encoder=ResNetV2Encoder", "--model.context=RowGRUContext"]),
        ("text_fit", []),
    ],
)
def test_the_step_can_be_a_graph(request, monkeypatch, tmp_path, modality, options, loss):
    """Fake tensors hold no values, so a read by the host or a shape that depends on data fails."""
    arguments = request.getfixturevalue(modality)(tmp_path, *options, "--model.loss", loss)
    cli = FitCLI(arguments[1:])
    batch, task = cli.datamodule.batches()[0], cli.model
    step = TrainingStep(task.backbone, task.objective, compiled=False)
    noise = torch.zeros(len(batch.inputs), task.backbone.encoder.noise_dim(batch.inputs))

    def recurrence(_, x, memory, weights):  # cuDNN's kernels have no fake form.
        assert x.is_cuda and memory.is_cuda and all(weight.is_cuda for weight in weights)
        return x.new_empty(*x.shape[:2], memory.shape[-1]), memory

    monkeypatch.setattr(models.GRUContext, "_run_layer", recurrence)
    monkeypatch.setattr(models.LSTMContext, "_run_layer", recurrence)
    with FakeTensorMode(), torch.no_grad():

        def fake(tensor):
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")

        named = [*step.named_parameters(), *step.named_buffers()]
        inputs = tuple(map(fake, (batch.inputs, batch.lengths, noise)))
        outcome = torch.func.functional_call(step, {n: fake(t) for n, t in named}, inputs)
    assert all(figure.is_cuda for figure in outcome) and outcome.loss.shape == ()


def test_a_driver_too_old_for_torch_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    assert hardware.default_device_type.__wrapped__() == "cpu"
    assert "update the driver" in capsys.readouterr().err


@only_pretended
def test_apples_gpu_is_never_the_default(fit_arguments, tmp_path, monkeypatch):
    monkeypatch.setattr("pytorch_lightning.accelerators.MPSAccelerator.is_available", lambda: True)
    cli = FitCLI(fit_arguments(tmp_path, "--trainer.accelerator=auto")[1:])
    assert cli.trainer.strategy.root_device.type == "cpu"
