"""Data sets as they are distributed: their folders, lists, columns and folds."""

import pytest

from cpc.data.files.plan import plan_splits
from cpc.errors import InputError
from tests.data.catalogues import catalogue_of, facts, splits_of


@pytest.mark.parametrize(
    "paths",
    [
        ("train/{}/1.wav", "dev/{}/2.wav", "test/{}/3.wav"),
        ("set/TRAIN/wav/{}/1.wav", "set/Val/wav/{}/2.wav", "set/Test/wav/{}/3.wav"),
        ("{}/training/1.wav", "{}/validation/2.wav", "{}/testing/3.wav"),
        ("train-clean-100/{}/9/1.wav", "dev-clean/{}/8/2.wav", "test-other/{}/7/3.wav"),
        ("{}/1.wav", "val/{}/2.wav", "test/{}/3.wav"),
    ],
)
def test_split_folders_count_in_any_case_and_at_any_depth(tmp_path, paths):
    rows = [
        (path.format(name), name, split)
        for path, split in zip(paths, ["train", "dev", "test"], strict=True)
        for name in ("ana", "bo")
    ]
    names = [path for path, _, _ in rows]
    assert splits_of(tmp_path, names) == {path: split for path, _, split in rows}
    assert facts(catalogue_of(tmp_path, names), "speaker") == {path: name for path, name, _ in rows}


def test_a_development_set_beside_an_evaluation_set_is_trained_on(tmp_path):
    names = ["set.dev_audio/1.wav", "set.eval_audio/2.wav"]
    assert list(splits_of(tmp_path, names).values()) == ["train", "test"]


def test_a_folder_named_like_a_split_yields_to_the_split_itself(tmp_path):
    names = ["Test/1.wav", "Training/2.wav", "test-mixtures/3.wav"]
    assert splits_of(tmp_path, names) == {"Test/1.wav": "test", "Training/2.wav": "train"}


def test_a_wrapping_folder_is_looked_through(tmp_path):
    catalogue = catalogue_of(
        tmp_path, ["sample.wav", "v/docs/c/1.wav", "v/wav/a/x/1.wav", "v/wav/b/y/1.wav"]
    )
    assert list(facts(catalogue, "speaker").values()) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "options", "label", "speaker"),
    [
        ("{}/1.wav", ["--class_folders"], "{}", None),
        ("clips/{}_ana_3.wav", ["--pattern", "{label}_{speaker}_*"], "{}", "ana"),
        ("{}/0a7c2a8d_nohash_0.wav", [], "{}", "0a7c2a8d"),
        ("TRAIN/DR1/{}/SA1.WAV", [], None, "{}"),
    ],
)
def test_paths_give_labels_and_speakers(tmp_path, name, options, label, speaker):
    words = ["go", "turn_left"]
    items = catalogue_of(tmp_path, list(map(name.format, words)), *options).items
    for item, word in zip(items, words, strict=True):
        assert item.label == (label and label.format(word))
        assert item.speaker == (speaker and speaker.format(word))


def test_a_tables_speakers_replace_the_folders(tmp_path):
    (tmp_path / "t.csv").write_text("file,speaker\n1,ana\n2,ana")
    names = ["day1/1.wav", "day2/2.wav", "day2/3.wav"]
    catalogue = catalogue_of(tmp_path, names, "--labels", tmp_path / "t.csv")
    assert facts(catalogue, "speaker") == dict.fromkeys(names[:2], "ana")


@pytest.fixture
def lists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(name)
    return tmp_path, ["a.wav", "b.wav", "c.wav"]


def test_what_a_dev_and_a_test_list_leave_over_is_train(lists):
    splits = splits_of(*lists, "--dev_list=a.txt", "--test_list=b.txt")
    assert list(splits.values()) == ["dev", "test", "train"]


def test_beside_a_train_list_the_rest_is_left_out_and_named(lists):
    catalogue = catalogue_of(*lists, "--train_list=b.txt", "--test_list=a.txt")
    assert [item.split for item in plan_splits(catalogue).items] == ["test", "train"]
    assert catalogue.left_out == {"c.wav": "is in no list"}


