"""Whatever a table, list or Kaldi file holds, it is read or refused with a message."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from cpc.data.audio import kaldi
from cpc.data.files.plan import plan_splits
from cpc.data.sentence_sets import read_sets
from cpc.errors import InputError
from cpc.tasks.probe.text import folds
from tests.data.catalogues import catalogue_of

NAMES = [f"{folder}/{number}.wav" for folder in "abc" for number in range(3)]
TITLES = ["file", "label", "speaker", "group", "split", "fold", "start", "end", "text", "is_val"]
WORDS = [*NAMES, *TITLES, "train", "dev", "test", "0", "1", "2.5", "-1", "1e999", "a|b", "|", '"']
CELLS = st.sampled_from(["", "NA", "x" * 300, *WORDS]) | st.text(max_size=3)
ROWS = st.tuples(st.sampled_from(NAMES), st.lists(CELLS, max_size=4)).map(lambda r: [r[0], *r[1]])


@st.composite
def tables(draw):
    header = draw(st.lists(st.sampled_from(TITLES), max_size=4).map(lambda rest: ["file", *rest]))
    rows = draw(st.lists(ROWS | st.lists(CELLS, max_size=4), max_size=9))
    if draw(st.booleans()):
        rows = [header, *([*row, *"1111"][: len(header)] for row in rows)]
    return "\n".join(map(draw(st.sampled_from(",;\t ")).join, rows)).encode()


@given(
    tables() | st.binary(max_size=30), st.sampled_from(["--labels", "--test_list", "--dev_list"])
)
def test_any_table_is_read_or_refused(tmp_path_factory, content, option):
    folder = tmp_path_factory.getbasetemp() / "fuzzed"
    folder.mkdir(exist_ok=True)
    for name in "table", "wav.scp", "segments", "utt2spk":
        (folder / name).write_bytes(content)
    (folder / "sentences").write_bytes(content + (b"\n" + content.partition(b"\n")[2]) * 20)
    with contextlib.suppress(InputError):
        plan = plan_splits(catalogue_of(folder, NAMES, option, folder / "table"))
        assert len(plan.items) == len(plan.splits) > 0
    with contextlib.suppress(InputError):
        assert folds.assign_folds(*read_sets(folder / "sentences"), 0).is_tested.any()
    with contextlib.suppress(InputError):
        assert kaldi.read_folders(folder, ["wav.scp"])
