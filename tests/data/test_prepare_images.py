"""`cpc prepare images`. Each image is one grey level, by which the tests know it again."""

import io

import numpy as np
import pytest
import scipy.io
import webdataset

from tests.data.pictures import encoded, labelled_levels, plain, prepare, tar, write

CLASSES = ["n01", "n02", "n03"]
TRAIN = {level: CLASSES[level % 3] for level in range(6)}
TEST = {101: "n03", 102: "n01", 103: "n02", 104: "n01"}
TRAIN_FILES = {f"train/{label}/{level}.JPEG": plain(level) for level, label in TRAIN.items()}
FLAT = {f"ILSVRC2012_val_{level - 100:08d}.JPEG": plain(level) for level in TEST}
FLAT_FOLDER = TRAIN_FILES | {f"val/{name}": content for name, content in FLAT.items()}
CLASS_TARS = {
    f"{label}.tar": tar({f"{n}.JPEG": plain(n) for n in TRAIN if TRAIN[n] == label})
    for label in CLASSES
}


def devkit():
    """Its numbers, like the real one's, do not follow the sorted folders."""
    rows = [(1, "n02"), (2, "n03"), (3, "n01"), (4, "n99")]
    table = np.array(rows, dtype=[("ILSVRC2012_ID", object), ("WNID", object)])[:, None]
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"synsets": table})
    folder = "ILSVRC2012_devkit_t12/data"
    return {
        f"{folder}/meta.mat": meta.getvalue(),
        f"{folder}/ILSVRC2012_validation_ground_truth.txt": b"2\n3\n1\n3\n",
    }


def lines(form, header="", ending="\n", encoding="utf-8"):
    rows = [
        form.format(name=name, stem=name[:-5], label=label, number=CLASSES.index(label))
        for name, label in zip(FLAT, TEST.values(), strict=True)
    ]
    return (header + ending.join(rows) + ending).encode(encoding)


SOURCES = {
    "folders": TRAIN_FILES | {f"Test/{c}/{n}.png": plain(n) for n, c in TEST.items()},
    "distributed": {
        "ILSVRC2012_img_train.tar": tar(CLASS_TARS),
        "ILSVRC2012_img_val.tar": tar(FLAT),
        "ILSVRC2012_img_test_v10102019.tar": tar({"test/a.JPEG": plain(250)}),
        "ILSVRC2012_devkit_t12.tar.gz": tar(devkit(), "w:gz"),
    },
    "class tars": {f"train/{name}": content for name, content in CLASS_TARS.items()}
    | {f"val/{name}": content for name, content in FLAT.items()}
    | devkit(),
    "unpacked beside its tars": FLAT_FOLDER
    | {"ILSVRC2012_img_train.tar": tar(CLASS_TARS), "ILSVRC2012_img_val.tar": tar(FLAT)}
    | devkit(),
    "a tar of the folder": {"train.tar": tar(TRAIN_FILES), "val.tar": tar(FLAT)} | devkit(),
    "wrapped": {f"set/{name}": content for name, content in FLAT_FOLDER.items()}
    | {"set/val.csv": lines("7,val/{name},{label}", ",file,class\n")},
    "doubly nested": {f"seg_train/seg_{name}": content for name, content in TRAIN_FILES.items()}
    | {f"seg_test/seg_test/{c}/{n}.png": plain(n) for n, c in TEST.items()}
    | {"seg_pred/seg_pred/a.png": plain(250)},
    "kaggle": FLAT_FOLDER
    | {"LOC_val_solution.csv": lines("{stem},{label} 1 2 3 4 ", "ImageId,PredictionString\n")},
    "class first": FLAT_FOLDER | {"val.tsv": lines("{label}\t{name}")},
    "caffe": FLAT_FOLDER | {"val.txt": lines("{name} {number}")},
    "synsets": FLAT_FOLDER | {"validation_synset_labels.txt": lines("{label}")},
    "excel": FLAT_FOLDER | {"val/labels.csv": lines('"{name}";"{label}"', "", "\r\n", "utf-16")},
}


