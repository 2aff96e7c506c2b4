import shutil
import subprocess
import sys
from functools import partial

import pytest
import pytorch_lightning as pl
import torch

import cpc
from cpc.cli import main
from cpc.data.decoders import AudioWindows
from cpc.data.loading.module import ShardDataModule
from cpc.errors import InputError
from cpc.files import replacing
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.pretrain import Pretrain

OWN_ENCODER = """
import torch
from cpc.models import AudioEncoder

class Framed(AudioEncoder):
    def __init__(self, dim: int = 5):
        super().__init__(dim=dim, hop=160, receptive_field=320)
        self.linear = torch.nn.Linear(320, dim)

    def encode(self, padded):
        return self.linear(padded.unfold(1, 320, 160))
"""


@pytest.fixture
def altered(run, tmp_path):
    def alter(change):
        content = Checkpoint.read(run).content
        change(content)
        torch.save(content, tmp_path / "altered.ckpt")
        return tmp_path / "altered.ckpt"

    return alter


def test_a_checkpoint_loads_alone_frozen_and_without_lightning(run, tmp_path):
    shutil.copy(run / "checkpoints/last.ckpt", tmp_path / "alone.ckpt")
    script = """
import sys, cpc, torch
model = cpc.load("alone.ckpt")
z, c = model(torch.zeros(2, 16000))
assert (z.shape, c.shape) == ((2, 100, 16), (2, 100, 32))
assert not model.training and not c.requires_grad
assert not {"pytorch_lightning", "wandb"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_a_model_built_in_python_loads_too(shards, tmp_path):
    task = Pretrain(
        cpc.models.WaveformEncoder(channels=[4] * 5), partial(cpc.models.GRUContext, dim=6)
    )
    trainer = pl.Trainer(accelerator="cpu", max_steps=3, logger=False, enable_checkpointing=False)
    trainer.fit(task, datamodule=ShardDataModule(shards, AudioWindows(4800), batch_size=2))
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    audio = torch.randn(1, 1600)
    torch.testing.assert_close(cpc.load(tmp_path / "own.ckpt")(audio), task.backbone(audio))


def test_a_users_encoder_plugs_in_and_loads_only_on_trust(fit_arguments, tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(OWN_ENCODER)
    monkeypatch.syspath_prepend(tmp_path)
    options = ["--model.encoder", "my_models.Framed", "--model.encoder.dim", 7]
    assert main(fit_arguments(tmp_path / "run", *options)) == 0
    del sys.modules["my_models"]
    for trust in [], ["my"]:
        with pytest.raises(InputError, match="--trust my_models"):
            cpc.load(tmp_path / "run", trust=trust)
    assert "my_models" not in sys.modules
    assert cpc.load(tmp_path / "run", trust=["my_models"])(torch.zeros(1, 800)).z.shape == (1, 5, 7)


def test_a_pickled_call_is_not_run(altered, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(InputError, match="not a checkpoint"):
        cpc.load(altered(lambda content: content.update(extra=Touch())))
    assert not (tmp_path / "touched").exists()


def test_only_networks_are_built(altered):
    path = altered(
        lambda content: content["cpc"]["encoder"].update(class_path="cpc.models.Features")
    )
    with pytest.raises(InputError, match="is no Encoder"):
        cpc.load(path)


def test_a_renamed_weight_is_an_error(altered):
    def rename(content):
        weights = content["state_dict"]
        weights["backbone.other"] = weights.pop("backbone.encoder.network.0.bias")

    with pytest.raises(InputError, match=r"network\.0\.bias"):
        cpc.load(altered(rename))


def test_a_newer_format_is_refused(altered):
    with pytest.raises(InputError, match="version 2"):
        cpc.load(altered(lambda content: content["cpc"].update(version=2)))


@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_damage_is_noticed(run, tmp_path, damage):
    content = bytearray((run / "checkpoints/last.ckpt").read_bytes())
    weight = cpc.load(run).encoder.network[0].weight.numpy().tobytes()
    content[content.index(weight) + 5] ^= 1
    (tmp_path / "bad.ckpt").write_bytes(content if damage == "flip" else content[:5000])
    with pytest.raises(InputError, match=r"bad\.ckpt is damaged"):
        cpc.load(tmp_path / "bad.ckpt")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="No space"), replacing(tmp_path / "file") as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
