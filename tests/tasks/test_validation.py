from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from cpc.cli import main
from cpc.cli.fit.run import FitCLI
from cpc.contrast import LOSSES
from cpc.data.decoders import AudioWindows
from cpc.data.loading.held_out import choose_files
from cpc.data.loading.module import ShardDataModule
from cpc.tasks.pretrain.statistics import discriminate, mean_and_error, rankme
from cpc.tasks.pretrain.step import TrainingStep
from tests.cli.outputs import metrics, weights
from tests.data.elsewhere import flac, write_tar
from tests.data.recordings import prepare, tone, write


def test_one_seed_pairs_the_losses_and_all_log_the_same_names(fit_arguments, tmp_path, monkeypatch):
    forward, starts, names = TrainingStep.forward, [], []

    def record(step, *batch):
        starts[-1] += batch
        return forward(step, *batch)

    monkeypatch.setattr(TrainingStep, "forward", record)
    for loss in LOSSES:
        cli = FitCLI(fit_arguments(tmp_path / loss, "--model.loss", loss)[1:])
        starts.append([each.detach().clone() for each in cli.model.backbone.parameters()])
        cli.fit()
        starts[-1].append(cli.datamodule.held_out.unseen.inputs)
        row = metrics(tmp_path / loss)[-1]
        names.append(set(row))
        assert np.isfinite(list(row.values())).all()
    for start in starts[1:]:
        torch.testing.assert_close(start, starts[0], rtol=0, atol=0)
    assert names[0] == names[1] == names[2]
    assert names[0] >= {"mi/nwj/step_3", "mi_error/i_alpha/step_1", "mi_ceiling/infonce"}
    assert names[0] >= {"online_probe/phone", "rankme/c", "scores/beyond_cap", "gradient_norm"}


def test_measuring_does_not_touch_training(fit_arguments, run, tmp_path):
    assert main(fit_arguments(tmp_path, "--model.evaluate_every", 2, "--seed_everything", 0)) == 0
    torch.testing.assert_close(weights(tmp_path), weights(run), rtol=0, atol=0)
    assert [row["loss"] for row in metrics(tmp_path)] == [row["loss"] for row in metrics(run)]
    assert all("rankme/c" in row for row in metrics(tmp_path)) and "rankme/c" not in metrics(run)[0]


def test_held_out_files_are_fixed_train_files_that_training_never_draws(shards):
    modules = []
    for seed in 0, 1:
        torch.manual_seed(seed)
        modules.append(ShardDataModule(shards, AudioWindows(4800)))
        modules[-1].setup("fit")
    data, held = modules[0], modules[0].held_out
    assert torch.equal(held.unseen.inputs, modules[1].held_out.unseen.inputs)
    drawn = {item for number in range(100) for item in data.batches().crops(number)[0]}
    assert sorted([*drawn, *set(held.unseen.files)]) == list(data.shards.items("train"))
    assert set(held.seen.files) <= drawn
    assert all(
        len(set(each)) == len(each) for each in held.unseen.files.reshape(-1, held.batch_size)
    )


@pytest.mark.parametrize(("files", "held"), [(9, 0), (10, 2), (100, 16), (1000, 50), (10**5, 128)])
def test_little_is_held_out(files, held):
    shards = SimpleNamespace(
        pretraining_items=lambda: np.arange(files), manifest=SimpleNamespace(version=2)
    )
    assert len(choose_files(shards, None)) == held


def test_the_online_probe_names_speakers_that_are_held_out_whole(fit_arguments, tmp_path):
    rng = np.random.default_rng(0)
    for speaker, number in np.ndindex(40, 8):
        voice = tone(5000, rate=40000 / (1 + speaker / 3)) + rng.normal(0, 0.01, 5000)
        write(tmp_path / f"audio/{speaker}/{number}.wav", voice)
    assert main(fit_arguments(tmp_path / "run", "--data.path", prepare(tmp_path).folder)) == 0
    assert metrics(tmp_path / "run")[-1]["online_probe/speaker"] > 0.9


def test_a_stream_withholds_its_held_out_files(fit_arguments, tmp_path):
    for shard in range(2):
        numbers = range(50 * shard + 1, 50 * shard + 51)
        members = {f"{n}.flac": flac(np.full(4800, n / 128)) for n in numbers}
        write_tar(tmp_path / f"data/{shard}.tar", members)
    options = ["--data.path", tmp_path / "data", "--data.held_out", 6]
    cli = FitCLI(fit_arguments(tmp_path / "a", *options)[1:])
    cli.fit()
    held = set((128 * cli.datamodule.held_out.unseen.inputs[:, 0]).tolist())
    batches = islice(cli.datamodule.train_dataloader(), 150)
    trained = {value for batch in batches for value in (128 * batch.inputs[:, 0]).tolist()}
    assert len(held) == 6 and sorted([*held, *trained]) == list(range(1, 101))
    assert "mi/infonce/mean" in metrics(tmp_path / "a")[-1]


def test_the_standard_error_counts_files_and_not_frames():
    files = np.tile(np.arange(16), (8, 1))
    trials = [
        mean_and_error(
            torch.randn(16, 1) + torch.randn(8, 16, 10), torch.ones(8, 16, 10) > 0, files
        )
        for _ in range(300)
    ]
    means, errors = np.array(trials).T
    assert errors.mean() == pytest.approx(means.std(), rel=0.15)


def test_rankme_is_the_entropy_of_singular_values():
    features = torch.randn(200, 6) * torch.logspace(0, -2, 6)
    shares = torch.linalg.svdvals(features) / torch.linalg.svdvals(features).sum()
    assert rankme(features) == pytest.approx((-shares * shares.log()).sum().exp().item(), rel=1e-3)
    assert rankme(torch.ones(50, 6)) == pytest.approx(1, abs=0.01)


def test_the_online_probe_agrees_with_scikit_learn():
    labels = torch.tensor([2, 2, 5, 9]).repeat(500)
    features = (torch.randn(10, 8)[labels] + 2 * torch.randn(2000, 8)) @ (torch.eye(8) + 0.3) + 4
    want = LinearDiscriminantAnalysis().fit(features, labels).predict(features)
    assert (discriminate(features, labels, features).numpy() == want).mean() > 0.99
