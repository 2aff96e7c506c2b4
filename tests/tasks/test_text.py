import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import scale

import cpc
from cpc import models
from cpc.cli import main
from cpc.data.books import read_sentences
from cpc.data.files.classes import number_classes
from cpc.data.files.items import Item
from cpc.data.sentence_sets import SentenceSet
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.probe.linear.conjugate import ConjugateGradientSolver
from cpc.tasks.probe.text import folds, solvers
from cpc.tasks.probe.text.next_sentence import next_sentence_hits
from tests.data.stories import labelled, write_sets


@pytest.fixture(scope="module")
def text_run(text_fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text_run")
    assert main(text_fit(folder, "--trainer.max_steps", 150)) == 0
    return folder


def sentence_set(name, **columns):
    rows = zip(*columns.values(), strict=True)
    items = [Item("", **dict(zip(columns, map(str, row), strict=True))) for row in rows]
    return SentenceSet(name, items, number_classes([item.label for item in items], None, name))


def accuracy_on(labels):
    return lambda rows, predictions: (labels[rows] == predictions).mean()


def probe(run, data, task, out):
    assert main(list(map(str, ["probe", run, "--data", data, "--task", task, "--out", out]))) == 0
    return json.loads(out.read_text())


@pytest.mark.parametrize("kernel", [1, 2, 3])
def test_the_encoder_is_a_convolution_a_relu_and_a_mean(kernel):
    encoder = models.SentenceEncoder(vocabulary=50, embedding=4, dim=6, kernel=kernel).double()
    lengths = torch.randint(1, 40, (2, 20))
    tokens = torch.randint(1, 50, (2, 20, 40)).where(torch.arange(40) < lengths[..., None], 0)
    tokens[1, -1] = 0
    z, filters = encoder(tokens), encoder.convolution.weight.view(6, kernel, 4).mT
    assert not z[1, -1].any()
    for place in list(np.ndindex(2, 20))[:-1]:
        words = encoder.embeddings(tokens[place][: lengths[place]]).T
        padded = F.pad(words, (kernel // 2, (kernel - 1) // 2))
        want = F.conv1d(padded, filters, encoder.convolution.bias).relu().mean(dim=1)
        torch.testing.assert_close(z[place], want)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_solver_agrees_with_scikit_learn(classes):
    labels = torch.randint(classes, (300,))
    masks = torch.rand(3, 300) < 0.8
    masks[0] = True
    features = (0.5 * torch.randn(classes, 20)[labels] + torch.randn(300, 20)) @ torch.randn(20, 20)
    x = scale(features.double()) * (299 / 300) ** 0.5
    solver = ConjugateGradientSolver(1e3 * features + 5, solvers.PENALTIES)
    solutions = solver.solve(solver.project(1e3 * features + 5), labels, masks, classes)
    for penalty, (_, logits) in zip(solvers.PENALTIES, solutions, strict=True):
        for mask, model_logits in zip(masks, logits.unbind(1), strict=True):
            # For two classes, scikit-learn has one row of weights where the solver has two.
            cost = (2 if classes == 2 else 1) / (penalty * int(mask.sum()))
            model = LogisticRegression(alpha=1 / cost, tol=1e-9, max_iter=5000).fit(
                x[mask], labels[mask]
            )
            assert (
                np.abs(model_logits.softmax(dim=0).T.numpy() - model.predict_proba(x)).mean() < 2e-3
            )


def test_nested_folds_agree_with_scikit_learns_search():
    rng = np.random.default_rng(0)
    costs = [1e-3, 0.1, 100]
    labels = rng.permutation(np.arange(100) % 2)
    x = rng.normal(size=(100, 8)) * np.arange(1, 9) + labels[:, None]
    assignment = folds.assign_folds(sentence_set("MR", label=labels), seed=0)

    def solve(masks):
        for cost in costs:
            yield [
                LogisticRegression(alpha=1 / cost).fit(x[m], labels[m]).predict(x) for m in masks
            ]

    got = folds.cross_validate(assignment, solve, accuracy_on(labels)).predictions
    for fold in 0, 7:
        test = assignment.folds == fold
        assert np.bincount(labels[test]).tolist() == [5, 5]
        search = GridSearchCV(
            LogisticRegression(),
            {"alpha": [1 / cost for cost in costs]},
            cv=PredefinedSplit(assignment.folds[~test]),
        )
        assert np.array_equal(got[test], search.fit(x[~test], labels[~test]).predict(x[test]))


@pytest.mark.parametrize(("fixed", "most", "tested"), [(0, 999, 60), (0, 9, 6), (20, 999, 20)])
def test_no_sentence_is_scored_by_a_model_that_saw_it_or_its_copy(monkeypatch, fixed, most, tested):
    monkeypatch.setattr(folds, "MAX_NESTED_SIZE", most)
    texts = np.arange(60) % (60 if fixed else 30)
    labels = np.arange(60) % 2
    assignment = folds.assign_folds(
        sentence_set(
            "TREC" if fixed else "",
            text=texts,
            label=labels,
            split=["train"] * (60 - fixed) + ["test"] * fixed,
        ),
        0,
    )

    def by_heart(masks):
        yield [np.where(np.isin(texts, texts[mask]), labels, 1 - labels) for mask in masks]

    dev, predictions = folds.cross_validate(assignment, by_heart, accuracy_on(labels))
    assert (
        dev == 0
        and len(predictions) == tested
        and not (predictions == labels[assignment.is_tested]).any()
    )


@pytest.mark.parametrize(
    ("column", "values", "scheme", "tested"),
    [
        ("split", ["train", "train", "dev", "test", "train"], "own split", [3]),
        ("split", ["train", "train", "dev", "train", "train"], "fixed test split", [2]),
        ("fold", "12345", "own folds", range(5)),
        ("speaker", "abcde", "nested", range(5)),
    ],
)
def test_a_tables_own_columns_decide_its_folds(column, values, scheme, tested):
    places = np.arange(60) % 5
    columns = {"text": range(60), "label": np.arange(60) % 2, column: [values[n] for n in places]}
    got = folds.assign_folds(sentence_set("", **columns), 0)
    assert got.scheme == scheme and set(places[got.is_tested]) == set(tested)
    assert all(len(set(got.folds[places == place])) == 1 for place in tested)


def test_several_tags_in_a_cell_are_scored_by_mean_average_precision(text_run, tmp_path):
    rng = np.random.default_rng(0)
    words = np.array(["bala", "seren", "toki"])
    (tmp_path / "set").mkdir()
    for split, count in ("train", 150), ("test", 40):
        rows = [rng.permutation(words)[: rng.integers(1, 3)] for _ in range(count)]
        lines = [f"{' '.join(tags)} {split} {n}\t{','.join(tags)}" for n, tags in enumerate(rows)]
        (tmp_path / f"set/{split}.tsv").write_text("\n".join(["text\tlabels", *lines]))
    result = probe(text_run, tmp_path / "set", "label", tmp_path / "r.json")
    assert result["protocol"]["metric"] == "mean average precision"
    assert result["baselines"]["tfidf"] == 1 and result["accuracy"] > 0.9
    assert result["baselines"]["majority"] == pytest.approx(sum(map(len, rows)) / 3 / 40)


def test_the_next_sentence_is_at_chance_for_noise_and_a_tie_is_a_miss():
    text = [[""] * 1500, [""] * 1500]
    rng = np.random.default_rng(0)
    assert next_sentence_hits(rng.random((3000, 3000)), text, rng).mean() == pytest.approx(
        1 / 64, abs=0.005
    )
    assert next_sentence_hits(np.eye(3000, k=1), text, rng).sum() == 2 * 2998
    assert not next_sentence_hits(np.ones((3000, 3000)), text, rng).any()


def test_a_model_learns_which_sentence_follows(text_run, text_shards, tmp_path):
    result = probe(text_run, text_shards, "next", tmp_path / "r.json")
    assert result["accuracy"] > 0.1 and result["accuracy"] > 2 * result["baselines"]["random"]
    assert result["test_files_seen_in_pretraining"] == 0


def test_sets_and_tables_are_probed_and_compared(text_run, run, text_shards, tmp_path, refusal):
    write_sets(tmp_path / "sets")
    copy = shutil.copytree(text_run, tmp_path / "run")
    result = probe(copy, tmp_path / "sets", "label", copy / "r.json")
    row = result["details"]["cpc"]
    assert result["accuracy"] == pytest.approx((row["MR"] + row["TREC"]) / 2)
    assert result["details"]["tfidf"]["TREC"] == 1 and result["per_class"]["TREC a"]["count"] == 5
    probe(copy, text_shards, "next", copy / "n.json")
    assert main(["compare", str(copy), "--out", str(tmp_path)]) == 0
    table = (tmp_path / "table.md").read_text()
    assert all(title in table for title in ("Sentence classes, MR", "Next sentence", "TF-IDF"))
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *map(",".join, labelled())]))
    command = ["--data", tmp_path / "a.csv", "--task", "label"]
    assert "not trained on text" in refusal("probe", run, *command)
    assert "--task next" in refusal("probe", copy, "--data", text_shards, "--task", "label")


