import json
import shutil
from collections import Counter
from tempfile import TemporaryFile
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cpc
from cpc import models
from cpc.cli import main
from cpc.data.audio import phones
from cpc.data.audio.synthetic import write_corpus
from cpc.data.shards import Shards
from cpc.tasks.probe import catalogue
from cpc.tasks.probe.linear import evaluation, store
from cpc.tasks.probe.linear.audio import FrameLabelling, RecordingLabelling
from cpc.tasks.probe.linear.conjugate import ConjugateGradientClassifier
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.linear.labelling import Labelling
from cpc.tasks.probe.linear.store import FeatureStore, LabelledFeatures
from cpc.tasks.probe.settings import ProbeSettings
from tests.data.recordings import prepare, tone, waveforms, write
from tests.tasks.probes import fit, linear_probe, score_mfcc

CPU = torch.device("cpu")


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_STEPS", 100)


def extract(encoder, context, labelling, items):
    pieces = [
        piece for _, piece in labelling.extract(FeatureExtractor(encoder, context, {}), items, CPU)
    ]
    features, labels, _ = map(torch.cat, zip(*pieces, strict=True))
    return features, labels


class Peak(models.AudioEncoder):
    """The loudest sample within half a hop of the frame's centre."""

    def __init__(self, receptive_field):
        super().__init__(dim=1, hop=160, receptive_field=receptive_field)

    def encode(self, padded):
        middle = padded.unfold(1, self.receptive_field, 160)[..., self.left_padding :][..., :160]
        return middle.amax(dim=2, keepdim=True)


@pytest.fixture
def clicks(tmp_path):
    """A recording with a click at the centre of each label of class 1."""
    labels = (np.random.default_rng(0).random(phones.label_count(200_000)) < 0.3).astype(int)
    audio = np.zeros(200_000)
    audio[160 * np.flatnonzero(labels) + 200] = 0.5
    write(tmp_path / "audio/a.wav", audio)
    (tmp_path / "labels").write_text(" ".join(["a", *map(str, labels)]))
    return prepare(tmp_path, "--alignments", tmp_path / "labels")


@pytest.mark.parametrize("receptive_field", [160, 400, 465, 720])
def test_labels_meet_the_frames_at_their_time(clicks, receptive_field):
    items = clicks.items("train")
    encoder = Peak(receptive_field)
    features, labels = extract(
        encoder, None, FrameLabelling(clicks, ProbeSettings(task="phone")), items
    )
    assert torch.equal(features[:, 0] * 2, labels.float())
    features, labels = extract(
        encoder, None, FrameLabelling(clicks, ProbeSettings(task="phone", alignment="start")), items
    )
    assert torch.equal(features[1:, 0] * 2, labels[:-1].float())


def test_supervised_windows_are_aligned_too(clicks):
    extractor = FeatureExtractor(Peak(465), None, {})
    windows = FrameLabelling(clicks, ProbeSettings(task="phone")).training_batches(
        extractor, clicks.items("train"), seed=0
    )
    audio, targets = next(windows)
    assert (targets >= 0).float().mean() > 0.99
    assert torch.equal(Peak(465)(audio)[..., 0][targets >= 0] * 2, targets[targets >= 0].float())


def test_extraction_gives_each_file_its_own_features_in_any_order(run, tmp_path):
    for number, samples in enumerate([500, 128_000, 150_000, 250_000]):
        write(tmp_path / f"audio/{number}/a.wav", np.random.default_rng(0).normal(0, 0.1, samples))
    shards = prepare(tmp_path)
    model = cpc.load(run)
    audio = waveforms(shards)
    labelling = FrameLabelling(shards, ProbeSettings(task="speaker"))
    for items in np.array([0, 1, 2, 3]), np.array([2, 0]):
        features, labels = extract(model.encoder, model.context, labelling, items)
        for speaker in shards.index["group"][items]:
            alone = model(torch.from_numpy(audio[f"{speaker}/a.wav"])[None]).c[0]
            torch.testing.assert_close(features[labels == speaker], alone, atol=1e-5, rtol=0)


def test_the_store_serves_every_frame_once_in_bounded_pieces(monkeypatch):
    monkeypatch.setattr(store, "BUFFER_ROWS", 256)
    labels = torch.arange(1001)
    pieces = [
        LabelledFeatures(torch.stack([part, -part], dim=1), part, part + 2**24)
        for part in labels.split(77)
    ]
    with TemporaryFile() as file:
        buffers = list(FeatureStore(file, pieces).buffers(torch.Generator()))
    assert max(len(buffer.labels) for buffer in buffers) <= 256
    features, served, items = map(torch.cat, zip(*buffers, strict=True))
    assert torch.equal(items, served + 2**24)
    assert torch.equal(served.sort().values, labels) and not torch.equal(served, labels)
    assert torch.equal(features, torch.stack([served, -served], dim=1).float())


