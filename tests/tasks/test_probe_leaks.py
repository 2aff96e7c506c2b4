"""Probes under the default split: they score no leak, and say how sure they are."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.preprocessing import scale

from cpc.cli import main
from cpc.tasks.probe.linear import evaluation
from cpc.tasks.probe.linear.store import LabelledFeatures
from cpc.tasks.probe.scores import (
    TagPredictions,
    accuracy_interval,
    accuracy_scores,
    precision_scores,
)
from tests.data.recordings import prepare, write
from tests.tasks.probes import fit, linear_probe, score_mfcc


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_STEPS", 60)


def write_voices(root, labels_of, speakers, files, *options):
    """Each speaker is a chord of their own. A label that names a pitch adds that tone."""
    rng = np.random.default_rng(0)
    times = np.arange(1600) / 16000
    rows = ["file,label"]
    for speaker, chord in enumerate(rng.uniform(100, 3000, (speakers, 4))):
        for number in range(files):
            labels = labels_of(speaker, number)
            pitches = [*chord, *(int(label) for label in labels if label.isdecimal())]
            sound = np.sin(2 * np.pi * np.outer(pitches, times)).sum(axis=0) / 10
            write(root / f"audio/{speaker}/{number}.wav", sound + rng.normal(0, 0.01, len(times)))
            rows.append(f"{speaker}/{number}.wav,{';'.join(labels)}")
    (root / "labels.csv").write_text("\n".join(rows))
    return prepare(root, "--labels", root / "labels.csv", *options)


def probed(run, shards, *options):
    out = shards.folder.parent / "r.json"
    command = ["probe", run, "--data", shards.folder, "--task", "label", "--out", out, *options]
    assert main(list(map(str, command))) == 0
    return json.loads(out.read_text())


def coin_toss(speaker, _):
    return ["ab"[speaker % 2]]


def test_labels_that_are_a_coin_toss_for_each_speaker_stay_at_chance(run, tmp_path, quick):
    leaky = probed(run, write_voices(tmp_path / "a", coin_toss, 18, 10, "--by_file"))
    assert leaky["baselines"]["mfcc"] == 1 and leaky["test_speakers_in_train"] > 9
    result = probed(run, write_voices(tmp_path / "b", coin_toss, 18, 10))
    assert result["protocol"]["folds"] == 5 and result["interval_over"] == {"speakers": 18}
    assert result["test_speakers_in_train"] == 0
    assert result["details"]["cpc"]["test_files"] == 180
    # Any one toss of so few coins may be lucky, so the score is a mean over several.
    scores = []
    for seed in range(8):
        toss = np.random.default_rng(seed).permutation(12) % 2
        shards = write_voices(
            tmp_path / str(seed), lambda who, _, toss=toss: "ab"[toss[who]], 12, 4
        )
        evaluator = linear_probe(shards, task="label")
        scores.append(score_mfcc(evaluator)["accuracy"])
    assert 0.3 < np.mean(scores) < 0.6


def test_each_fold_is_tested_after_training_on_all_the_others(tmp_path, quick, monkeypatch):
    shards = write_voices(tmp_path, lambda _, number: [["5000", "7000"][number % 2]], 4, 6)
    evaluator = linear_probe(shards, task="label")
    original = evaluator.procedure.fitter.fit
    trained_on = []

    def spy(store):
        items = torch.cat([piece.items for piece in store.in_order(99)])
        trained_on.append(set(shards.index["fold"][items]))
        return original(store)

    monkeypatch.setattr(evaluator.procedure.fitter, "fit", spy)
    row = score_mfcc(evaluator)
    assert trained_on[1::2] == [{0, 1, 2, 3} - {fold} for fold in range(4)]
    assert all(
        len(a) == 2 and a < b for a, b in zip(trained_on[::2], trained_on[1::2], strict=True)
    )
    assert len(row["fold_accuracies"]) == 4 and row["accuracy"] > 0.8


def test_a_dev_split_is_of_new_speakers_where_the_test_is(tmp_path):
    (tmp_path / "test").write_text("\n".join(f"{s}/{n}" for s in (0, 1) for n in range(3)))
    shards = write_voices(tmp_path, coin_toss, 12, 3, "--test_list", tmp_path / "test")
    (partition,) = linear_probe(shards, task="label").partitions
    assert sum(len(set(shards.index["group"][items])) for items in partition) == 12


def test_shared_speakers_are_marked_wherever_the_score_goes(run, tmp_path, quick):
    shards = write_voices(tmp_path, coin_toss, 4, 10, "--by_file")
    copy = tmp_path / "run"
    shutil.copytree(run, copy)
    assert main(["probe", str(copy), "--data", str(shards.folder), "--task", "label"]) == 0
    assert main(["compare", str(copy), "--out", str(tmp_path / "report")]) == 0
    table = (tmp_path / "report/table.md").read_text()
    assert "other files of 4 test speakers" in table and "majority class" in table


def some_tags(_, number):
    return [tag for bit, tag in enumerate(["4000", "5500", "7000"]) if (number % 7 + 1) >> bit & 1]


def test_several_tags_are_scored_by_mean_average_precision(run, tmp_path, quick, start_ranks):
    shards = write_voices(tmp_path, some_tags, 20, 7)
    command = ["probe", run, "--data", shards.folder, "--task=label", "--out", tmp_path / "two"]
    before = "from cpc.tasks.probe.linear import evaluation; evaluation.MIN_STEPS = 60"
    jobs = start_ranks(
        2, [*command, "--trainer.devices=2", "--trainer.accelerator=cpu"], before=before
    )
    one = probed(run, shards)
    for job in jobs:
        job.ends_with(0)
    for result in one, json.loads((tmp_path / "two").read_text()):
        assert result["protocol"]["metric"] == "mean average precision"
        assert result["baselines"]["mfcc"] > 0.95
        assert result["baselines"]["majority"] == pytest.approx(4 / 7)
        assert [row["count"] for row in result["per_class"].values()] == [16] * 3


def test_each_tag_is_fitted_as_by_scikit_learn(tmp_path):
    evaluator = linear_probe(write_voices(tmp_path, some_tags, 2, 7), task="label")
    labels = torch.randint(7, (3000,))
    label_sets = evaluator.labelling.label_sets
    truth = np.array([[tag in tags for tag in range(3)] for tags in label_sets])[labels]
    features = torch.tensor(truth).float() @ torch.randn(3, 8) + 2 * torch.randn(3000, 8)
    classifier = fit(evaluator, [LabelledFeatures(features, labels, labels)])
    x = scale(features.double())
    for logits, penalty in zip(classifier.cpu_logits(features), classifier.penalties, strict=True):
        for tag_logits, tag in zip(logits, truth.T, strict=True):
            model = LogisticRegression(alpha=penalty * 3000, tol=1e-9).fit(x, tag)
            assert np.abs(tag_logits.sigmoid().numpy() - model.predict_proba(x)[:, 1]).mean() < 3e-3


def test_the_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    true = rng.integers(3, size=200) ** 2 % 3
    predicted = rng.integers(2, size=200)
    scores = accuracy_scores(Counter(zip(range(200), true, predicted, strict=True)), "abc")
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(true, predicted))
    exact = stats.binomtest(int((true == predicted).sum()), 200).proportion_ci()
    assert scores["interval"] == pytest.approx(list(exact), abs=1e-3)
    truth = rng.random((200, 3)) < 0.3
    predictions = TagPredictions(truth, truth + rng.normal(size=truth.shape), np.arange(200))
    scores = precision_scores(predictions, "abc")
    assert scores["accuracy"] == pytest.approx(average_precision_score(*predictions[:2]))
    assert 0.03 < scores["accuracy"] - scores["interval"][0] < 0.15


@pytest.mark.parametrize(("speakers", "spread"), [(4, 2), (10, 0.1), (30, 20)])
def test_the_interval_covers_the_accuracy_on_new_speakers(speakers, spread):
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(400):
        rows = rng.integers(20, 80, speakers)
        hits = rng.binomial(rows, rng.beta(0.7 * spread, 0.3 * spread, speakers))
        low, high = accuracy_interval(hits.tolist(), rows.tolist())
        covered += low <= 0.7 <= high
    assert 0.92 < covered / 400 < 0.999


def test_segments_of_one_recording_on_both_sides_are_reported(run, tmp_path, capsys):
    rows = ["file,start,end,label,split"]
    for number in range(6):
        write(tmp_path / f"audio/{number}.wav", np.random.default_rng(number).normal(0, 0.1, 3200))
        rows += [
            f"{number},0,0.1,{'ab'[number % 2]},train",
            f"{number},0.02,0.12,{'ab'[number % 2]},test",
        ]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    result = probed(run, prepare(tmp_path, "--labels", tmp_path / "t.csv"))
    assert result["test_files_related_to_train"] == 6 and result["interval_over"] == {"groups": 6}
    assert capsys.readouterr().out.count("6 test files share a group or a recording") == 2
