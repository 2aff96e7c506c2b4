"""`cpc.Pretrain` as an ordinary LightningModule, under a plain Trainer."""

import csv
import pickle
import subprocess
import sys
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import cpc
from cpc import models
from cpc.bounds import infonce_rows
from cpc.cli import main
from cpc.contrast import LOSSES, Loss
from cpc.data.decoders import AudioWindows
from cpc.errors import InputError
from cpc.runs.checkpoint import Checkpoint
from tests.data.pictures import write_stripes

FRAMES = 20


class Sensors(models.Encoder):
    hop = 1

    def __init__(self, channels=3, dim=8):
        super().__init__(dim=dim)
        self.linear = nn.Linear(channels, dim)

    def forward(self, inputs):
        return self.linear(inputs).tanh()


class ChannelsFirst(models.Encoder):
    def __init__(self, normalise=False):
        super().__init__(dim=8)
        self.convolution = nn.Conv1d(3, 8, 2, stride=2)
        self.norm = nn.GroupNorm(1, 8) if normalise else nn.Identity()

    def forward(self, inputs):
        return self.norm(self.convolution(inputs)).mT


def tones(count, seed=0):
    """Each clip holds one pitch, so its future is easy to tell from that of the others."""
    pitches = torch.rand(count, 1, generator=torch.Generator().manual_seed(seed)) + 0.05
    return 0.3 * (pitches * torch.arange(FRAMES * 160)).sin()


def model_of(encoder=None, **options):
    torch.manual_seed(0)
    encoder = encoder or models.LogMelEncoder(dim=8, hidden=16, band_mask=options.pop("mask", 0))
    options = {"steps": 2} | ({} if "optimizer" in options else {"learning_rate": 0.01}) | options
    return cpc.Pretrain(encoder, models.LSTMContext(encoder.dim, dim=16), **options)


def trainer_of(**options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return pl.Trainer(**quiet | {"logger": False, "enable_checkpointing": False} | options)


def weights(model):
    return parameters_to_vector(model.parameters()).detach()


def trained(model, data, batch_size=4, **options):
    trainer_of(**{"max_epochs": 1} | options).fit(model, DataLoader(data, batch_size))
    return weights(model)


def test_it_learns_validates_stops_early_and_loads(tmp_path):
    model = model_of(loss="i_alpha", alpha=0.3, negatives="other_sequences", decay_share=0.1)
    best = ModelCheckpoint(tmp_path, monitor="val/loss")
    stopping = EarlyStopping("val/loss", min_delta=0.2, patience=2)
    logger = CSVLogger(tmp_path)
    trainer = trainer_of(
        max_epochs=50, callbacks=[best, stopping], enable_checkpointing=True, logger=logger
    )
    validation = DataLoader(tones(16, seed=1), 8)
    trainer.fit(model, DataLoader(tones(64), 8, shuffle=True), validation)
    assert 2 < trainer.current_epoch < 50 and best.best_model_score < -0.5

    rows = list(csv.DictReader(open(f"{logger.log_dir}/metrics.csv")))  # noqa: PTH123, SIM115
    for column in "loss", "val/loss":
        assert sum(bool(row[column]) for row in rows) == trainer.current_epoch

    again = cpc.Pretrain.load_from_checkpoint(best.best_model_path)
    assert dict(again.hparams) == dict(model.hparams) and again.hparams.alpha == 0.3
    assert again.training and all(weight.requires_grad for weight in again.parameters())
    (metrics,) = trainer_of().validate(again, validation, verbose=False)
    assert metrics["val/loss"] == pytest.approx(best.best_model_score.item())
    predictions = trainer_of().predict(again, validation)
    frozen = cpc.load(best.best_model_path)(tones(16, seed=1))
    torch.testing.assert_close(torch.cat([batch.c for batch in predictions]), frozen.c)


def test_the_step_is_the_plain_loop_that_the_docs_describe():
    sgd = partial(torch.optim.SGD, lr=0.5, momentum=0.9)
    model, twin = model_of(optimizer=sgd), model_of()
    optimizer = sgd(twin.parameters())
    for batch in tones(12).split(4):
        z, c = twin(batch)
        twin.objective(c, z).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(trained(model, tones(12)), weights(twin))


def test_every_form_of_batch_trains_alike():
    audio = tones(8)
    want = trained(model_of(mask=4), audio)
    for data in (
        TensorDataset(audio, torch.arange(8)),
        [{"inputs": clip, "name": "a"} for clip in audio],
        [{"inputs": clip, "lengths": len(clip)} for clip in audio],
        audio.double().numpy(),
    ):
        assert torch.equal(trained(model_of(mask=4), data), want)


def test_padding_is_neither_predicted_nor_a_negative():
    def padded_with(value):
        inputs = torch.randn(8, FRAMES, 3, generator=torch.Generator().manual_seed(0))
        inputs[::2, 12:] = value
        return [{"inputs": row, "lengths": (12, FRAMES)[n % 2]} for n, row in enumerate(inputs)]

    model = model_of(Sensors())
    zeros = trained(deepcopy(model), padded_with(0))
    torch.testing.assert_close(trained(model, padded_with(5)), zeros)


@pytest.mark.parametrize(
    ("encoder", "item", "options", "message"),
    [
        (None, {"audio": torch.zeros(3200)}, {}, r"keys \['audio'\]; yield a tensor"),
        (None, {"inputs": torch.zeros(3200), "lengths": 1.0}, {}, "one whole number"),
        (None, {"inputs": torch.zeros(3200), "lengths": 20}, {}, "fills only 0 of its 20"),
        (None, 3000 * torch.ones(3200), {}, "divide 16-bit"),
        (None, torch.zeros(1, 3200), {}, r"shaped \[batch, samples\]"),
        (None, torch.zeros(3200), {"negatives": "same_speaker"}, "needs a ShardDataModule"),
        (None, torch.zeros(3200), {"pool_size": 3}, "does not divide"),
        (ChannelsFirst, {"inputs": torch.ones(3, 40), "lengths": 9}, {}, "set its `hop`"),
        (partial(ChannelsFirst, True), torch.randn(3, 40), {}, "sees later positions"),
    ],
)
def test_what_would_train_wrongly_is_refused(encoder, item, options, message):
    with pytest.raises(InputError, match=message):
        trained(model_of(encoder and encoder(), **options), [item] * 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": models.LSTMContext(128)}, "is 32 and not 128"),
        ({"context": nn.LSTM(32, 8)}, "derive yours"),
        ({"encoder": nn.Linear(3, 32)}, "derives from cpc.models.Encoder"),
        ({"optimizer": torch.optim.Adam, "learning_rate": 0.1}, "learning_rate does nothing"),
        ({"lr_scheduler": print, "warmup_steps": 5}, "warmup_steps does nothing"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "pass a function"),
        ({"optimizer": lambda _: torch.optim.SGD([torch.zeros(1)])}, "lacks the prediction heads"),
    ],
)
def test_slips_in_the_arguments_are_refused(options, message):
    networks = {"encoder": models.LogMelEncoder(), "context": models.GRUContext}
    with pytest.raises(InputError, match=message):
        trained(cpc.Pretrain(**networks | options), tones(4))


