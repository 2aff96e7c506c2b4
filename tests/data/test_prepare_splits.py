"""`cpc prepare audio` on real files: splits, copies, segments, Kaldi's folders and transcripts."""

import shutil

import numpy as np
import pytest

from cpc.data.audio import phones
from cpc.data.loading.held_out import choose_files
from cpc.data.shards.manifest import SPLITS
from tests.data.recordings import prepare, tone, waveforms, write


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_speakers(root, speakers=10, files=10):
    """Also writes a table in which each speaker has one of two labels."""
    for number in range(speakers * files):
        write(root / f"audio/{number % speakers}/{number}.wav", tone(500 + number))
    rows = [f"{number},{'ab'[number % speakers % 2]}" for number in range(speakers * files)]
    (root / "labels.csv").write_text("\n".join(["file,label", *rows]))


def names_by_split(shards):
    return {split: {*map(shards.name, shards.items(split))} for split in SPLITS}


def speakers_of(shards, items):
    return set(shards.index["group"][items].tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--test_list", "gone.txt"], "gone.txt: No such file"),
        (["--alignments", "audio"], "holds no .TextGrid"),
        (["--tier", "phones"], "add --alignments"),
        (["--alignment", "a.txt"], "did you mean --alignments?"),
        (["--alignments", "labels"], "b.wav has 13 labels where its 2000 samples need 11"),
    ],
)
def test_bad_options_are_refused(tmp_path, refusal, options, message):
    write(tmp_path / "audio/b.wav", tone(2000))
    assert phones.label_count(2000) == 11
    (tmp_path / "labels").write_text("b" + " 1" * 13)
    assert message in refusal("prepare", "audio", "audio", "shards", *options)


def test_with_no_labels_the_split_is_seeded_and_covers_every_speaker(tmp_path):
    write_speakers(tmp_path)
    draws = []
    for options in [], ["--seed", 0], ["--seed", 1]:
        draws.append(names_by_split(prepare(tmp_path, *options)))
        shutil.rmtree(tmp_path / "shards")
    assert draws[0] == draws[1] != draws[2]
    assert [len(names) for names in draws[0].values()] == [80, 10, 10]
    assert all(len({name[0] for name in names}) == 10 for names in draws[0].values())


def test_shards_mix_their_speakers(tmp_path):
    write_speakers(tmp_path)
    shards = prepare(tmp_path)
    assert len(speakers_of(shards, shards.items("train")[:16])) > 6


def test_labels_are_tested_on_new_speakers_and_speakers_on_unheard_files(tmp_path):
    write_speakers(tmp_path, speakers=20)
    shards = prepare(tmp_path, "--labels=labels.csv")
    sides = [speakers_of(shards, shards.items(split)) for split in SPLITS]
    assert [len(side) for side in sides] == [12, 4, 4] and len(set().union(*sides)) == 20
    ((train, test),) = shards.trials("speaker")
    assert len(speakers_of(shards, train)) == len(speakers_of(shards, test)) == 20
    assert not {*shards.pretraining_items()} & {*test, *shards.items("test")}


@pytest.mark.parametrize(
    ("option", "trials", "shared"),
    [("--seed=0", 5, 0), ("--by_speaker", 1, 0), ("--by_file", 1, 10)],
)
def test_few_speakers_are_cross_validated_unless_an_option_says_otherwise(
    tmp_path, option, trials, shared
):
    write_speakers(tmp_path)
    shards = prepare(tmp_path, "--labels=labels.csv", option)
    assert len(shards.trials("label")) == trials
    assert len(shards.shared_in_test("label", shards.index["group"])) == shared


