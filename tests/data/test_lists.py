import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpc.data.audio import phones
from cpc.data.files.names import Names, read_list
from cpc.data.files.splitting import hold_out
from cpc.data.shards.manifest import SPLITS
from cpc.errors import InputError
from tests.data.recordings import prepare, tone, write

FILES = ["19/198/19-198-0001.flac", "19/198/19-198-0002.flac"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "19-198-0001\n19-198-0002",
        "19-198-0001 \r\n\r\n\t19-198-0002\r\n",
        '"19-198-0001";\n"19-198-0002";\n;\n',
        "19\\198\\19-198-0001.FLAC\n/corpus/19/198/19-198-0002.wav\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    assert read_list(tmp_path / "list", Names(FILES)) == (set(FILES), [])


def test_a_name_that_fits_two_files_is_refused():
    names = Names(["a/1.wav", "b/1.wav"])
    assert names.find("b/1", "here") == "b/1.wav"
    assert Names(["1.wav", "a/1.wav"]).find("a/1", "here") == "a/1.wav"
    with pytest.raises(InputError, match=r"could be a/1\.wav or b/1\.wav"):
        names.find("1", "here")


def test_a_name_is_found_as_windows_and_spreadsheets_change_it():
    names = Names(["x/007.wav", "x/Take.wav", "y/take.wav", "y/take.flac", "y/TAKE.flac"])
    assert names.find("7", "here") == "x/007.wav" == names.find("C:\\X\\007.WAV", "here")
    assert names.find("Take", "here") == "x/Take.wav"
    assert [names.find(each, "here") for each in ("y/take.flac", "TAKE")] == [
        "y/take.flac",
        "y/TAKE.flac",
    ]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        write(tmp_path / f"audio/{name}.wav", tone(2000))
        (tmp_path / f"{name}.txt").write_text(name)
    return tmp_path


def test_lists_decide_the_split_and_the_rest_is_named(corpus):
    shards = prepare(corpus, "--train_list", "b.txt", "--test_list", "a.txt")
    assert [shards.name(*shards.items(split)) for split in ("train", "test")] == ["b.wav", "a.wav"]
    assert shards.manifest.left_out == {"c.wav": "is in no list"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--train_list", "a.txt", "--test_list", "a.txt"], "keep it in one"),
        (["--train_list", "a.txt"], "give both"),
        (["--train_list", "a.txt", "--test_list", "gone.txt"], "gone.txt: No such file"),
        (["--alignments", "audio"], "holds no .TextGrid"),
        (["--tier", "phones"], "add --alignments"),
        (["--by_speaker"], "needs three speakers"),
        (["--alignment", "a.txt"], "did you mean --alignments?"),
    ],
)
def test_bad_options_are_refused(corpus, refusal, options, message):
    assert message in refusal("prepare", "audio", "audio", "shards", *options)


def test_labels_of_the_wrong_length_name_the_file(corpus, refusal):
    assert phones.label_count(2000) == 11
    (corpus / "labels").write_text("b" + " 1" * 13)
    line = refusal("prepare", "audio", "audio", "shards", "--alignments", "labels")
    assert "b.wav has 13 labels where its 2000 samples need 11" in line


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.integers(0, 9))
def test_holding_out_is_seeded_and_leaves_every_group_a_member(groups, seed):
    groups = np.array(groups)
    is_held = hold_out(groups, share=0.1, seed=seed)
    assert np.array_equal(is_held, hold_out(groups, share=0.1, seed=seed))
    assert set(groups[~is_held]) == set(groups)
    assert is_held.sum() == min(len(groups) - len(set(groups)), max(1, round(0.1 * len(groups))))


def write_speakers(root, speakers=10, files=10):
    for number in range(speakers * files):
        write(root / f"audio/{number % speakers}/{number}.wav", tone(500 + number))


def names_by_split(shards):
    return {split: {*map(shards.name, shards.items(split))} for split in SPLITS}


def test_the_drawn_split_is_seeded_and_covers_every_speaker(tmp_path):
    write_speakers(tmp_path)
    draws = []
    for options in [], ["--seed", 0], ["--seed", 1]:
        draws.append(names_by_split(prepare(tmp_path, *options)))
        shutil.rmtree(tmp_path / "shards")
    assert draws[0] == draws[1] != draws[2]
    assert [len(each) for each in draws[0].values()] == [80, 10, 10]
    assert all(len({name[0] for name in each}) == 10 for each in draws[0].values())


def test_a_split_by_speaker_shares_none(tmp_path):
    write_speakers(tmp_path, files=3)
    splits = names_by_split(prepare(tmp_path, "--by_speaker")).values()
    speakers = [{name[0] for name in each} for each in splits]
    assert [len(each) for each in speakers] == [8, 1, 1] and len(set().union(*speakers)) == 10


def test_no_copy_of_a_training_file_is_drawn_for_testing(tmp_path):
    for number in range(30):
        for name in f"{number}.wav", f"{number}.ogg" if number % 2 else f"copy of {number}.flac":
            write(tmp_path / "audio" / name, np.rint(2**15 * tone(500 + number)).astype(np.int16))
    shards = prepare(tmp_path)
    prints = {split: {*shards.index["fingerprint"][shards.items(split)]} for split in SPLITS}
    assert len(shards.index) == 60 and not prints["train"] & (prints["dev"] | prints["test"])
    lengths = {split: {*shards.index["length"][shards.items(split)]} for split in SPLITS}
    assert not lengths["train"] & (lengths["dev"] | lengths["test"])


def test_copies_of_every_file_leave_the_shares_as_they_are(tmp_path):
    write_speakers(tmp_path, speakers=2)
    for path in list(tmp_path.rglob("*.wav")):
        shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    shards = prepare(tmp_path)
    assert [len(each) for each in names_by_split(shards).values()] == [32, 4, 4]
    assert [len({*shards.index["length"][shards.items(each)]}) for each in SPLITS] == [16, 2, 2]