def test_a_data_sets_own_lists_are_found(lists, capsys):
    (lists[0] / "meta").mkdir()
    for name, list_name in ("a", "testing_list"), ("b", "validation_list"):
        (lists[0] / f"{name}.txt").rename(f"meta/{list_name}.txt")
    (lists[0] / "train.txt").write_text("Notes on training, which name no file.")
    assert list(splits_of(*lists).values()) == ["test", "dev", "train"]
    assert "The split is from" in capsys.readouterr().out
    assert set(splits_of(*lists, "--seed=1").values()) == {"train"}
    assert "not taken from" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["a.wav", "b.wav"], ["--train_list=a.txt", "--test_list=a.txt"], "split 'test' here"),
        (["train/a.wav", "test/b.wav"], ["--test_list=a.txt"], "but 'train' by an earlier"),
        (["train/a.wav", "test/b.wav"], ["--by_speaker"], "fixes its split"),
        (["a.wav", "b.wav"], ["--by_speaker"], "needs three speakers"),
        (["test/a.wav"], [], "give that split's own folder"),
        (["a.wav"], ["--pattern={colour}"], "must name some of"),
        (["a.wav"], ["--pattern={label}-*"], "no name fits"),
    ],
)
def test_sources_that_disagree_are_refused(lists, names, options, message):
    with pytest.raises(InputError, match=message):
        splits_of(lists[0], names, *options)


def test_each_splits_table_names_its_own_files(tmp_path):
    for path, label in ("train.csv", "a"), ("test/labels.csv", "b"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(f"id,label\n1,{label}")
    tables = [f"--labels={tmp_path / path}" for path in ("train.csv", "test/labels.csv")]
    catalogue = catalogue_of(tmp_path, ["test/1.wav", "train/1.wav"], *tables)
    assert facts(catalogue, "label") == {"test/1.wav": "b", "train/1.wav": "a"}


@pytest.mark.parametrize("name", ["audio/fold{fold}/{n}.wav", "{n}.wav"])
def test_published_folds_are_kept(tmp_path, name):
    folds = [10, 2, 1] * 2
    rows = [f"{n},{'ab'[n % 2]},{fold}.0" for n, fold in enumerate(folds)]
    (tmp_path / "t.csv").write_text("\n".join(["file,label,fold", *rows]))
    names = [name.format(fold=fold, n=n) for n, fold in enumerate(folds)]
    plan = plan_splits(catalogue_of(tmp_path, names, "--labels", tmp_path / "t.csv"))
    assert plan.fold_names == ["1", "2", "10"] and plan.folds.tolist() == [2, 1, 0] * 2
    assert not any(item.speaker for item in plan.items)


def test_folders_that_are_the_classes_are_not_held_out_as_speakers(tmp_path):
    names = [f"{word}/{word}{n}.wav" for word in ("go", "no", "up") for n in range(10)]
    (tmp_path / "t.csv").write_text("\n".join(f"{name},{name[:2].upper()}" for name in names))
    splits = splits_of(tmp_path, names, "--labels", tmp_path / "t.csv")
    assert sorted(name[:2] for name in names if splits[name] == "test") == ["go", "no", "up"]


def test_tables_of_labels_that_are_named_for_their_splits_give_the_split(tmp_path):
    for name, file in ("train_data", "a"), ("valid_data", "b"), ("test_data", "c"):
        (tmp_path / f"{name}.csv").write_text(f"file,label\n{file},x")
    tables = [f"--labels={path}" for path in tmp_path.glob("*.csv")]
    source = tmp_path / "audio"
    source.mkdir()
    assert list(splits_of(source, ["a.wav", "b.wav", "c.wav"], *tables).values()) == [
        "train",
        "dev",
        "test",
    ]


def test_codes_may_stand_for_the_splits(tmp_path):
    (tmp_path / "t.txt").write_text("3 a.wav\n1 b.wav\n2 c.wav")
    options = ["--labels", tmp_path / "t.txt", "--split_column=1", "--split_codes", 1, 2, 3]
    splits = splits_of(tmp_path, ["a.wav", "b.wav", "c.wav"], *options)
    assert list(splits.values()) == ["test", "train", "dev"]


def test_the_unused_columns_of_a_table_with_no_header_are_named(tmp_path, capsys):
    (tmp_path / "metadata.csv").write_text('a|"Yes, he said|yes\nb|No|no\nc|Well|well')
    names = ["a.wav", "b.wav", "c.wav"]
    assert not facts(catalogue_of(tmp_path, names), "text")
    assert "not used: '2', '3'" in capsys.readouterr().out
    assert (
        facts(catalogue_of(tmp_path, names, "--text_column=2"), "text")["a.wav"] == '"Yes, he said'
    )


def test_the_cuts_of_one_video_stay_together_in_the_speaker_task(tmp_path):
    names = [
        f"id1000{who}/v{who}{video:09}/0000{n}.wav"
        for who in range(2)
        for video in range(5)
        for n in range(3)
    ]
    splits = splits_of(tmp_path, names)
    assert len({(name[:19], split) for name, split in splits.items()}) == 10
    assert set(splits.values()) == {"train", "dev", "test"}
