"""The splitting of a book into sentences."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import sentencex

from cpc.data.files.text import read_text
from cpc.errors import InputError

SUFFIXES = (".txt",)
MAX_MEGABYTES = 256
# The splitter would keep a quoted speech in one piece. An apostrophe within a word stays.
_QUOTES = re.compile(r"[\"“”„«»]|(?<!\w)['‘’]|['‘’](?!\w)")  # noqa: RUF001
_LINE_END = re.compile(r"[.!?。！？…][)\s]*$")  # noqa: RUF001
_NO_LETTER = re.compile(r"[\W_]+")
_GUTENBERG = re.compile(r"^\*\*\* ?(START|END) OF TH.*PROJECT GUTENBERG.*$", re.MULTILINE)


def read_sentences(path: str | Path, *, language: str = "en") -> list[str]:
    """Read a book's sentences, without quotation marks or Project Gutenberg's boilerplate."""
    return _sentences_of(_plain_text(Path(path)), language)


def first_lines(path: Path) -> list[int]:
    """Return the line of the file, from 1, on which each of its English sentences begins."""
    text = _plain_text(path)
    # Splitting drops only spaces and punctuation, so counting the letters finds the place.
    line_ends = np.cumsum([_count_letters(line) for line in text.split("\n")])
    sizes = np.array([_count_letters(sentence) for sentence in _sentences_of(text, "en")], int)
    starts = sizes.cumsum() - sizes
    numbers: list[int] = (1 + np.searchsorted(line_ends, starts, "right")).tolist()
    return numbers


def _count_letters(text: str) -> int:
    return len(_NO_LETTER.sub("", text))


def _plain_text(path: Path) -> str:
    return _QUOTES.sub("", _without_boilerplate(_bounded_text(path)))


def _sentences_of(text: str, language: str) -> list[str]:
    lines = [line for line in text.split("\n") if line.strip()]
    # Hard-wrapped lines seldom end where a sentence does. Other lines are whole paragraphs.
    is_wrapped = sum(bool(_LINE_END.search(line[-20:])) for line in lines) < 0.8 * len(lines)
    paragraphs = re.split(r"\n\s*\n", text) if is_wrapped else lines
    return [sentence for paragraph in paragraphs for sentence in _split(paragraph, language)]


def _without_boilerplate(text: str) -> str:
    """Blank the lines before a START mark or after an END mark. A file may join several books."""
    pieces = _GUTENBERG.split(text)
    spans = pieces[::2]
    marks = ["START", *pieces[1::2], "END"]
    kept = []
    for span, (before, after) in zip(spans, pairwise(marks), strict=True):
        is_book = before == "START" and after == "END"
        kept.append(span if is_book else "\n" * span.count("\n"))
    return "".join(kept)


def _split(paragraph: str, language: str) -> list[str]:
    sentences: list[str] = []
    for piece in map(str.strip, sentencex.segment(language, " ".join(paragraph.split()))):
        if sentences and sentences[-1].endswith(("!", "?")) and piece[:1].islower():
            sentences[-1] += f" {piece}"  # As in: Stop! he cried.
        elif any(map(str.isalnum, piece)):
            sentences.append(piece)
    return sentences


def read_each_line(path: Path) -> list[str]:
    """Read every line of a file, including empty ones, so that their numbers are the file's own."""
    text = _bounded_text(path)
    return text.removesuffix("\n").split("\n") if text else []


def _bounded_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} is no plain file, or a link to nothing; restore it.")
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise InputError(f"{path} is over {MAX_MEGABYTES} MiB; split it into books.")
    return read_text(path)
