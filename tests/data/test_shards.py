import inspect
import re
import tempfile
import textwrap

import pytest

from cpc.data.shards import Sample, Shards, ShardWriter, fingerprint


def test_the_example_of_the_writer_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    example = re.search(r"```python\n(.*?)```", inspect.getdoc(ShardWriter), re.DOTALL)[1]
    exec(textwrap.dedent(example), {})


@pytest.mark.parametrize(
    ("train", "test", "task", "expected"),
    [
        ([0, 1, 2], [1, 1, 2, 3], "label", 2),
        ([0, 1], [2, 3], "label", 0),
        ([0, 1], [0, 1], "speaker", 0),
        ([0, 0], [0], "label", 0),
    ],
)
def test_shared_speakers_are_counted_unless_sharing_is_expected(
    tmp_path, train, test, task, expected
):
    speakers = [f"speaker{number}" for number in range(max(train + test) + 1)]
    with ShardWriter(tmp_path, []) as writer:
        for split, groups in ("train", train), ("test", test):
            writer.write(
                Sample("a", split, 1, {}, fingerprint(b""), group=group, label=0)
                for group in groups
            )
        writer.finish("series", {"speaker": speakers, "label": ["only"]}, {})
    assert Shards(tmp_path).shared_speakers(task) == expected