def test_a_checkpoint_embeds_text_with_its_own_tokeniser(text_run, text_shards, tmp_path):
    alone = shutil.copy(text_run / "checkpoints/last.ckpt", tmp_path)
    model = cpc.load(alone)
    book = text_shards.parent / "books/book0.txt"
    (tmp_path / "lines.txt").write_text("One. Two.\n\nthe bala\n")
    for features, source, sentences, options in [
        ("c", book, read_sentences(book), []),
        ("z", tmp_path / "lines.txt", ["One. Two.", "", "the bala"], ["--lines"]),
    ]:
        command = ["embed", alone, source, "--features", features, "--out", tmp_path / features]
        assert main([*map(str, command), *options]) == 0
        want = getattr(model(model.encoder.tokenise(sentences)[None]), features)[0]
        np.testing.assert_allclose(
            np.load(tmp_path / features / f"{source.stem}.npy"), want, atol=1e-5
        )
        lines = json.loads((tmp_path / features / f"{source.stem}.lines.json").read_text())
        assert len(lines) == len(sentences) and lines == sorted(lines) and lines[0] == 1


@pytest.mark.parametrize("loss", ["nwj", "i_alpha"])
def test_text_resumes_to_the_bit(text_fit, tmp_path, loss):
    options = ["--model.loss", loss, "--model.decay_share", 0]
    for name, steps in ("a", 6), ("b", 3), ("b", 6):
        assert main(text_fit(tmp_path / name, *options, "--trainer.max_steps", steps)) == 0
    whole, resumed = (Checkpoint.read(tmp_path / name).content["state_dict"] for name in "ab")
    torch.testing.assert_close(whole, resumed, atol=0, rtol=0)