@pytest.mark.parametrize("form", SOURCES)
def test_each_form_of_a_labelled_set_gives_the_same_labels(form, tmp_path):
    stray = {"train/.hidden/a.png": plain(251), "train/n01/._0.JPEG": b"", "README.md": b"Hello"}
    shards = prepare(tmp_path, SOURCES[form] | stray)
    assert shards.manifest.classes == {"label": CLASSES} and len(shards.index) == 10
    assert (labelled_levels(shards, "train"), labelled_levels(shards, "test")) == (TRAIN, TEST)


def test_a_part_of_the_validation_set_keeps_its_own_lines(tmp_path):
    files = {name: content for name, content in FLAT_FOLDER.items() if "00000002" not in name}
    want = {level: label for level, label in TEST.items() if level != 102}
    assert labelled_levels(prepare(tmp_path, files | devkit()), "test") == want


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({}, "--labels"),
        ({"val.txt": b"2\n3\n1\n3\n"}, "meta.mat"),
        ({"val.txt": b"n01\nn02\n"}, "2 labels for 4 images"),
        ({"val.txt": lines("{name} 1{number}")}, "no class of the training"),
        ({"val.txt": lines("{name} {label}")[:-20]}, "no label for 1 images"),
        ({"val.txt": lines("{name} {label}") + lines("{name} n01")}, "the label 'n01' here, but"),
        ({"val/n01/a.png": plain(9), "val/n7/a.png": plain(9)}, "no class of the training"),
        ({"ILSVRC2012_devkit_t12.tar.gz": tar(devkit(), "w:gz")[:99]}, "copy it again"),
        ({"train/n04.tar": CLASS_TARS["n01.tar"][:1024]}, "n04.tar is cut short"),
    ],
)
def test_labels_that_could_be_wrong_are_refused(extra, message, tmp_path, refusal):
    source = write(tmp_path / "source", FLAT_FOLDER | extra)
    assert message in refusal("prepare", "images", source, tmp_path / "shards")
    assert not (tmp_path / "shards").exists()


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_names_and_classes_may_hold_spaces_and_accents(separator, tmp_path):
    classes = ["golden", "golden retriever", "cafe\u0301"]
    files = {f"train/{name}/a.png": plain(n) for n, name in enumerate(classes)}
    files |= {f"val/my photo {n}.png": plain(n) for n in range(3)}
    rows = [
        f"my photo {n}.png{separator}{name}" for n, name in enumerate([*classes[:2], "caf\xe9"])
    ]
    shards = prepare(tmp_path, files | {"val.txt": "\n".join(rows).encode("utf-8-sig")})
    assert labelled_levels(shards, "test") == dict(enumerate([*classes[:2], "caf\xe9"]))


def test_numbers_for_named_classes_are_refused(tmp_path, refusal):
    files = {f"{name}.png": plain(0) for name in ["train/cat/a", "train/dog/a", "val/c", "val/d"]}
    source = write(tmp_path / "source", files | {"val.csv": b"file,cat,dog\nc.png,1,0\nd.png,0,1"})
    assert "--label_column" in refusal("prepare", "images", source, tmp_path / "shards")


@pytest.mark.parametrize("classes", [["plane", "train"], ["bullet_train", "cat", "test_tube"]])
def test_a_class_may_be_named_like_a_split(classes, tmp_path):
    files = {f"{name}/{n}.png": plain(n) for name in classes for n in range(3)}
    assert prepare(tmp_path, files).manifest.classes == {"label": classes}


def test_copies_and_other_files_are_counted(tmp_path, capsys):
    prepare(tmp_path, TRAIN_FILES | {"val/n01/copy.png": plain(0), "train/n01/a.CR2": b""})
    output = capsys.readouterr().out
    assert "1 test files are copies" in output and "skipped: 1 file " in output


