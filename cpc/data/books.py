"""A book as a list of sentences."""

import re
from pathlib import Path

import sentencex

from cpc.data.text_files import read_text
from cpc.errors import InputError

SUFFIXES = (".txt",)
MAX_MEGABYTES = 256
_QUOTES = str.maketrans("", "", '"“”„«»')  # The splitter would keep a whole speech in one piece.
_LINE_END = re.compile(r"[.!?。！？…]['’)\s]*$")  # noqa: RUF001


def read_sentences(path: Path, *, language: str = "en") -> list[str]:
    """Without double quotes, and without any header and licence of Project Gutenberg's."""
    text = _bounded_text(path).translate(_QUOTES)
    text = re.split(r"(?m)^\*\*\* ?START OF TH.*PROJECT GUTENBERG.*$", text, maxsplit=1)[-1]
    text = re.split(r"(?m)^\*\*\* ?END OF TH.*PROJECT GUTENBERG", text, maxsplit=1)[0]
    lines = [line for line in text.split("\n") if line.strip()]
    # Hard-wrapped lines seldom end where a sentence does. Other lines are whole paragraphs.
    is_wrapped = sum(bool(_LINE_END.search(line[-20:])) for line in lines) < 0.8 * len(lines)
    return [
        sentence.strip()
        for paragraph in (re.split(r"\n\s*\n", text) if is_wrapped else lines)
        for sentence in sentencex.segment(language, " ".join(paragraph.split()))
        if any(map(str.isalnum, sentence))
    ]


def read_each_line(path: Path) -> list[str]:
    """Empty ones too, so that the numbers are the file's own."""
    text = _bounded_text(path)
    return text.removesuffix("\n").split("\n") if text else []


def _bounded_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} is no plain file, or a link to nothing; restore it.")
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise InputError(f"{path} is over {MAX_MEGABYTES} MiB; split it into books.")
    return read_text(path)
