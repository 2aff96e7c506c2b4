"""Text files as editors and spreadsheets save them."""

import re
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from cpc.errors import InputError

SEPARATORS = " \t\xa0,;\"'"
_UTF8_LETTER = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}"


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with its mark, or else Latin-1 as Windows extends it. Lines end in \\n."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a text file.")
    content, encodings = path.read_bytes(), ["utf-8", "windows-1252", "latin-1"]
    text = (content and UnicodeDammit(content, user_encodings=encodings).unicode_markup) or ""
    if "\0" in text:
        raise InputError(f"{path} is not plain text; save it as text or CSV, in UTF-8.")
    if len(text) == len(content) and not _could_be_latin(content):
        raise InputError(
            f"{path} is damaged UTF-8, or in another alphabet's code; save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def _could_be_latin(content: bytes) -> bool:
    """Any bytes decode as Latin-1. But its accents are few, and seldom pair up as in UTF-8."""
    high, paired = (len(re.findall(each, content)) for each in (rb"[\x80-\xff]", _UTF8_LETTER))
    return high <= len(content) / 3 + 8 and paired <= high / 4


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield where each line is, for messages, and the line, less any separators at its ends."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line := line.strip(SEPARATORS):
            yield f"{path}, line {number}", line