def test_class_folders_alone_are_split_by_class_and_shuffled(tmp_path):
    files = {f"{'ab'[n // 50]}/take.{n}.png": plain(n) for n in range(100)}
    shards = prepare(tmp_path, files | {"loose.png": plain(200)})
    train, test = labelled_levels(shards, "train"), labelled_levels(shards, "test")
    assert train | test == {n: "ab"[n // 50] for n in range(100)} | {200: None}
    assert sorted(test.values()) == [*"aaaaabbbbb"]
    assert 10 < list(train.values())[:45].count("a") < 35
    samples = list(
        webdataset.WebDataset(str(shards.folder / "test-000001.tar"), shardshuffle=False)
    )
    assert {sample["png"] for sample in samples} == set(map(plain, test))


@pytest.mark.parametrize(("folders", "options"), [("..", []), ("aa", []), ("ab", ["--unlabelled"])])
def test_unlabelled_images_are_all_for_training(folders, options, tmp_path):
    files = {f"{folders[n % 2]}/{n}.png": plain(n) for n in range(20)}
    shards = prepare(tmp_path, files, *options)
    assert labelled_levels(shards, "train") == dict.fromkeys(range(20))
    assert not shards.manifest.classes


def test_no_other_split_leaks_into_training(tmp_path, capsys):
    extra = {"val/n01/a.png": plain(200), "other/a.png": plain(201), "unlabeled/a.png": plain(202)}
    shards = prepare(tmp_path, SOURCES["folders"] | extra)
    assert labelled_levels(shards, "train") == TRAIN | {202: None}
    assert labelled_levels(shards, "test") == TEST
    assert labelled_levels(shards, "dev") == {200: "n01"}
    assert "other/a.png is in no split" in capsys.readouterr().out


def test_corrupt_files_are_named_and_counted(tmp_path, capsys):
    noise = encoded(np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8), "JPEG")
    bad = {"cut.jpg": noise[:-500], "empty.png": b"", "page.jpg": b"<html>", "phone.heic": b"1"}
    (write(tmp_path / "source", bad) / "link.jpg").symlink_to("gone")
    shards, bad = prepare(tmp_path, {"good.jpg": noise}), bad | {"link.jpg": b""}
    assert len(shards.index) == 1 and shards.manifest.left_out.keys() == bad.keys()
    output = capsys.readouterr().out
    assert "left out: 5" in output and all(name in output for name in bad)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": b""}, "no file is left"),
        ({"train.tar.gz": b""}, "unpack train.tar.gz"),
        ({"val/a/a.png": plain(0)}, "is in a dev or test split"),
    ],
)
def test_a_source_with_nothing_to_train_on_is_refused(files, message, tmp_path, refusal):
    source = write(tmp_path / "source", files)
    assert message in refusal("prepare", "images", source, tmp_path / "shards")
    assert not list(tmp_path.glob("shards/*"))


def test_a_label_file_is_read_by_its_titles(tmp_path):
    files = {f"train/{number}/a.png": plain(number) for number in range(3)}
    files |= {f"val/{number}.png": plain(100 + number) for number in range(3)}
    shards = prepare(tmp_path, files | {"val.csv": b"id,fold,label\n0,0,2\n1,1,0\n2,2,1"})
    assert labelled_levels(shards, "test") == {100: "2", 101: "0", 102: "1"}


def test_tables_label_flat_images(tmp_path):
    files = {
        f"{split}/{n}.png": plain(first + n)
        for split, first in [("train", 0), ("test", 100)]
        for n in range(2)
    }
    files |= {"train/metadata.csv": b"file_name,label\n0.png,a\n1.png,b"}
    shards = prepare(tmp_path, files | {"test/metadata.csv": b"file_name,label\n0.png,b\n1.png,a"})
    assert labelled_levels(shards, "train") == {0: "a", 1: "b"}
    assert labelled_levels(shards, "test") == {100: "b", 101: "a"}