def test_a_recurrent_context_checks_its_width():
    with pytest.raises(InputError, match="16 wide"):
        models.LSTMContext(16)(torch.zeros(1, 5, 32))


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        ((3200,), "looks like lengths"),
        ((7,), None),
        ({"length": 3200}, "`length`, which is ignored"),
        ({"lengths": 1000}, "fills only 6 of its 20"),
        ({"lengths": 2000}, None),
    ],
)
def test_lengths_that_seem_mistaken_get_a_warning(extra, warning, caplog):
    clip = tones(1)[0]
    item = {"inputs": clip} | extra if isinstance(extra, dict) else (clip, *extra)
    trained(model_of(), [item] * 4)
    assert warning in caplog.text if warning else "Warning" not in caplog.text


def test_an_encoder_that_cannot_stream_is_named_early_and_refused_later(caplog):
    class Remembering(models.AudioEncoder):
        def __init__(self):
            super().__init__(dim=8, hop=160, receptive_field=160)
            self.convolution = nn.Conv1d(160, 8, 3, padding=2)

        def encode(self, padded):
            return self.convolution(padded.unfold(1, 160, 160).mT)[..., :-2].mT

    model = model_of(Remembering())
    trained(model, tones(4))
    assert "`cpc embed` will refuse this model" in caplog.text and model.backbone.encoder.training
    with pytest.raises(InputError, match="wrong at the seams"):
        model.eval().backbone.stream(tones(1))


def test_a_loss_trains_its_own_parameters_and_is_zero_at_chance(monkeypatch):
    class Scaled(Loss):
        offset = 0

        def __init__(self, alpha):
            super().__init__(alpha)
            self.scale = nn.Parameter(torch.ones(()))

        def bound(self, rows, log_baseline):
            return self.scale * infonce_rows(rows) + self.offset

    monkeypatch.setitem(LOSSES, "scaled", Scaled)
    model = model_of(loss="scaled")
    trained(model, tones(16))
    assert model.state_dict()["objective.criterion.scale"] != 1
    Scaled.offset = -1.386
    with pytest.raises(InputError, match=r"is -1\.386; subtract"):
        model_of(loss="scaled")


