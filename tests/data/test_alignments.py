import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid as praatio

from cpc.data.audio import phones
from cpc.data.audio.alignments import read_alignments
from cpc.data.audio.decoding import SUFFIXES
from cpc.data.audio.intervals import BLANK, read_textgrid
from cpc.data.files.names import Names
from cpc.errors import InputError
from tests.data.recordings import prepare, textgrid

FILES = ["19/198/19-198-0001.flac", "19/198/take 2.flac"]
SPOKEN = [(0, 0.03, ""), (0.03, 0.06, "AH0"), (0.06, 0.1, "ʃ")]
FRAMES = ["(blank)"] * 2 + ["AH0"] * 3 + ["ʃ"] * 3  # Their centres are 12.5 ms, 22.5 ms and so on.


def per_frame(path, recording=FILES[0], samples=1600, **options):
    classes, of = read_alignments(path, Names(FILES, SUFFIXES), **options)
    return [classes[number] if number >= 0 else None for number in of[recording].per_frame(samples)]


@pytest.mark.parametrize("line", ["take 2 0 7 7", "take 2\t0\t7\t7\t\t", '"take 2",0,7,7'])
def test_the_papers_format_takes_any_usual_separator(tmp_path, line):
    (tmp_path / "labels").write_text(line + "\r\n")
    (tmp_path / "names").write_text("SIL 0\nAA 1\nB 7\n")
    assert per_frame(tmp_path / "labels", FILES[1], 720) == ["0", "7", "7"]
    named = per_frame(tmp_path / "labels", FILES[1], 720, phone_names=tmp_path / "names")
    assert named == ["SIL", "B", "B"]


def test_a_name_that_could_end_at_two_places_is_refused(tmp_path):
    (tmp_path / "labels").write_text("take 2 0 7 7")
    with pytest.raises(InputError, match="could be of"):
        read_alignments(tmp_path / "labels", Names(["take.wav", "take 2.wav"], SUFFIXES))


@pytest.mark.parametrize("labels", ["0 AA", "0 -1", "0 1.5", "0 99999", "0\n19-198-0001 1"])
def test_a_bad_label_names_its_line(tmp_path, labels):
    (tmp_path / "labels").write_text(f"19-198-0001 {labels}")
    with pytest.raises(InputError, match=r"labels, line \d"):
        read_alignments(tmp_path / "labels", Names(FILES, SUFFIXES))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["19/198/19-198-0001.TextGrid", "19/19-198-0001.textgrid"])
def test_a_textgrid_labels_each_frame_by_its_centre(tmp_path, name, encoding):
    (tmp_path / name).parent.mkdir(parents=True)
    text = textgrid(words=[(0, 0.1, "ash")], phones=SPOKEN).replace("\n", "\r\n")
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert per_frame(tmp_path) == FRAMES == per_frame(tmp_path / name)
    assert per_frame(tmp_path, plain=True)[2] == "AH"
    assert per_frame(tmp_path, tiers=["words"]) == ["ash"] * 8
    with pytest.raises(InputError, match=r"lasts 0\.50 s but has labels to 0\.10 s"):
        per_frame(tmp_path, samples=8000)


def test_another_folders_textgrid_labels_nothing_here(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.TextGrid").write_text(textgrid(phones=[(0, 1, folder)]))
    assert read_alignments(tmp_path, Names(["b/1.wav"], SUFFIXES)).classes == ["b"]
    with pytest.raises(InputError, match="labels none"):
        read_alignments(tmp_path, Names(["c/1.wav"], SUFFIXES))


def test_several_speakers_tiers_merge_only_on_request(tmp_path):
    other = [(0, 0.02, "m"), (0.02, 0.08, ""), (0.08, 0.1, "n")]
    tiers = {"A - phone": SPOKEN, "B - phone": other}
    (tmp_path / "19-198-0001.TextGrid").write_text(textgrid(**tiers))
    with pytest.raises(InputError, match="'A - phone', 'B - phone'; choose with --tier"):
        per_frame(tmp_path)
    assert per_frame(tmp_path, tiers=["* - phone"]) == ["m", *FRAMES[1:7], None]


def test_ctm_leaves_its_gaps_unlabelled(tmp_path):
    lines = ";; a comment\n19-198-0001 1 0.03 0.03 AH0 0.9\n\n"
    lines += '19-198-0001\tA\t0,06\t0,04\tʃ\n"take 2" 1 0 1 x'
    (tmp_path / "a.ctm").write_text(lines)
    assert per_frame(tmp_path / "a.ctm") == [None, None, *FRAMES[2:]]
    with pytest.raises(InputError, match=r"lasts 0\.10 s but has labels to 1\.00 s"):
        per_frame(tmp_path / "a.ctm", FILES[1])
    (tmp_path / "a.ctm").write_text(lines + "\n19-198-0001 0.1 0.2 AH")
    with pytest.raises(InputError, match="line 6 is not CTM"):
        per_frame(tmp_path / "a.ctm")


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 30), st.integers(0, 2)), min_size=1))
def test_a_frame_has_a_label_only_if_its_intervals_agree(intervals):
    times = np.array([(start, start + length) for start, length, _ in intervals]) / 1000
    labels = np.array([interval[2] for interval in intervals], np.int16)
    got = phones.Timed(labels, times, labels < 0).per_frame(2000)
    for frame, label in enumerate(got):
        covering = {c for a, length, c in intervals if a <= 10 * frame + 12.47 < a + length}
        assert label == (covering.pop() if len(covering) == 1 else -1)