@pytest.mark.parametrize("scale", [1, 1e-4, 1e4])
@pytest.mark.parametrize("is_small", [False, True])
def test_the_fit_agrees_with_scikit_learn_at_any_scale(shards, scale, is_small):
    labels = torch.randint(3, (6000,))
    mixing = torch.logspace(0, -1.5, 12)[:, None] * torch.randn(12, 12)  # Badly conditioned.
    features = (0.4 * torch.randn(3, 12)[labels] + torch.randn(6000, 12)) @ mixing + 5
    features = torch.cat([features, torch.ones(6000, 1)], dim=1)
    evaluator = linear_probe(Shards(shards), task="speaker")
    if is_small:
        classifier = ConjugateGradientClassifier(scale * features, labels, 3, Labelling.penalties)
    else:
        classifier = fit(evaluator, [LabelledFeatures(scale * features, labels, labels)])
    for logits, penalty in zip(
        classifier.cpu_logits(scale * features), classifier.penalties, strict=True
    ):
        solver = LogisticRegression(alpha=penalty * 6000, tol=1e-9, max_iter=5000)
        pipeline = make_pipeline(StandardScaler(), solver).fit(features.double(), labels)
        want = torch.from_numpy(pipeline.predict_proba(features.double()))
        assert (logits.softmax(dim=0).T - want).abs().mean() < 3e-3


def test_a_hidden_layer_learns_what_no_line_can(shards, quick):
    features = torch.randn(4000, 2)
    labels = (features.prod(dim=1) > 0).long()
    data = [LabelledFeatures(features, labels, labels)]

    def best_accuracy(hidden):
        classifier = fit(linear_probe(Shards(shards), task="speaker", hidden=hidden), data)
        return (classifier.cpu_logits(features).argmax(dim=1) == labels).float().mean(dim=1).max()

    assert best_accuracy(None) < 0.65 and best_accuracy(32) > 0.9


def test_test_data_is_read_once_last_and_chooses_nothing(shards, quick, monkeypatch):
    evaluator = linear_probe(Shards(shards), task="phone")
    assert sorted(np.concatenate(evaluator.partitions[0])) == list(range(24))
    honest = score_mfcc(evaluator)
    features = evaluator.procedure.extract
    reads = []

    def mislabel_test(name, extractor, items, split):
        reads.append(split)
        for piece in features(name, extractor, items, split):
            yield piece._replace(labels=(piece.labels + (split == "test")) % 20)

    monkeypatch.setattr(evaluator.procedure, "extract", mislabel_test)
    spoilt = score_mfcc(evaluator)
    assert reads == ["train", "dev", "test"]
    assert spoilt["accuracy"] < honest["accuracy"]
    assert all(spoilt[key] == honest[key] for key in ("dev_accuracy", "penalty"))


def test_probing_leaves_the_network_unchanged(run, shards, quick):
    model = cpc.load(run)
    evaluator = linear_probe(Shards(shards), task="speaker")
    evaluator.procedure.score("cpc", FeatureExtractor(model.encoder, model.context, {}))
    assert not model.encoder.training and not model.context.training
    torch.testing.assert_close(model.cpu().state_dict(), cpc.load(run).state_dict(), rtol=0, atol=0)


def test_the_result_carries_baselines_and_protocol(run, shards, tmp_path, quick, capsys):
    options = [
        "--task",
        "phone",
        "--features",
        "z",
        "--supervised",
        150,
        "--out",
        tmp_path / "r.json",
    ]
    assert main(list(map(str, ["probe", run, "--data", shards, *options]))) == 0
    result = json.loads((tmp_path / "r.json").read_text())
    assert set(result["baselines"]) == {"random", "mfcc", "supervised", "majority"}
    assert result["baselines"]["supervised"] > result["baselines"]["random"]
    assert 0 < result["accuracy"] <= 1 and 0 < result["dev_accuracy"] <= 1
    assert {"task": "phone", "features": "z", "unit": "frame"}.items() <= result["protocol"].items()
    assert len({row["test_frames"] for row in result["details"].values()}) == 1
    assert f"{result['accuracy']:.1%}" in capsys.readouterr().out
    shards = Shards(shards)
    truth = np.concatenate([phones.read(shards, item) for item in shards.items("test")])
    counts = Counter(shards.manifest.classes["phone"][phone] for phone in truth)
    assert {name: row["count"] for name, row in result["per_class"].items()} == counts
    hits = sum(row["accuracy"] * row["count"] for row in result["per_class"].values())
    assert hits / len(truth) == pytest.approx(result["accuracy"])
    known = np.concatenate([phones.read(shards, item) for item in shards.items("train")])
    assert result["baselines"]["majority"] == (truth == np.bincount(known).argmax()).mean()
    assert result["interval"][0] < result["accuracy"] < result["interval"][1]
    assert result["interval_over"] == {"speakers": result["test_speakers_in_train"]}