def test_an_encoder_may_have_time_on_any_axis():
    model = model_of(ChannelsFirst())
    assert not torch.equal(weights(model), trained(model, torch.randn(8, 3, 40)))


@pytest.mark.parametrize(("clips", "whole"), [(7, 6), (9, 8)])
def test_the_last_batch_may_fall_short_of_whole_pools(clips, whole):
    options = {"negatives": "other_sequences", "pool_size": 2}
    plain = partial(torch.optim.SGD, lr=0.1)  # It stands still for a batch with no negatives.
    got = trained(model_of(optimizer=plain, **options), tones(9)[:clips])
    assert torch.equal(got, trained(model_of(optimizer=plain, **options), tones(9)[:whole]))


def test_accumulated_batches_equal_one_large_batch():
    options = {"pool_size": 2, "optimizer": partial(torch.optim.SGD, lr=1.0)}
    small = trained(model_of(**options), tones(16), 4, accumulate_grad_batches=2)
    torch.testing.assert_close(small, trained(model_of(**options), tones(16), 8))


def test_the_global_generator_is_left_alone(shards):
    own_generator = DataLoader(tones(8), 4, generator=torch.Generator())
    model = model_of(mask=4)
    before = torch.get_rng_state()
    trainer_of(max_epochs=2).fit(model, own_generator)
    assert torch.equal(torch.get_rng_state(), before)

    model = model_of(mask=4)
    trainer_of(max_steps=2).fit(model, cpc.ShardDataModule(shards, AudioWindows(3200), 4))
    assert torch.initial_seed() == 0
    assert torch.equal(weights(deepcopy(model)), weights(model))


def test_augmentation_differs_between_epochs_and_seeds():
    seen = []

    class Watched(Sensors):
        def noise_dim(self, inputs):
            return 1

        def training_views(self, inputs, noise):
            if noise.any():
                seen.append(noise[0].item())
            return super().training_views(inputs, noise)

    for seed in 0, 1:
        model = model_of(Watched())
        torch.manual_seed(seed)
        trained(model, torch.randn(12, FRAMES, 3), max_epochs=2, accumulate_grad_batches=2)
    assert len(seen) == len(set(seen)) == 12


def test_the_rate_decays_over_epochs_and_a_stream_needs_a_length():
    trainer = trainer_of(max_epochs=2)
    trainer.fit(model_of(decay_share=1.0), DataLoader(tones(8), 4))
    assert trainer.callback_metrics["learning_rate"] == pytest.approx(0.01 / 4)

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(tones(8))

    trained(model_of(), Stream())
    with pytest.raises(InputError, match="set the trainer's max_steps"):
        trained(model_of(decay_share=0.5), Stream())


def test_the_rate_finder_sets_the_rate(tmp_path):
    model, trainer = model_of(), trainer_of(max_epochs=10, default_root_dir=tmp_path)
    Tuner(trainer).lr_find(
        model, DataLoader(tones(8), 4), num_training=20, early_stop_threshold=None
    )
    trainer.fit(model, DataLoader(tones(8), 4))
    assert model.learning_rate != 0.01
    assert trainer.callback_metrics["learning_rate"] == pytest.approx(model.learning_rate)


def test_a_resume_continues_an_unbroken_run(tmp_path):
    whole = trained(model_of(mask=4), tones(8), max_epochs=3)
    first = trainer_of(max_epochs=1)
    first.fit(model_of(mask=4), DataLoader(tones(8), 4))
    first.save_checkpoint(tmp_path / "a.ckpt")
    model = model_of(mask=4)
    trainer_of(max_epochs=3).fit(model, DataLoader(tones(8), 4), ckpt_path=tmp_path / "a.ckpt")
    assert torch.equal(weights(model), whole)
    assert torch.equal(weights(pickle.loads(pickle.dumps(model))), whole)


def test_a_run_of_cpc_fit_trains_on_and_remembers_its_files(run, shards, tmp_path):
    model = cpc.Pretrain.load_from_checkpoint(run, learning_rate=1e-5)
    assert model.hparams.pool_size == 2 and model.learning_rate == 1e-5
    assert torch.equal(weights(model.backbone), weights(cpc.load(run)))
    assert cpc.Pretrain.load_from_checkpoint(run, optimizer=torch.optim.SGD).warmup_steps == 2

    def files_after(data):
        trainer = trainer_of(max_steps=1)
        trainer.fit(model, data)
        trainer.save_checkpoint(tmp_path / "a.ckpt")
        return Checkpoint.read(tmp_path / "a.ckpt").fingerprints

    fewer = cpc.ShardDataModule(shards, AudioWindows(3200), 4, held_out=10)
    assert np.isin(Checkpoint.read(run).fingerprints, files_after(fewer)).all()
    assert files_after(DataLoader(tones(4), 4)) is None
    assert files_after(fewer) is None


