import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpc.data import phones
from cpc.data.lists import Names, read_alignments, read_list
from cpc.data.splits import hold_out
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


@pytest.mark.parametrize(
    "line", ["19-198-0001 0 7 7", "19-198-0001\t0\t7\t7\t\t", "19-198-0001,0,7,7"]
)
def test_alignments_take_any_usual_separator(tmp_path, line):
    (tmp_path / "labels").write_text(line + "\r\n")
    assert read_alignments(tmp_path / "labels", Names(FILES))[FILES[0]].tolist() == [0, 7, 7]


@pytest.mark.parametrize("labels", ["0 AA", "0 -1", "0 1.5", "0 99999", "0\n19-198-0001 1"])
def test_a_bad_label_names_its_line(tmp_path, labels):
    (tmp_path / "labels").write_text(f"19-198-0001 {labels}")
    with pytest.raises(InputError, match=r"labels, line \d"):
        read_alignments(tmp_path / "labels", Names(FILES))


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
    assert shards.manifest.left_out == {"c.wav": "is in neither list"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--train_list", "a.txt", "--test_list", "a.txt"], "keep it in one"),
        (["--train_list", "a.txt"], "give both"),
        (["--train_list", "a.txt", "--test_list", "gone.txt"], "gone.txt: No such file"),
        (["--alignments", "audio"], "is a folder"),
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