@pytest.mark.parametrize("speakers", [2, 5])
def test_no_copy_of_a_training_file_is_drawn_for_testing(tmp_path, speakers):
    """Copies have other names and formats, and with five speakers, also another speaker."""
    for number in range(30):
        samples = np.rint(2**15 * tone(500 + number)).astype(np.int16)
        copy = f"{number}.aiff" if number % 2 else f"copy of {number}.flac"
        write(tmp_path / f"audio/{number % speakers}/{number}.wav", samples)
        write(tmp_path / f"audio/{(number + 2) % speakers}/{copy}", samples)
    names = [path.relative_to(tmp_path / "audio") for path in tmp_path.glob("audio/*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(f"{n},{len(str(n)) % 2}" for n in names))
    shards = prepare(tmp_path, "--labels=labels.csv")
    assert len({*shards.index["length"]}) == 30
    assert len(shards.index) + len(shards.manifest.left_out) == 60
    for task in "label", "speaker":
        assert shards.trials(task) and not len(shards.shared_in_test(task, shards.index["length"]))


def test_copies_of_every_file_leave_the_shares_as_they_are(tmp_path):
    write_speakers(tmp_path, speakers=2)
    for path in list(tmp_path.rglob("*.wav")):
        shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    shards = prepare(tmp_path)
    assert [len(names) for names in names_by_split(shards).values()] == [32, 4, 4]
    assert [len({*shards.index["length"][shards.items(split)]}) for split in SPLITS] == [16, 2, 2]


def test_the_faults_of_a_data_sets_own_split_are_named_and_kept(tmp_path, capsys):
    for name, samples in {"train/a/1": 500, "train/b/2": 600, "test/a/3": 500}.items():
        write(tmp_path / f"audio/{name}.wav", tone(samples))
    (tmp_path / "labels.csv").write_text("1,x\n2,y\n3,x")
    assert len(prepare(tmp_path, "--labels=labels.csv").items("test")) == 1
    output = capsys.readouterr().out
    assert "1 test files are copies" in output and "1 test speakers are also in train" in output


@pytest.mark.parametrize(("speakers", "are_whole"), [(39, False), (40, True)])
def test_validation_files_are_whole_speakers_where_there_are_enough(tmp_path, speakers, are_whole):
    write_speakers(tmp_path, speakers=speakers, files=8)
    shards = prepare(tmp_path)
    held = choose_files(shards, None)
    rest = np.setdiff1d(shards.pretraining_items(), held)
    assert speakers_of(shards, held).isdisjoint(speakers_of(shards, rest)) == are_whole
    assert 16 <= len(held) <= 32 and len(choose_files(shards, 5)) == 5


RAMP = np.arange(32000, dtype=np.int16)


def test_a_tables_times_cut_recordings_which_stay_within_one_split(tmp_path):
    rows = ["file,onset,offset,label"]
    for number in range(3):
        write(tmp_path / f"audio/{number}.wav", RAMP + number)
        rows += [f"{number}.wav,0,0.5,a", f'{number}.wav,"1,25",2.1,b']
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    shards = prepare(tmp_path, "--labels=labels.csv")
    assert np.array_equal(waveforms(shards)["1.wav@1.25-2.1"] * 2**15, RAMP[20000:] + 1)
    assert [{shards.name(item)[0] for item in test} for _, test in shards.trials("label")].count(
        {"1"}
    )
    assert not list(shards.folder.glob("*.partial"))


def test_times_that_are_not_about_the_files_stop_even_skip_bad(tmp_path, refusal):
    write(tmp_path / "audio/a.wav", RAMP)
    (tmp_path / "labels.csv").write_text("slice_file_name,start,end,class\na.wav,58.5,62.5,dog")
    command = "prepare", "audio", "audio", "shards", "--labels=labels.csv", "--skip_bad"
    assert "pass --start_column none" in refusal(*command)
    assert prepare(tmp_path, "--labels=labels.csv", "--start_column=none").index["length"] == 32000


def write_kaldi(folder, **files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)


def test_kaldi_folders_give_utterances_speakers_splits_and_transcripts(tmp_path):
    write(tmp_path / "wav/long take.wav", RAMP)
    write(tmp_path / "wav/other.flac", RAMP[:800])
    write_kaldi(
        tmp_path / "audio/train_si84",
        wav_scp="rec wav/long take.wav",
        segments="a-1 rec 0.0 0.5\nb-1 rec 1.0 2.0",
        utt2spk="a-1 ana\nb-1 bo",
        text='a-1 HELLO, "YOU"\nb-1',
    )
    write_kaldi(tmp_path / "audio/eval92", wav_scp="c-1 flac -c -d -s wav/other.flac |")
    (tmp_path / "phones.ctm").write_text("b-1 1 0.0 1.0 AA\nc-1 1 0 0.05 B")
    shards = prepare(tmp_path, "--alignments=phones.ctm")
    assert names_by_split(shards) == {"train": {"a-1", "b-1"}, "dev": set(), "test": {"c-1"}}
    assert np.array_equal(waveforms(shards)["b-1"] * 2**15, RAMP[16000:])
    item = {shards.name(item): item for item in range(3)}
    assert shards.read(item["a-1"], "txt") == b'HELLO, "YOU"'
    assert shards.groups[shards.index["group"][item["b-1"]]] == "bo"
    assert len(phones.read(shards, item["b-1"])) == 98


@pytest.mark.parametrize("pipe", ["touch ran |", "sox a.wav -t wav - speed 0.9 |", "|"])
def test_a_kaldi_pipe_is_never_run(tmp_path, refusal, pipe):
    write_kaldi(tmp_path / "audio", wav_scp=f"a {pipe}")
    assert "line 1 is a command" in refusal("prepare", "audio", "audio", "shards")
    assert not (tmp_path / "ran").exists()


def test_transcripts_beside_the_recordings_are_kept(tmp_path):
    texts = {"19-1.trans.txt": "19-1-0 ONE TWO", "b.lab": "three", "c.TXT": "0 500 Four."}
    for number, name in enumerate(["19-1-0", "b", "c", "d"]):
        write(tmp_path / f"audio/x/{name}.wav", tone(500 + number))
    for name, text in (texts | {"d.txt": "0.0\t0.1\ta"}).items():
        (tmp_path / "audio/x" / name).write_text(text)
    shards = prepare(tmp_path)
    got = {shards.name(item): shards.read(item, "txt") for item in range(4)}
    assert [got[name] for name in sorted(got)] == [b"ONE TWO", b"three", b"Four.", b""]