def test_loading_imports_and_calls_nothing_that_the_file_names(tmp_path):
    trainer = trainer_of(max_steps=1)
    trainer.fit(model_of(Sensors()), DataLoader(torch.randn(4, FRAMES, 3), 4))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    content = torch.load(tmp_path / "a.ckpt")
    content["hyper_parameters"]["_instantiator"] = "sys.exit"
    torch.save(content, tmp_path / "a.ckpt")
    with pytest.raises(InputError, match="if you trust that module"):
        cpc.Pretrain.load_from_checkpoint(tmp_path / "a.ckpt")
    model = cpc.Pretrain.load_from_checkpoint(tmp_path / "a.ckpt", trust=[__name__])
    assert model.backbone.encoder.arguments == {"channels": 3, "dim": 8}


def test_a_subclass_with_its_own_arguments_loads(tmp_path):
    class Mine(cpc.Pretrain):
        def __init__(self, width):
            context = partial(models.GRUContext, dim=width)
            super().__init__(models.LogMelEncoder(), context, steps=2)

    trainer = trainer_of(max_steps=1)
    trainer.fit(Mine(12), DataLoader(tones(4), 4))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert Mine.load_from_checkpoint(tmp_path / "a.ckpt").backbone.context.dim == 12


def test_images_from_a_dataloader_can_be_embedded(tmp_path):
    encoder = models.ConvNetEncoder(channels=[8, 16], kernels=[3, 2], patch=8, stride=4)
    model = cpc.Pretrain(encoder, partial(models.PixelCNNContext, width=8), steps=1)
    trainer = trainer_of(max_steps=1)
    trainer.fit(model, DataLoader(torch.rand(4, 3, 16, 16), 4))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    write_stripes(tmp_path / "images", classes=1, train=1, test=0)
    paths = [str(tmp_path / name) for name in ("a.ckpt", "images")]
    assert main(["embed", *paths, f"--out={tmp_path / 'out'}"]) == 0
    (path,) = (tmp_path / "out").rglob("*.npy")
    assert np.load(path).shape == (3, 3, 16)


SCRIPT = """
import pytorch_lightning as pl, torch, cpc
from functools import partial
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader

class Sensors(cpc.models.Encoder):
    def __init__(self):
        super().__init__(dim=8)
        self.linear = torch.nn.Linear(3, 8)

    def forward(self, inputs):
        return self.linear(inputs)

def train(batch_size, **options):
    torch.manual_seed(0)
    data, sgd = torch.randn(8, 20, 3), partial(torch.optim.SGD, lr=1.0)
    context = lambda dim: cpc.models.GRUContext(dim, dim=8)
    model = cpc.Pretrain(Sensors(), context, steps=2, gather_negatives=True, optimizer=sgd)
    trainer = pl.Trainer(max_epochs=3, accelerator="cpu", **options)
    trainer.fit(model, DataLoader(data, batch_size), DataLoader(data, batch_size))
    loaded = cpc.Pretrain.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    vectors = [parameters_to_vector(own.parameters()) for own in (model, loaded)]
    return *vectors, trainer.callback_metrics["val/loss"]

if __name__ == "__main__":
    torch.testing.assert_close(train(4, devices=2, strategy="ddp_spawn"), train(8))
"""

CLI = """
import cpc, torch
from functools import partial
from pytorch_lightning import LightningDataModule
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

# Lightning 2.6 still makes three calls that jsonargparse 5 has dropped.
LightningArgumentParser.instantiate_classes = LightningArgumentParser.instantiate
LightningCLI = partial(LightningCLI, load_from_checkpoint_support=False, save_config_callback=None)

class Data(LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(0.1 * torch.randn(8, 3200), 4)

common = ["--trainer.accelerator=cpu", "--optimizer=SGD", "--optimizer.lr=0.5"]
model = ["--model.encoder=LogMelEncoder", "--model.context=cpc.models.GRUContext"]
cli = LightningCLI(cpc.Pretrain, Data, args=["fit", *common, *model, "--trainer.max_epochs=1"])
assert type(cli.trainer.optimizers[0]) is torch.optim.SGD
path = cli.trainer.checkpoint_callback.best_model_path
assert cpc.Pretrain.load_from_checkpoint(path).backbone.context.dim == 256
more = ["fit", *common, *model, f"--ckpt_path={path}", "--trainer.max_epochs=2"]
assert LightningCLI(cpc.Pretrain, Data, args=more).trainer.global_step == 4
"""


@pytest.mark.parametrize("script", [SCRIPT, CLI], ids=["ddp_spawn", "LightningCLI"])
def test_a_users_own_script(script, tmp_path):
    (tmp_path / "train.py").write_text(script)
    result = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[-3000:]