def test_real_textgrids(real_data, tmp_path):
    folder = real_data / "textgrids"
    short, long = (read_textgrid(folder / f"{n}.TextGrid", ()) for n in ("mary", "mary_longfile"))
    assert [interval.label for interval in short] == [interval.label for interval in long] and len(
        short
    ) == 16
    for name in "FR001_5", "bobby_phones_elan", "mfa_test":
        assert len(read_textgrid(folder / f"{name}.TextGrid", ())) > 10
    with pytest.raises(InputError, match="Gary Salvi - phone"):
        read_textgrid(folder / "fave_test.TextGrid", ())
    (tmp_path / "audio").symlink_to(folder)
    shards = prepare(tmp_path, "--alignments", folder)
    labels = phones.read(shards, 0)
    assert len(labels) == phones.label_count(shards.index["length"][0]) and labels.min() == 0


@pytest.mark.parametrize("form", ["short_textgrid", "long_textgrid"])
@given(labels=st.lists(st.text('ab "!=[]1.\n', max_size=6), min_size=1, max_size=5))
def test_a_textgrid_is_read_as_praatio_wrote_it(tmp_path_factory, form, labels):
    labels = [label.strip() for label in labels]
    entries = [(number / 4, (number + 1) / 4, label) for number, label in enumerate(labels)]
    grid, path = praatio.Textgrid(), tmp_path_factory.getbasetemp() / f"{form}.TextGrid"
    grid.addTier(praatio.PointTier("tones", [(0.1, "H")], 0, len(labels) / 4))
    grid.addTier(praatio.IntervalTier("phones", entries))
    grid.save(str(path), form, includeBlankSpaces=False)
    assert read_textgrid(path, ()) == [(*times, label or BLANK) for *times, label in entries]


def test_a_textgrids_times_may_be_negative_or_have_exponents(tmp_path):
    entries = [(-0.3, 6.25e-05, "a"), (6.25e-05, 1, "b")]
    lines = [f'intervals [1]:\nxmin = {a} \nxmax = {b} \ntext = "{c}"' for a, b, c in entries]
    head = "xmin = -0.3\nxmax = 1\ntiers? <exists>\nsize = 1\nitem []:\nitem [1]:\n"
    tier = 'class = "IntervalTier"\nname = "phones"\nxmin = -0.3\nxmax = 1\nintervals: size = 2\n'
    path = tmp_path / "a.TextGrid"
    path.write_text(head + tier + "\n".join(lines))
    assert read_textgrid(path, ()) == entries
    path.write_text(head + tier + lines[0])
    with pytest.raises(InputError, match="no whole TextGrid"):
        read_textgrid(path, ())


@pytest.mark.parametrize(
    "files",
    [
        {"s/a.PHN": "0 3200 h#\n3200 8000 iy\n", "s/a.TXT": "0 8000 She."},
        {"s/a.txt": "0,000000\t0,200000\th#\r\n\\\t100.0\t900.0\r\n0.2\t0.5\tiy\r\n"},
    ],
    ids=["TIMIT", "Audacity"],
)
def test_labels_beside_the_audio(tmp_path, files):
    (tmp_path / "s").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    classes, of = read_alignments(tmp_path, Names(["s/a.WAV"], SUFFIXES))
    assert [classes[label] for label in of["s/a.WAV"].per_frame(8000)] == ["h#"] * 19 + ["iy"] * 29
