import re

import numpy as np
import pytest

from cpc import subwords
from cpc.cli import main
from cpc.data import passages
from cpc.data.books import first_lines, read_sentences
from cpc.data.decoders import Crops, SentenceWindows
from cpc.data.sentence_sets import read_sets
from cpc.data.shards import Shards
from cpc.errors import InputError
from tests.data.stories import labelled, write_books, write_sets

WRAPPED = """CHAPTER I

"Is Mr. Brown at the café? I must
see him," said Zoë.  Nobody
knew.

* * *
"""
SENTENCES = ["CHAPTER I", "Is Mr. Brown at the café?", "I must see him, said Zoë.", "Nobody knew."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_book_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    marks = [
        f"Legal words.\n*** {mark} OF THE PROJECT GUTENBERG EBOOK X ***\n"
        for mark in ("START", "END")
    ]
    for text in WRAPPED, marks[0] + WRAPPED + marks[1].partition("\n")[2] + "More of them.":
        (tmp_path / "a.txt").write_bytes(text.replace("\n", ending).encode(encoding))
        assert read_sentences(tmp_path / "a.txt") == SENTENCES


def test_joined_books_and_single_quotes_lose_no_sentence(tmp_path):
    book = "Head.\n*** START OF THE PROJECT GUTENBERG\n{}\n*** END OF THE PROJECT GUTENBERG\n"
    (tmp_path / "a.txt").write_text(
        book.format("'It's late. Stop!' he cried.") + book.format("Two.")
    )
    assert read_sentences(str(tmp_path / "a.txt")) == ["It's late.", "Stop! he cried.", "Two."]


def test_each_sentence_is_traced_to_its_line(tmp_path):
    lines = [
        "Notice.",
        "*** START OF THE PROJECT GUTENBERG EBOOK ***",
        "",
        '"It is late',
        'now." Go.',
    ]
    (tmp_path / "a.txt").write_text("\n".join([*lines, "", "* * *", "", "It is late now."]))
    assert read_sentences(tmp_path / "a.txt") == ["It is late now.", "Go.", "It is late now."]
    assert first_lines(tmp_path / "a.txt") == [4, 5, 9]


def test_the_sentences_of_a_real_book_begin_on_their_lines(real_data):
    path = min((real_data / "gutenberg").glob("*.txt"))
    lines = path.read_text("latin-1").split("\n")
    for sentence, number in zip(read_sentences(path), first_lines(path), strict=True):
        assert re.search(r"[^\W_]+", sentence)[0] in lines[number - 1]


def test_a_book_of_one_sentence_a_line_keeps_its_lines(tmp_path):
    lines = ["he left .", "did she ?", "no , she stayed ."]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert read_sentences(tmp_path / "a.txt") == lines


def test_books_stay_whole_and_apart(tmp_path, monkeypatch, refusal):
    monkeypatch.setattr(passages, "MAX_SENTENCES", 40)
    books = tmp_path / "books"
    write_books(books)
    (books / "copy.txt").write_bytes((books / "book0.txt").read_bytes().replace(b"\n", b"\r\n"))
    (books / "README.txt").write_text("No book. None at all.")
    (books / "zip.txt").write_bytes(b"PK\0\0")
    command = ["prepare", "text", str(books), str(tmp_path / "shards")]
    assert "zip.txt is not plain text" in refusal(*command)
    assert main([*command, "--skip_bad"]) == 0
    shards = Shards(tmp_path / "shards")
    assert shards.manifest.left_out.keys() == {"copy.txt", "zip.txt"}
    assert [len(shards.items(split)) for split in ("train", "dev", "test")] == [8, 4, 4]
    for number, name in enumerate(shards.groups):
        items = np.flatnonzero(shards.index["group"] == number)
        text = [sentence for item in items for sentence in passages.read_text(shards, item)]
        assert text == read_sentences(books / name) and len({*shards.index["split"][items]}) == 1

    want = subwords.encode(shards.tokeniser(), passages.read_text(shards, 0)[-3:])
    crops = Crops(np.array([0]), shards.index["length"][:1] - 3, None)
    for width in 4, 30:
        window = SentenceWindows(5, width).decode(shards, crops)[0].tolist()
        assert window == [(tokens + [0] * width)[:width] for tokens in [*want, [], []]]


def test_tokenised_and_plain_text_give_the_same_subwords(text_shards):
    plain, spaced = "Don’t go, “Bala” (42)!", "do n't go , bala ( 42 ) !"  # noqa: RUF001
    first, second, unseen = subwords.encode(
        Shards(text_shards).tokeniser(), [plain, spaced, "猫 狗"]
    )
    assert first == second and len(set(unseen)) > 3


def test_a_line_of_a_set_ends_only_at_a_line_feed(tmp_path):
    write_sets(tmp_path / "sets")
    reviews, questions = read_sets(tmp_path)
    assert (reviews.name, len(reviews.sentences), reviews.sentences[-1][0]) == ("MR", 62, "é")
    assert list(zip(questions.sentences, questions.labels, strict=True)) == labelled()
    assert [item.split for item in questions.items[-11:]] == ["train"] + ["test"] * 10
    (tmp_path / "sets/TREC.test").unlink()
    with pytest.raises(InputError, match=r"exactly one TREC\.test"):
        read_sets(tmp_path)


@pytest.mark.parametrize(
    ("header", "form", "titles"),
    [
        ("", "{0},{1}", {"text": "1"}),
        ("mood;words\r\n", '{1};"{0}"', {"label": "mood"}),
        ("id\tLabel\tText\n", "7\t{1}\t{0}", {}),
        ("link,headline,category\n", "https://example.org/" + "x" * 99 + ",{0},{1}", {}),
    ],
)
def test_a_table_of_sentences_goes_by_its_titles(tmp_path, header, form, titles):
    (tmp_path / "a.csv").write_text(header + "\n".join(form.format(*pair) for pair in labelled()))
    (table,) = read_sets(tmp_path / "a.csv", titles)
    assert list(zip(table.sentences, table.labels, strict=True)) == labelled()


@pytest.mark.parametrize("header", ["", "id,label\n", "file,label\n", ",text\n"])
def test_a_table_that_may_hold_no_sentences_is_refused(tmp_path, header):
    (tmp_path / "a.csv").write_text(header + "\n".join(f"{n % 6},{'ab'[n % 2]}" for n in range(60)))
    with pytest.raises(InputError, match=r"has the columns .* --(text|label)_column TITLE"):
        read_sets(tmp_path / "a.csv")


def test_the_five_sets_have_their_published_sizes(real_data):
    sizes = {found.name: len(found.labels) for found in read_sets(real_data / "sentences")}
    assert sizes == {"MR": 10662, "CR": 3771, "Subj": 10000, "MPQA": 10603, "TREC": 5952}


@pytest.mark.parametrize(
    ("header", "form"), [("index\tsentence", "{0}\t{1}"), ("label\ttext", "-1\t{1}")]
)
def test_a_test_table_with_hidden_labels_is_left_out(tmp_path, header, form):
    for split in "train", "dev":
        (tmp_path / f"{split}.tsv").write_text(
            "\n".join(["sentence\tlabel", *map("\t".join, labelled())])
        )
    rows = [form.format(number, text) for number, (text, _) in enumerate(labelled())]
    (tmp_path / "test.tsv").write_text("\n".join([header, *rows]))
    assert {item.split for item in read_sets(tmp_path)[0].items} == {"train", "dev"}


def test_a_header_of_unknown_titles_is_no_class(tmp_path):
    for split in "train", "test":
        (tmp_path / f"{split}.csv").write_text(
            "\n".join(["Words,Mood", *map(",".join, labelled())])
        )
    assert read_sets(tmp_path, {"text": "1"})[0].classes.names == ["a", "b"]
