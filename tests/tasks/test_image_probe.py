import json
from contextlib import ExitStack
from tempfile import TemporaryFile

import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score
from sklearn.neighbors import KNeighborsClassifier

import cpc
from cpc.cli import main
from cpc.data.images import pixels
from cpc.data.shards import Shards
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.probe.linear import evaluation, neighbours
from cpc.tasks.probe.linear.metrics import Accuracy
from cpc.tasks.probe.linear.sgd import SGDClassifier
from cpc.tasks.probe.linear.store import FeatureStore, LabelledFeatures
from tests.data.pictures import write_stripes
from tests.tasks.probes import linear_probe

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_STEPS", 60)


def probed(run, shards, out, *options):
    command = ["probe", run, "--data", shards, "--task", "label", "--out", out, *options]
    assert main(list(map(str, command))) == 0
    return json.loads(out.read_text())


@pytest.mark.parametrize("features", ["z", "c"])
def test_features_are_the_mean_over_the_grid_of_the_central_crop(image_run, image_shards, features):
    shards = Shards(image_shards)
    evaluator = linear_probe(shards, task="label", features=features)
    items = shards.items("test")
    extractor = evaluator.extractor_of(Checkpoint.read(image_run))
    got, labels, _ = map(
        torch.cat, zip(*evaluator.procedure.extract("cpc", extractor, items, "test"), strict=True)
    )
    whole = np.stack([pixels.decode(pixels.read(shards, item)) for item in items])
    grids = cpc.load(image_run)(whole[:, 2:18, 4:20].transpose(0, 3, 1, 2))
    torch.testing.assert_close(got, getattr(grids, features).mean(dim=(1, 2)))
    assert [f"class{label}" for label in labels] == [shards.name(n).split("/")[1] for n in items]


def test_top_5_is_scikit_learns():
    features = torch.randn(300, 4)
    labels = torch.randint(9, (300,))
    classifier = SGDClassifier(features, 9).requires_grad_(False)
    classifier.weight.normal_()
    metric = Accuracy(list("abcdefghi"), np.arange(9), "image", reports_top5=True)
    pieces = map(LabelledFeatures, features.split(70), labels.split(70), labels.split(70))
    (predictions,) = metric.predict(classifier, pieces)
    got = metric.summarise(predictions)
    want = [top_k_accuracy_score(labels, classifier.logits(features)[0].T, k=k) for k in (1, 5)]
    assert [got["accuracy"], got["top5_accuracy"]] == pytest.approx(want)


@pytest.mark.parametrize("keys", [7, 1000])
def test_the_neighbour_score_is_scikit_learns_in_any_tiles(keys, monkeypatch):
    monkeypatch.setattr(neighbours, "KEYS", keys)
    monkeypatch.setattr(neighbours, "QUERIES", 64)
    labels = torch.randint(7, (700,))
    features = 0.6 * torch.randn(7, 10)[labels] + torch.randn(700, 10)
    train, test = map(LabelledFeatures, features.split(500), labels.split(500), labels.split(500))
    with ExitStack() as files:
        stores = [
            FeatureStore(files.enter_context(TemporaryFile()), [rows]) for rows in (train, test)
        ]
        got = neighbours.neighbour_accuracy(*stores, torch.clone, CPU)
    oracle = KNeighborsClassifier(20, metric="cosine", weights=lambda far: np.exp(-far / 0.07))
    assert 0.3 < got == oracle.fit(*train[:2]).score(*test[:2]) < 0.95


@pytest.mark.parametrize("options", [["--supervised", 20], ["--sgd", 30]])
def test_the_result_has_all_scores_and_baselines(image_run, image_shards, tmp_path, options):
    result = probed(image_run, image_shards, tmp_path / "r.json", *options)
    assert result["baselines"].keys() - {"supervised"} == {"random", "pixels", "majority"}
    assert {"features": "z", "unit": "image", "classes": 6}.items() <= result["protocol"].items()
    assert result["protocol"]["sgd"] == (30 if "--sgd" in options else None)
    # No line through the pixels finds stripes whose phase is random.
    assert result["accuracy"] > 0.9 and result["baselines"]["pixels"] < 0.7
    assert result["details"].pop("majority")["accuracy"] == pytest.approx(1 / 6)
    for row in result["details"].values():
        assert row["test_images"] == 30 and row["accuracy"] <= row["top5_accuracy"] <= 1
        assert row["neighbour_accuracy"] > 0.4


def test_two_ranks_score_as_one_does(image_run, image_shards, tmp_path, start_ranks):
    quick = "from cpc.tasks.probe.linear import evaluation; evaluation.MIN_STEPS = 60"
    command = ["probe", image_run, "--data", image_shards, "--task", "label"]
    command += ["--trainer.devices=2", "--trainer.accelerator=cpu", "--out", tmp_path / "two"]
    jobs = start_ranks(2, command, before=quick)
    one = probed(image_run, image_shards, tmp_path / "one")["details"]
    for job in jobs:
        job.ends_with(0)
    for name, row in json.loads((tmp_path / "two").read_text())["details"].items():
        assert row["test_images"] == 30
        assert row.get("neighbour_accuracy") == one[name].get("neighbour_accuracy")
        assert row["accuracy"] == pytest.approx(one[name]["accuracy"], abs=0.07)


def test_mixed_up_modalities_and_options_are_refused(run, shards, image_run, image_shards, refusal):
    def message(run, data, *options):
        return refusal("probe", run, "--data", data, "--task", *options)

    assert "use --task label" in message(image_run, image_shards, "phone")
    assert "has no class labels" in message(run, shards, "label")
    assert "not trained on images" in message(run, image_shards, "label")
    assert "no encoder of audio" in message(image_run, shards, "speaker")
    assert "--sgd does not apply" in message(run, shards, "phone", "--sgd")
    assert "does not apply" in message(image_run, image_shards, "label", "--alignment", "start")


def test_the_people_of_a_table_can_be_named_and_are_never_shared_otherwise(image_run, tmp_path):
    write_stripes(tmp_path / "all", classes=4, train=20, test=0)
    rows = [f"class{who}/{n}.png,p{who},{'ab'[n % 2]}" for who, n in np.ndindex(4, 20)]
    (tmp_path / "t.csv").write_text("\n".join(["image,patient,label", *rows]))
    command = [
        "prepare",
        "images",
        tmp_path / "all",
        tmp_path / "s",
        "--labels",
        tmp_path / "t.csv",
    ]
    assert main(list(map(str, command))) == 0
    result = probed(image_run, tmp_path / "s", tmp_path / "r.json")
    assert result["protocol"]["folds"] == 4 and result["accuracy"] < 0.7
    result = probed(image_run, tmp_path / "s", tmp_path / "r.json", "--task=speaker")
    assert list(result["per_class"]) == ["p0", "p1", "p2", "p3"] and result["accuracy"] > 0.8