def test_a_test_folder_without_labels_is_neither_trained_nor_tested_on(tmp_path):
    files = {f"train/{n}.png": plain(n) for n in range(20)} | {"test/0.png": plain(200)}
    table = "\n".join(["id,label", *(f"{n},{'ab'[n % 2]}" for n in range(20))])
    files["trainLabels.csv"] = table.encode()
    shards = prepare(tmp_path, files, "--labels", tmp_path / "source/trainLabels.csv")
    assert sorted(labelled_levels(shards, "test").values()) == ["a", "b"]
    assert list(shards.manifest.left_out) == ["test/0.png"]


def test_masks_are_no_class_but_a_class_may_be_called_mask(tmp_path):
    files = {
        f"images/{kind}/{n}.png": plain(n + 10 * len(kind))
        for kind in ("mask", "normal")
        for n in range(3)
    }
    masks = {"annotations/trimaps/7.png": plain(1), "images/normal/2_mask.png": plain(2)}
    shards = prepare(tmp_path, files | masks | {"images/normal/7.png": plain(7)})
    assert shards.manifest.classes == {"label": ["mask", "normal"]} and len(shards.index) == 7
    assert shards.manifest.left_out.keys() == masks.keys()


def test_earlier_shards_within_the_source_are_no_class(tmp_path):
    first = prepare(tmp_path, {f"{'ab'[n % 2]}/{n}.png": plain(n) for n in range(8)})
    first.folder.rename(tmp_path / "source/earlier")
    assert prepare(tmp_path, {}).manifest == first.manifest


def test_splits_may_be_links_into_the_source(tmp_path):
    source = write(tmp_path / "source", {f"raw/{n}/a.png": plain(n) for n in range(4)})
    for number, place in enumerate(["train/a", "train/b", "test/a", "test/b"]):
        (source / place).mkdir(parents=True)
        (source / place / "patient").symlink_to(source / f"raw/{number}")
    (source / "train/a/up").symlink_to(source)
    shards = prepare(tmp_path, {})
    assert labelled_levels(shards, "train") == {0: "a", 1: "b"}
    assert labelled_levels(shards, "test") == {2: "a", 3: "b"}


def test_only_a_tables_cells_hold_tags(tmp_path):
    files = {
        f"{name}/{n}.png": plain(n + len(name))
        for name in ("bird, big", "bird, a small one")
        for n in range(3)
    }
    assert not prepare(tmp_path / "folders", files).manifest.label_sets
    files = {f"{n}.png": plain(n) for n in range(3)}
    table = b"file,tags,split\n0,a,train\n1,b,train\n2,a|b,test"
    assert len(prepare(tmp_path, files | {"metadata.csv": table}).manifest.label_sets) == 3


def test_a_class_called_masks_is_kept_where_all_classes_number_their_files(tmp_path):
    classes = ["gloves", "gowns", "masks"]
    files = {f"{classes[n % 3]}/{n // 3}.png": plain(n) for n in range(9)}
    assert prepare(tmp_path, files).manifest.classes == {"label": classes}


def test_a_nested_copy_of_the_whole_set_is_left_out(tmp_path):
    files = {f"set/{name}": content for name, content in SOURCES["folders"].items()}
    shards = prepare(tmp_path, files | {f"set/{name}": content for name, content in files.items()})
    assert (labelled_levels(shards, "train"), labelled_levels(shards, "test")) == (TRAIN, TEST)
    assert len(shards.manifest.left_out) == 10


def test_folders_within_the_classes_are_remarked_on(tmp_path, capsys):
    prepare(tmp_path, {f"{'ab'[n % 2]}/person{n % 4}/{n}.png": plain(n) for n in range(12)})
    assert "pass --pattern '{label}/{speaker}/*'" in capsys.readouterr().out