def test_a_probe_with_a_new_name_predicts_the_labels_that_it_names(
    run, shards, tmp_path, monkeypatch
):
    task = catalogue.ProbeTask(
        name="voice",
        labels="speaker",
        modality="audio",
        unit="file",
        title="Voices",
        defaults={"features": "c"},
        labelling="cpc.tasks.probe.linear.audio:RecordingLabelling",
    )
    monkeypatch.setattr(catalogue, "PROBES", [*catalogue.PROBES, task])
    assert evaluation.LinearProbe.can_score(task, shards)
    command = ["probe", run, "--data", shards, "--task", "voice", "--out", tmp_path / "r.json"]
    assert main(list(map(str, command))) == 0
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["protocol"]["task"] == "voice" and result["test_speakers_in_train"] == 0
    data = Shards(shards)
    speakers = data.classes_of("speaker")[data.items("test", "speaker")]
    assert set(result["per_class"]) == {data.groups[speaker] for speaker in speakers}


def test_a_task_that_the_shards_cannot_serve_is_refused(run, tmp_path, refusal):
    for name in "a/1", "a/2", "b/3":
        write(tmp_path / f"audio/{name}.wav", tone(2000))
    (tmp_path / "train").write_text("1\n2")
    (tmp_path / "test").write_text("3")
    data = prepare(tmp_path, "--train_list", tmp_path / "train", "--test_list", tmp_path / "test")
    command = ["probe", run, "--data", data.folder, "--task"]
    assert "has no phone labels" in refusal(*command, "phone")
    assert "speaker b in test but not in train" in refusal(*command, "speaker")
    assert "does not exist" in refusal("probe", tmp_path / "gone", *command[2:], "phone")


def test_a_result_replaces_no_other_file(run, shards, tmp_path, quick, refusal):
    copy = shutil.copytree(run, tmp_path / "run")
    command = ["probe", str(copy), "--data", str(shards), "--task", "speaker"]
    for precious in copy / "checkpoints/last.ckpt", shards / "manifest.json":
        assert "no probe result" in refusal(*command, "--out", precious)
    for steps in "12":
        assert main([*command, "--supervised", steps]) == 0
    first, _ = (copy / "probes").glob("*.json")
    assert main([*command, "--out", str(first)]) == 0


def test_a_probe_counts_the_test_files_that_pretraining_saw(
    fit_arguments, shards, tmp_path, quick, capsys
):
    assert main(fit_arguments(tmp_path / "run", "--data.held_out", 0)) == 0
    original = Shards(shards)
    write_corpus(tmp_path / "audio", speakers=2, utterances=2, seconds=1, seed=1)
    for number, item in enumerate([*original.items("train")[:2], original.items("test")[0]]):
        audio = waveforms(original)[original.name(item)]
        write(tmp_path / f"audio/speaker0/renamed{number}.flac", (audio * 2**15).astype(np.int16))
    (tmp_path / "train").write_text("speaker0/000\nspeaker0/001\nspeaker1/000\nspeaker1/001")
    (tmp_path / "test").write_text("renamed0\nrenamed1\nrenamed2")
    other = prepare(tmp_path, "--train_list", tmp_path / "train", "--test_list", tmp_path / "test")
    for data, seen, words in (shards, 0, "saw none of"), (other.folder, 2, "saw 2 of the 3 test"):
        options = ["--data", data, "--task", "speaker", "--out", tmp_path / "r.json"]
        assert main(list(map(str, ["probe", tmp_path / "run", *options]))) == 0
        result = json.loads((tmp_path / "r.json").read_text())
        assert result["test_files_seen_in_pretraining"] == seen
        assert words in capsys.readouterr().out


def test_files_are_classified_by_their_mean_and_classes_keep_their_names(run, tmp_path, quick):
    rng = np.random.default_rng(0)
    names = ["低", "<b>$x$ & y"]
    rows = ["file,label"]
    for number in range(41):
        waveform = tone(rng.integers(900, 3000), rate=[16000, 3000][number % 2])
        write(tmp_path / f"audio/{number}.wav", waveform + rng.normal(0, 0.01, len(waveform)))
        if number < 40:
            rows.append(f"{number}.wav,{names[number % 2]}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    shards = prepare(tmp_path, "--labels", tmp_path / "labels.csv")
    out = tmp_path / "r.json"
    options = ["--data", shards.folder, "--task", "label", "--supervised", 2, "--out", out]
    assert main(list(map(str, ["probe", run, *options]))) == 0
    result = json.loads(out.read_text())
    assert result["protocol"]["unit"] == "file" and sum(result["protocol"]["files"].values()) == 40
    assert result["per_class"] == {
        n: {"accuracy": 1, "count": 2, "taken_for": {n: 2}} for n in names
    }
    assert set(names) <= {
        element.text for element in ElementTree.parse(tmp_path / "r.confusion.svg").iter()
    }

    model = cpc.load(run)
    item = shards.items("test")[:1]
    features, _ = extract(
        model.encoder, model.context, RecordingLabelling(shards, ProbeSettings(task="label")), item
    )
    whole = model(waveforms(shards)[shards.name(item[0])][None]).c
    torch.testing.assert_close(features, whole.mean(dim=1))
